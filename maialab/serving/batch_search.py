"""The one search for the batch that gives the most tokens a second for each chip, within a latency target."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from maialab._support.arrays import Array, Real
from maialab.serving.closed_form import Steady
from maialab.serving.target import Target

# Batches to search among, 4% apart.
BATCHES = np.unique(np.round(1.04 ** np.arange(300)))


class BestBatch(NamedTuple):
    """The outcome of some searches that ran side by side, with an entry for each.

    Attributes:
        rate: Output tokens a second for each chip. It is 0 where no batch meets the target, and then the rest mean
            nothing.
        batch, point: The best batch that was tried, and how the replica runs at it.
        largest: The largest that was found to meet the target.
    """

    rate: Array
    batch: Array
    point: Steady
    largest: Array


def best_batch(
    evaluate: Callable[[Array], Steady],
    target: Target,
    batches: Array | None = BATCHES,
    *,
    most: Real = np.inf,
    slowdown: Real = 1.0,
    fan_out: int | None = None,
) -> BestBatch:
    """Search along the last axis. Any axes before it are separate searches, such as one for each layout or draw.

    >>> from functools import partial
    >>> from maialab.serving import Service, Shape, steady
    >>> service = Service("llama-3.1-8b", "maia300")
    >>> best = best_batch(partial(steady, service, Shape.of("chat", service)), Target(tpot="5 ms"))
    >>> bool(best.batch > 1 and best.point.tpot <= 0.005)
    True

    Args:
        evaluate: From some batches to how a replica runs at each.
        batches: The candidates, smallest first. None stands for every whole number up to the `most`.
        slowdown: A factor on every step's time.
        fan_out: By default every candidate is tried at once. Otherwise each round cuts those that are left into this
            many parts, so 2 is bisection. That supposes that the first candidate meets the target, and that none
            does after one that misses it.
    """
    # Candidates are known by their positions. The last that meets the target is from `low` to `high`.
    low = np.zeros(1, np.int64)
    high = low + np.asarray(most if batches is None else batches.shape[-1], np.int64) - 1

    def at(positions: Array) -> Array:
        return positions + 1.0 if batches is None else np.take(batches, positions, axis=-1)

    rounds: list[dict[str, Array]] = []
    while not rounds or (low < high).any():
        tried = low + (high - low + 1) * np.arange(1, fan_out) // fan_out if fan_out else np.arange(high.max() + 1)
        points = evaluate(candidates := at(tried))
        rates = points.on_target(target, slowdown)
        largest = np.where(rates > 0, candidates, 0).max(-1, keepdims=True)
        rounds.append(_best_of(vars(points) | {"rate": rates, "batch": candidates}) | {"largest": largest})
        if not fan_out:
            break
        low = np.where(rates > 0, tried, low).max(-1, keepdims=True)
        high = np.where(tried > low, tried - 1, high).min(-1, keepdims=True)
    every = {name: np.concatenate([each[name] for each in rounds], -1) for name in rounds[0]}
    best = {name: column[..., 0] for name, column in _best_of(every).items()}
    del best["largest"]
    return BestBatch(best.pop("rate"), best.pop("batch"), Steady(**best), every["largest"].max(-1))


def _best_of(columns: dict[str, Array]) -> dict[str, Array]:
    """Each column's entry where the rate is highest along the last axis."""
    rates = columns["rate"]
    best = rates.argmax(-1, keepdims=True)
    return {name: np.take_along_axis(np.broadcast_to(each, rates.shape), best, -1) for name, each in columns.items()}
