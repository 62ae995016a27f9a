"""Cutting a large sweep into pieces.

Pieces keep the temporary arrays in the processor's cache and bound the memory that they take. Where many
points share a layout they are gathered into the same pieces, so that the layout is worked out once, in
plain floats. Neither changes any result.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np

from maialab.arrays import Array, Real, boxes

PIECE = 32_000
# Below this many points per layout, gathering costs more than it saves.
_WORTH_GATHERING = 1000

Inputs: TypeAlias = dict[str, Any]
Index: TypeAlias = tuple[slice, ...] | Array


def in_pieces(
    function: Callable[[Inputs], Mapping[str, Real]],
    inputs: Inputs,
    shape: tuple[int, ...],
    shared: Sequence[str],
) -> dict[str, Array]:
    """`function(inputs)` with every result in the full `shape`. Points are gathered by the `shared` inputs."""
    if not shape:
        return {name: np.array(value, np.float64) for name, value in function(dict(inputs)).items()}
    if math.prod(shape) == 0:
        placeholder = {name: 1.0 for name, value in inputs.items() if isinstance(value, np.ndarray)}
        return {name: np.empty(shape) for name in function(inputs | placeholder)}
    results: dict[str, Array] = {}
    for index, piece in _gathered(inputs, shape, shared) or _sliced(inputs, shape):
        for name, value in function(inputs | piece).items():
            if name not in results:
                results[name] = np.empty(shape)
            target = results[name].reshape(-1) if isinstance(index, np.ndarray) else results[name]
            target[index] = value
    return results


def _sliced(inputs: Inputs, shape: tuple[int, ...]) -> Iterator[tuple[Index, Inputs]]:
    """Boxes of the grid. Inputs keep their own smaller shapes, so what depends on one axis stays cheap."""
    arrays = {
        name: value.reshape((1,) * (len(shape) - value.ndim) + value.shape)
        for name, value in inputs.items()
        if isinstance(value, np.ndarray)
    }
    for box in boxes(shape, PIECE):
        yield box, {name: _within(array, box) for name, array in arrays.items()}


def _within(array: Array, box: tuple[slice, ...]) -> Real:
    part = array[tuple(cut if length > 1 else slice(None) for cut, length in zip(box, array.shape, strict=True))]
    return part if part.size > 1 else part.item()


def _gathered(inputs: Inputs, shape: tuple[int, ...], shared: Sequence[str]) -> Iterator[tuple[Index, Inputs]] | None:
    """Pieces whose points agree in the `shared` inputs; None for a grid, or if too few points agree."""
    arrays = {name: value for name, value in inputs.items() if isinstance(value, np.ndarray)}
    varying = [name for name in shared if name in arrays]
    size = math.prod(shape)
    if not varying or size < 2 * _WORTH_GATHERING or any(array.size != size for array in arrays.values()):
        return None
    flat = {name: array.reshape(-1) for name, array in arrays.items()}
    key = _group_key([flat[name] for name in varying])
    if key is None:
        return None
    order = np.argsort(key, kind="stable")
    ordered = key[order]
    edges = [0, *(np.flatnonzero(ordered[1:] != ordered[:-1]) + 1), size]
    if (len(edges) - 1) * _WORTH_GATHERING > size:
        return None

    def pieces() -> Iterator[tuple[Index, Inputs]]:
        for start, stop in pairwise(edges):
            common = {name: flat[name].item(order[start]) for name in varying}
            for index in np.array_split(order[start:stop], math.ceil((stop - start) / PIECE)):
                yield (
                    index,
                    common | {name: array[index] for name, array in flat.items() if name not in common},
                )

    return pieces()


def _group_key(columns: Sequence[Array]) -> Array | None:
    """A small integer for each combination of some whole numbers, which numpy sorts in linear time."""
    if len(columns) == 1 and (top := columns[0].max()) < 2**16:
        return columns[0].astype(np.uint8 if top < 2**8 else np.uint16)
    key, combinations = np.zeros(len(columns[0]), np.uint16), 1
    for column in columns:
        values = column.astype(np.intp)
        ranks = np.cumsum(np.bincount(values) > 0) - 1
        combinations *= (distinct := int(ranks[-1]) + 1)
        if combinations >= 2**16:
            return None
        key = key * np.uint16(distinct) + ranks.astype(np.uint16)[values]
    return key
