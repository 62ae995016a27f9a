"""Evaluating a function of floats or arrays at every point of a sweep, in pieces that stay in the processor's cache."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from maialab.arrays import Array, Real, boxes

PIECE = 16_000

Inputs: TypeAlias = dict[str, Any]
Function: TypeAlias = Callable[[Inputs], Mapping[str, Real]]


def evaluate(function: Function, inputs: Inputs, shape: tuple[int, ...], counts: Sequence[str]) -> dict[str, Array]:
    """`function(inputs)`, with every result in the full `shape`. The inputs named in `counts` are whole numbers."""
    if not shape:
        return {name: np.array(value, np.float64) for name, value in function(dict(inputs)).items()}
    arrays = {name: value for name, value in inputs.items() if isinstance(value, np.ndarray)}
    if math.prod(shape) == 0:
        return {name: np.empty(shape) for name in function(inputs | dict.fromkeys(arrays, 1.0))}
    # Inputs keep their own smaller shapes, so what depends on one axis of a grid stays cheap.
    arrays = {name: array.reshape((1,) * (len(shape) - array.ndim) + array.shape) for name, array in arrays.items()}
    results: dict[str, Array] = {}
    for box in boxes(shape, PIECE):
        for name, value in function(inputs | {name: _within(array, box) for name, array in arrays.items()}).items():
            if name not in results:
                results[name] = np.empty(shape)
            results[name][box] = value
    return results


def _within(array: Array, box: tuple[slice, ...]) -> Real:
    part = array[tuple(cut if length > 1 else slice(None) for cut, length in zip(box, array.shape, strict=True))]
    return part if part.size > 1 else part.item()
