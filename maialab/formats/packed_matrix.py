"""A matrix that stays as packed bytes, and is decoded a part at a time."""

from functools import cache
from typing import TypeAlias

import numpy as np
import numpy.typing as npt

from maialab._support.arrays import Array
from maialab._support.errors import InputError
from maialab.formats import fast_mx
from maialab.formats.bit_packing import unpack
from maialab.formats.codecs import Microscaled
from maialab.formats.format import Format
from maialab.formats.tensors import Quantized, quantize

# Some rows, or some columns.
Selection: TypeAlias = int | slice | list[int] | Array
# A scale's code is its exponent plus 127, and the last code is NaN.
_SCALES = np.append(2.0 ** np.arange(-127, 128), np.nan).astype(np.float32)


@cache
def _by_byte(codec: Microscaled) -> Array:
    """The elements that each byte holds."""
    bits = codec.element.bits
    return codec.element.decode(unpack(bytes(range(256)), bits, 256 * 8 // bits)).astype(np.float32).reshape(256, -1)


class Packed:
    """Index it by rows, or by rows and columns, to get those values as float32.

    >>> matrix = Packed([[1, 2, 3, 7]] * 2, "mxfp4")
    >>> matrix[1:, 2:].tolist(), matrix.nbytes
    ([[3.0, 6.0]], 6)
    """

    def __init__(self, matrix: npt.ArrayLike, format: str | Format, scale_rule: str = "floor") -> None:
        whole = quantize(matrix, format, scale_rule=scale_rule)
        if len(whole.shape) != 2:
            raise InputError(f"Only a matrix can be kept packed, not an array of shape {whole.shape}.")
        self.format = whole.format
        self.shape = whole.shape
        self.nbytes = whole.nbytes
        self._shared = {name: data for name, data in whole.data.items() if name == "tensor_scale"}
        # Where a row ends within a byte, rows cannot be cut apart.
        one, eight, nine = (whole.format.nbytes((rows, whole.shape[1])) for rows in (1, 8, 9))
        aligned = nine - one == 8 * (nine - eight)
        self._whole = None if aligned else whole
        own = (name for name in whole.data if aligned and name not in self._shared)
        self._rows = {name: np.frombuffer(whole.data[name], np.uint8).reshape(len(self), -1) for name in own}

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Selection | tuple[Selection, Selection]) -> Array:
        rows, columns = index if isinstance(index, tuple) else (index, slice(None))
        if self._whole is not None:
            return self._whole.dequantize()[rows, columns]
        if isinstance(rows, int):
            return self[[rows], columns][0]
        elements = self._rows["elements"][rows]
        codec = self.format.codec
        if self.format.name == "bf16":  # the upper half of a float32
            return np.left_shift(elements.view("<u2")[:, columns], 16, dtype=np.uint32).view(np.float32)
        if codec and fast_mx.handles(codec) and codec.element.bits in (4, 8) and isinstance(columns, slice):
            start, stop, step = columns.indices(self.shape[1])
            if step == 1 and not start % codec.block and not stop % codec.block:
                table = _by_byte(codec)
                codes = elements[:, start // table.shape[1] : stop // table.shape[1]]
                values = (table.take(codes, axis=0) if table.shape[1] > 1 else table[:, 0].take(codes)).reshape(
                    len(codes), -1, codec.block
                )
                values *= _SCALES.take(self._rows["scales"][rows][:, start // codec.block : stop // codec.block])[
                    ..., None
                ]
                return values.reshape(len(codes), -1)
        data = {name: field[rows].tobytes() for name, field in self._rows.items()} | self._shared
        return Quantized(self.format, (len(elements), self.shape[1]), 1, data).dequantize()[:, columns]
