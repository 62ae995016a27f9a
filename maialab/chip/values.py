"""The numbers of a run. Each buffer is a float32 array that holds only values which its format can store."""

from collections.abc import Iterable, Mapping

import numpy as np
import numpy.typing as npt

from maialab import names, units
from maialab.arrays import Array
from maialab.chip.buffers import Buffer
from maialab.chip.faults import ProgramError
from maialab.chip.instructions import Instruction
from maialab.files import naming
from maialab.formats import Format, fake_quantize
from maialab.formats.tensors import as_numbers

MAX_VALUES = 10**9


def _rounded(values: Array, format: Format) -> Array:
    return values.astype(np.float32) if format.name == "fp32" else fake_quantize(values, format)


def checked(named: Mapping[str, Buffer], inputs: Mapping[str, npt.ArrayLike]) -> dict[Buffer, Array]:
    """The inputs by buffer, each rounded to its format. Either all are given, or none."""
    wanted = {name: buffer for name, buffer in named.items() if buffer.is_input}
    arrays = {}
    for name, given in inputs.items():
        if name not in wanted:
            raise names.unknown("input", name, wanted)
        with naming(name):
            if (array := as_numbers(given)).shape != wanted[name].shape:
                raise ProgramError(f"expected the shape {wanted[name].shape}, not {array.shape}.")
            arrays[wanted[name]] = _rounded(array, wanted[name].format)
    if inputs and (missing := [name for name in wanted if name not in inputs]):
        raise ProgramError(f"No data is given for {', '.join(missing)}. For timing only, give none at all.")
    return arrays


def execute(order: Iterable[Instruction], arrays: dict[Buffer, Array], named: Mapping[str, Buffer]) -> dict[str, Array]:
    """Carry out the instructions in the order in which they finished. What was never written is NaN."""
    held = 0

    def array(buffer: Buffer) -> Array:
        nonlocal held
        if buffer not in arrays:
            if (held := held + buffer.size) > MAX_VALUES:
                raise ProgramError(f"Its buffers hold over {units.number(MAX_VALUES)} values. Run it for timing only.")
            arrays[buffer] = np.full(buffer.shape, np.nan, np.float32)
        return arrays[buffer]

    # Like the hardware, it lets infinities and NaNs through.
    with np.errstate(all="ignore"):
        for instruction in order:
            if instruction.compute is None:
                continue
            with naming(instruction):
                results = instruction.compute(*(array(view.buffer)[view.index] for view in instruction.reads))
            for view, result in zip(instruction.writes, results, strict=True):
                whole = np.broadcast_to(result, view.shape)
                array(view.buffer)[view.index] = _rounded(whole, view.format) if instruction.rounds else whole
    return {name: array(buffer) for name, buffer in named.items()}
