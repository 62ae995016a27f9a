"""`maialab sweep`."""

import io
import json
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from itertools import cycle
from pathlib import Path
from typing import Annotated, Any, TextIO

import numpy as np

from maialab import units
from maialab._support import files, names
from maialab._support.arrays import Array, jsonable
from maialab._support.errors import InputError
from maialab._support.summaries import Summary
from maialab.charts.data import COLORS, Axis, Lines, Series
from maialab.cli import printing
from maialab.cli.declaring import Text, command, keywords, option
from maialab.cli.grid import Grid, Swept
from maialab.cli.options import (
    Batch,
    Context,
    Draws,
    FormatOptions,
    LayoutOptions,
    ModelOptions,
    SpeculationOptions,
    SystemOptions,
    WithInterval,
)
from maialab.cli.output import PlotOutput
from maialab.hardware.schema import KEYS
from maialab.uncertainty.draws import DRAWS

_SHOWN_ROWS = 64
_MAX_LINES = 16
_ROWS_AT_ONCE = 10_000

# What a plot can show: the axis label, and the unit's size.
_PLOTTED = {
    "time": ("Time per step (ms)", 1e-3),
    "tpot": ("Time per token (ms)", 1e-3),
    "tokens_per_s": ("Throughput (tokens/s)", 1.0),
    "tokens_per_s_per_chip": ("Throughput per chip (tokens/s)", 1.0),
    "tokens_per_s_per_mw": ("Throughput per megawatt (tokens/s)", 1.0),
    "energy_per_token": ("Energy per token (J)", 1.0),
    "memory_per_chip": ("Memory per chip (GB)", 1e9),
}
_COUNT_LABELS = {"batch": "Batch (requests)", "context": "Context (tokens)"}


@command()
def sweep(
    *,
    model: ModelOptions,
    system: SystemOptions,
    batch: Batch = "1",
    context: Context,
    formats: FormatOptions,
    layout: LayoutOptions,
    speculation: SpeculationOptions,
    interval: WithInterval = False,
    draws: Draws = str(DRAWS),
    output: PlotOutput,
    as_csv: Annotated[bool, option("Output", "", "Print CSV, in base units.", "--csv")] = False,
    out: Annotated[Path | None, option("Output", "FILE", "Write a .csv or .json file.", "--output", "-o")] = None,
    x: Annotated[Text, option("Output", "NAME", "The plot's x axis.", "--x", default="the longest sweep")] = None,
    y: Annotated[str, option("Output", "NAME", f"The plot's y axis: {', '.join(_PLOTTED)}.", "--y")] = "time",
) -> None:
    """Decode steps at every combination of some values.

    Names take lists: --system maia200,maia300. Counts and --set take lists and ranges:
    1,8,32 or 1:64 or 8:64:8 (steps of 8) or 1:256:x2 (doubling).
    In --weights a part goes with the format before it: fp8,mxfp4,head=fp8 is two choices.
    """
    if output.as_json and as_csv:
        raise InputError("Choose one of --json and --csv.")
    grid = Grid.of(keywords(model, formats, layout, batch=batch, context=context), system, speculation)
    output.check(grid.files, out, ".csv", ".json")
    output.check_plot(grid.files)
    with printing.progress("Evaluating and saving"):
        swept = grid.evaluate(draws if interval else None)
        output.draw(lambda: _chart(grid, swept.columns, x, names.choose("--y", y, _PLOTTED)))
        if out:
            with (
                files.whole_file(out, force=output.force) as file,
                io.TextIOWrapper(file, encoding="utf-8", newline="") as text,
            ):
                (_write_csv if out.suffix.lower() == ".csv" else _write_json)(swept, text)
    if output.as_json or as_csv:
        # A bar would mix with rows that go to the same terminal, where they show the progress themselves.
        with nullcontext() if sys.stdout.isatty() else printing.progress("Writing rows"):
            (_write_csv if as_csv else _write_json)(swept, sys.stdout)
        for note in swept.notes if as_csv else ():
            print(names.printable(note), file=sys.stderr)
        return
    output.print_as({}, _summary(grid, swept), wrote=[out, output.plot])


def _rows(columns: dict[str, Array]) -> Iterator[tuple[Any, ...]]:
    for start in range(0, len(columns["time"]), _ROWS_AT_ONCE):
        yield from zip(*(jsonable(column[start : start + _ROWS_AT_ONCE]) for column in columns.values()), strict=True)


def _write_json(swept: Swept, file: TextIO) -> None:
    columns = swept.columns
    file.write('{"rows": [')
    for index, row in enumerate(_rows(columns)):
        file.write((",\n" if index else "\n") + json.dumps(dict(zip(columns, row, strict=True)), allow_nan=False))
    file.write(f'\n], "notes": {json.dumps(swept.notes)}}}\n')


def _write_csv(swept: Swept, file: TextIO) -> None:
    printing.write_csv(file, swept.columns, _rows(swept.columns))


def _label(name: str, value: Any) -> str:
    if isinstance(value, np.bool_):
        return str(value).lower()
    return value if isinstance(value, str) else units.show(value, KEYS[name].unit if name in KEYS else "")


def _title(grid: Grid, columns: dict[str, Array]) -> str:
    """What is the same at every point."""
    same = {name: _label(name, columns[name][0]) for name, length in grid.lengths.items() if length == 1}
    shown = {name: text for name, text in same.items() if text != "default" and (text != "1" or name == "batch")}
    if len(executions := set(columns["execution"])) == 1:
        shown["control.execution"] = executions.pop()
    bare = ("model", "system", "control.execution")
    return ", ".join(text if name in bare else f"{name} {text}" for name, text in shown.items())


def _described(grid: Grid, columns: dict[str, Array], column: str) -> list[str]:
    """A column that goes with the named choices: one line if it never changes, and else one for each that sets it."""
    lengths = [len(values) for values in grid.choices.values()]
    firsts = np.arange(len(columns[column])).reshape(*lengths, -1)[..., 0]
    texts = columns[column][firsts]
    setting = []
    for axis, name in enumerate(grid.choices):
        setting += [name] * bool((texts != texts.take([0], axis)).any())
    shown = firsts[firsts < _SHOWN_ROWS]
    labels = (", ".join(_label(name, columns[name][row]) for name in setting) for row in shown)
    lines = (f"{label}: " * bool(label) + columns[column][row] for label, row in zip(labels, shown, strict=True))
    return list(dict.fromkeys(lines))


def _summary(grid: Grid, result: Swept) -> Summary:
    columns = result.columns
    summary = Summary(notes=result.notes)
    drafting = "draft" in columns
    swept = [name for name, length in grid.lengths.items() if length > 1]
    count = len(columns["time"])
    rows = []
    for index in range(min(count, _SHOWN_ROWS)):
        row = {name: column[index] for name, column in columns.items()}
        results = [units.show(row["time"], "s")]
        if "time.low" in row:
            ends = (units.show(row[f"time.{end}"], "s", 2) for end in ("low", "high"))
            results.append(" to ".join(ends) if np.isfinite(row["time.low"]) else "n/a")
        results += [
            *[units.show(row["tpot"], "s")] * drafting,
            units.number(row["tokens_per_s"]),
            units.number(row["tokens_per_s_per_mw"]),
            row["bottleneck"] + " *" * (not row["validated"]) if row["fits"] else f"does not fit ({row['reason']})",
        ]
        rows.append([_label(name, row[name]) for name in swept] + results)
    summary.say(_title(grid, columns), "title")
    executions = _described(grid, columns, "execution") if len(set(columns["execution"])) > 1 else []
    for line in (*executions * ("control.execution" not in swept), *_described(grid, columns, "formats")):
        summary.say(line)
    times = ["Time", *["80% interval"] * ("time.low" in columns), *["Per token"] * drafting]
    header = [*swept, *times, "Tokens/s", "Tokens/s/MW", "Bottleneck"]
    summary.rows(header, rows, numbers=range(len(header) - 1))
    if (columns["fits"] & ~columns["validated"])[:_SHOWN_ROWS].any():
        summary.say("* Outside the validated range of context, batch and layout.", "note")
    if "time.low" in columns:
        summary.say("For what an interval rests on, run `maialab decode --interval` on that point.", "note")
    if count > _SHOWN_ROWS:
        summary.say(f"These are the first {_SHOWN_ROWS} of {count:,} rows. --csv, --json and --output give all.")
    return summary


def _chart(grid: Grid, columns: dict[str, Array], x: str | None, y: str) -> Lines:
    lengths = grid.lengths
    candidates = [name for name in grid.axes if lengths[name] > 1]
    if not candidates:
        raise InputError("A plot needs a number to sweep, as in --batch 1:256:x2.")
    x = names.choose("--x", x, candidates) if x else max(candidates, key=lengths.__getitem__)
    others = [name for name, length in lengths.items() if length > 1 and name != x]
    rows = np.arange(len(columns[x])).reshape(*lengths.values())
    lines = np.moveaxis(rows, list(lengths).index(x), -1).reshape(-1, lengths[x])[:, np.argsort(grid.axes[x])]
    if len(lines) > _MAX_LINES:
        raise InputError(f"The plot would have {len(lines):,} lines; the limit is {_MAX_LINES}. Sweep less at once.")
    if not columns["fits"].any():
        raise InputError(f"No point fits ({', '.join(np.unique(columns['reason']))}), so there is nothing to plot.")
    x_label = _COUNT_LABELS.get(x, x)
    x_size = 1.0
    if x in KEYS and KEYS[x].unit and (top := grid.axes[x].max()):
        prefixed = units.show(top, KEYS[x].unit).split()[-1]
        x_label = f"{x} ({prefixed})"
        x_size = units.size_of(prefixed, KEYS[x].unit)
    y_label, y_size = _PLOTTED[y]
    bounds = [end for end in (f"{y}.low", f"{y}.high") if end in columns]
    series = []
    ends = []
    mixed = len(set(columns["execution"])) > 1 and "control.execution" not in others
    for line, color in zip(lines, cycle(COLORS)):
        name = ", ".join(f"{n} " * (n in grid.axes) + _label(n, columns[n][line[0]]) for n in others)
        name += f", {columns['execution'][line[0]]}" * mixed
        name += "" if columns["fits"][line].any() else " (never fits)"
        style = "marked" if lengths[x] <= 32 else "line"
        along = columns[x][line] / x_size
        series.append(Series(names.printable(name), along, columns[y][line] / y_size, style))
        ends += [Series("", along, columns[end][line] / y_size, "dotted", color) for end in bounds]
    x_axis = Axis.suiting(x_label, columns[x])
    y_axis = Axis.suiting(y_label, columns[y])
    title = _title(grid, columns) + "; dotted: 80% interval" * bool(bounds)
    return Lines(x_axis, y_axis, series + ends, title=names.printable(title))
