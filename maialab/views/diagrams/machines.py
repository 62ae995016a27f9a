"""Diagrams of a chip as a memory, a pipe and some arithmetic."""

import math
from collections.abc import Mapping, Sequence

from maialab.hardware import System
from maialab.units import show
from maialab.views.diagrams.canvas import Diagram


def chips(systems: Sequence[tuple[System, str]]) -> Diagram:
    """Some chips, each with a format: memory and arithmetic as areas, and bandwidth as the pipe's width."""
    size = 19.0
    diagram = Diagram(7 + 22 * len(systems))
    most = {key: max(system[key] for system, _ in systems) for key in ("hbm.capacity", "hbm.bandwidth")}
    fastest = max(float(system.peak(format)) for system, format in systems)
    for x, title in ((26, "HBM holds the weights"), (53, "Bandwidth"), (80, "Tensor units multiply")):
        diagram.text(x, 3, title, weight="bold")
    for row, (system, format) in enumerate(systems):
        y = 17 + 22 * row
        peak = float(system.peak(format))
        memory = size * math.sqrt(system["hbm.capacity"] / most["hbm.capacity"])
        pipe = 0.6 * size * system["hbm.bandwidth"] / most["hbm.bandwidth"]
        compute = size * math.sqrt(peak / fastest)
        diagram.text(1, y, system.title, "left", weight="bold")
        diagram.box(26 + memory / 2, y - pipe / 2, 54 - (memory + compute) / 2, pipe, "blue", 1)
        diagram.text(53, y - pipe / 2 - 2, show(system["hbm.bandwidth"], "B/s"))
        diagram.box(26 - memory / 2, y - memory / 2, memory, memory, "sky", text=show(system["hbm.capacity"], "B"))
        rate = show(peak, "op/s").replace(" ", "\n" if compute < 12 else " ")
        diagram.box(80 - compute / 2, y - compute / 2, compute, compute, "green", text=rate)
        diagram.text(81.5 + compute / 2, y, format.upper(), "left")
    return diagram


def streaming(cases: Mapping[str, tuple[float, float]], pieces: int = 8) -> Diagram:
    """Timelines of weights streaming past the arithmetic, for named pairs of reading and computing time."""
    diagram = Diagram(2 + 16 * len(cases))
    scale = 80 / max(max(times) + min(times) / pieces for times in cases.values())
    for row, (title, (reading, computing)) in enumerate(cases.items()):
        y = 3 + 16 * row
        diagram.text(1, y, title, "left", weight="bold")
        diagram.text(99, y, f"reading {show(reading, 's')}, arithmetic {show(computing, 's')}", "right")
        diagram.text(16, y + 4.5, "Reading", "right")
        diagram.text(16, y + 9, "Arithmetic", "right")
        read = scale * reading / pieces
        compute = scale * computing / pieces
        free = 0.0
        for piece in range(pieces):
            start = max((piece + 1) * read, free)
            free = start + compute
            diagram.box(18 + piece * read, y + 2.7, read, 3.6, "blue", text=str(piece + 1))
            diagram.box(18 + start, y + 7.2, compute, 3.6, "green", text=str(piece + 1) if compute > 2 else "")
    diagram.text(90, 16 * len(cases) + 0.3, "time", "right")
    diagram.arrow((91, 16 * len(cases) + 0.3), (98, 16 * len(cases) + 0.3))
    return diagram
