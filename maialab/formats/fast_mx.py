"""A fast round trip from float32 through an MX format, which never makes the codes.

Adding 2^(23 − m) times a value's power of two, and taking it away again, makes the processor itself round the
value to m fraction bits, ties to even. `codecs.Microscaled` is the plain version, and the two agree bit for bit.
"""

from typing import TypeGuard

import numpy as np

from maialab._support.arrays import Array
from maialab.formats.codecs import Codec, Microscaled
from maialab.formats.elements import Minifloat
from maialab.formats.scales import threshold, top_exponent

_SIGN = np.uint32(0x80000000)
_EXPONENT = np.uint32(0x7F800000)
_MAGNITUDE = np.uint32(0x7FFFFFFF)
# Between these, nothing below overflows or goes subnormal, and no scale is clamped.
_MIN_AMAX, _MAX_AMAX = np.array([2.0**-60, 2.0**60], np.float32).view(np.uint32)


def handles(codec: Codec) -> TypeGuard[Microscaled]:
    """Whether `round_trip` can stand in for a codec."""
    element = codec.element
    if type(codec) is not Microscaled or not isinstance(element, Minifloat):
        return False
    return 1 <= element.mantissa_bits <= 16 and -30 <= element.least_exponent <= top_exponent(element) <= 30


def round_trip(blocks: Array, codec: Microscaled, rule: str) -> tuple[Array, Array]:
    """Contiguous float32 blocks, rounded; and the rows of those left undone for being extreme or not finite."""
    element = codec.element
    assert isinstance(element, Minifloat)
    bits = blocks.reshape(-1).view(np.uint32)
    # Without their signs, floats sort like their bits, and NaN sorts last.
    size = bits & _MAGNITUDE
    largest = np.maximum.reduceat(size, np.arange(0, len(size), codec.block))  # faster than max along a short axis
    skipped = np.flatnonzero((largest > _MAX_AMAX) | ((largest < _MIN_AMAX) & (largest > 0)))

    # A significand past the rule's threshold carries into the exponent.
    limit, inclusive = threshold(rule, element)
    carry = np.uint32(round((2 - limit) * 2**23) - (not inclusive))
    top = ((np.clip(largest, _MIN_AMAX, _MAX_AMAX) + carry) & _EXPONENT).view(np.float32).repeat(codec.block)

    # Both limits are non-negative floats, so comparing bits serves, and passes no NaN on.
    ceiling = top * np.float32(element.largest / 2 ** top_exponent(element))
    np.minimum(size, ceiling.view(np.uint32), out=size)
    top *= np.float32(2.0 ** (element.least_exponent - top_exponent(element)))
    magic = np.maximum(size & _EXPONENT, top.view(np.uint32), out=ceiling.view(np.uint32)).view(np.float32)
    magic *= np.float32(2.0 ** (23 - element.mantissa_bits))
    rounded = size.view(np.float32)
    rounded += magic
    rounded -= magic
    size |= bits & _SIGN
    return rounded.reshape(blocks.shape), skipped
