"""What the reshaper in a tile's DMA does to data in transit: change its format, and expand sparse storage.

Maia 200 keeps 8 or 4 of every 16 values. How it records which is undisclosed; here it is one bit per position.
"""

import math
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from maialab._support.arrays import Array
from maialab._support.errors import InputError, quoted
from maialab.formats.bit_packing import pack, unpack
from maialab.formats.format import Format
from maialab.formats.tensors import Quantized, Seed, as_numbers, axis_of, quantize

GROUP = 16


def convert(
    q: Quantized,
    format: str | Format,
    axis: int | None = None,
    scale_rule: str = "floor",
    *,
    rounding: str = "nearest",
    seed: Seed = None,
) -> Quantized:
    """A tensor in another format, or with its blocks along another axis. Either can round it a second time.

    >>> from maialab.formats import quantize
    >>> convert(quantize([6, 2.25, -0.5], "mxfp8"), "mxfp4").dequantize().tolist()
    [6.0, 2.0, -0.5]
    """
    return quantize(q.dequantize(), format, q.axis if axis is None else axis, scale_rule, rounding=rounding, seed=seed)


@dataclass(frozen=True)
class Sparse:
    """A tensor of which only some values in each group of 16 are stored.

    Attributes:
        values: Those values, side by side along the last axis. Blocks of their format run over them, not over the gaps.
        mask: A bit for each position, set where a value is stored.
    """

    shape: tuple[int, ...]
    axis: int
    values: Quantized
    mask: bytes

    @property
    def nbytes(self) -> int:
        """Bytes in the values, their scales and the mask."""
        return self.values.nbytes + len(self.mask)

    def dequantize(self) -> Array:
        """The dense float32 tensor, with zeros in the gaps."""
        length = self.shape[self.axis]
        dense = np.zeros((*self.values.shape[:-1], math.ceil(length / GROUP) * GROUP), np.float32)
        dense[unpack(self.mask, 1, dense.size).reshape(dense.shape) == 1] = self.values.dequantize().ravel()
        return np.moveaxis(dense[..., :length], -1, self.axis)


def sparsify(x: npt.ArrayLike, keep: int, format: str | Format = "bf16", axis: int = -1) -> Sparse:
    """The `keep` largest magnitudes of every 16 along an axis, in a format. The rest become zero.

    Among equals the first is kept, and NaN is kept before any number.

    >>> sparsify(np.arange(16), keep=4).dequantize()[10:].tolist()
    [0.0, 0.0, 12.0, 13.0, 14.0, 15.0]
    """
    if keep not in (4, 8):
        raise InputError(f"keep must be 8 or 4, for 8:16 or 4:16 storage, not {quoted(keep)}.")
    array = np.atleast_1d(as_numbers(x))
    axis = axis_of(array.shape, axis)
    rows = np.moveaxis(array, axis, -1).astype(np.result_type(array.dtype, np.float32))
    rows = np.pad(rows, [(0, 0)] * (rows.ndim - 1) + [(0, -rows.shape[-1] % GROUP)])
    groups = rows.reshape(-1, GROUP)
    order = np.argsort(np.where(np.isnan(groups), -np.inf, -np.abs(groups)), axis=1, kind="stable")
    mask = np.zeros(groups.shape, bool)
    np.put_along_axis(mask, order[:, : int(keep)], True, axis=1)
    kept = groups[mask].reshape(*rows.shape[:-1], rows.shape[-1] // GROUP * int(keep))
    return Sparse(array.shape, axis, quantize(kept, format), pack(mask, 1))
