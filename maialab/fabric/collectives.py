"""Closed forms for collectives. Each algorithm takes a latency plus a time per byte, and the fastest is used.

Two patterns make up all of them. In an *exchange*, each chip sends a slice of the buffer straight to every
other: one step, but slow links carry many bytes. In a *cascade*, slices are combined level by level,
so that little crosses the slow links, at the price of one step per level.

Real libraries also have two ways of sending. One starts at once, but pairs every word with a flag that says
it has arrived, and so gets half the bandwidth. The other gets all of it, after `bulk_latency`.

The size of a collective is the whole buffer on each chip, as in nccl-tests.
"""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from maialab.arrays import Real, is_exactly, maximum, minimum, total, where
from maialab.fabric.links import Links, Placement

Algorithm = tuple[Real, Real]  # seconds, and seconds per byte


@dataclass(frozen=True)
class Cost:
    """What one collective among a given group costs, for any size.

    >>> from maialab import load_system
    >>> links = Links.of(load_system("h100").values)
    >>> round(all_reduce(links, 8).time(1e9) * 1e3, 2)  # about 2 × 7/8 × 1 GB / 450 GB/s, in ms
    3.89

    Attributes:
        algorithms: The latency and the time per byte of each way to do it.
        floor: The least time that it takes.
        sent: The least bytes that each chip sends per byte of the buffer.
        launches: 1, or 0 where the group is a single chip and nothing happens.
    """

    algorithms: tuple[Algorithm, ...] = ((0.0, 0.0),)
    floor: Real = 0.0
    sent: Real = 0.0
    launches: Real = 0.0

    def time(self, size: Real) -> Real:
        """Seconds for a buffer of `size` bytes."""
        fastest = reduce(minimum, (latency + size * per_byte for latency, per_byte in self.algorithms))
        return fastest if is_exactly(self.floor, 0) else maximum(fastest, self.floor)


def _exchange(group: Placement) -> Algorithm:
    slices = (group.local - 1, (group.local - group.wired) * group.hops, group.chips - group.local)
    return reduce(maximum, group.latencies), group.seconds(*slices) / group.chips


def _cascade(group: Placement) -> Algorithm:
    chips, local, wired = group.chips, group.local, group.wired
    return total(group.latencies), group.seconds(1 - 1 / local, 1 / wired - 1 / local, 1 / local - 1 / chips)


def _cost(group: Placement, algorithms: list[Algorithm], passes: int = 1) -> Cost:
    floor = where(group.chips > group.wired, group.links.floor, 0.0)
    return Cost(
        _protocols(group.links, algorithms), floor, passes * (1 - 1 / group.chips), minimum(group.chips - 1, 1.0)
    )


def _protocols(links: Links, algorithms: list[Algorithm]) -> tuple[Algorithm, ...]:
    """Each algorithm under both ways of sending."""
    if not is_exactly(links.bulk_latency, 0):
        eager = [(latency, 2 * per_byte) for latency, per_byte in algorithms]
        algorithms = eager + [(latency + links.bulk_latency, per_byte) for latency, per_byte in algorithms]
    varies = any(isinstance(term, np.ndarray) for algorithm in algorithms for term in algorithm)
    return tuple(algorithms if varies else _undominated(algorithms))


def _undominated(algorithms: list[Algorithm]) -> list[Algorithm]:
    """Without those that no size would choose, which are not worth evaluating on an array."""
    kept: list[Algorithm] = []
    for latency, per_byte in sorted(algorithms):
        if not kept or per_byte < kept[-1][1]:
            kept.append((latency, per_byte))
    return kept


def all_reduce(links: Links, chips: Real, stride: Real = 1.0) -> Cost:
    """Every chip ends with the sum of all the buffers.

    A small buffer goes whole to everyone in one step. A larger one is reduced in slices and then gathered.
    """
    if is_exactly(chips, 1):
        return Cost()
    group = links.place(chips, stride)
    (step, exchange), (steps, cascade) = _exchange(group), _cascade(group)
    return _cost(group, [(step, chips * exchange), (2 * step, 2 * exchange), (2 * steps, 2 * cascade)], passes=2)


def all_gather(links: Links, chips: Real, stride: Real = 1.0) -> Cost:
    """Every chip starts with a slice and ends with the whole buffer. A reduce-scatter costs the same."""
    if is_exactly(chips, 1):
        return Cost()
    group = links.place(chips, stride)
    return _cost(group, [_exchange(group), _cascade(group)])


def all_to_all(links: Links, chips: Real, stride: Real = 1.0) -> Cost:
    """Every chip sends a different slice of its buffer to each chip, itself included."""
    if is_exactly(chips, 1):
        return Cost()
    group = links.place(chips, stride)
    return _cost(group, [_exchange(group)])


def send(links: Links, span: Real) -> Cost:
    """One chip sends to another, and the smallest run of chips that holds both is `span` long."""
    wired, local = span <= links.group, span <= links.domain
    one_way = links.switched / maximum(2 * links.torus, 1.0)
    bandwidth = where(wired, links.per_peer + links.switched, where(local, one_way, links.cross))
    latency = where(wired, links.direct_latency, where(local, links.switch_latency, links.cross_latency))
    return Cost(_protocols(links, [(latency, 1 / bandwidth)]), sent=1.0, launches=1.0)
