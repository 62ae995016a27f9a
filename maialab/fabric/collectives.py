"""Closed forms for collectives. Each algorithm takes a latency plus a time per byte, and the fastest is used.

Two patterns make up all of them. In an *exchange*, each chip sends a slice of the buffer straight to every
other: one step, but slow links carry many bytes. In a *cascade*, slices are combined level by level,
so that little crosses the slow links, at the price of one step per level. `timing` checks both against schedules.

Real libraries also have two ways of sending. One starts at once, but pairs every word with a flag that says
it has arrived, and so gets half the bandwidth. The other gets all of it, after `bulk_latency`.

The size of a collective is the whole buffer on each chip, as in nccl-tests.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import reduce

import numpy as np

from maialab._support.arrays import Real, anywhere, is_exactly, maximum, minimum, total, where
from maialab.fabric.links import Group, Links

Algorithm = tuple[Real, Real]  # seconds, and seconds per byte
# Numbers of chunks, as multiples of the fewest that fill a cascade's pipeline.
_CHUNK_MULTIPLES = (1, 3, 12)


@dataclass(frozen=True)
class CollectiveCost:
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


def _exchange(group: Group) -> Algorithm:
    slices = (group.local - 1, (group.local - group.wired) * group.hops, group.chips - group.local)
    return reduce(maximum, group.latencies), group.seconds(*slices) / group.chips


def _cascades(group: Group, passes: int) -> list[Algorithm]:
    """A cascade down the levels, and with two passes up them again: whole, and in chunks that follow one another.

    In chunks the levels work side by side, except as the pipeline fills and drains, and each chunk adds a round.
    """
    chips = group.chips
    local = group.local
    wired = group.wired
    levels = (
        (1 - 1 / wired, 0.0, 0.0),
        (inner := 1 / wired - 1 / local, inner, 0.0),
        (0.0, 0.0, 1 / local - 1 / chips),
    )
    first, second, third = used = (1.0 * (wired > 1), 1.0 * (local > wired), 1.0 * (chips > local))

    def seconds(*times: float) -> Real:
        """Per byte, for each level's bytes so many times over, all at once."""
        amounts = (total(level[part] * n for level, n in zip(levels, times, strict=True) if n) for part in range(3))
        return group.seconds(*amounts)

    latency = passes * total(group.latencies)
    steady = passes * seconds(1, 1, 1)
    if not anywhere(total(used) > 1):
        return [(latency, steady)]
    lowest = seconds(1, 0, 0)
    whole = passes * (lowest + seconds(0, 1, 0) + seconds(0, 0, 1))
    # What is lost at each boundary between stages, where those before it run for a round without those after it.
    lost = passes * first * (lowest + seconds(passes - 1, passes, passes) - steady)
    lost = lost + passes * second * third * (seconds(1, 1, 0) + seconds(passes - 1, passes - 1, passes) - steady)
    fewest = maximum(passes * total(used) - 1, 1.0)
    slowest = reduce(maximum, group.latencies)
    counts = (minimum(fewest, 3.0), *(fewest * multiple for multiple in _CHUNK_MULTIPLES))
    chunked = [(latency + (count - 1) * slowest, steady + lost / count) for count in counts]
    # Rings keep every level at work from the start, and take a round for each chip.
    return [(latency, whole), *chunked, (passes * (chips - 1) * slowest, steady)]


def _cost(group: Group, algorithms: list[Algorithm], passes: int = 1) -> CollectiveCost:
    floor = where(group.chips > group.wired, group.links.floor, 0.0)
    lines = protocols(algorithms, group.links.bulk_latency)
    return CollectiveCost(lines, floor, passes * (1 - 1 / group.chips), minimum(group.chips - 1, 1.0))


def protocols(algorithms: list[Algorithm], bulk_latency: Real) -> tuple[Algorithm, ...]:
    """Each algorithm under both ways of sending."""
    if not is_exactly(bulk_latency, 0):
        eager = [(latency, 2 * per_byte) for latency, per_byte in algorithms]
        algorithms = eager + [(latency + bulk_latency, per_byte) for latency, per_byte in algorithms]
    varies = any(isinstance(term, np.ndarray) for algorithm in algorithms for term in algorithm)
    return tuple(algorithms if varies else _pareto_front(algorithms))


def _pareto_front(algorithms: list[Algorithm]) -> list[Algorithm]:
    """Without those that no size would choose, which are not worth evaluating on an array."""
    kept: list[Algorithm] = []
    for latency, per_byte in sorted(algorithms):
        if not kept or per_byte < kept[-1][1]:
            kept.append((latency, per_byte))
    return kept


def all_reduce(links: Links, chips: Real, stride: Real = 1.0) -> CollectiveCost:
    """Every chip ends with the sum of all the buffers.

    A small buffer goes whole to everyone in one step. A larger one is reduced in slices and then gathered.

    >>> from maialab import fabric, load_system
    >>> cost = all_reduce(fabric.Links.of(load_system("maia200").values), 8)
    >>> round(float(cost.time(1e9)) * 1e3, 1)  # milliseconds for 1 GB
    1.3
    """
    if is_exactly(chips, 1):
        return CollectiveCost()
    group = links.place(chips, stride)
    step, exchange = _exchange(group)
    return _cost(group, [(step, chips * exchange), (2 * step, 2 * exchange), *_cascades(group, 2)], passes=2)


def all_gather(links: Links, chips: Real, stride: Real = 1.0) -> CollectiveCost:
    """Every chip starts with a slice and ends with the whole buffer. A reduce-scatter costs the same.

    >>> from maialab import fabric, load_system
    >>> cost = all_gather(fabric.Links.of(load_system("maia200").values), 8)
    >>> round(float(cost.time(1e9)) * 1e3, 1)  # milliseconds for 1 GB
    0.6
    """
    if is_exactly(chips, 1):
        return CollectiveCost()
    group = links.place(chips, stride)
    return _cost(group, [_exchange(group), *_cascades(group, 1)])


def all_to_all(links: Links, chips: Real, stride: Real = 1.0) -> CollectiveCost:
    """Every chip sends a different slice of its buffer to each chip, itself included.

    >>> from maialab import fabric, load_system
    >>> cost = all_to_all(fabric.Links.of(load_system("maia200").values), 8)
    >>> round(float(cost.time(1e9)) * 1e3, 1)  # milliseconds for 1 GB
    1.3
    """
    if is_exactly(chips, 1):
        return CollectiveCost()
    group = links.place(chips, stride)
    return _cost(group, [_exchange(group)])


def send(links: Links, span: Real) -> CollectiveCost:
    """One chip sends to another, and the smallest run of chips that holds both is `span` long."""
    wired = span <= links.group
    local = span <= links.domain
    one_way = links.switched / maximum(2 * links.torus, 1.0)
    bandwidth = where(wired, links.per_peer + links.switched, where(local, one_way, links.cross))
    latency = where(wired, links.direct_latency, where(local, links.switch_latency, links.cross_latency))
    return CollectiveCost(protocols([(latency, 1 / bandwidth)], links.bulk_latency), sent=1.0, launches=1.0)


# A reduce-scatter moves the same bytes as an all-gather, the other way.
CLOSED_FORMS: Mapping[str, Callable[[Links, Real, Real], CollectiveCost]] = {
    "all-reduce": all_reduce,
    "all-gather": all_gather,
    "reduce-scatter": all_gather,
    "all-to-all": all_to_all,
}
