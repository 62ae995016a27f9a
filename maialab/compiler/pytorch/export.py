"""The PyTorch entry: `torch.export` captures a module's operations, and each becomes launches of the kernel library."""

import importlib
from collections.abc import Iterable, Sequence

import numpy as np

from maialab._support.arrays import Array
from maialab._support.errors import InputError, quoted
from maialab._support.files import NameOrPath
from maialab.chip import Run
from maialab.chip.programs.replay import Replay
from maialab.compiler.compiled import Compiled
from maialab.compiler.ir.ops import CompileError
from maialab.compiler.pipeline import compile
from maialab.compiler.pytorch import value_ranges
from maialab.compiler.pytorch.torch_types import Tensor, TorchModule
from maialab.compiler.pytorch.translation import Translator, as_array, import_torch
from maialab.compiler.quantization import Quantization
from maialab.formats import Format
from maialab.hardware import System


class TorchProgram:
    """A compiled PyTorch module, for inputs of the shapes that it was captured with. Make one with `from_torch`."""

    def __init__(self, original: TorchModule, compiled: Compiled, translator: Translator, scale_rule: str) -> None:
        self.original = original
        self.compiled = compiled
        self._inputs = translator.inputs
        self._outputs = translator.outputs
        self._integers = translator.builder.integers
        self._replay = Replay(compiled.program, scale_rule)
        self._replay.load(translator.builder.constants)

    @property
    def run(self) -> Run:
        """The timing of each call."""
        return self._replay.run

    def __call__(self, *inputs: Tensor) -> Tensor | tuple[Tensor, ...]:
        """The module's output, or a flat tuple of them: integers in their own type, and other numbers in float32.

        It raises if an integer among the inputs, or one that is computed from them, is too large to be exact.
        """
        torch = import_torch()
        wanted = [port.shape for port in self._inputs]
        if (shapes := [tuple(getattr(tensor, "shape", ())) for tensor in inputs]) != wanted:
            raise InputError(f"It was compiled for tensors of the shapes {wanted}, not {shapes}.")
        given = zip(self._inputs, inputs, strict=True)
        results = self._replay({port.matrix.name: port.checked(torch.as_tensor(x)) for port, x in given})
        for name, (operation, integers) in self._integers.items():
            integers.check_computed(f"With these inputs, the result of {operation}", results[name])
        outputs = []
        for port in self._outputs:
            output = torch.from_numpy(results[port.matrix.name].reshape(port.shape))
            outputs.append(output if port.dtype.is_floating_point else output.to(port.dtype))
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def error(self, *inputs: Tensor) -> float:
        """The largest difference from PyTorch's own outputs, over their largest finite magnitude if that is not zero.

        Infinities and NaNs that both have are no difference. One that only either has is an infinite one.
        """
        leaves = importlib.import_module("torch.utils._pytree").tree_leaves
        with import_torch().no_grad():
            pairs = zip(leaves(self(*inputs)), leaves(self.original(*inputs)), strict=True)
        return max(_relative_error(as_array(ours.double()), as_array(theirs.double())) for ours, theirs in pairs)

    def __repr__(self) -> str:
        return f"<TorchProgram: {self.compiled}>"


def _relative_error(ours: Array, theirs: Array) -> float:
    differ = (ours != theirs) & ~(np.isnan(ours) & np.isnan(theirs))
    difference = float(np.abs(ours[differ] - theirs[differ]).max(initial=0.0))
    return np.inf if np.isnan(difference) else difference / (value_ranges.largest_finite(theirs) or 1.0)


def _embeddings_and_heads(module: TorchModule) -> set[int]:
    """Where their matrices are stored. A head is known by sharing an embedding's, or as `transformers` names it."""
    parts = [part for part in module.modules() if isinstance(part, import_torch().nn.Embedding)]
    parts += [part.get_output_embeddings() for part in module.modules() if hasattr(part, "get_output_embeddings")]
    return {part.weight.untyped_storage().data_ptr() for part in parts if hasattr(part, "weight")}


def from_torch(
    module: TorchModule,
    inputs: Tensor | Sequence[Tensor],
    system: System | NameOrPath,
    *,
    weights: str | Format = "bf16",
    activations: str | Format | None = None,
    scale_rule: str = "floor",
    off: Iterable[str] = (),
) -> TorchProgram:
    """Capture an `nn.Module` on some example tensors, and compile it.

    `weights` is the format of the linear layers' matrices, and `activations` that of their inputs, by default BF16.
    Neither narrows an embedding or a language model's head. With "fp32" activations it is checked in FP32 throughout,
    on `checking(system)`.

    >>> import torch
    >>> program = from_torch(torch.nn.Linear(64, 32), x := torch.randn(8, 64), "maia300")
    >>> tuple(program(x).shape), program.error(x) < 0.02
    ((8, 32), True)
    """
    torch = import_torch()
    examples = (inputs,) if torch.is_tensor(inputs) else inputs
    if (
        not isinstance(module, torch.nn.Module)
        or not isinstance(examples, tuple | list)
        or not all(map(torch.is_tensor, examples))
    ):
        raise InputError(f"Expected an nn.Module and a tuple of tensors, not {quoted(module)} and {quoted(inputs)}.")
    quantization = Quantization.on(system, weights, activations, scale_rule=scale_rule)
    with torch.no_grad():
        try:
            exported = torch.export.export(module, tuple(example.clone() for example in examples))
        except Exception as error:  # It passes on whatever the module raises, and has many of its own.
            raise CompileError(
                f"torch.export could not capture it: {str(error).strip().partition(chr(10))[0]}"
            ) from error
        translator = Translator(exported, examples, quantization, _embeddings_and_heads(module))
    compiled = compile(translator.builder.module, quantization.system, off=off)
    return TorchProgram(module, compiled, translator, quantization.scale_rule)
