"""Diagrams of fabrics: their topologies, and what happens when flows meet."""

import math
from collections.abc import Mapping, Sequence
from itertools import combinations, pairwise, product
from typing import NamedTuple

import numpy as np

from maialab.charts.data import COLORS
from maialab.fabric import Inventory, Placement, Topology
from maialab.units import as_whole, count, number, show
from maialab.views.drawing.canvas import NARROW, Animation, Diagram

_PLANE_COLORS = ("blue", "orange", "green", "pink", "red", "sky")


def _dagger(topology: Topology, key: str) -> str:
    return "†" * topology.system.figure(key).uncertain


def trays(topologies: Sequence[Topology]) -> Diagram:
    """A tray of four chips from each fabric, with the number of ports on every link."""
    diagram = Diagram(40)
    width = 100 / len(topologies)
    for panel, topology in enumerate(topologies):
        middle = width * (panel + 0.5)
        doubt = _dagger(topology, "fabric.direct_ports")
        spots = [(middle + dx, y) for y in (15, 28) for dx in (-9, 9)]
        diagram.text(middle, 2, topology.system.title, weight="bold")
        for a, b in combinations(range(4), 2):
            if topology.domain_between(a, b) == "direct":
                ports = topology.cables[topology.routes(np.array([a]), np.array([b]))[0, 1]]
                diagram.link(spots[a], spots[b], "blue", ports / 2.5)
                along = 0.3 if a ^ b == 3 else 0.5
                x, y = np.array(spots[a]) * (1 - along) + np.array(spots[b]) * along
                diagram.text(x, y, f"{ports}{doubt}", size=9, backed=True)
        switched = Inventory.of(topology).switched_ports
        for chip, (x, y) in enumerate(spots):
            end = 7.5 if chip < 2 else 35.5
            diagram.link((x, y), (x, end), "orange", switched / 2.5)
            diagram.text(x + 1.2, (end + y) / 2 + (1.2 if chip > 1 else -1.2), f"{switched:g}{doubt}", "left", size=9)
            diagram.box(x - 3, y - 2.5, 6, 5, "green", text=str(chip))
        for y in (4.5, 35.5):
            diagram.box(middle - 13, y, 26, 3.2, "orange", text="to the switches")
    return diagram


def tiers(topology: Topology) -> Diagram:
    """The first and the last rack, and what joins them."""
    parts = Inventory.of(topology)
    system = topology.system
    diagram = Diagram(55)
    switches = 1 if math.isnan(parts.rack_switches) else round(parts.rack_switches / topology.racks)
    colors = [_PLANE_COLORS[n % 6] if topology.planes > 1 else "orange" for n in range(switches)]
    tops = np.linspace(24, 76, topology.planes) if topology.planes > 1 else np.full(switches, 50.0)
    guessed = "†" * system.figure("fabric.cross_bandwidth").uncertain
    for left, rack in ((1, 0), (59, topology.racks - 1)):
        diagram.frame(left, 23, 40, 27)
        diagram.text(left + 20, 52.5, f"Rack {rack}: {topology.rack} chips", weight="bold")
        xs = left + 20 + (np.arange(switches) - (switches - 1) / 2) * 36 / max(switches, 4)
        chips = left + np.array([5, 11, 17, 35])
        for x, top, color in zip(xs, tops, colors, strict=True):
            for chip in chips:
                diagram.link((x, 30), (chip, 42), color, 0.6)
            if topology.shared:
                diagram.link((x, 25), (top, 12), color, 1.4)
            diagram.box(x - 2.5, 25, 5, 5, color, 0.5)
        for chip, label in zip(chips, (0, 1, 2, topology.rack - 1), strict=True):
            diagram.box(chip - 2.3, 42, 4.6, 4.6, "grey", text=str(label))
            if not topology.shared:
                diagram.link((chip, 42), (50, 12), "pink", 0.6)
        diagram.text(left + 26, 44.3, "…")
    for plane, top in enumerate(tops[: topology.planes]):
        each = f"{number(parts.top_switches / topology.planes)}{guessed} switches" if topology.shared else "scale-out"
        half = 8 if topology.planes > 1 else 14
        diagram.box(top - half, 6, 2 * half, 6, colors[plane] if topology.shared else "pink", 0.35, each)
    diagram.text(50, 2.5, f"Second tier, joining {topology.racks} racks", weight="bold")
    if topology.shared:
        down = topology.rack * parts.switched_ports / switches
        diagram.text(
            50,
            27.5,
            f"each switch:\n{number(parts.uplinks / switches)}{guessed} ports up,\n{number(down)}{guessed} down",
            size=9,
        )
    diagram.text(50, 36, "…", size=14)
    ports = show(system["fabric.switched_bandwidth"], "B/s") + _dagger(topology, "fabric.switched_bandwidth")
    diagram.text(50, 44.3, f"each chip:\n{ports}", size=9)
    return diagram


def job_placement(jobs: Mapping[str, Placement], group: int) -> Diagram:
    """Racks seen from the front, a tray to a row. Each run of `group` ranks has a colour. Failed chips are crossed."""
    racks = max(max(job.racks) for job in jobs.values()) + 1
    width = 100 / len(jobs)
    topology = next(iter(jobs.values())).topology
    cell = (width - 4) / (racks * (topology.tray + 0.8))
    height = 26 / (topology.rack // topology.tray)
    diagram = Diagram(35)
    for panel, (title, job) in enumerate(jobs.items()):
        diagram.text(width * (panel + 0.5), 2, title, weight="bold")
        ranks = {chip: rank for rank, chip in enumerate(job.chips.tolist())}
        for chip in range(racks * topology.rack):
            rack, slot = divmod(chip, topology.rack)
            x = width * panel + 2 + cell * (rack * (topology.tray + 0.8) + slot % topology.tray)
            y = 4.5 + slot // topology.tray * height
            color = list(COLORS)[ranks[chip] // group % 6] if chip in ranks else "grey"
            diagram.patch(x, y, cell, height, color, 1 if chip in ranks else 0.16)
            if chip in job.failed:
                diagram.text(x + cell / 2, y + height / 2, "×", size=7)
            if slot == 0:
                diagram.text(x + cell * topology.tray / 2, 32.5, str(rack), size=9)
    return diagram


def topologies() -> Diagram:
    """Three ways to join chips: a full mesh, a two-tier Clos network and a 2-D torus."""
    diagram = Diagram(32, NARROW)
    for x, title, note, draw in (
        (9, "Full mesh", "a link for\nevery pair", _mesh),
        (30, "Two-tier Clos", "every rack to\nall of tier 2", _clos),
        (51, "2-D torus", "four neighbours;\nthe edges wrap", _torus),
    ):
        diagram.text(x, 2, title, weight="bold")
        diagram.text(x, 25.2, note, size=9)
        draw(diagram, x)
    diagram.dot(20, 30.3, 0.9, "blue")
    diagram.text(21.7, 30.3, "chip", "left", size=9)
    diagram.box(30, 29.3, 3, 2, "orange", 0.45)
    diagram.text(34, 30.3, "switch", "left", size=9)
    return diagram


def _mesh(diagram: Diagram, middle: float) -> None:
    spots = [
        (middle + 7.5 * math.cos(turn * math.pi / 3), 13 + 7.5 * math.sin(turn * math.pi / 3)) for turn in range(6)
    ]
    for start, end in combinations(spots, 2):
        diagram.link(start, end, "grey", 0.8)
    for x, y in spots:
        diagram.dot(x, y, 0.9, "blue")


def _clos(diagram: Diagram, middle: float) -> None:
    spines = (middle - 5.2, middle + 5.2)
    for spine in spines:
        diagram.box(spine - 3.6, 5, 7.2, 3, "orange", 0.45)
        diagram.text(spine, 6.5, "tier 2", size=9)
    for leaf in middle + 5.4 * (np.arange(4) - 1.5):
        diagram.box(leaf - 2.4, 13.5, 4.8, 3, "orange", 0.45)
        diagram.text(leaf, 15, "rack", size=9)
        for spine in spines:
            diagram.link((spine, 8), (leaf, 13.5), "grey", 0.8)
        for chip in (leaf - 1.2, leaf + 1.2):
            diagram.link((chip, 16.5), (chip, 20), "grey", 0.8)
            diagram.dot(chip, 20, 0.9, "blue")


def _torus(diagram: Diagram, middle: float) -> None:
    places = 4.2 * (np.arange(4) - 1.5)
    turns = np.linspace(0, 2 * math.pi, 41)
    # Each row and each column is a closed loop: straight through its chips, and back in an arc beside them.
    loop = [(7.9 * math.cos(turn), 1.7 * max(math.sin(turn), 0)) for turn in turns]
    for place, ((a, b), (c, d)) in product(places, pairwise(loop)):
        diagram.link((middle + a, 13 + place - b), (middle + c, 13 + place - d), "grey", 0.5 if b or d else 0.8)
        diagram.link((middle + place + b, 13 + a), (middle + place + d, 13 + c), "grey", 0.5 if b or d else 0.8)
    for x, y in product(places, places):
        diagram.dot(middle + x, 13 + y, 0.9, "blue")


# The link of each flow in a typical draw: the fullest link has three, and three links have none.
_HASHED = (2, 0, 5, 2, 3, 2, 7, 5)


def ecmp_and_spraying() -> Diagram:
    """Eight equal flows over eight links: each hashed on to one link, and each sprayed over them all."""
    diagram = Diagram(45, NARROW)
    links = len(_HASHED)
    hashed = np.eye(links)[list(_HASHED)]
    for left, title, shares in ((0.5, "Hashed (ECMP)", hashed), (32, "Sprayed", np.full(hashed.shape, 1 / links))):
        xs = left + 3.45 * np.arange(links)
        loads = np.zeros(links)
        diagram.text(left + 13.7, 2, title, weight="bold")
        diagram.text(left + 13.7, 5.3, "flows", size=9)
        diagram.text(left + 13.7, 36.3, "load on each link", size=9)
        for flow, color in enumerate(COLORS):
            diagram.box(xs[flow], 7, 3, 3.2, color, 0.45, "ABCDEFGH"[flow])
            diagram.frame(xs[flow], 18, 3, 16.5)
            for link in np.flatnonzero(shares[flow]):
                share = shares[flow, link]
                loads[link] += share
                diagram.link((xs[flow] + 1.5, 10.2), (xs[link] + 1.5, 18), color, 0.3 + 1.5 * share)
                diagram.patch(xs[link], 34.5 - 5.5 * loads[link], 3, 5.5 * share, color, 0.55, edge=share == 1)
                if share == 1:
                    diagram.text(xs[link] + 1.5, 37.25 - 5.5 * loads[link], "ABCDEFGH"[flow])
        for link in np.flatnonzero(loads == 0):
            diagram.text(xs[link] + 1.5, 30.5, "idle", size=9, style="italic", rotation=90)
        diagram.text(left + 13.7, 40, f"Fullest link: {count(round(loads.max()), 'flow')}", weight="bold")
        diagram.text(left + 13.7, 43.3, f"Idle links: {np.count_nonzero(loads == 0)}")
    return diagram


class _IncastMoment(NamedTuple):
    """The queue's length in slots, the state of the senders' links, and how far the first marks have come."""

    queue: int
    links: str
    marks: str
    said: str


_SLOTS = 12
_ECN_SLOTS = 4


def incast_queue(senders: int = 4) -> Animation:
    """Several senders fill one port's queue, ECN marks come back too late, and PFC pauses a bystander with them.

    The buffer's size and the round trip are chosen to tell that story. The slopes of the queue are to scale.
    """
    senders = as_whole("senders", senders, 2, 6)
    rate = "the link rate" if senders == 2 else f"{senders - 1} times the link rate"
    story = (
        (3, "full", "", f"{senders} senders send at the link rate to one port, so its queue grows at {rate}."),
        (6, "full", "made", "The queue passes the ECN threshold, and the switch marks the packets that it sends on."),
        (9, "full", "echoed", "The receiver echoes the marks. They take a round trip to act, and the queue grows on."),
        (
            _SLOTS,
            "paused",
            "echoed",
            "The buffer fills first. To lose nothing, PFC pauses the links into the switch. That stalls the bystander "
            "too, which shares a link with a sender, though its own receiver is idle.",
        ),
        (10, "paused", "heard", "The marks arrive and the senders slow down, while the queue drains."),
        (
            2,
            "shared",
            "",
            f"The pause ends and the bystander moves again. Each sender now takes about 1/{senders} of the link, so "
            "the queue stays short.",
        ),
    )
    moments = [_IncastMoment(*moment) for moment in story]
    frames = []
    for seen, moment in enumerate(moments, 1):
        floor = 14 + 4.6 * senders
        diagram = Diagram(floor + 27, NARROW)
        _incast_senders(diagram, senders, moment)
        _incast_switch(diagram, senders, moment)
        _incast_history(diagram, floor + 23, senders, moments, seen)
        frames.append((diagram, moment.said))
    return Animation(frames)


def _incast_senders(diagram: Diagram, senders: int, moment: _IncastMoment) -> None:
    """The senders and the bystander, which shares a faster link with the last of them."""
    paused = moment.links == "paused"
    width = {"full": 3, "paused": 0.6, "shared": 3 / senders}[moment.links]
    color = "grey" if paused else "blue"
    for sender in range(senders):
        y = 9 + 4.6 * sender
        diagram.box(0.5, y - 1.8, 12.5, 3.6, "blue", 0.25, f"Sender {sender + 1}")
        diagram.link((13, y), (26, y), color, width)
        if paused:
            diagram.text(21.3, y - 1.9, "paused", color="red", size=9)
    last = 4.4 + 4.6 * senders
    way = ((13, last + 6), (15, last + 6), (17, last + 1.3), (26, last + 1.3), (30, last + 6), (49.5, last + 6))
    for start, end in pairwise(way):
        diagram.link(start, end, "grey" if paused else "green", 0.6 if paused else 3)
    diagram.frame(17, last - 0.6, 9, 2.6, solid=True)
    diagram.text(21.5, last + 4.6, "shared\nlink", size=9)
    diagram.box(0.5, last + 4.2, 12.5, 3.6, "green", 0.25, "Other flow")
    diagram.box(49.5, last + 4.2, 10, 3.6, "green", 0.25, "Bystander")
    diagram.text(38, last + 4.3, "stalled" if paused else "flowing", color="red" if paused else "", size=9)
    for sender in range(senders):
        diagram.link((26, 9 + 4.6 * sender), (28.6, 4.4 + 2.3 * (senders + 1)), color, width / 2)


def _incast_switch(diagram: Diagram, senders: int, moment: _IncastMoment) -> None:
    """The port's queue, with its head on the right, the receiver, and the marks on their way back."""
    y = 4.4 + 2.3 * (senders + 1)
    diagram.frame(26, 5, 20.5, 7.5 + 4.6 * senders, solid=True)
    diagram.text(36.2, 6.8, "Switch", weight="bold")
    for slot in range(_SLOTS):
        color = "grey" if slot >= moment.queue else "blue" if slot < _ECN_SLOTS else "orange"
        diagram.patch(43.8 - 1.38 * slot, y - 1.8, 1.38, 3.6, color, 0.15 if color == "grey" else 0.9)
    threshold = 45.18 - 1.38 * _ECN_SLOTS
    diagram.arrow((threshold, y - 2.4), (threshold, y + 2.6), head=False)
    diagram.text(threshold, y + 3.8, "ECN", size=9)
    diagram.text(31.6, y + 3.8, "queue", size=9)
    diagram.link((45.2, y), (49, y), "orange" if moment.marks else "blue", 3)
    diagram.box(49, y - 1.8, 10.7, 3.6, "blue", 0.25, "Receiver")
    if moment.marks:
        diagram.text(54.3, y + 4.6, "marked\npackets", size=9)
    if moment.marks in ("echoed", "heard"):
        heard = moment.marks == "heard"
        diagram.link((54.3, y - 1.8), (54.3, 3.4), "orange", 1)
        if heard:
            diagram.link((54.3, 3.4), (6.7, 3.4), "orange", 1)
            diagram.arrow((6.7, 3.4), (6.7, 7), color="orange")
        else:
            diagram.arrow((54.3, 3.4), (20 if moment.links == "paused" else 38, 3.4), color="orange")
        diagram.text(54.3, 1.6, "marks arrive: senders slow" if heard else "marks on the way back", "right", size=9)


def _incast_history(diagram: Diagram, floor: float, senders: int, moments: Sequence[_IncastMoment], seen: int) -> None:
    """The queue over time, as far as the last moment seen. It drains at the link rate."""
    queues = np.array([0, *(moment.queue for moment in moments)])
    steps = np.diff(queues)
    times = np.cumsum([0, *np.where(steps > 0, steps / (senders - 1), -steps)])
    scale = 40 / times[-1]
    points = [(12 + scale * time, floor - 1.4 * queue) for time, queue in zip(times, queues, strict=True)]
    diagram.text(0.5, floor - 20.3, "Queue", "left", weight="bold")
    for level, name in ((_SLOTS, "full: PFC"), (_ECN_SLOTS, "ECN")):
        diagram.arrow((12, floor - 1.4 * level), (59, floor - 1.4 * level), head=False)
        diagram.text(11, floor - 1.4 * level, name, "right", size=9)
    diagram.arrow((12, floor), (59, floor))
    diagram.text(59, floor + 2, "time", "right", size=9)
    shown = points[: seen + 1] + [(58, points[-1][1])] * (seen == len(moments))
    for start, end in pairwise(shown):
        diagram.link(start, end, "blue", 2)
    diagram.dot(shown[-1][0], shown[-1][1], 0.7, "blue")
    if seen == len(moments):
        start, end = points[int(queues.argmax())][0], points[-1][0]
        diagram.box(start, floor - 1.4 * _SLOTS - 3.3, end - start, 2.7, "red", 0.2)
        diagram.text((start + end) / 2, floor - 1.4 * _SLOTS - 1.95, "links paused", size=9)
    heard = next(number for number, moment in enumerate(moments, 1) if moment.marks == "heard")
    if seen >= heard:
        marked = 12 + scale * _ECN_SLOTS / (senders - 1)
        diagram.box(marked, floor + 0.6, points[heard][0] - marked, 2.9, "orange", 0.3)
        diagram.text((marked + points[heard][0]) / 2, floor + 2.05, "round trip", size=9)
