"""The network as a step sees it: the cost of each collective and hop, in closed form or on a placement."""

from dataclasses import dataclass, field

import numpy as np

from maialab._support.arrays import Real, ceil, floor, is_exactly, maximum, where
from maialab.fabric.collectives import CLOSED_FORMS, CollectiveCost, send
from maialab.fabric.links import Links
from maialab.fabric.placement import Placement


@dataclass(frozen=True)
class Interconnect:
    """Without a placement, each group sits in the fewest wired groups and racks."""

    links: Links
    placement: Placement | None = None
    _cache: list[tuple[str, Real, Real, CollectiveCost]] = field(
        default_factory=list, init=False, repr=False, compare=False
    )

    def cost(self, op: str, chips: Real, stride: Real = 1.0) -> CollectiveCost:
        """A collective in each group of this many ranks, `stride` apart."""
        # Most blocks of a model ask for the same one.
        for known_op, known_chips, known_stride, cost in self._cache:
            if known_op == op and _same(known_chips, chips) and _same(known_stride, stride):
                return cost
        self._cache.append((op, chips, stride, cost := self._uncached_cost(op, chips, stride)))
        return cost

    def _uncached_cost(self, op: str, chips: Real, stride: Real) -> CollectiveCost:
        # A layout that does not divide is reported as impossible, whatever it is said to cost.
        if self.placement is None or is_exactly(chips, 1) or len(self.placement.chips) % (chips * stride):
            return CLOSED_FORMS[op](self.links, chips, stride)
        return self.placement.cost(op, int(chips), int(stride), self.links.bulk_latency)

    def hops(self, width: Real, stages: Real) -> list[tuple[Real, CollectiveCost]]:
        """The hand-overs between pipeline stages of `width` chips: how many there are of each cost.

        Packed stages fill domains whole where they fit, and only the hops between domains are slow.
        """
        links = self.links
        if self.placement:
            return [(1.0, hop) for hop in self.placement.hops(int(stages), links.bulk_latency)]
        per_domain = maximum(floor(links.domain / width), 1.0)
        far = ceil(stages / per_domain) - 1
        near = send(links, width * where(far > 0, per_domain, stages))
        return [(stages - 1 - far, near), (far, send(links, links.domain + 1))]


def _same(a: Real, b: Real) -> bool:
    return np.array_equal(a, b) if isinstance(a, np.ndarray) or isinstance(b, np.ndarray) else a == b
