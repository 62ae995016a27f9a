"""Reading a trace of requests from CSV or JSON Lines. A row that cannot be read is an error, and none is skipped."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from maialab import csv_cells, csv_files, units
from maialab._support import files, names
from maialab._support.arrays import Array
from maialab._support.errors import InputError, quoted
from maialab.csv_cells import Column
from maialab.csv_files import Sheet
from maialab.serving.traffic import timestamps
from maialab.serving.traffic.requests import MAX_LENGTH, MAX_SECONDS, Traffic

MAX_ROWS = 1_000_000
MAX_BYTES = 256_000_000

# Each column's spellings. Letter case, spaces and punctuation do not matter.
SPELLINGS: Mapping[str, tuple[str, ...]] = {
    "timestamp": ("timestamp", "time", "arrival", "arrival_time", "arrived_at", "timestamp_s", "arrival_s"),
    "timestamp_ms": ("timestamp_ms", "arrival_ms", "time_ms"),
    "prompt": ("ContextTokens", "prompt", "prompt_tokens", "input_tokens", "input_length", "request_tokens"),
    "output": ("GeneratedTokens", "output", "output_tokens", "output_length", "completion_tokens", "response_tokens"),
    "session": ("session", "session_id", "conversation_id"),
    "model": ("model", "model_name"),
    "prefix": ("cached_prefix", "prefix", "prefix_tokens", "cached_tokens", "cached_prefix_tokens"),
    "pause": ("tool_pause", "pause", "pause_s", "tool_pause_s", "tool_pause_seconds"),
    "pause_ms": ("tool_pause_ms", "pause_ms"),
}
_KNOWN = {spelling: column for column, spellings in SPELLINGS.items() for spelling in spellings}
# Vidur's names, which are read only where a trace has none of the others.
_SECOND_CHOICES = {"num_prefill_tokens": "prompt", "num_decode_tokens": "output"}
_DATE_COLUMN = re.compile(r"(?:arrival|request|start|event|log)?(?:date|day|datum|fecha)(?:utc)?")
_LABELS = ("session", "model")


def load_trace(
    path: files.NameOrPath, *, time_unit: str | None = None, time_format: str | None = None, model: str | None = None
) -> Traffic:
    """The requests in a file with the columns of `SPELLINGS`, of which only the prompt and the output are required.

    Args:
        time_unit: Of timestamps that are plain numbers: "s", "ms", "us", "ns" or "days". By default seconds, unless
            the column's name or the size of a Unix time says otherwise.
        time_format: Of timestamps that are dates, as for `strptime`: "%d/%m/%Y %H:%M". It is needed only where the
            order of day, month and year cannot be told, or the spelling is unusual.
        model: Keep only the rows for this model.

    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "trace.csv")
    ...     _ = path.write_text("arrival_s,prompt,output\\n0,1000,200\\n1.5,8k,50\\n")
    ...     load_trace(path).prompt.tolist()
    [1000.0, 8192.0]
    """
    if (found := files.existing(path)) is None:
        raise InputError(f"There is no file {quoted(str(path))}.")
    if time_unit is not None and time_format is not None:
        raise InputError("A time unit is for numbers, and a time format for dates. Give one, and not both.")
    if time_unit is not None:
        time_unit = names.choose("time unit", time_unit.replace("µ", "u"), timestamps.TIME_UNITS)
    with files.error_context(found):
        is_json = files.is_json(text := files.read_text(found, MAX_BYTES))
        known = _KNOWN | {name: name for name in _SECOND_CHOICES}
        sheet = _from_json(text, known) if is_json else csv_files.read_sheet(text, known, _LABELS, MAX_ROWS)
        del text
        sheet = _with_second_choices(sheet)
        for column in (column for column in ("prompt", "output") if column not in sheet.columns):
            others = f" Not understood: {', '.join(map(quoted, list(sheet.ignored)[:8]))}." * bool(sheet.ignored)
            nested = " Fields inside other fields are not read." * is_json
            raise InputError(f"it has no column for {' or '.join(SPELLINGS[column][:4])}.{others}{nested}")
        if model is not None:
            models = sheet.columns.get("model", ())
            kept = names.choose("model in the trace", model, filter(None, dict.fromkeys(models)))
            sheet = sheet.keeping([name == kept for name in models])
        if not sheet.lines:
            raise InputError("it has a header but no requests.")
        traffic = _traffic(sheet, "request" if is_json else "line", time_unit, time_format)
    return replace(traffic, notes=tuple(f"{found.name}: {note}" for note in traffic.notes))


def _with_second_choices(sheet: Sheet) -> Sheet:
    columns = dict(sheet.columns)
    ignored = dict(sheet.ignored)
    for name, column in _SECOND_CHOICES.items():
        if name in columns and column in columns:
            ignored[name] = columns.pop(name)
        elif name in columns:
            columns[column] = columns.pop(name)
    return replace(sheet, columns=columns, ignored=ignored)


def _from_json(text: str, known: Mapping[str, str]) -> Sheet:
    folded = {names.fold(spelling): column for spelling, column in known.items()}
    requests = files.json_objects(text, MAX_ROWS)
    columns: dict[str, Sequence[str]] = {}
    ignored: dict[str, Sequence[str]] = {}
    faults: dict[int, str] = {}
    for key in dict.fromkeys(chain.from_iterable(requests)):
        column = folded.get(names.fold(key))
        if column is None:
            ignored[key] = _json_cells(requests, key) if _DATE_COLUMN.fullmatch(names.fold(key)) else []
        elif column in columns:
            pairs = list(zip(columns[column], _json_cells(requests, key), strict=True))
            faults |= {n: "it gives one column under two names." for n, pair in enumerate(pairs, 1) if all(pair)}
            columns[column] = [first or second for first, second in pairs]
        else:
            columns[column] = _json_cells(requests, key)
    return Sheet(range(1, len(requests) + 1), columns, ignored, faults, ".")


def _json_cells(requests: Sequence[Mapping[str, Any]], key: str) -> list[str]:
    """One field of every request, as a CSV file would have it."""

    def cell(value: Any) -> str:
        if isinstance(value, float):
            text = f"{value:.0f}" if value.is_integer() else repr(value)
        else:
            text = value.strip() if isinstance(value, str) else json.dumps(value)
        return "" if csv_files.is_blank(text) else text

    values = (request.get(key, "") for request in requests)
    try:
        return [str(value) if type(value) is int else cell(value) for value in values]
    except RecursionError:
        raise InputError(f"{quoted(key)} is nested deeper than can be followed.") from None


def _traffic(sheet: Sheet, row_noun: str, time_unit: str | None, time_format: str | None) -> Traffic:
    if sheet.faults:
        line = min(sheet.faults)
        raise InputError(f"{row_noun} {line}: {sheet.faults[line]}")
    columns = {
        name: Column(SPELLINGS[name][0], cells, sheet.lines, row_noun, sheet.decimal)
        for name, cells in sheet.columns.items()
    }
    columns["prompt"].check_filled()
    columns["output"].check_filled()
    prompts = _token_counts(columns["prompt"])
    outputs = _token_counts(columns["output"])
    prefixes = np.array(np.nan)
    if "prefix" in columns:
        prefixes = _token_counts(columns["prefix"])
        columns["prefix"].refuse_where(prefixes > prompts, "is longer than the prompt.")
    pauses = _pauses(columns)

    notes: list[str] = []
    ignored = list(sheet.ignored)
    if "timestamp" in columns and "timestamp_ms" in columns:
        raise InputError("it has two columns of timestamps.")
    if times := columns.get("timestamp") or columns.get("timestamp_ms"):
        # Mooncake's public traces count in milliseconds without saying so, and are known by their hashes.
        time_unit = time_unit or ("ms" if "timestamp_ms" in columns or "hash_ids" in ignored else None)
        cells = times.cells
        if timestamps.is_time_of_day(cells[0]) and (name := _date_column(sheet)):
            ignored.remove(name)
            dates = replace(times, name=name, cells=csv_files.cell_values(sheet.ignored[name]))
            dates.check_filled()
            cells = [time and f"{date} {time}" for date, time in zip(dates.cells, cells, strict=True)]
        times = replace(times, name="timestamp", cells=cells)
        arrivals = timestamps.seconds_from_start(times, time_unit, time_format, notes)
    else:
        arrivals = np.zeros(len(prompts))
        notes.append("it has no timestamps, so in an open loop every request arrives at once.")

    labels: dict[str, Any] = {
        name: [cell or None for cell in columns[name].cells] for name in _LABELS if name in columns
    }
    traffic = Traffic.of(arrivals, prompts, outputs, prefix=prefixes, pause=pauses, **labels)
    if np.nansum(pauses) and traffic.following.max() < 0:
        notes.append("no session has a second turn, so the pauses have no effect.")
    return replace(traffic, notes=(*(f"the column {quoted(name)} is ignored." for name in ignored[:10]), *notes))


def _date_column(sheet: Sheet) -> str | None:
    """The column that has the dates for a trace's times of day, if one has."""
    for name, cells in sheet.ignored.items():
        if cells and _DATE_COLUMN.fullmatch(names.fold(name)):
            distinct = set(csv_files.cell_values(set(cells))) - {""}
            if len(distinct) > 1 or any(map(timestamps.is_date, distinct)):
                return name
    return None


def _token_counts(column: Column) -> Array:
    def count(cell: str) -> float:
        units.check_range(value := csv_cells.count_in(cell, column.decimal), 0, MAX_LENGTH, whole=True)
        return value

    return column.read(count)


def _pauses(columns: Mapping[str, Column]) -> Array:
    """Seconds from each turn to the next; NaN where a row gives none."""
    pauses = np.array(np.nan)
    for name, spelling in (("pause", "s"), ("pause_ms", "ms")):
        if column := columns.get(name):
            seconds = column.quantities(spelling, "s")
            column.refuse_where((seconds < 0) | (seconds > MAX_SECONDS), f"is not from 0 to {MAX_SECONDS:,.0f} s.")
            column.refuse_where(~np.isnan(seconds + pauses), "is the second of two pauses.")
            pauses = np.fmin(pauses, seconds)
    return pauses
