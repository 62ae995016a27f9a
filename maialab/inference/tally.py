"""Every block's work under a load, priced, and ready to be added up over any set of layers."""

from collections.abc import Callable, Iterator, Sequence
from typing import Literal, TypeAlias

import numpy as np

from maialab.arrays import Real, times, total
from maialab.inference.pricing import Price, Rates
from maialab.inference.replica import Replica, weighted
from maialab.inference.work import Load, Transfer, Work

Item: TypeAlias = Work | Transfer
Expand: TypeAlias = Callable[[Real], Real]


class Tally:
    """The items of work in each distinct block, and their prices.

    Only attention depends on the context. So where many points share a replica and have batches in a
    short range, all the rest is counted once per batch size and looked up.
    """

    def __init__(self, replica: Replica, load: Load) -> None:
        by_batch, expand = _by_batch(replica, load)
        counted = [shard.count(by_batch) for shard in replica.shards]
        self._parts: list[tuple[Sequence[Sequence[Item]], Expand]] = [
            ([[*works, *sends] for works, sends in counted], expand),
            ([shard.attend(load) for shard in replica.shards], _unchanged),
        ]
        self._prices = [[_price(replica.rates, items) for items in blocks] for blocks, _ in self._parts]
        self.even = all(price.energy is price.heat for prices in self._prices for price in prices)

    def over(self, counts: Sequence[Real], field: Literal["time", "heat", "energy"]) -> Real:
        """A field of the price, summed over this many of each block."""
        return total(
            expand(weighted(counts, (getattr(price, field) for price in prices)))
            for prices, (_, expand) in zip(self._prices, self._parts, strict=True)
        )

    def itemized(
        self, counts: Sequence[Real], measure: Callable[[Item], dict[str, Real]]
    ) -> Iterator[tuple[str, Real]]:
        """Each item's named amounts, times the count of its block."""
        for blocks, expand in self._parts:
            for count, items in zip(counts, blocks, strict=True):
                for item in items:
                    yield from ((name, expand(times(amount, count))) for name, amount in measure(item).items())


def _price(rates: Rates, items: Sequence[Item]) -> Price:
    prices = [rates.price(item) for item in items]
    time = total([*(price.time for price in prices), *map(rates.fixed, items)])
    heat = total(price.heat for price in prices)
    even = all(price.energy is price.heat for price in prices)
    return Price(time, heat, heat if even else total(price.energy for price in prices))


def _unchanged(values: Real) -> Real:
    return values


def _by_batch(replica: Replica, load: Load) -> tuple[Load, Expand]:
    """A load with one point per batch size, and the look-up from it to the real points, if that saves work."""
    batch = load.batch
    if not isinstance(batch, np.ndarray) or isinstance(load.new, np.ndarray) or replica.setting.has_arrays:
        return load, _unchanged
    least, most = batch.min(), batch.max()
    if most - least >= batch.size / 2:
        return load, _unchanged
    rows = (batch - least).astype(np.intp)
    table = Load(replica.setting, np.arange(least, most + 1), 0.0, load.new, decoding=load.decoding)
    return table, lambda values: values[rows] if isinstance(values, np.ndarray) else values
