"""A cache, to set beside the scratchpad: how many blocks each must fetch for one stream of accesses.

A block is anything hashable, and all blocks have one size. The caches are fully associative and pay nothing for
their tags, which flatters them.
"""

import heapq
from collections import OrderedDict
from collections.abc import Hashable, Iterator, Sequence

from maialab._support.errors import InputError
from maialab.units import as_whole

__all__ = ["lru", "optimal", "pinned"]

MAX_ACCESSES = 10_000_000


def lru(stream: Sequence[Hashable], capacity: int) -> list[bool]:
    """Whether each access misses, in a cache of `capacity` blocks that evicts the least recently used.

    >>> sum(lru("abcabcabc", capacity=2))
    9
    """
    slots = as_whole("capacity", capacity, 1, 2**31 - 1)
    resident = OrderedDict[Hashable, None]()
    misses = []
    for block in stream:
        misses.append(block not in resident)
        resident[block] = None
        resident.move_to_end(block)
        if len(resident) > slots:
            resident.popitem(last=False)
    return misses


def optimal(stream: Sequence[Hashable], capacity: int) -> list[bool]:
    """The same under Belady's rule, which evicts the block that is needed furthest ahead. No policy misses less.

    It needs the future, so no cache can follow it. A scratchpad's program knows the future, and can.

    >>> sum(optimal("abcabcabc", capacity=2))
    6
    """
    slots = as_whole("capacity", capacity, 1, 2**31 - 1)
    next_use = [0] * len(stream)
    seen = dict[Hashable, int]()
    for position in reversed(range(len(stream))):
        next_use[position] = seen.get(stream[position], len(stream))
        seen[stream[position]] = position
    resident: dict[Hashable, int] = {}
    furthest: list[tuple[int, int]] = []
    misses = []
    for position, block in enumerate(stream):
        misses.append(block not in resident)
        while block not in resident and len(resident) >= slots:
            # An entry is stale if its block has been used since.
            if resident.get(stream[(last := heapq.heappop(furthest)[1])]) == last:
                del resident[stream[last]]
        resident[block] = position
        heapq.heappush(furthest, (-next_use[position], position))
    return misses


def pinned(stream: Sequence[Hashable], keep: set[Hashable]) -> list[bool]:
    """The same in a scratchpad that keeps some blocks once it has fetched them, and streams the rest through one more.

    >>> sum(pinned("abcabcabc", keep={"a"}))
    7
    """
    resident: set[Hashable] = set()
    misses = []
    streaming = list[Hashable]()
    for block in stream:
        misses.append(block not in resident and block not in streaming)
        if block in keep:
            resident.add(block)
        else:
            streaming = [block]
    return misses


def product_stream(m: int, n: int, k: int, side: int = 1) -> list[tuple[str, int, int]]:
    """The accesses of a product of m × k by n × k blocks, which makes `side` × `side` of its sums at a time."""
    m, n, k, side = (
        as_whole(name, x, 1, 2**31 - 1) for name, x in zip(("m", "n", "k", "side"), (m, n, k, side), strict=True)
    )
    if 3 * m * n * k > MAX_ACCESSES:
        raise InputError(
            f"That makes {3 * m * n * k:,} accesses, and the limit is {MAX_ACCESSES:,}. Use larger blocks."
        )

    def accesses() -> Iterator[tuple[str, int, int]]:
        for top in range(0, m, side):
            for left in range(0, n, side):
                for term in range(k):
                    for row in range(top, min(top + side, m)):
                        for column in range(left, min(left + side, n)):
                            yield from (("x", row, term), ("w", column, term), ("y", row, column))

    return list(accesses())
