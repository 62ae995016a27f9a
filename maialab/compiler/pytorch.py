"""The PyTorch entry: `torch.export` captures a module's operations, and each becomes launches of the kernel library."""

import importlib
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from maialab.arrays import Array
from maialab.chip import Run
from maialab.chip.replay import Replay
from maialab.compiler import language as tl
from maialab.compiler.arrangements import Arrangements
from maialab.compiler.aten import Operations, Value
from maialab.compiler.compiled import Compiled
from maialab.compiler.ops import FP32, CompileError
from maialab.compiler.pipeline import checking, compile
from maialab.errors import InputError, quoted
from maialab.files import naming
from maialab.formats import FORMATS, Format, get_format
from maialab.hardware import System
from maialab.inference.step import Name

# These only move values about, so PyTorch itself applies them, to the values' numbers.
REARRANGING = {
    *("reshape", "view", "_unsafe_view", "flatten", "unflatten", "squeeze", "unsqueeze"),
    *("transpose", "swapaxes", "permute", "t", "mT", "numpy_T", "flip", "roll"),
    *("expand", "repeat", "repeat_interleave", "cat", "concat", "stack"),
    *("slice", "select", "narrow", "split", "split_with_sizes", "chunk", "unbind"),
}
# These change nothing that the chip keeps.
_IDLE = {"contiguous", "clone", "alias", "detach", "to", "_to_copy", "type_as", "dropout", "_assert_tensor_metadata"}


def _torch() -> Any:
    try:
        return importlib.import_module("torch")
    except ImportError:
        raise InputError('This needs PyTorch. In the repository, run: pip install ".[torch]"') from None


def _array(tensor: Any) -> Array:
    return (tensor.float() if tensor.is_floating_point() else tensor).detach().cpu().numpy()


def copy(x: tl.Block) -> tl.Block:
    """Itself."""
    return x


class _Translator:
    def __init__(self, weights: Format, activations: Format | None) -> None:
        self.torch = _torch()
        self.arrangements = Arrangements(FP32 if activations is FP32 else FORMATS["bf16"])
        self.operations = Operations(self.arrangements, weights, activations)
        self._state: set[int] = set()
        self.each = self.torch.fx.node.map_aggregate

    def translate(self, exported: Any) -> list[tuple[int, ...]]:
        """Fill the module, and return the shape of each of its outputs."""
        known, results = {**exported.state_dict, **exported.constants}, dict[Any, Any]()
        self._state = {tensor.untyped_storage().data_ptr() for tensor in known.values()}
        stored = {spec.arg.name: known.get(spec.target) for spec in exported.graph_signature.input_specs}
        for node in exported.graph.nodes:
            arguments, keywords = self.torch.fx.node.map_arg((node.args, node.kwargs), results.__getitem__)
            if node.op == "placeholder":
                results[node] = self._input(node.meta["val"]) if stored[node.name] is None else stored[node.name]
            elif node.op == "get_attr":
                results[node] = getattr(exported.graph_module, node.target)
            elif node.op == "call_function":
                path, kind = next(reversed(node.meta.get("nn_module_stack", {}).values()), ("", "forward"))
                with naming(f"{kind.rpartition('.')[2]} {path}".strip()):
                    results[node] = self._call(node, arguments, keywords)
        return [self._output(number, result) for number, result in enumerate(arguments[0])]

    def _input(self, example: Any) -> Value:
        module, shape = self.arrangements.module, tuple(example.shape)
        if example.dtype is self.torch.bool:
            raise CompileError("An input of booleans is not compiled. Give a mask as numbers to add, or as a buffer.")
        name = f"input {sum(tensor.name.startswith('input') for tensor in module.roles)}"
        format = self.arrangements.format if example.is_floating_point() else FP32
        width = shape[-1] if shape and example.is_floating_point() else 1
        return Value(self.arrangements.numbers(module.input(name, (example.numel() // width, width), format), shape))

    def _output(self, number: int, result: object) -> tuple[int, ...]:
        if not isinstance(result, Value):
            raise CompileError(f"Output {number} does not depend on the inputs, or is not a tensor.")
        module, matrix = self.arrangements.module, self.arrangements.matrix(result.numbers)
        module.apply(copy, module.output(f"output {number}", matrix.shape, self.arrangements.format), matrix)
        return result.shape

    def _call(self, node: Any, arguments: Any, keywords: Any) -> Any:
        torch, leaves = self.torch, list[Any]()
        self.each((arguments, keywords), leaves.append)
        name = getattr(node.target, "_opname", node.target.__name__)
        random = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
        if node.target is operator.getitem or not (random or any(isinstance(leaf, Value) for leaf in leaves)):
            if name.endswith("_") and arguments[0].untyped_storage().data_ptr() in self._state:
                raise CompileError(f"{node.target} changes a parameter or a buffer, which is not compiled.")
            return node.target(*arguments, **keywords)
        if name in _IDLE and not (name == "dropout" and arguments[1] and arguments[2]):
            result = node.meta.get("val")
            if result is None or result.is_floating_point() or result.dtype is node.args[0].meta["val"].dtype:
                return arguments[0]
        if torch.is_tensor(result := node.meta.get("val")) and not result.numel():
            raise CompileError(f"{node.target} gives an empty tensor, which is not compiled.")
        if name in REARRANGING and torch.dtype not in map(type, leaves):
            return self._rearranged(torch.reshape if "view" in name else node.target, arguments, keywords)
        # An operation in place is the plain one, if nothing else can see the tensor that it changes.
        if (
            name.endswith("_")
            and len(node.args[0].users) == 1
            and self.operations.find(getattr(node.args[0].target, "_opname", ""))
        ):
            name = name[:-1]
        if (operation := self.operations.find(name)) is None:
            advice = " Call eval() on the module." * (name == "dropout")
            raise CompileError(f"the operation {node.target} is not supported.{advice}")
        arguments, keywords = self.each((arguments, keywords), lambda x: _array(x) if torch.is_tensor(x) else x)
        return operation(*arguments, **keywords)

    def _rearranged(self, function: Any, arguments: Any, keywords: Any) -> Any:
        def numbers(x: Any) -> Any:
            if self.torch.is_tensor(x) and x.numel():
                values = _array(x)
                x = Value(
                    self.arrangements.numbers(
                        self.arrangements.constant(values.reshape(-1, *values.shape[-1:] or [1])), values.shape
                    )
                )
            return (
                self.torch.from_numpy(np.array(x.numbers))
                if isinstance(x, Value)
                else x.long()
                if self.torch.is_tensor(x)
                else x
            )

        moved = function(self.each(arguments[0], numbers), *arguments[1:], **keywords)
        return self.each(moved, lambda tensor: Value(tensor.numpy()))


class TorchProgram:
    """A compiled PyTorch module, for inputs of the shapes that it was captured with. Make one with `from_torch`."""

    def __init__(
        self,
        original: Any,
        compiled: Compiled,
        constants: Any,
        inputs: Sequence[Any],
        outputs: Sequence[tuple[int, ...]],
    ) -> None:
        self.original, self.compiled, self._outputs = original, compiled, outputs
        self._inputs, self._replay = [tuple(tensor.shape) for tensor in inputs], Replay(compiled.program)
        self._replay.load(constants)

    @property
    def run(self) -> Run:
        """The timing of each call."""
        return self._replay.run

    def __call__(self, *inputs: Any) -> Any:
        """The module's output, in float32; or a flat tuple of them, if it has several."""
        torch, named = _torch(), self.compiled.program.named
        if (shapes := [tuple(getattr(tensor, "shape", ())) for tensor in inputs]) != self._inputs:
            raise InputError(f"It was compiled for tensors of the shapes {self._inputs}, not {shapes}.")
        arrays = {
            f"input {n}": _array(torch.as_tensor(x)).reshape(named[f"input {n}"].shape) for n, x in enumerate(inputs)
        }
        results = self._replay(arrays)
        outputs = [torch.from_numpy(results[f"output {n}"].reshape(shape)) for n, shape in enumerate(self._outputs)]
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def error(self, *inputs: Any) -> float:
        """The largest difference from PyTorch's own outputs, over their largest magnitude."""
        torch, leaves = _torch(), importlib.import_module("torch.utils._pytree").tree_leaves
        with torch.no_grad():
            pairs = list(zip(leaves(self(*inputs)), leaves(self.original(*inputs)), strict=True))
        return float(np.max([float((ours - theirs).abs().max() / theirs.abs().max()) for ours, theirs in pairs]))

    def __repr__(self) -> str:
        return f"<TorchProgram: {self.compiled}>"


def from_torch(
    module: Any,
    inputs: Any,
    system: System | Name,
    *,
    weights: str | Format = "bf16",
    activations: str | Format | None = None,
    off: Iterable[str] = (),
) -> TorchProgram:
    """Capture an `nn.Module` on some example tensors, and compile it.

    `weights` is the format of the linear layers' matrices, and `activations` that of their inputs. With "fp32"
    activations it is checked in FP32 throughout, on `checking(system)`.

    >>> import torch
    >>> program = from_torch(torch.nn.Linear(64, 32), x := torch.randn(8, 64), "maia300")
    >>> tuple(program(x).shape), program.error(x) < 0.02
    ((8, 32), True)
    """
    torch = _torch()
    examples = (inputs,) if torch.is_tensor(inputs) else inputs
    if (
        not isinstance(module, torch.nn.Module)
        or not isinstance(examples, tuple | list)
        or not all(map(torch.is_tensor, examples))
    ):
        raise InputError(f"Expected an nn.Module and a tuple of tensors, not {quoted(module)} and {quoted(inputs)}.")
    narrow = None if activations is None else get_format(activations)
    translator = _Translator(get_format(weights), narrow)
    with torch.no_grad():
        try:
            exported = torch.export.export(module, tuple(example.clone() for example in examples))
        except Exception as error:  # It passes on whatever the module raises, and has many of its own.
            raise CompileError(
                f"torch.export could not capture it: {str(error).strip().partition(chr(10))[0]}"
            ) from error
        shapes = translator.translate(exported)
    arrangements = translator.arrangements
    compiled = compile(arrangements.module, checking(system) if narrow is FP32 else system, off=off)
    return TorchProgram(module, compiled, arrangements.constants, examples, shapes)
