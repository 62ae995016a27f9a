"""PyTorch's operations as launches of the kernel library. A method is named after the one that it stands for."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

import numpy as np

from maialab._support.arrays import Array
from maialab.chip import Buffer, View
from maialab.compiler import kernels
from maialab.compiler import language as tl
from maialab.compiler.ir.ops import CompileError
from maialab.compiler.pytorch.symbolic_tensors import ModuleBuilder, SymbolicTensor
from maialab.compiler.pytorch.torch_types import DType
from maialab.compiler.pytorch.value_ranges import IntegerType, require_exact, require_in_range
from maialab.compiler.quantization import Quantization
from maialab.formats import Packed

# What does not depend on the module's inputs is worked out beforehand, and comes as an array or a number.
Operand: TypeAlias = SymbolicTensor | Array | float


def copy(x: tl.Block) -> tl.Block:
    """Itself."""
    return x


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


def _masked_softmax(x: tl.Block) -> tl.Block:
    shares, state = tl.softmax(x)
    return shares / kernels.masked_total(state)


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
# The other operations, and the method of `AtenLowering` for each.
METHODS: Mapping[str, str] = {
    **dict.fromkeys(("matmul", "mm", "bmm"), "matmul"),
    **{name: name for name in ("linear", "scaled_dot_product_attention", "embedding", "masked_fill")},
    **{name: name for name in ("sum", "mean", "softmax", "rms_norm", "layer_norm")},
}


def _shape(x: Operand) -> tuple[int, ...]:
    return x.shape if isinstance(x, SymbolicTensor) else np.shape(x)


def _rearranged(x: Operand, change: Callable[[Array], Array]) -> SymbolicTensor | Array:
    return SymbolicTensor(change(x.numbers), x.wide) if isinstance(x, SymbolicTensor) else change(np.asarray(x))


def _require_last_axis(name: str, x: Operand, axes: int | Sequence[int] | None) -> None:
    if np.ravel(axes).tolist() not in ([-1], [len(_shape(x)) - 1]):  # type: ignore[arg-type]
        raise CompileError(f"{name} is compiled only along the last axis, not along {axes}.")


@dataclass(frozen=True)
class AtenLowering:
    """Adds launches to the module of a `builder`. A constant matrix of a product is stored as weights are.

    Attributes:
        wide: Whether the results are in FP32.
        integers: Their type, if they are integers.
    """

    builder: ModuleBuilder
    quantization: Quantization
    wide: bool = False
    integers: IntegerType | None = None

    def _matrix(self, x: SymbolicTensor | Array) -> View:
        if isinstance(x, SymbolicTensor):
            return self.builder.matrix(x)
        return self.builder.constant(x.reshape(-1, math.prod(x.shape[-1:])))

    def _launch(self, name: str, shape: tuple[int, ...], launch: Callable[[Buffer], None]) -> SymbolicTensor:
        launch(out := self.builder.result(name, shape, self.wide, self.integers))
        return SymbolicTensor(self.builder.numbers(out, shape), self.wide)

    def _broadcast_operand(self, x: Operand, shape: tuple[int, ...]) -> View:
        """An operand as a matrix that broadcasts against a result: one row or one column, if they are all alike."""

        def least(values: Array) -> Array:
            grid = np.broadcast_to(values, shape).reshape(-1, math.prod(shape[-1:]))
            return grid[: 1 if (grid == grid[:1]).all() else None, : 1 if (grid == grid[:, :1]).all() else None]

        return self._matrix(_rearranged(x, least))

    def apply(
        self, name: str, function: Callable[..., tl.Block], *given: Operand, **settings: float | str | None
    ) -> SymbolicTensor:
        """A function of some operands, value by value."""
        arrays = [n for n, x in enumerate(given) if isinstance(x, SymbolicTensor | np.ndarray)]
        shape = np.broadcast_shapes(*(_shape(given[n]) for n in arrays))
        views = [self._broadcast_operand(given[n], shape) for n in arrays]

        def applied(*blocks: tl.Block) -> tl.Block:
            filled = dict(enumerate(given)) | dict(zip(arrays, blocks, strict=True))
            return function(*filled.values(), **settings)

        applied.__name__ = name
        return self._launch(name, shape, lambda out: self.builder.module.apply(applied, out, *views))

    def _by_rows(
        self, name: str, x: SymbolicTensor, function: Callable[[tl.Block], tl.Block], width: int = 0
    ) -> SymbolicTensor:
        shape = (*x.shape[:-1], width or x.shape[-1])
        rows = self._matrix(x)
        return self._launch(
            name, shape, lambda out: self.builder.module.launch(kernels.by_rows, out, rows, function=function)
        )

    def _scale_and_shift(
        self, x: SymbolicTensor, weight: Operand | None, bias: Operand | None = None
    ) -> SymbolicTensor:
        x = x if weight is None else self.apply("mul", ELEMENTWISE["mul"], x, weight)
        return x if bias is None else self.apply("add", ELEMENTWISE["add"], x, bias)

    def _add_integers(self, name: str, a: Operand, b: Operand, alpha: int = 1) -> SymbolicTensor:
        """The product with `alpha` is a result of its own, so that it is checked too."""

        def times_alpha(x: Operand) -> Operand:
            if isinstance(x, SymbolicTensor):
                return self._scale_and_shift(x, alpha)
            require_exact(f"a constant of {name}", product := np.asarray(x, np.int64) * alpha)
            return np.asarray(product)

        if alpha != 1 and name == "rsub":
            a = times_alpha(a)
        elif alpha != 1:
            b = times_alpha(b)
        return self.apply(name, ELEMENTWISE[name], a, b)

    def find(self, name: str) -> Callable[..., SymbolicTensor]:
        """The operation with this name in PyTorch: one of `ELEMENTWISE` or `METHODS`."""
        if self.integers and name in ("add", "sub", "rsub"):
            return partial(self._add_integers, name)
        if name in ELEMENTWISE:
            return partial(self.apply, name, ELEMENTWISE[name])
        return getattr(self, METHODS[name])

    def linear(
        self, x: SymbolicTensor | Array, weight: SymbolicTensor | Array, bias: Operand | None = None
    ) -> SymbolicTensor:
        """`x @ weight.T + bias`."""
        if isinstance(weight, SymbolicTensor):
            w = self._matrix(weight)
            inputs = self.quantization.stream
        else:
            w = self.builder.constant(self.quantization.packed(weight), self.quantization.weights)
            inputs = self.quantization.activations
        rows = self._matrix(x)
        shape = (*x.shape[:-1], weight.shape[0])
        y = self._launch(
            "linear", shape, lambda out: self.builder.module.launch(kernels.gemm, out, rows, w, activations=inputs)
        )
        return self._scale_and_shift(y, None, bias)

    def matmul(self, a: SymbolicTensor | Array, b: SymbolicTensor | Array) -> SymbolicTensor:
        """Of matrices, or of batches of them."""
        if min(len(a.shape), len(b.shape)) < 2:
            raise CompileError("matmul is compiled only for matrices, and not for vectors.")
        b = _rearranged(b, lambda x: x.swapaxes(-1, -2))
        if len(b.shape) == 2:
            return self.linear(a, b)
        batches = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        sides = [self._matrix(_rearranged(x, lambda y: np.broadcast_to(y, (*batches, *y.shape[-2:])))) for x in (a, b)]
        shape = (*batches, a.shape[-2], b.shape[-2])
        count = math.prod(batches)
        return self._launch(
            "matmul",
            shape,
            lambda out: self.builder.module.launch(kernels.batched_gemm, out, *sides, batches=count),
        )

    def embedding(self, weight: Array, tokens: SymbolicTensor, *_: int | bool, **__: int | bool) -> SymbolicTensor:
        """A gather by the tokens."""
        if isinstance(weight, SymbolicTensor):
            raise CompileError("embedding is compiled only for a table that does not depend on the inputs.")
        if self.integers:
            require_exact("the table of an embedding", weight)
        format = self.builder.format(self.wide)
        table = self.builder.constant(Packed(weight, format), format)
        numbers = self._matrix(_rearranged(tokens, lambda x: x.reshape(-1, 1)))
        shape = (*tokens.shape, weight.shape[1])
        return self._launch(
            "embedding", shape, lambda out: self.builder.module.launch(kernels.gather, out, table, numbers[:, 0])
        )

    def sum(
        self, x: SymbolicTensor, dim: Sequence[int] | None = None, keepdim: bool = False, *, dtype: DType | None = None
    ) -> SymbolicTensor:
        """Along the last axis."""
        _require_last_axis("a sum or a mean", x, dim)
        if self.integers:  # No partial sum is larger than this, so checking it checks them all.
            self._by_rows("a sum of magnitudes", x, lambda row: tl.row_sum(tl.maximum(row, -row)), 1)
        total = self._by_rows("sum", x, tl.row_sum, 1)
        return total if keepdim else SymbolicTensor(total.numbers[..., 0], total.wide)

    def mean(self, x: SymbolicTensor, *axes: Sequence[int], **settings: bool) -> SymbolicTensor:
        """Likewise."""
        return self._scale_and_shift(self.sum(x, *axes, **settings), 1 / x.shape[-1])  # type: ignore[arg-type]

    def softmax(self, x: SymbolicTensor, dim: int, dtype: DType | None = None) -> SymbolicTensor:
        """Along the last axis."""
        _require_last_axis("softmax", x, dim)
        return self._by_rows("softmax", x, _softmax)

    def rms_norm(
        self,
        x: SymbolicTensor,
        normalized_shape: Sequence[int],
        weight: Operand | None = None,
        eps: float | None = None,
    ) -> SymbolicTensor:
        """Along the last axis."""
        _require_last_axis("rms_norm", x, range(-len(normalized_shape), 0))
        epsilon = float(np.finfo(np.float32).eps) if eps is None else eps
        return self._scale_and_shift(self._by_rows("rms_norm", x, lambda row: kernels.normed(row, epsilon)), weight)

    def layer_norm(
        self,
        x: SymbolicTensor,
        normalized_shape: Sequence[int],
        weight: Operand | None = None,
        bias: Operand | None = None,
        eps: float = 1e-5,
        cudnn_enable: bool = False,
    ) -> SymbolicTensor:
        """Along the last axis."""
        _require_last_axis("layer_norm", x, range(-len(normalized_shape), 0))
        normed = self._by_rows("layer_norm", x, lambda row: kernels.normed(row - tl.row_sum(row) / x.shape[-1], eps))
        return self._scale_and_shift(normed, weight, bias)

    def masked_fill(self, x: SymbolicTensor, mask: Array, value: float) -> SymbolicTensor:
        """With a mask that is known beforehand."""
        if isinstance(mask, SymbolicTensor) or isinstance(value, SymbolicTensor):
            raise CompileError("masked_fill is compiled only for a mask that does not depend on the inputs.")
        filling = float(int(value) if self.integers else value)
        return self.apply("masked_fill", partial(tl.vector, "where"), mask.astype(float), filling, x)

    def scaled_dot_product_attention(
        self,
        query: SymbolicTensor,
        key: SymbolicTensor,
        value: SymbolicTensor,
        attn_mask: Operand | None = None,
        dropout_p: float = 0.0,
        is_causal: bool = False,
        *,
        scale: float | None = None,
        enable_gqa: bool = False,
    ) -> SymbolicTensor:
        """As two batches of products with a softmax between them. A row that is masked whole gives zeros."""
        if dropout_p:
            raise CompileError("Attention with dropout is not compiled. Call eval() on the module.")
        group = query.shape[-3] // key.shape[-3] if enable_gqa else 1
        keys, values = (_rearranged(x, lambda y: y.repeat(group, axis=-3) if group > 1 else y) for x in (key, value))
        mask = np.tri(query.shape[-2], key.shape[-2], dtype=bool) if is_causal else attn_mask
        boolean = isinstance(mask, np.ndarray) and mask.dtype == bool
        if isinstance(mask, np.ndarray):
            mask = np.where(mask, 0.0, -np.inf) if boolean else mask
            require_in_range("the mask of an attention", mask)
        scores = self.matmul(query, _rearranged(keys, lambda x: x.swapaxes(-1, -2)))
        # In BF16, a large finite mask would swallow the scores.
        adding = replace(self, wide=mask is not None and not boolean)
        scores = adding._scale_and_shift(scores, query.shape[-1] ** -0.5 if scale is None else scale, mask)
        shares = self._by_rows("softmax", scores, _softmax if attn_mask is None else _masked_softmax)
        return self.matmul(shares, values)
