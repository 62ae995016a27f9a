"""Replaying traced arithmetic on many points, a piece at a time, in a few buffers that stay in the cache."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from maialab._support.arrays import Array, Real
from maialab.inference.sweeps.lookup import Lookup
from maialab.inference.sweeps.tracing import ArrayGraph, ArrayOp, Operand

PIECE = 16_384


def replayed(
    function: Callable[[dict[str, Any]], Mapping[str, Real]], inputs: Mapping[str, Any], lookup: Lookup
) -> dict[str, Array]:
    """`function(inputs)`, where every array among the inputs is flat and has an entry for each point."""
    trace = ArrayGraph()
    arrays = {name: value for name, value in inputs.items() if isinstance(value, np.ndarray)}
    traced = {name: trace.input(array) for name, array in arrays.items() if name not in lookup.columns}
    # A bound may be infinite or undefined where no point is.
    with np.errstate(all="ignore"):
        outputs = {
            name: trace.operand(value) for name, value in function({**inputs, **traced, **lookup.columns}).items()
        }
    points = len(lookup.rows)
    results = {name: np.empty(points) for name in outputs}
    program = _Program(_needed(trace.nodes, list(outputs.values())), list(outputs.values()), min(PIECE, points))
    # The last piece overlaps the one before it, so that all have the buffers' length.
    for start in [*range(0, points - program.length, program.length), points - program.length]:
        piece = slice(start, start + program.length)
        for result, values in zip(results.values(), program.run(piece, lookup.rows[piece]), strict=True):
            result[piece] = values
    return results


def _needed(nodes: Sequence[ArrayOp], outputs: Sequence[Operand]) -> list[ArrayOp]:
    wanted = set(outputs)
    for node in reversed(nodes):
        if node in wanted:
            wanted.update(node.operands)
    return [node for node in nodes if node in wanted]


def _select(condition: Array, a: Real, b: Real, *, out: Array) -> None:
    out[:] = np.where(condition, a, b)


class _Program:
    """Calls with their buffers. A buffer is used again as soon as its node has been read for the last time."""

    def __init__(self, nodes: Sequence[ArrayOp], outputs: Sequence[Operand], length: int) -> None:
        self.length = length
        last_use = {operand: node for node in nodes for operand in node.operands if operand not in outputs}
        self._rows = np.empty(length, np.intp)
        self._inputs: list[tuple[Array, list[tuple[list[Any], int]]]] = []
        self._calls: list[tuple[Callable[..., Any], list[Any], Array]] = []
        buffers: dict[Operand, Array] = {}
        uses: dict[Operand, list[tuple[list[Any], int]]] = {}
        free: dict[bool, list[Array]] = {False: [], True: []}
        for node in nodes:
            if node.function is None:
                assert node.data is not None
                self._inputs.append((node.data, uses.setdefault(node, [])))
                continue
            # A number is quicker to pass as an array of no dimensions.
            arguments = [buffers.get(x) if isinstance(x, ArrayOp) else np.array(x) for x in node.operands]
            for position, operand in enumerate(node.operands):
                if operand in uses:
                    uses[operand].append((arguments, position))
            for operand in dict.fromkeys(node.operands):
                if isinstance(operand, ArrayOp) and operand in buffers and last_use.get(operand) is node:
                    free[operand.is_mask].append(buffers[operand])
            spare = free[node.is_mask]
            buffers[node] = spare.pop() if spare else np.empty(length, bool if node.is_mask else float)
            if node.data is not None:
                self._calls.append((partial(node.data.take, mode="clip"), [self._rows], buffers[node]))
            else:
                self._calls.append((_select if node.function is np.where else node.function, arguments, buffers[node]))
        self._outputs = [buffers.get(output, output) for output in outputs]
        for position, output in enumerate(outputs):
            if output in uses:
                uses[output].append((self._outputs, position))

    def run(self, piece: slice, rows: Array) -> Sequence[Any]:
        """The outputs for a piece of the points, which are in these `rows` of the look-up."""
        self._rows[:] = rows
        for data, uses in self._inputs:
            for arguments, position in uses:
                arguments[position] = data[piece]
        for function, arguments, out in self._calls:
            function(*arguments, out=out)
        return self._outputs
