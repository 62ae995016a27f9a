"""A surface for boxes, arrows and labels."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Circle, Rectangle

from maialab._support.names import printable_lines
from maialab.charts.data import COLORS
from maialab.charts.plots import INK, WIDTH

Point = tuple[float, float]


def _heat(load: float) -> tuple[float, ...]:
    return tuple(colormaps["YlOrRd"](0.1 + 0.85 * load)) if load > 0.004 else (0.85, 0.85, 0.85)


def _tint(color: str, fill: float) -> tuple[float, ...]:
    return tuple(1 - fill * (1 - part) for part in to_rgb(COLORS[color]))


class Diagram:
    """A drawing 100 units wide, with y running down."""

    def __init__(self, height: float) -> None:
        self.figure = Figure((WIDTH, WIDTH * height / 100), facecolor="white")
        self._axes = self.figure.add_axes((0, 0, 1, 1), xlim=(0, 100), ylim=(height, 0))
        self._axes.set_axis_off()
        self._texts: list[str] = []

    def box(
        self, x: float, y: float, width: float, height: float, color: str, fill: float = 0.25, text: str = ""
    ) -> None:
        """A box by its top left corner, with `fill` of its colour inside, and a label in the middle."""
        edge = "white" if fill == 1 else COLORS[color]
        self._axes.add_patch(Rectangle((x, y), width, height, facecolor=_tint(color, fill), edgecolor=edge, lw=0.8))
        if text:
            self.text(x + width / 2, y + height / 2, text, color="white" if fill == 1 else INK)

    def patch(
        self, x: float, y: float, width: float, height: float, color: str, fill: float, edge: bool = True
    ) -> None:
        """A cell of a grid, parted from its neighbours by a white line."""
        self._axes.add_patch(
            Rectangle((x, y), width, height, facecolor=_tint(color, fill), edgecolor="white", lw=edge / 2)
        )

    def band(self, start: Point, end: Point, height: float, color: str, fill: float) -> None:
        """A flow of some height that bends from one top corner to another."""
        along = np.linspace(0, 1, 30)
        tops = start[1] + (end[1] - start[1]) * along**2 * (3 - 2 * along)
        self._axes.fill_between(
            start[0] + (end[0] - start[0]) * along, tops, tops + height, fc=_tint(color, fill), lw=0
        )

    def link(self, start: Point, end: Point, color: str, width: float) -> None:
        """A coloured line, under any boxes."""
        self._axes.plot(*zip(start, end, strict=True), color=COLORS[color], lw=width, zorder=0.5, solid_capstyle="butt")

    def text(self, x: float, y: float, text: str, align: str = "center", **style: Any) -> None:
        """A label."""
        text = printable_lines(text)
        self._texts.append(text.replace("\n", " "))
        self._axes.text(x, y, text, {"size": 10, "color": INK} | style, ha=align, va="center", parse_math=False)

    def arrow(self, start: Point, end: Point, *, head: bool = True, color: str = "grey") -> None:
        """An arrow, or a plain line."""
        style = {
            "arrowstyle": "-|>" if head else "-",
            "color": COLORS[color],
            "lw": 1 if head else 0.6,
            "shrinkA": 0,
            "shrinkB": 0,
        }
        self._axes.annotate("", end, start, arrowprops=style)

    def wire(self, start: Point, end: Point, load: float | None = None) -> None:
        """A link, under any boxes. With a `load` from 0 to 1, it is the thicker and the hotter the more it carries."""
        color, width = (COLORS["grey"], 1.2) if load is None else (_heat(load), 1 + 5 * load)
        self._axes.plot(*zip(start, end, strict=True), color=color, lw=width, zorder=0.5, solid_capstyle="butt")

    def heat(
        self, x: float, y: float, width: float, height: float, load: float, text: str = "", edge: bool = True
    ) -> None:
        """A box in the colour of a load."""
        self._axes.add_patch(
            Rectangle((x, y), width, height, facecolor=_heat(load), edgecolor=COLORS["grey"], lw=0.6 * edge)
        )
        if text:
            self.text(x + width / 2, y + height / 2, text, color="white" if load > 0.6 else INK, size=8)

    def frame(self, x: float, y: float, width: float, height: float, color: str = "grey", solid: bool = False) -> None:
        """An outline, which is dashed unless it is `solid`."""
        self._axes.add_patch(
            Rectangle((x, y), width, height, fill=False, edgecolor=COLORS[color], lw=0.8, ls="-" if solid else "--")
        )

    def dot(self, x: float, y: float, radius: float, color: str, *, filled: bool = True) -> None:
        """A disc, or a circle."""
        self._axes.add_patch(Circle((x, y), radius, fill=filled, color=COLORS[color], lw=0.8, zorder=2))

    def summary(self) -> str:
        """Its labels, which hold its numbers."""
        return "; ".join(dict.fromkeys(self._texts))
