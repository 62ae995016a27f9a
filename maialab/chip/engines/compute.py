"""What a tile's tensor unit and vector unit compute, and how long they take."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from maialab._support import names
from maialab._support.arrays import Array
from maialab._support.errors import quoted
from maialab.chip.architecture.machine import Machine
from maialab.chip.errors import ProgramError
from maialab.chip.isa.buffers import View
from maialab.chip.isa.instructions import Instruction
from maialab.formats import Format
from maialab.inference.resources.datapath import datapath
from maialab.workloads.operators import ACTIVATION_OPS

ACCUMULATORS = ("fp32", "bf16", "fp16")
# A row's stride repeats over the banks within this many rows.
_BANK_PATTERN_ROWS = 256


class VectorOp(NamedTuple):
    """An operation of the vector unit: its inputs, its operations per value, and what it computes."""

    inputs: int
    ops: float
    function: Callable[..., Array]


VECTOR_OPS: Mapping[str, VectorOp] = {
    "cast": VectorOp(1, 1, np.positive),
    "add": VectorOp(2, 1, np.add),
    "subtract": VectorOp(2, 1, np.subtract),
    "multiply": VectorOp(2, 1, np.multiply),
    "divide": VectorOp(2, 2, np.divide),
    "maximum": VectorOp(2, 1, np.maximum),
    "minimum": VectorOp(2, 1, np.minimum),
    "remainder": VectorOp(2, 4, np.fmod),
    "multiply_add": VectorOp(3, 2, lambda a, b, c: a * b + c),
    "exp": VectorOp(1, 3, np.exp),
    "exp2": VectorOp(1, 2, np.exp2),
    "log": VectorOp(1, 3, np.log),
    "sqrt": VectorOp(1, 2, np.sqrt),
    "abs": VectorOp(1, 1, np.abs),
    "floor": VectorOp(1, 1, np.floor),
    "trunc": VectorOp(1, 1, np.trunc),
    "sin": VectorOp(1, ACTIVATION_OPS, np.sin),
    "cos": VectorOp(1, ACTIVATION_OPS, np.cos),
    "erf": VectorOp(1, 2 * ACTIVATION_OPS, np.vectorize(math.erf, [np.float32])),
    "sigmoid": VectorOp(1, ACTIVATION_OPS, lambda x: np.exp(-np.logaddexp(0, -x))),
    "rsqrt": VectorOp(1, 2, lambda x: 1 / np.sqrt(x)),
    "silu": VectorOp(1, ACTIVATION_OPS, lambda x: x * (1 + np.tanh(x / 2)) / 2),
    "tanh": VectorOp(1, ACTIVATION_OPS, np.tanh),
    "gelu": VectorOp(1, 2 * ACTIVATION_OPS, lambda x: x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2),
    "equal": VectorOp(2, 1, lambda a, b: np.equal(a, b).astype(np.float32)),
    "less": VectorOp(2, 1, lambda a, b: np.less(a, b).astype(np.float32)),
    "less_equal": VectorOp(2, 1, lambda a, b: np.less_equal(a, b).astype(np.float32)),
    "transpose": VectorOp(1, 1, lambda x: x.swapaxes(-1, -2)),
    "cumsum": VectorOp(1, 2, lambda x: x.cumsum(axis=-1)),
    "where": VectorOp(3, 1, np.where),
    "column": VectorOp(1, 1, lambda x: np.arange(x.shape[-1], dtype=np.float32)),
    "row_argmax": VectorOp(1, 2, lambda x: x.argmax(axis=-1, keepdims=True).astype(np.float32)),
    "row_sum": VectorOp(1, 1, lambda x: x.sum(axis=-1, keepdims=True)),
    "row_max": VectorOp(1, 1, lambda x: x.max(axis=-1, keepdims=True)),
}


def tensor_cycles(m: int, n: int, k: int, rows: int, columns: int, depth: float = 1) -> int:
    """Cycles for an [m, k] by [k, n] product on an array whose sums stay in place while the operands flow through.

    The array makes `rows` by `columns` sums, each of `depth` more terms per cycle, and pads all three. The operands
    enter skewed, so the far corner finishes `rows + columns − 2` cycles after the near one.

    >>> tensor_cycles(4, 4, 4, rows=4, columns=4)
    10
    """
    return math.ceil(m / rows) * math.ceil(n / columns) * math.ceil(k / depth) + rows + columns - 2


@lru_cache(maxsize=4096)
def bank_slowdown(row_bytes: float, pitch: float, rows: int, banks: int, width: int) -> float:
    """How many times longer some rows take to read than the same bytes in one run.

    Consecutive words of `width` bytes lie in consecutive banks, and each bank gives one word per cycle.

    >>> bank_slowdown(128, 4096, 64, banks=32, width=128), bank_slowdown(128, 4224, 64, banks=32, width=128)
    (32.0, 1.0)
    """
    rows = min(rows, _BANK_PATTERN_ROWS)
    words = set[int]()
    for row in range(rows):
        words.update(range(int(row * pitch // width), math.ceil((row * pitch + row_bytes) / width)))
    busiest = int(np.bincount([word % banks for word in words]).max())
    return busiest / math.ceil(rows * row_bytes / (banks * width))


def port_seconds(machine: Machine, view: View) -> float:
    """The time for an engine's port to move a view in TSRAM once. Each engine has its own port to all the banks."""
    values = machine.values
    if "tile.banks" not in values or "tile.bank_width" not in values:
        return 0.0
    banks = int(values["tile.banks"])
    width = int(values["tile.bank_width"])
    strides = view.strides
    seconds = strides.nbytes / (banks * width) * machine.cycle
    if not strides.pitch:
        return seconds
    each = view.format.element_bits / 8
    return seconds * bank_slowdown(each * strides.run, each * strides.pitch, strides.size // strides.run, banks, width)


class TensorUnit:
    """The price of products on one machine."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._rows, self._columns = (int(machine.values[f"tensor.{side}"]) for side in ("rows", "columns"))
        self.price = lru_cache(maxsize=None)(self._price)

    def _price(self, left: Format, right: Format, m: int, n: int, k: int) -> tuple[float, float, float]:
        """Seconds, padded operations and joules."""
        machine = self._machine
        rows = self._rows
        columns = self._columns
        for format in (left, right):
            if not machine.system.computes_in(format):
                choices = ", ".join(machine.values["compute.formats"])
                raise ProgramError(
                    f"{machine.system.title}'s tensor unit takes {choices}, not {format.name}. "
                    "Copy the operand into a buffer in one of those."
                )
        path = datapath(right, left, machine.values)
        fill = rows + columns - 2
        padded = 2 * (tensor_cycles(m, n, k, rows, columns, float(path.depth)) - fill) * rows * columns * path.depth
        seconds = padded / (path.peak / machine.values["chip.tiles"]) + fill * machine.cycle
        return float(seconds), float(padded), 2.0 * m * n * k * machine.values["energy.tensor"] * path.bits / 8

    def product(self, out: View, a: View, b: View, accumulate: bool, transpose: bool = True) -> Instruction:
        """The instruction for `out = a @ b.T`, or `out += a @ b.T`; or for `a @ b`."""
        right = b.shape if transpose else b.shape[::-1]
        if not len(out.shape) == len(a.shape) == len(right) == 2 or (*out.shape, a.shape[1]) != (a.shape[0], *right):
            raise ProgramError(
                f"matmul makes [m, n] from [m, k] and {'[n, k]' if transpose else '[k, n]'}, not {out.shape} from "
                f"{a.shape} and {b.shape}."
            )
        if out.format.name not in ACCUMULATORS:
            raise ProgramError(f"Sums are kept in {', '.join(ACCUMULATORS)}, and {out} is in {out.format.name}.")
        m, k = a.shape
        n = right[0]
        machine = self._machine
        seconds, padded, joules = self.price(a.format, b.format, m, n, k)
        # Each block of sums streams its rows of both operands again.
        passes = ((a, -(-n // self._columns)), (b, -(-m // self._rows)), (out, 1 + accumulate))
        return Instruction(
            "matmul",
            (a, b, out) if accumulate else (a, b),
            (out,),
            max(seconds, sum(port_seconds(machine, view) * times for view, times in passes)),
            ops=padded,
            useful_ops=2.0 * m * n * k,
            local_bytes=sum(view.nbytes * times for view, times in passes),
            joules=joules,
            compute=_product if transpose else _plain_product,
        )


def _product(a: Array, b: Array, before: Array | float = 0.0) -> Sequence[Array]:
    # How Maia rounds inside one product is undisclosed. Here only its result is rounded.
    return (before + a.astype(np.float64) @ b.astype(np.float64).T,)


def _plain_product(a: Array, b: Array, before: Array | float = 0.0) -> Sequence[Array]:
    return _product(a, b.T, before)


def _vector_instruction(
    machine: Machine, op: str, reads: Sequence[View], writes: Sequence[View], ops: float
) -> Instruction:
    views = (*reads, *writes)
    seconds = math.ceil(ops / machine.values["tile.vector_ops"]) * machine.cycle
    return Instruction(
        op,
        tuple(reads),
        tuple(writes),
        max(seconds, sum(port_seconds(machine, view) for view in views)),
        ops=ops,
        useful_ops=ops,
        local_bytes=sum(view.nbytes for view in views),
        joules=ops * machine.values["energy.vector"],
    )


def vector_shape(op: str, shapes: Sequence[tuple[int, ...]]) -> tuple[int, ...]:
    """The shape of what one of `VECTOR_OPS` makes from operands of these shapes.

    >>> vector_shape("add", [(4, 1), (8,)]), vector_shape("row_sum", [(4, 8)]), vector_shape("transpose", [(4, 8)])
    ((4, 8), (4, 1), (8, 4))
    """
    try:
        shape = shapes[0] if len(set(shapes)) == 1 else np.broadcast_shapes(*shapes)
    except ValueError:
        raise ProgramError(f"{op} cannot broadcast {' with '.join(map(str, shapes))}.") from None
    if op == "transpose":
        if len(shape) < 2:
            raise ProgramError(f"transpose swaps the last two axes, and is given {shape}.")
        return *shape[:-2], shape[-1], shape[-2]
    return (*shape[:-1], 1) if op.startswith("row_") else shape


def vector(
    machine: Machine,
    op: str,
    out: View,
    operands: Sequence[View | Array | float],
    shapes: Sequence[tuple[int, ...]] | None = None,
) -> Instruction:
    """The instruction for one of `VECTOR_OPS`. See `Tile.vector`."""
    if op not in VECTOR_OPS:
        op = names.choose("vector operation", op, VECTOR_OPS, f"Choose from: {', '.join(VECTOR_OPS)}.")
    inputs, cost, function = VECTOR_OPS[op]
    if len(operands) != inputs or not all(isinstance(x, View | int | float | np.number | np.ndarray) for x in operands):
        raise ProgramError(f"{op} takes {inputs} buffers or numbers after its output.")
    views = [operand for operand in operands if isinstance(operand, View)]
    given = [x.shape for x in operands if isinstance(x, View | np.ndarray)]
    if shapes is not None:
        sizes = [x.size if isinstance(x, View) else np.size(x) for x in operands]
        fits = [*map(math.prod, shapes), math.prod(vector_shape(op, shapes))] == [*sizes, out.size]
        function = partial(_reshaped, function, shapes, out.shape)
    elif op.startswith("row_") or op == "transpose":
        fits = bool(given) and out.shape == vector_shape(op, given)
    else:
        fits = all(
            len(shape) <= len(out.shape)
            and all(a in (1, b) for a, b in zip(shape[::-1], out.shape[::-1], strict=False))
            for shape in given
        )
    if not fits:
        raise ProgramError(f"{op} cannot make {out.shape} from {', '.join(map(str, given)) or 'a number'}.")
    ops = cost * max(view.size for view in (out, *views))
    if out.format.element_bits < 16:
        ops = ops * (op != "cast") + out.size * machine.values.get("compute.cast_ops", 1.0)
    instruction = _vector_instruction(machine, op, views, [out], ops)
    instruction.compute = partial(_elementwise, function, [None if isinstance(x, View) else x for x in operands])
    return instruction


def _reshaped(
    function: Callable[..., Array], shapes: Sequence[tuple[int, ...]], result: tuple[int, ...], *operands: Array
) -> Array:
    return np.reshape(function(*map(np.reshape, operands, shapes)), result)


def _elementwise(
    function: Callable[..., Array], numbers: Sequence[Array | float | None], *arrays: Array
) -> Sequence[Array]:
    given = iter(arrays)
    return (function(*(next(given) if x is None else np.asarray(x, np.float32) for x in numbers)),)


def softmax(machine: Machine, shares: View, scores: View, state: View, scale: float, first: bool) -> Instruction:
    """The instruction for one step of a softmax that is taken a piece at a time. See `Tile.softmax`."""
    if len(scores.shape) != 2 or shares.shape != scores.shape or state.shape != (scores.shape[0], 3):
        raise ProgramError("softmax takes shares and scores of one shape, [rows, n], and a state of [rows, 3].")
    if not isinstance(scale, int | float | np.number) or not 0 < float(scale) < math.inf:
        raise ProgramError(f"The scale of a softmax is a positive number, not {quoted(scale)}.")
    reads = [scores] if first else [scores, state]
    instruction = _vector_instruction(
        machine, "softmax", reads, [shares, state], scores.size * machine.values["compute.softmax_ops"]
    )
    instruction.compute = partial(_softmax, np.float32(scale))
    return instruction


def _softmax(scale: np.float32, scores: Array, state: Array | None = None) -> Sequence[Array]:
    largest, total = (-np.inf, 0.0) if state is None else (state[:, :1], state[:, 1:2])
    now = np.maximum(largest, (scores * scale).max(axis=1, keepdims=True))
    # While a row has been masked throughout, it has no largest score.
    shift = np.where(np.isneginf(now), 0, now)
    shares = np.exp(scores * scale - shift)
    shrink = np.exp(largest - shift)
    return shares, np.hstack([now, total * shrink + shares.sum(axis=1, keepdims=True), shrink])
