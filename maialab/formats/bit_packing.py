"""Codes of any width, packed end to end. The first code takes the lowest bits of the first byte."""

import numpy as np

from maialab._support.arrays import Array
from maialab.formats.elements import code_type

# A multiple of eight, so that every piece ends on a byte.
_PIECE = 2**16


def pack(codes: Array, bits: int) -> bytes:
    """The bytes of some codes, in row-major order.

    >>> pack(np.array([1, 2, 15], np.uint8), 4).hex()
    '210f'
    """
    flat = np.ascontiguousarray(codes, code_type(bits).newbyteorder("<")).reshape(-1)
    if bits == 8 * flat.itemsize:
        return flat.tobytes()
    pieces = (flat[start : start + _PIECE, None].view(np.uint8) for start in range(0, len(flat), _PIECE))
    spread = (np.unpackbits(piece, axis=1, count=bits, bitorder="little") for piece in pieces)
    return b"".join(np.packbits(piece, bitorder="little").tobytes() for piece in spread)


def unpack(data: bytes, bits: int, count: int) -> Array:
    """The first `count` codes in some bytes."""
    kind = code_type(bits)
    if bits == 8 * kind.itemsize:
        return np.frombuffer(data, kind.newbyteorder("<"), count).astype(kind)
    raw = np.frombuffer(data, np.uint8)
    codes = np.empty(count, kind)
    places = (2 ** np.arange(bits, dtype=np.int64)).astype(kind)
    for start in range(0, count, _PIECE):
        size = min(_PIECE, count - start)
        spread = np.unpackbits(raw[start * bits // 8 :], count=size * bits, bitorder="little")
        codes[start : start + size] = spread.reshape(size, bits) @ places
    return codes
