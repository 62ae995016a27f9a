"""The explorers of the chapter on the fabric."""

from functools import cache

import numpy as np

from maialab import units
from maialab.charts.data import Axis, Lines, Series
from maialab.course.explorer import Explorer, ExplorerView, choice, linear, toggle
from maialab.fabric import Inventory, Links, Topology, flows
from maialab.fabric.packets import Outcome, Transport, simulate
from maialab.hardware import load_system

MESSAGE = 3e6


def uplinks(senders: int, switched: int, oversubscription: float) -> ExplorerView:
    """The rate of each Maia 300 that sends out of its rack, against how many of them do."""
    maia = load_system("maia300")
    maia = maia.replace(
        {"fabric.direct_ports": maia["fabric.ports"] - switched, "fabric.oversubscription": oversubscription}
    )
    topology = Topology(maia)
    counts = np.arange(1, topology.rack + 1)
    chips = np.arange(senders)
    each = Links.of(maia.values | {"fabric.cross_share": counts / topology.rack}).cross
    rate = flows.rates(topology, chips, chips + topology.rack)[0]
    parts = Inventory.of(topology)
    series = [
        Series("Each sender", counts, each / 1e9, color="blue"),
        Series("Microsoft's “up to”", counts[[0, -1]], maia["fabric.cross_peak"] / 1e9, "dashed", "grey"),
        Series("", senders, rate / 1e9, "points", "red"),
    ]
    readout = {
        "Each sender†": units.show(rate, "B/s"),
        "Ports on a switch chip†": f"{parts.radix:.0f}",
        "Fibre ends in the superpod†": f"{parts.optics:,.0f}",
    }
    chart = Lines(Axis("Chips that send out of the rack"), Axis("Rate (GB/s)", limits=(0, 850)), series)
    return ExplorerView(chart, readout, "Maia 300. Its port split and its oversubscription are undisclosed.")


@cache
def incast_outcome(senders: int, window: bool, lossless: bool) -> Outcome:
    """Some Maia 100s send to chip 0. The last flow is from one of them to a bystander."""
    sources = [*range(4, 4 + senders), 4]
    targets = [0] * senders + [20]
    return simulate(Topology("maia100", 32), sources, targets, MESSAGE, Transport(window=window, lossless=lossless))


def incast(senders: int, window: bool, lossless: bool) -> ExplorerView:
    """The queue in front of a chip that many others send to."""
    outcome = incast_outcome(senders, window, lossless)
    times, queued = outcome.queue
    series = [
        Series("Longest queue in a switch", times * 1e6, queued / 1e3, color="blue"),
        Series("The bystander has its data", [outcome.finish[-1] * 1e6] * 2, [0, 2600], "dashed", "orange"),
    ]
    readout = {
        "All done†": units.show(outcome.time, "s"),
        "Bystander done†": units.show(outcome.finish[-1], "s"),
        "Packets lost†": f"{outcome.dropped:,} of {outcome.sent:,}",
    }
    chart = Lines(Axis("Time (µs)", limits=(0, 220)), Axis("Queue (kB)", limits=(0, 2600)), series)
    note = f"Each flow is {units.show(MESSAGE, 'B')}, on Maia 100, packet by packet."
    return ExplorerView(chart, readout, note)


EXPLORERS = [
    Explorer(
        "uplinks",
        "The rate of each chip that sends out of its rack. It is flat for a few senders, and then falls.",
        [
            linear("senders", "Chips that send", 4, 96, 4, default=16),
            linear("switched", "Switched ports", 12, 20, 1, default=16),
            linear("oversubscription", "Oversubscription", 1, 4, 0.5, default=3),
        ],
        uplinks,
    ),
    Explorer(
        "incast",
        "The longest queue in a switch over time, while several chips send to one.",
        [
            choice("senders", "Senders", {2: "2", 4: "4", 8: "8"}, default=8),
            toggle("lossless", "PFC: switches pause", default=False),
            toggle("window", "ECN: senders slow down", default=False),
        ],
        incast,
    ),
]
