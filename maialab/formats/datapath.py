"""The tensor unit's product of two quantized matrices.

Maia 200 multiplies operands of different widths, such as FP8 activations by FP4 weights, and accumulates in FP32
or BF16. How it rounds inside is undisclosed. Here each group of terms is summed in float64, and only the
accumulator rounds, once per group, to nearest even.
"""

import numpy as np

from maialab._support import names
from maialab._support.arrays import Array
from maialab._support.errors import InputError
from maialab.formats.tensors import Quantized, cast
from maialab.units import as_count


def block_product(activations: Quantized, weights: Quantized, accumulate: str = "fp32", depth: int = 32) -> Array:
    """The product of two matrices in any two formats, summed along the axis that each was quantized on.

    >>> from maialab.formats import quantize
    >>> block_product(quantize([[1, 2]], "mxfp8"), quantize([[3, 6], [0.5, 1]], "mxfp4", axis=0)).tolist()
    [[4.0, 8.0]]

    Args:
        accumulate: The accumulator's format, "fp32" or "bf16". It overflows to infinity.
        depth: Terms summed between one rounding of the accumulator and the next.

    Returns:
        Float32, of shape (the activations' other axis, the weights' other axis).
    """
    accumulator = names.choose("accumulator", accumulate, ("fp32", "bf16"))
    step = int(as_count("depth", depth, 1, 1e9))
    if not all(isinstance(q, Quantized) and len(q.shape) == 2 for q in (activations, weights)):
        raise InputError("block_product takes two matrices from `quantize`.")
    left, right = (np.moveaxis(q.dequantize(), q.axis, -1).astype(np.float64) for q in (activations, weights))
    if left.shape[1] != right.shape[1]:
        raise InputError(
            f"The blocks must run along the summed axis, but they run along {left.shape[1]} activations and "
            f"{right.shape[1]} weights. Check each operand's `axis`."
        )
    total = np.zeros((len(left), len(right)), np.float32)
    with np.errstate(invalid="ignore"):  # NaN in, NaN out.
        for start in range(0, left.shape[1], step):
            terms = slice(start, start + step)
            total = cast(total + left[:, terms] @ right[:, terms].T, accumulator, saturate=False)
    return total
