"""Evaluating a function of floats or arrays at every point of a sweep, in pieces that stay in the processor's cache."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from maialab._support.arrays import Array, Real, boxes
from maialab.inference.sweeps.lookup import combinations
from maialab.inference.sweeps.program import replayed

PIECE = 16_000
# Tracing pays from about this many points for each array, since more arrays leave more to trace.
POINTS_PER_ARRAY = 4000
_MOST_ROWS = 4096

Inputs: TypeAlias = dict[str, Any]
Function: TypeAlias = Callable[[Inputs], Mapping[str, Real]]


def evaluate_traced(
    function: Function, inputs: Inputs, shape: tuple[int, ...], tabled: Sequence[str], whole: Sequence[str]
) -> dict[str, Array]:
    """The same as `evaluate`, but far faster on many unrelated points. Rounding may differ, so ties may fall otherwise.

    Args:
        tabled: Inputs that are whole numbers, and that `function` needs as real arrays.
        whole: Further inputs that are whole numbers, the most useful first.
    """
    if not shape:
        return evaluate(function, inputs, shape)
    arrays = {name: value for name, value in inputs.items() if isinstance(value, np.ndarray)}
    points = math.prod(shape)
    if (
        not arrays
        or points < POINTS_PER_ARRAY * (len(arrays) + 1)
        or any(array.size != points for array in arrays.values())
    ):
        return evaluate(function, inputs, shape)
    flat = {name: array.reshape(-1) for name, array in arrays.items()}
    lookup = combinations({name: flat[name] for name in (*tabled, *whole) if name in flat}, points, _MOST_ROWS)
    if any(name in flat and name not in lookup.columns for name in tabled):
        return evaluate(function, inputs, shape)
    return {name: result.reshape(shape) for name, result in replayed(function, inputs | flat, lookup).items()}


def evaluate(function: Function, inputs: Inputs, shape: tuple[int, ...]) -> dict[str, Array]:
    """`function(inputs)`, with every result in the full `shape`."""
    if not shape:
        return {name: np.array(value, np.float64) for name, value in function(inputs).items()}
    arrays = {name: value for name, value in inputs.items() if isinstance(value, np.ndarray)}
    if math.prod(shape) == 0:
        return {name: np.empty(shape) for name in function(inputs | dict.fromkeys(arrays, 1.0))}
    # Inputs keep their own smaller shapes, so what depends on one axis of a grid stays cheap.
    arrays = {name: array.reshape((1,) * (len(shape) - array.ndim) + array.shape) for name, array in arrays.items()}
    results: dict[str, Array] = {}
    _keep_freed_memory()
    for box in boxes(shape, PIECE):
        for name, value in function(inputs | {name: _within(array, box) for name, array in arrays.items()}).items():
            if name not in results:
                results[name] = np.empty(shape)
            results[name][box] = value
    return results


@cache
def _keep_freed_memory() -> None:
    """Once glibc has freed a block this large, it keeps one piece's memory for the next, which halves their time."""
    np.empty(32_000_000, np.uint8)


def _within(array: Array, box: tuple[slice, ...]) -> Real:
    part = array[tuple(cut if length > 1 else slice(None) for cut, length in zip(box, array.shape, strict=True))]
    return part if part.size > 1 else part.item()
