"""PyTorch's operations as launches of the kernel library. A public method is named after the one that it stands for."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import numpy as np

from maialab.arrays import Array
from maialab.chip import Buffer, View
from maialab.compiler import kernels
from maialab.compiler import language as tl
from maialab.compiler.arrangements import Arrangements
from maialab.compiler.ops import CompileError
from maialab.formats import Format


@dataclass(frozen=True, eq=False)
class Value:
    """An array that is computed on the chip, as the `numbers` of `Arrangements`."""

    numbers: Array

    @property
    def shape(self) -> tuple[int, ...]:
        """As in PyTorch."""
        return self.numbers.shape


# What does not depend on the module's inputs is worked out beforehand, and comes as an array or a number.
Operand: TypeAlias = Value | Array | float


def _gelu(x: tl.Block, approximate: str = "none") -> tl.Block:
    if approximate == "none":
        return tl.vector("gelu", x)
    return 0.5 * x * (1 + tl.vector("tanh", math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


def _power(x: tl.Block, exponent: float) -> tl.Block:
    if not isinstance(exponent, int | float) or exponent not in (2, 3, 0.5, -0.5):
        raise CompileError("pow is compiled only for the exponents 2, 3, 0.5 and -0.5.")
    return x * x if exponent == 2 else x * x * x if exponent == 3 else tl.rsqrt(x) if exponent < 0 else 1 / tl.rsqrt(x)


def _divide(a: tl.Block, b: tl.Block, rounding_mode: str | None = None) -> tl.Block:
    if rounding_mode:
        raise CompileError("div is compiled only without a rounding_mode.")
    return a / b


def _softmax(x: tl.Block) -> tl.Block:
    shares, state = tl.softmax(x)
    return shares / state[:, 1:2]


ELEMENTWISE: Mapping[str, Callable[..., tl.Block]] = {
    "add": lambda a, b, alpha=1: a + (b if alpha == 1 else b * alpha),
    "sub": lambda a, b, alpha=1: a - (b if alpha == 1 else b * alpha),
    "rsub": lambda a, b, alpha=1: b - (a if alpha == 1 else a * alpha),
    "mul": lambda a, b: a * b,
    "div": _divide,
    "neg": lambda x: -x,
    "reciprocal": lambda x: 1 / x,
    "pow": _power,
    "square": lambda x: x * x,
    "sqrt": lambda x: 1 / tl.rsqrt(x),
    "rsqrt": tl.rsqrt,
    "exp": tl.exp,
    "tanh": lambda x: tl.vector("tanh", x),
    "sigmoid": lambda x: 1 / (1 + tl.exp(-x)),
    "relu": lambda x: tl.maximum(x, 0.0),
    "silu": tl.silu,
    "gelu": _gelu,
}


def _shape(x: Operand) -> tuple[int, ...]:
    return x.shape if isinstance(x, Value) else np.shape(x)


def _arranged(x: Operand, change: Callable[[Array], Array]) -> Value | Array:
    return Value(change(x.numbers)) if isinstance(x, Value) else change(np.asarray(x))


def _last_axis(name: str, x: Operand, axes: int | Sequence[int] | None) -> None:
    if np.ravel(axes).tolist() not in ([-1], [len(_shape(x)) - 1]):  # type: ignore[arg-type]
        raise CompileError(f"{name} is compiled only along the last axis, not along {axes}.")


class Operations:
    """Adds to the module of some arrangements. A constant matrix of a product is stored in the format of `weights`."""

    def __init__(self, arrangements: Arrangements, weights: Format, activations: Format | None) -> None:
        self._arrangements, self._module = arrangements, arrangements.module
        self._weights, self._activations = weights, activations

    def _matrix(self, x: Value | Array) -> View:
        if isinstance(x, Value):
            return self._arrangements.matrix(x.numbers)
        return self._arrangements.constant(x.reshape(-1, math.prod(x.shape[-1:])))

    def _launched(self, name: str, shape: tuple[int, ...], launch: Callable[[Buffer], None]) -> Value:
        launch(out := self._arrangements.result(name, shape))
        return Value(self._arrangements.numbers(out, shape))

    def _against(self, x: Operand, shape: tuple[int, ...]) -> View:
        """An operand as a matrix that broadcasts against a result: one row or one column, if they are all alike."""

        def least(values: Array) -> Array:
            grid = np.broadcast_to(values, shape).reshape(-1, math.prod(shape[-1:]))
            return grid[: 1 if (grid == grid[:1]).all() else None, : 1 if (grid == grid[:, :1]).all() else None]

        return self._matrix(_arranged(x, least))

    def _elementwise(self, name: str, function: Callable[..., tl.Block], *given: Operand, **settings: object) -> Value:
        arrays = [n for n, x in enumerate(given) if isinstance(x, Value | np.ndarray)]
        shape = np.broadcast_shapes(*(_shape(given[n]) for n in arrays))
        views = [self._against(given[n], shape) for n in arrays]

        def applied(*blocks: tl.Block) -> tl.Block:
            filled = dict(enumerate(given)) | dict(zip(arrays, blocks, strict=True))
            return function(*filled.values(), **settings)

        applied.__name__ = name
        return self._launched(name, shape, lambda out: self._module.apply(applied, out, *views))

    def _by_rows(self, name: str, x: Value, function: Callable[[tl.Block], tl.Block], width: int = 0) -> Value:
        shape, rows = (*x.shape[:-1], width or x.shape[-1]), self._matrix(x)
        return self._launched(
            name, shape, lambda out: self._module.launch(kernels.by_rows, out, rows, function=function)
        )

    def _scaled(self, x: Value, weight: Operand | None, bias: Operand | None = None) -> Value:
        x = x if weight is None else self._elementwise("mul", ELEMENTWISE["mul"], x, weight)
        return x if bias is None else self._elementwise("add", ELEMENTWISE["add"], x, bias)

    def find(self, name: str) -> Callable[..., Value] | None:
        """The operation with this name in PyTorch, if there is one."""
        if name in ELEMENTWISE:
            return lambda *given, **settings: self._elementwise(name, ELEMENTWISE[name], *given, **settings)
        name = {"mm": "matmul", "bmm": "matmul"}.get(name, name)
        return None if name == "find" or name.startswith("_") else getattr(self, name, None)

    def linear(self, x: Value | Array, weight: Value | Array, bias: Operand | None = None) -> Value:
        """`x @ weight.T + bias`."""
        w = (
            self._matrix(weight)
            if isinstance(weight, Value)
            else self._arrangements.constant(weight, self._weights, packed=True)
        )
        rows, shape = self._matrix(x), (*x.shape[:-1], weight.shape[0])
        y = self._launched(
            "linear", shape, lambda out: self._module.launch(kernels.gemm, out, rows, w, activations=self._activations)
        )
        return self._scaled(y, None, bias)

    def matmul(self, a: Value | Array, b: Value | Array) -> Value:
        """Of matrices, or of batches of them."""
        if min(len(a.shape), len(b.shape)) < 2:
            raise CompileError("matmul is compiled only for matrices, and not for vectors.")
        b = _arranged(b, lambda x: x.swapaxes(-1, -2))
        if len(b.shape) == 2:
            return self.linear(a, b)
        batches = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        sides = [self._matrix(_arranged(x, lambda y: np.broadcast_to(y, (*batches, *y.shape[-2:])))) for x in (a, b)]
        shape, count = (*batches, a.shape[-2], b.shape[-2]), math.prod(batches)
        return self._launched(
            "matmul", shape, lambda out: self._module.launch(kernels.batched_gemm, out, *sides, batches=count)
        )

    def embedding(self, weight: Array, tokens: Value, *_: object, **__: object) -> Value:
        """A gather by the tokens."""
        if isinstance(weight, Value):
            raise CompileError("embedding is compiled only for a table that does not depend on the inputs.")
        table = self._arrangements.constant(weight, self._arrangements.format, packed=True)
        if (numbers := self._matrix(_arranged(tokens, lambda x: x.reshape(-1, 1)))).format.name != "fp32":
            raise CompileError("embedding is compiled only for tokens that come straight from the inputs.")
        shape = (*tokens.shape, weight.shape[1])
        return self._launched(
            "embedding", shape, lambda out: self._module.launch(kernels.gather, out, table, numbers[:, 0])
        )

    def sum(self, x: Value, dim: Sequence[int] | None = None, keepdim: bool = False, *, dtype: object = None) -> Value:
        """Along the last axis."""
        _last_axis("a sum or a mean", x, dim)
        total = self._by_rows("sum", x, tl.row_sum, 1)
        return total if keepdim else Value(total.numbers[..., 0])

    def mean(self, x: Value, *axes: Sequence[int], **settings: bool) -> Value:
        """Likewise."""
        return self._scaled(self.sum(x, *axes, **settings), 1 / x.shape[-1])  # type: ignore[arg-type]

    def softmax(self, x: Value, dim: int, dtype: object = None) -> Value:
        """Along the last axis."""
        _last_axis("softmax", x, dim)
        return self._by_rows("softmax", x, _softmax)

    def rms_norm(
        self, x: Value, normalized_shape: Sequence[int], weight: Operand | None = None, eps: float | None = None
    ) -> Value:
        """Along the last axis."""
        _last_axis("rms_norm", x, range(-len(normalized_shape), 0))
        epsilon = float(np.finfo(np.float32).eps) if eps is None else eps
        return self._scaled(self._by_rows("rms_norm", x, lambda row: kernels.normed(row, epsilon)), weight)

    def layer_norm(
        self,
        x: Value,
        normalized_shape: Sequence[int],
        weight: Operand | None = None,
        bias: Operand | None = None,
        eps: float = 1e-5,
        cudnn_enable: bool = False,
    ) -> Value:
        """Along the last axis."""
        _last_axis("layer_norm", x, range(-len(normalized_shape), 0))
        normed = self._by_rows("layer_norm", x, lambda row: kernels.normed(row - tl.row_sum(row) / x.shape[-1], eps))
        return self._scaled(normed, weight, bias)

    def masked_fill(self, x: Value, mask: Array, value: float) -> Value:
        """With a mask that is known beforehand."""
        if isinstance(mask, Value) or isinstance(value, Value):
            raise CompileError("masked_fill is compiled only for a mask that does not depend on the inputs.")
        return self._elementwise("masked_fill", partial(tl.vector, "where"), mask.astype(float), float(value), x)

    def scaled_dot_product_attention(
        self,
        query: Value,
        key: Value,
        value: Value,
        attn_mask: Operand | None = None,
        dropout_p: float = 0.0,
        is_causal: bool = False,
        *,
        scale: float | None = None,
        enable_gqa: bool = False,
    ) -> Value:
        """As two batches of products with a softmax between them."""
        if dropout_p:
            raise CompileError("Attention with dropout is not compiled. Call eval() on the module.")
        group = query.shape[-3] // key.shape[-3] if enable_gqa else 1
        keys, values = (_arranged(x, lambda y: y.repeat(group, axis=-3) if group > 1 else y) for x in (key, value))
        mask = np.tri(query.shape[-2], key.shape[-2], dtype=bool) if is_causal else attn_mask
        if isinstance(mask, np.ndarray) and mask.dtype == bool:
            mask = np.where(mask, 0.0, -np.inf)
        scores = self.matmul(query, _arranged(keys, lambda x: x.swapaxes(-1, -2)))
        scores = self._scaled(scores, query.shape[-1] ** -0.5 if scale is None else scale, mask)
        return self.matmul(self.softmax(scores, -1), values)
