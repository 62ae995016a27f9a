"""The formats of a compiled model. Each narrows its own part and no other, as in `reference.measure_quality`.

So what `maialab quantize` has scored is what runs, and formats that the chip would have to change are refused.
"""

from dataclasses import dataclass, replace

from maialab._support import names
from maialab._support.arrays import Array
from maialab._support.files import NameOrPath
from maialab.chip import Machine
from maialab.chip.patterns.tiling import operand_formats
from maialab.compiler.ir.ops import FP32, CompileError
from maialab.compiler.pipeline import checking
from maialab.formats import FORMATS, SCALE_RULES, Format, Packed, get_format
from maialab.hardware import System, load_system

BF16 = FORMATS["bf16"]


@dataclass(frozen=True)
class Quantization:
    """Make one with `on`.

    Attributes:
        system: In the checking mode, with a tensor unit that takes FP32.
        weights, activations, kv: Of the layers' matrices, of their inputs, and of the cache.
        stream: Of all else that passes between kernels.
    """

    system: System
    weights: Format
    activations: Format
    kv: Format
    stream: Format
    scale_rule: str

    @classmethod
    def on(
        cls,
        system: System | NameOrPath,
        weights: str | Format,
        activations: str | Format | None = None,
        kv: str | Format | None = None,
        scale_rule: str = "floor",
    ) -> "Quantization":
        """What is not named stays in BF16, or in FP32 if the activations are.

        >>> Quantization.on("maia300", "mxfp4").activations.name
        'bf16'
        """
        inputs = BF16 if activations is None else get_format(activations)
        stream = FP32 if inputs is FP32 else BF16
        chosen = cls(
            system=checking(system) if stream is FP32 else load_system(system),
            weights=get_format(weights),
            activations=inputs,
            kv=stream if kv is None else get_format(kv),
            stream=stream,
            scale_rule=names.choose("scale rule", scale_rule, SCALE_RULES),
        )
        chosen._check()
        return chosen

    def _check(self) -> None:
        machine = Machine(self.system)
        unit = f"{self.system.title}'s tensor unit takes {', '.join(self.system['compute.formats'])}"
        if not self.system.computes_in(self.activations):
            raise CompileError(f"{unit}, so activations cannot be in {self.activations.name}.")
        if self.weights.element_bits < 16:
            _, operand = operand_formats(machine, self.weights, self.activations)
            if operand is not self.weights and operand.element_bits < 16:
                raise CompileError(
                    f"{unit}, so weights in {self.weights.name} would be rounded again, to {operand.name}. "
                    "Use weights that it takes, or activations in bf16."
                )

    @property
    def is_checking(self) -> bool:
        """Whether everything that is not named is in FP32."""
        return self.stream is FP32

    @property
    def unquantized(self) -> "Quantization":
        """For the products that are not a layer's, such as the head's."""
        return replace(self, weights=self.stream, activations=self.stream)

    def packed(self, matrix: Array) -> Packed:
        """A matrix of weights as it is stored."""
        return Packed(matrix, self.weights, self.scale_rule)
