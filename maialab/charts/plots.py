"""Charts drawn with matplotlib. No global state is touched, so a reader's own plots keep their style."""

import io
import math
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis as DrawnAxis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter
from PIL import Image

from maialab import units
from maialab._support import files
from maialab._support.names import printable_lines
from maialab.charts.data import Chart, Lines

WIDTH = 7.2  # inches
DPI = 160
# A notebook keeps its images, so they are drawn more coarsely, and in few colours.
_NOTEBOOK_DPI = 120
_NOTEBOOK_COLORS = 64
INK = "#222222"

STYLE: Any = {
    "font.size": 10.5,
    "text.color": INK,
    "text.parse_math": False,
    "axes.edgecolor": "#888888",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#e4e4e4",
    "legend.frameon": False,
    "legend.columnspacing": 1.4,
    "figure.facecolor": "white",
    "axes.facecolor": "white",
}

_ROW_HEIGHTS = {"bars": 0.42, "timeline": 0.3}  # inches
_LABEL_PLACES = {"right": ((7, 0), "left"), "left": ((-7, 0), "right"), "above": ((0, 11), "center")}
_LINE_STYLES: dict[str, dict[str, Any]] = {
    "line": {},
    "dashed": {"linestyle": "--"},
    "dotted": {"linestyle": ":"},
    "marked": {"marker": "o", "markersize": 4},
    "points": {"linestyle": "none", "marker": "o", "markersize": 7, "markeredgecolor": "white", "zorder": 5},
    "dots": {"linestyle": "none", "marker": "o", "markersize": 4, "markeredgewidth": 0, "alpha": 0.75, "zorder": 5},
}


def draw(chart: Chart | Mapping[str, Any]) -> Figure:
    """A chart, or what its `to_dict()` gave, as a matplotlib figure."""
    data = _printable(chart if isinstance(chart, Mapping) else chart.to_dict())
    with mpl.rc_context(STYLE):
        height = 4.1 if data["kind"] == "lines" else 1.3 + _ROW_HEIGHTS[data["kind"]] * len(data["rows"])
        figure = Figure((WIDTH, height), layout="constrained")
        axes = figure.subplots()
        named = {"lines": _lines, "bars": _bars, "timeline": _timeline}[data["kind"]](axes, data)
        if named:
            handles, labels = zip(*named, strict=True)
            columns = max(1, min(len(labels), 72 // (max(map(len, labels)) + 5)))
            # The same number of rows, evenly filled.
            columns = math.ceil(len(labels) / math.ceil(len(labels) / columns))
            figure.legend(handles, labels, loc="outside lower center", ncols=columns)
            figure.set_figheight(height + 0.2 * (math.ceil(len(labels) / columns) - 1))
    return figure


def _printable(data: Any) -> Any:
    """A chart's data without control characters, which no font has and no SVG file may hold."""
    if isinstance(data, dict):
        return {_printable(key): _printable(value) for key, value in data.items()}
    if isinstance(data, list):
        return [_printable(item) for item in data]
    return printable_lines(data) if isinstance(data, str) else data


def _sheet(charts: Sequence[Lines]) -> Figure:
    """Some charts, two abreast."""
    rows = math.ceil(len(charts) / 2)
    figure = Figure((1.6 * WIDTH, 3.6 * rows), layout="constrained")
    for place, chart in enumerate(charts, 1):
        axes = figure.add_subplot(rows, 2, place)
        if named := _lines(axes, _printable(chart.to_dict())):
            axes.legend(*zip(*named, strict=True), loc="lower left", bbox_to_anchor=(0, 1), ncols=2)
    return figure


def _lines(axes: Axes, data: dict[str, Any]) -> list[tuple[Any, str]]:
    named = []
    for series in data["series"]:
        x, y = (np.array(series[name], float) for name in "xy")
        (line,) = axes.plot(x, y, color=series["color"], linewidth=2, **_LINE_STYLES[series["style"]])
        if series["label"]:
            offset, align = _LABEL_PLACES[series["label"]]
            axes.annotate(
                series["name"], (x[0], y[0]), offset, textcoords="offset points", ha=align, va="center", size=9
            )
        elif series["name"]:
            named.append((line, series["name"]))
    axes.set(xscale="log" if data["x"]["log"] else "linear", yscale="log" if data["y"]["log"] else "linear")
    axes.set_xlim(data["x"]["limits"])
    axes.set_ylim(data["y"]["limits"] or (None if data["y"]["log"] else 0))
    _label(axes.xaxis, data["x"])
    _label(axes.yaxis, data["y"])
    axes.grid()
    if data["title"]:
        axes.set_title(textwrap.fill(data["title"], 80), fontsize=10.5)
    return named


def _bars(axes: Axes, data: dict[str, Any]) -> list[tuple[Any, str]]:
    rows = np.arange(len(data["rows"]))
    ends = np.array(data["starts"])
    named = []
    for part in data["parts"]:
        bars = axes.barh(rows, part["values"], 0.66, ends, color=part["color"], edgecolor="white", linewidth=0.6)
        named.append((bars, part["name"]))
        ends = ends + part["values"]
    for row, end, label in zip(rows, ends, data["labels"], strict=True):
        axes.annotate(label, (end, row), (5, 0), textcoords="offset points", va="center")
    marks = []
    for name, value in data["marks"].items():
        marks.append((axes.axvline(value, color=INK, linestyle="--", linewidth=1.2), name))
    axes.set_yticks(rows, data["rows"])
    axes.tick_params(axis="y", length=0)
    axes.invert_yaxis()
    axes.set_xscale("log" if data["x"]["log"] else "linear")
    axes.set_xlim(data["x"]["limits"] or (0, 1.2 * ends.max() or 1))
    _label(axes.xaxis, data["x"])
    axes.grid(axis="x")
    return (named if len(named) > 1 else []) + marks


def _timeline(axes: Axes, data: dict[str, Any]) -> list[tuple[Any, str]]:
    named = []
    for part in data["parts"]:
        lanes, starts, ends = np.array(part["spans"]).T
        ends = np.maximum(ends, starts + data["x"]["limits"][1] / 700)
        # A white edge parts neighbours, but would hide a sliver.
        edges = np.where(ends - starts > data["x"]["limits"][1] / 150, 0.6, 0.0)
        named.append(
            (
                axes.barh(lanes, ends - starts, 0.7, starts, color=part["color"], edgecolor="white", linewidth=edges),
                part["name"],
            )
        )
    axes.set_yticks(range(len(data["rows"])), data["rows"])
    axes.tick_params(axis="y", length=0)
    axes.set(xlim=data["x"]["limits"], ylim=(len(data["rows"]) - 0.4, -0.6))
    _label(axes.xaxis, data["x"])
    axes.grid(axis="x")
    return named


def _label(axis: DrawnAxis, data: dict[str, Any]) -> None:
    axis.set_label_text(data["label"])
    axis.set_major_formatter(FuncFormatter(lambda value, _: units.number(round(value, 12), 4)))
    if data["log"]:
        low, high = axis.get_view_interval()
        axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 600 * low else (1,)))
        axis.set_minor_formatter(NullFormatter())


def png(figure: Figure) -> bytes:
    """A figure as a small PNG: one with a palette, since notebooks keep their images."""
    raw = io.BytesIO()
    small = io.BytesIO()
    with mpl.rc_context(STYLE):
        figure.savefig(raw, format="png", dpi=_NOTEBOOK_DPI, pil_kwargs={"compress_level": 0})
    image = Image.open(raw).convert("RGB")
    image = image.quantize(_NOTEBOOK_COLORS, Image.Quantize.FASTOCTREE, dither=Image.Dither.NONE)
    image.save(small, "png", optimize=True)
    return small.getvalue()


def svg(chart: Chart | Mapping[str, Any]) -> str:
    """A chart as an `<svg>` element, for a web page."""
    text = io.StringIO()
    with mpl.rc_context({**STYLE, "svg.fonttype": "none", "svg.hashsalt": "maialab"}):
        draw(chart).savefig(text, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    return "<svg" + text.getvalue().partition("<svg")[2]


def save(chart: Chart | Sequence[Lines], path: str | Path, *, force: bool = False) -> None:
    """Draw one chart or several to a file, whole or not at all. The name's ending chooses PNG, SVG or PDF."""
    with files.whole_file(Path(path), force=force) as file, mpl.rc_context(STYLE):
        figure = _sheet(chart) if isinstance(chart, Sequence) else draw(chart)
        figure.savefig(file, format=Path(path).suffix.removeprefix(".").lower(), dpi=DPI)
