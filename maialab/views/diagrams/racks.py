"""Diagrams of racks and halls."""

import math
from collections.abc import Sequence

import numpy as np

from maialab._support.arrays import refuse_arrays
from maialab.planning import Blueprint, score
from maialab.rack import Cooling, Day, Power
from maialab.rack.power import PARTS
from maialab.units import number, rounded, show
from maialab.views.drawing.canvas import NARROW, Diagram

_PITCH = 1.75
# The two budgets stand side by side, as boxes of one size.
_COLUMN = 26
_LEFT = 1
_RIGHT = NARROW - _LEFT - _COLUMN
_TOP = 22
_DEPTH = 18


def elevations(racks: Sequence[Power]) -> Diagram:
    """Up to two racks from the front, to one scale. The order of the trays is our guess."""
    stacks = [_slots(rack) for rack in racks]
    floor = 10 + _PITCH * max(map(len, stacks))
    diagram = Diagram(floor + 8)
    for left, rack, slots in zip((1, 51), racks, stacks, strict=False):
        system = rack.system
        top = floor - _PITCH * len(slots)
        size = system.tray_chips
        diagram.frame(left, top - 0.6, 24, floor - top + 1.2, solid=True)
        for index, kind in enumerate(slots):
            y = top + index * _PITCH
            color = {"tray": "grey", "switch": "pink", "shelf": "green"}[kind]
            diagram.patch(left + 0.7, y, 21, _PITCH, color, 0.18 if kind == "tray" else 0.7)
            if kind == "tray":
                for chip in range(size):
                    diagram.patch(
                        left + 1.4 + chip * 15 / size, y + 0.3, 15 / size - 0.5, _PITCH - 0.6, "blue", 1, False
                    )
                diagram.patch(left + 17, y + 0.3, 4, _PITCH - 0.6, "orange", 1, False)
        diagram.patch(left + 22.3, top, 1, floor - top, "red", 0.9)
        for feed in range(feeds := int(system["rack.feeds"])):
            diagram.arrow((left + 12 + 5 * (feed - (feeds - 1) / 2), top - 5), (left + 12, top - 0.6))
        dagger = {key: "†" * system.figure(key).uncertain for key in ("rack.feeds", "rack.busbar")}
        trays = [index for index, kind in enumerate(slots) if kind == "tray"]
        amperes = number(round(float(rack.current), -2))
        labels = {
            -2.0: f"{feeds} feeds{dagger['rack.feeds']}",
            1.0: f"{slots.count('shelf')} power shelves†",
            trays[4]: f"{len(trays)} trays, each with\n{size} accelerators\nand a host",
            slots.index("switch") + slots.count("switch") / 2: f"{slots.count('switch')} switch trays",
            trays[-4]: f"Busbar: {show(system['rack.busbar'], 'V')}{dagger['rack.busbar']},\n{amperes} A†",
        }
        for slot, label in labels.items():
            diagram.text(left + 25.5, top + slot * _PITCH, label, "left", size=9.5)
        heading = f"{system.title}: {int(system['rack.chips'])} chips, {show(float(rack.provisioned), 'W')}"
        diagram.text(left, floor + 4, heading, "left", weight="bold")
    return diagram


def _slots(rack: Power) -> list[str]:
    trays = int(rack.system["rack.chips"]) // rack.system.tray_chips
    shelves = int(rack.shelves)
    middle = (
        ["tray"] * (trays // 2) + ["switch"] * int(rack.system["rack.switch_trays"]) + ["tray"] * (trays - trays // 2)
    )
    return ["shelf"] * (shelves // 2) + middle + ["shelf"] * (shelves - shelves // 2)


def power_flow(rack: Power) -> Diagram:
    """From the feeds to the parts, and out again as heat. Each band is as thick as its power."""
    diagram = Diagram(64)
    total = float(rack.provisioned)
    system = rack.system
    scale = 36 / total
    top = 14.0
    for name, y in (("Feed A", top + 7), ("Feed B", top + 23)):
        diagram.box(0.5, y, 8.5, 6, "grey", 0.15, name)
        diagram.arrow((9, y + 3), (12, y + 3))
    diagram.box(12, top, 4.5, 36, "grey", 0.3)
    diagram.box(17.5, top, 4.5, 36, "green", 0.4)
    diagram.text(14.25, top + 18, f"Transfer switch: {show(total, 'W')}", rotation=90)
    diagram.text(19.75, top + 18, "Power shelves", rotation=90)
    lost = scale * float(rack.parts["shelves"])
    diagram.box(23, top + lost, 4.5, 36 - lost, "red", 0.3)
    diagram.text(25.25, top + 18, f"Busbar: {show(system['rack.busbar'], 'V')}", rotation=90)
    source = top
    target = 2.5
    for name in ("shelves", *(name for name in PARTS if name != "shelves")):
        watts = float(rack.parts[name])
        color = {"accelerators": "blue", "remainder": "grey"}.get(name, "orange")
        diagram.band((22 if name == "shelves" else 27.5, source), (44, target), scale * watts, color, 0.45)
        diagram.patch(44, target, 1.6, scale * watts, color, 1, False)
        title = "Lost in shelves and busbar" if name == "shelves" else PARTS[name]
        label = f"{title}: {show(watts, 'W', 3 if name == 'accelerators' else 2)}{'†' * (name != 'accelerators')}"
        diagram.text(47, target + scale * watts / 2, label, "left")
        source += scale * watts
        target = target + scale * watts + 3.2
    heat = Cooling.of(system)
    y = top
    diagram.text(92, top - 2.5, "Heat out")
    for name, watts, color in (("Liquid", float(heat.liquid), "sky"), ("Air", float(heat.air), "yellow")):
        diagram.box(85.5, y, 13, scale * watts, color, 0.45, f"{name}\n{show(watts, 'W', 2)}†" * (watts > 0))
        y += scale * watts
    diagram.arrow((78, top + 8), (84.5, top + 8))
    return diagram


def telemetry(day: Day, titles: Sequence[str], racks: Sequence[int]) -> Diagram:
    """Each rack's power in each quarter of an hour, under the title of its row. `racks` counts those in each row."""
    power = day.rack_power.reshape(96, -1, day.rack_power.shape[1]).mean(axis=1)
    diagram = Diagram(14 + 2 * sum(racks) + 1.5 * len(racks))
    y = 1.0
    least = power.min()
    most = power.max()
    columns = iter(power.T)
    for title, count in zip(titles, racks, strict=True):
        diagram.text(12, y + count, title, "right")
        for _ in range(count):
            for quarter, watts in enumerate(next(columns)):
                diagram.heat(
                    13 + quarter * 0.875, y, 0.875, 2, 0.01 + 0.99 * (watts - least) / (most - least), edge=False
                )
            y += 2
        y += 1.5
    for hour in range(0, 25, 4):
        diagram.text(13 + hour * 3.5, y + 0.8, f"{hour}:00")
    for step, load in enumerate(np.linspace(0.01, 1, 30)):
        diagram.heat(40 + step, y + 6, 1, 2, load, edge=False)
    diagram.text(39, y + 7, f"A rack draws {show(least, 'W', 2)}", "right")
    diagram.text(71, y + 7, show(most, "W", 2), "left")
    return diagram


def budgets(design: Blueprint) -> Diagram:
    """One design's rack: the silicon budget cut into packages, and the power that those chips are left to share."""
    refuse_arrays(design.choices, "A diagram shows one design")
    supply = float(design.system()["rack.power"])
    chips = int(design.chips)
    package = float(sum(design.costs.values()))
    money = chips * package / float(design.silicon)
    overhead = supply - chips * float(design.tdp)
    left, right = _LEFT + _COLUMN / 2, _RIGHT + _COLUMN / 2
    bottom = _TOP + _DEPTH
    diagram = Diagram(bottom + 28, NARROW)

    parts = f"{design.stacks:.0f} stacks, {design.tiles:.0f} tiles in a cluster, {design.ports:.0f} ports, …"
    diagram.box(_LEFT, 1, NARROW - 2 * _LEFT, 7, "grey", 0.15, f"Blueprint\n{parts}")
    for x, text in (
        (_LEFT, f"Its parts cost\n${package:,.0f}† a package"),
        (_RIGHT, "Each chip needs a\nhost and switches"),
    ):
        diagram.arrow((x + 3, 8), (x + 3, _TOP - 5))
        diagram.text(x + 5, 12.3, text, "left")

    diagram.text(_LEFT, _TOP - 2.5, f"Silicon: ${rounded(money, 3):,.0f}†", "left", weight="bold")
    diagram.text(_RIGHT, _TOP - 2.5, f"Power: {show(supply, 'W')}", "left", weight="bold")
    taken = _DEPTH * overhead / supply
    diagram.box(
        _RIGHT, _TOP, _COLUMN, taken, "grey", 0.15, f"Hosts, network, losses\nand margin: {show(overhead, 'W')}"
    )
    _cells(diagram, _LEFT, _TOP, _DEPTH * min(float(design.silicon), 1), chips, "blue")
    _cells(diagram, _RIGHT, _TOP + taken, _DEPTH - taken, chips, "orange")

    shares = (
        (_LEFT, "blue", f"It buys {chips} chips"),
        (_RIGHT, "orange", f"{show(float(design.tdp), 'W')} are left for each"),
    )
    for x, color, text in shares:
        diagram.frame(x, _TOP, _COLUMN, _DEPTH, solid=True)
        diagram.box(x, bottom + 4, _COLUMN, 5, color, text=text)
    for middle in (left, right):
        diagram.arrow((middle, bottom), (middle, bottom + 4))
        diagram.arrow((middle, bottom + 9), (middle, bottom + 13))
    diagram.arrow((_LEFT + _COLUMN, bottom + 6.5), (_RIGHT, bottom + 6.5))

    plan = "The best batch and layout for each kind of traffic"
    diagram.box(_LEFT, bottom + 13, NARROW - 2 * _LEFT, 5, "grey", 0.15, plan)
    diagram.arrow((NARROW / 2, bottom + 18), (NARROW / 2, bottom + 22))
    tokens = rounded(float(score(design)[0]), 3)
    diagram.box(12, bottom + 22, NARROW - 24, 5, "green", text=f"Score: {tokens:,.0f} tokens a second†")
    return diagram


def _cells(diagram: Diagram, x: float, y: float, depth: float, chips: int, color: str) -> None:
    across = math.ceil(math.sqrt(1.5 * chips))
    width, height = _COLUMN / across, depth / math.ceil(chips / across)
    for chip in range(chips):
        row, column = divmod(chip, across)
        diagram.patch(x + column * width, y + row * height, width, height, color, 0.7)
