"""A graph from `torch.export`, node by node, as launches of the kernel library.

Most results are in BF16. Those that BF16 would spoil are *wide*, and stay in FP32 until a product, a norm or a softmax
takes them: integers, what is computed from them, and masks and scores on their way to a softmax.
"""

import importlib
import operator
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass
from types import ModuleType

import numpy as np

from maialab._support.arrays import Array
from maialab._support.errors import InputError
from maialab._support.files import error_context
from maialab.chip import Buffer
from maialab.compiler import language as tl
from maialab.compiler.ir.ops import CompileError
from maialab.compiler.pytorch import value_ranges
from maialab.compiler.pytorch.aten import ELEMENTWISE, METHODS, AtenLowering, copy
from maialab.compiler.pytorch.symbolic_tensors import ModuleBuilder, SymbolicTensor
from maialab.compiler.pytorch.torch_types import DType, ExportedProgram, FxGraph, FxNode, Pytree, Tensor
from maialab.compiler.pytorch.value_ranges import IntegerType
from maialab.compiler.quantization import Quantization
from maialab.formats import FORMATS

# These only move values about, so PyTorch itself applies them, to the values' numbers.
REARRANGING = {
    *("reshape", "view", "_unsafe_view", "flatten", "unflatten", "squeeze", "unsqueeze"),
    *("transpose", "swapaxes", "permute", "t", "mT", "numpy_T", "flip", "roll"),
    *("expand", "repeat", "repeat_interleave", "cat", "concat", "stack"),
    *("slice", "select", "narrow", "split", "split_with_sizes", "chunk", "unbind"),
}
# These change nothing that the chip keeps.
_NO_OPS = {"contiguous", "clone", "alias", "detach", "dropout", "_assert_tensor_metadata"}
_CASTS = {"to", "_to_copy", "type_as"}
# The result of one of these is wide if an operand is.
_ARITHMETIC = {*ELEMENTWISE, "masked_fill", "sum", "mean"}
# Each with the least magnitude that rounds to infinity in it.
_HALF_PRECISION = {
    "torch.float16": (FORMATS["fp16"], 65520.0),
    "torch.bfloat16": (FORMATS["bf16"], float.fromhex("1.ffp127")),
}


def import_torch() -> ModuleType:
    """PyTorch, or an error that says how to get it."""
    try:
        return importlib.import_module("torch")
    except ImportError:
        raise InputError('This needs PyTorch. In the repository, run: pip install ".[torch]"') from None


def as_array(tensor: Tensor) -> Array:
    """A tensor's exact values."""
    narrow = tensor.is_floating_point() and tensor.element_size() < 4
    return (tensor.float() if narrow else tensor).detach().cpu().numpy()


def integer_type(dtype: DType) -> IntegerType | None:
    """None for floating-point numbers. Booleans and complex numbers are refused."""
    torch = import_torch()
    if dtype is torch.bool or dtype.is_complex:
        raise CompileError(f"the chip holds no {dtype}. Give a mask as numbers to add, or as a buffer.")
    return None if dtype.is_floating_point else IntegerType(str(dtype), torch.iinfo(dtype).min, torch.iinfo(dtype).max)


@dataclass(frozen=True)
class Port:
    """An input or an output of the module: its matrix on the chip, and its shape and type in PyTorch."""

    matrix: Buffer
    shape: tuple[int, ...]
    dtype: DType

    def checked(self, tensor: Tensor) -> Array:
        """A tensor as the data of this input, if the chip can hold it."""
        name = self.matrix.name
        values = as_array(tensor).reshape(self.matrix.shape)
        integers = integer_type(self.dtype)
        if values.dtype.kind not in ("iu" if integers else "f"):
            raise InputError(f"{name} was compiled for {self.dtype}, not {tensor.dtype}.")
        if integers:
            integers.check_given(name, values)
        else:
            value_ranges.require_in_range(name, values)
        return values


def _op_name(node: FxNode) -> str:
    return getattr(node.target, "_opname", getattr(node.target, "__name__", ""))


def _half_precision_cast(dtype: DType) -> Callable[[tl.Block], tl.Block]:
    """A cast to half precision that overflows to infinity, as PyTorch's does. The chip's own saturates."""
    format, overflow = _HALF_PRECISION[str(dtype)]

    def rounded(x: tl.Block) -> tl.Block:
        size = tl.maximum(x, -x)
        return tl.vector("where", tl.vector("equal", tl.maximum(size, overflow), size), x * np.inf, tl.cast(x, format))

    return rounded


def _before_softmax(graph: FxGraph) -> set[FxNode]:
    """The nodes whose values reach a softmax, or the mask of an attention, through no product."""
    found = set()
    for node in reversed(graph.nodes):
        name = _op_name(node).removesuffix("_")
        if name == "scaled_dot_product_attention":
            found.add(node.args[3] if len(node.args) > 3 else node.kwargs.get("attn_mask"))
        elif name == "softmax" or (
            node in found and name in {*_ARITHMETIC, *REARRANGING, *_NO_OPS, *_CASTS, "getitem"}
        ):
            found.update(node.all_input_nodes)
    return found


class Translator:
    """Fills the module of its `builder`. Matrices at the `unquantized` addresses are not narrowed."""

    def __init__(
        self, exported: ExportedProgram, examples: Sequence[Tensor], quantization: Quantization, unquantized: Set[int]
    ) -> None:
        self.builder = ModuleBuilder(quantization.stream)
        self.inputs: list[Port] = []
        self.outputs: list[Port] = []
        self._torch = import_torch()
        self._map_leaves = self._torch.fx.node.map_aggregate
        self._quantization = quantization
        self._unquantized = unquantized
        self._scores = _before_softmax(exported.graph)
        known = {**exported.state_dict, **exported.constants}
        self._state = {tensor.untyped_storage().data_ptr() for tensor in known.values()}
        stored = {spec.arg.name: known.get(spec.target) for spec in exported.graph_signature.input_specs}
        results = dict[FxNode, Pytree]()
        for node in exported.graph.nodes:
            arguments, keywords = self._torch.fx.node.map_arg((node.args, node.kwargs), results.__getitem__)
            if node.op == "placeholder":
                given = stored[node.name]
                results[node] = self._input(node, examples[len(self.inputs)]) if given is None else given
            elif node.op == "get_attr":
                results[node] = getattr(exported.graph_module, node.target)
            elif node.op == "call_function":
                path, kind = next(reversed(node.meta.get("nn_module_stack", {}).values()), ("", "forward"))
                with error_context(f"{kind.rpartition('.')[2]} {path}".strip()):
                    results[node] = self._call(node, arguments, keywords)
        for source, result in zip(node.args[0], arguments[0], strict=True):
            self._output(source, result)

    def _input(self, node: FxNode, example: Tensor) -> SymbolicTensor:
        name = f"input {len(self.inputs)}"
        shape = tuple(example.shape)
        with error_context(name):
            integers = integer_type(example.dtype)
        wide = bool(integers) or node in self._scores
        width = shape[-1] if shape and not integers else 1
        matrix = self.builder.module.input(name, (example.numel() // width, width), self.builder.format(wide))
        self.inputs.append(Port(matrix, shape, example.dtype))
        self.inputs[-1].checked(example)
        return SymbolicTensor(self.builder.numbers(matrix, shape), wide)

    def _output(self, node: FxNode, result: Pytree) -> None:
        if not isinstance(result, SymbolicTensor):
            raise CompileError(f"Output {len(self.outputs)} does not depend on the inputs, or is not a tensor.")
        module = self.builder.module
        matrix = self.builder.matrix(result)
        out = module.output(f"output {len(self.outputs)}", matrix.shape, self.builder.format(result.wide))
        module.apply(copy, out, matrix)
        self.outputs.append(Port(out, result.shape, node.meta["val"].dtype))

    def _leaves(self, arguments: Pytree) -> list[Pytree]:
        leaves = list[Pytree]()
        self._map_leaves(arguments, leaves.append)
        return leaves

    def _call(self, node: FxNode, arguments: Pytree, keywords: Mapping[str, Pytree]) -> Pytree:
        torch = self._torch
        leaves = self._leaves((arguments, keywords))
        name = _op_name(node)
        random = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
        if node.target is operator.getitem or not (random or any(isinstance(leaf, SymbolicTensor) for leaf in leaves)):
            if name.endswith("_") and arguments[0].untyped_storage().data_ptr() in self._state:
                raise CompileError(f"{node.target} changes a parameter or a buffer, which is not compiled.")
            return node.target(*arguments, **keywords)
        if name in _NO_OPS and not (name == "dropout" and arguments[1] and arguments[2]):
            return arguments[0]
        if name in _CASTS:
            return self._cast(node, arguments[0])
        if torch.is_tensor(result := node.meta.get("val")) and not result.numel():
            raise CompileError(f"{node.target} gives an empty tensor, which is not compiled.")
        if name in REARRANGING and torch.dtype not in map(type, leaves):
            return self._rearranged(node, torch.reshape if "view" in name else node.target, arguments, keywords)
        # An operation in place is the plain one, if nothing else can see the tensor that it changes.
        if name.endswith("_") and len(node.args[0].users) == 1 and _op_name(node.args[0]) in {*ELEMENTWISE, *METHODS}:
            name = name[:-1]
        if name not in ELEMENTWISE and name not in METHODS:
            advice = " Call eval() on the module." * (name == "dropout")
            raise CompileError(f"the operation {node.target} is not supported.{advice}")
        if torch.dtype in map(type, leaves):  # A sum, a mean or a softmax with a dtype casts its operand first.
            arguments = (self._cast(node, arguments[0]), *arguments[1:])
        return self._computed(node, name, arguments, keywords)

    def _computed(self, node: FxNode, name: str, arguments: Pytree, keywords: Mapping[str, Pytree]) -> SymbolicTensor:
        torch = self._torch
        dtype = node.meta["val"].dtype
        integers = integer_type(dtype)
        if integers and name not in _ARITHMETIC and name != "embedding":
            raise CompileError(f"{node.target} on integers is not compiled: the tensor unit would round them.")
        leaves = self._leaves((arguments, keywords))
        quantization = self._quantization
        if any(torch.is_tensor(x) and x.untyped_storage().data_ptr() in self._unquantized for x in leaves):
            quantization = quantization.unquantized
        wide = self._is_wide(node, leaves, dtype) if name in _ARITHMETIC else bool(integers)
        lowering = AtenLowering(self.builder, quantization, wide, integers)
        arguments, keywords = self._map_leaves(
            (arguments, keywords), lambda x: as_array(x) if torch.is_tensor(x) else x
        )
        result = lowering.find(name)(*arguments, **keywords)
        # A half-precision mask swallows the scores beside it, as it does in PyTorch.
        return (
            lowering.apply("to", _half_precision_cast(dtype), result)
            if wide and str(dtype) in _HALF_PRECISION
            else result
        )

    def _is_wide(self, node: FxNode, operands: list[Pytree], dtype: DType) -> bool:
        """Whether a result must be in FP32; an error if a constant among its operands does not fit even that."""
        tensors = [as_array(x) for x in operands if self._torch.is_tensor(x) and x.numel()]
        for constant in tensors + [x for x in operands if isinstance(x, int | float)]:
            if dtype.is_floating_point:
                value_ranges.require_in_range(f"a constant of {node.target}", constant)
            else:
                value_ranges.require_exact(f"a constant of {node.target}", constant)
        return node in self._scores or any(isinstance(x, SymbolicTensor) and x.wide for x in operands)

    def _cast(self, node: FxNode, x: SymbolicTensor | Tensor) -> SymbolicTensor | Tensor:
        """A node's first operand, in the type of its result."""
        torch = self._torch
        source = node.args[0].meta["val"].dtype
        target = node.meta["val"].dtype
        if not isinstance(x, SymbolicTensor):
            return x.to(target)
        if target in (source, torch.float32, torch.float64):
            return x
        if target is torch.bfloat16 and self.builder.format(x.wide) is FORMATS["bf16"]:
            return x
        if str(target) in _HALF_PRECISION:
            return AtenLowering(self.builder, self._quantization, x.wide).apply("to", _half_precision_cast(target), x)
        if source.is_floating_point or target.is_floating_point or target.is_complex or target is torch.bool:
            raise CompileError(f"{node.target} from {source} to {target} is not supported.")
        return AtenLowering(self.builder, self._quantization, True, integer_type(target)).apply("to", copy, x)

    def _rearranged(
        self, node: FxNode, function: Callable[..., Pytree], arguments: Pytree, keywords: Mapping[str, Pytree]
    ) -> Pytree:
        torch = self._torch
        wide = self._is_wide(node, self._leaves(arguments[0]), self._leaves(node.meta["val"])[0].dtype)

        def numbers(x: SymbolicTensor | Tensor) -> Tensor:
            if isinstance(x, SymbolicTensor):
                return torch.from_numpy(np.array(x.numbers))
            if not x.numel():
                return x.long()
            values = as_array(x)
            matrix = self.builder.constant(values.reshape(-1, *values.shape[-1:] or [1]))
            return torch.from_numpy(self.builder.numbers(matrix, values.shape))

        moved = function(self._map_leaves(arguments[0], numbers), *arguments[1:], **keywords)
        return self._map_leaves(moved, lambda tensor: SymbolicTensor(tensor.numpy(), wide))
