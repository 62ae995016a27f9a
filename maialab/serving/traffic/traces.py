"""Reading a trace of requests from CSV or JSON Lines. A row that cannot be read is an error, and none is skipped."""

import json
import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from maialab import csv_files, units
from maialab._support import files, names
from maialab._support.errors import InputError, quoted
from maialab.serving.traffic.requests import MAX_LENGTH, MAX_SECONDS, Traffic
from maialab.serving.traffic.timestamps import TIME_UNITS, seconds_from_start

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
_LABELS = ("session", "model")


def load_trace(path: str | os.PathLike[str], *, time_unit: str | None = None, model: str | None = None) -> Traffic:
    """The requests in a file with the columns of `SPELLINGS`, of which only the prompt and the output are required.

    Args:
        time_unit: Of timestamps that are plain numbers: "s", "ms", "us", "ns" or "days". By default seconds, unless
            the column's name or the size of a Unix time says otherwise.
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
    unit = None if time_unit is None else names.choose("time unit", time_unit.replace("µ", "u"), TIME_UNITS)
    with files.naming(found):
        is_json = files.is_json(text := files.read_text(found, MAX_BYTES))
        sheet = _from_json(text) if is_json else csv_files.read_sheet(text, _KNOWN, _LABELS, MAX_ROWS)
        del text
        for column in (column for column in ("prompt", "output") if column not in sheet.columns):
            others = f" Not understood: {', '.join(map(quoted, sheet.ignored[:8]))}." * bool(sheet.ignored)
            nested = " Fields inside other fields are not read." * is_json
            raise InputError(f"it has no column for {' or '.join(SPELLINGS[column][:4])}.{others}{nested}")
        if model is not None:
            named = dict.fromkeys(row.cells["model"] for row in sheet.rows if "model" in row.cells)
            kept = names.choose("model in the trace", model, named)
            sheet = replace(sheet, rows=[row for row in sheet.rows if row.cells.get("model") == kept])
        if not sheet.rows:
            raise InputError("it has a header but no requests.")
        traffic = _traffic(sheet, unit, "request" if is_json else "line")
    return replace(traffic, notes=tuple(f"{found.name}: {note}" for note in traffic.notes))


def _from_json(text: str) -> csv_files.Sheet:
    folded = {names.fold(spelling): column for spelling, column in _KNOWN.items()}
    # Each request names its prompt once, and counting that key takes far less time than parsing.
    keys = (key for key in re.findall(r'"\w+" ?:', text[:10_000]) if folded.get(names.fold(key)) == "prompt")
    if (first := next(keys, "")) and text.count(first) > MAX_ROWS:
        raise files.too_many_rows(MAX_ROWS)
    objects = files.json_objects(text, MAX_ROWS)
    rows = []
    columns = {key: folded.get(names.fold(key), "") for key in dict.fromkeys(key for item in objects for key in item)}
    for number, item in enumerate(objects, 1):
        cells = {columns[key]: _cell(value) for key, value in item.items() if columns[key]}
        twice = len(cells) < sum(bool(columns[key]) for key in item)
        rows.append(csv_files.SheetRow(number, csv_files.filled(cells), "it gives one column under two names." * twice))
    return csv_files.Sheet([*filter(None, columns.values())], [key for key in columns if not columns[key]], rows, ".")


def _cell(value: object) -> str:
    if isinstance(value, float) and math.isfinite(value):
        # Three decimals could be taken for a group of thousands, and an exponent cannot.
        return f"{value:.0f}" if value.is_integer() else f"{value:.16e}"
    return value.strip() if isinstance(value, str) else json.dumps(value)


def _traffic(sheet: csv_files.Sheet, unit: str | None, noun: str) -> Traffic:
    rows = sheet.rows
    notes = [f"the column {quoted(name)} is ignored." for name in sheet.ignored[:10]]
    stamps = [column for column in ("timestamp", "timestamp_ms") if column in sheet.columns]
    if len(stamps) > 1:
        raise InputError("it has two columns of timestamps.")
    prompts, outputs, prefixes, pauses = np.array(list(_numbers(sheet, noun))).T
    if stamps:
        # Mooncake's public traces count in milliseconds without saying so, and are known by their hashes.
        unit = unit or ("ms" if stamps == ["timestamp_ms"] or "hash_ids" in sheet.ignored else None)
        arrivals = seconds_from_start(
            [(f"{noun} {row.line}", row.cells.get(stamps[0], "")) for row in rows], sheet.decimal, unit, notes
        )
    else:
        arrivals = np.zeros(len(rows))
        notes.append("it has no timestamps, so in an open loop every request arrives at once.")
    labels: dict[str, Sequence[str] | None] = {
        column: [row.cells.get(column) for row in rows] if column in sheet.columns else None  # type: ignore[misc]
        for column in _LABELS
    }
    traffic = Traffic.of(arrivals, prompts, outputs, prefix=prefixes, pause=pauses, **labels)
    if np.nansum(pauses) and traffic.following.max() < 0:
        notes.append("no session has a second turn, so the pauses have no effect.")
    return replace(traffic, notes=tuple(notes))


def _numbers(sheet: csv_files.Sheet, noun: str) -> Iterator[tuple[float, float, float, float]]:
    """Each row's prompt, output, prefix and pause."""

    def count(cells: Mapping[str, str], column: str) -> float:
        if (cell := cells.get(column, "")).isascii() and cell.isdecimal() and len(cell) < 12:
            return float(cell)
        with files.naming(SPELLINGS[column][0]):
            if not cell:
                raise InputError("it is empty.")
            units.check_range(value := csv_files.count_in(cell, sheet.decimal), 0, MAX_LENGTH, whole=True)
        return value

    for row in sheet.rows:
        try:
            if row.fault:
                raise InputError(row.fault)
            cells = row.cells
            pause = math.nan
            prompt = count(cells, "prompt")
            prefix = count(cells, "prefix") if "prefix" in cells else math.nan
            if prefix > prompt:
                raise InputError(f"the cached prefix ({prefix:,.0f}) is longer than the prompt ({prompt:,.0f}).")
            if "pause" in cells and "pause_ms" in cells:
                raise InputError("it has two pauses.")
            for column, spelling in (("pause", "s"), ("pause_ms", "ms")):
                if column in cells:
                    with files.naming(SPELLINGS[column][0]):
                        pause = csv_files.quantity_in(cells[column], sheet.decimal, spelling, "s")
                        units.check_range(pause, 0, MAX_SECONDS, unit="s")
            yield prompt, count(cells, "output"), prefix, pause
        except InputError as error:
            raise InputError(f"{noun} {row.line}: {error}") from None
