"""Power-of-two scales: the E8M0 code, and the four rules for choosing one.

A scale is 2^s, stored as the byte s + 127. It has no sign and no zero, and 255 is NaN. For a block whose largest
magnitude is a, and elements whose largest value has the exponent emax:

    floor   s = floor(log2 a) − emax. The OCP specification's rule. It may clip the largest values.
    ceil    s = ceil(log2 a) − emax. It never clips, and leaves the top codes unused.
    rceil   The smallest s that does not clip.
    even    Round a to the elements' precision, halves upward, and then use floor.

Each is `floor`, plus one if a's significand is past some threshold.
"""

import math

import numpy as np

from maialab._support.arrays import Array
from maialab.formats.elements import Integer, Minifloat

SCALE_RULES = ("floor", "ceil", "rceil", "even")
BIAS = 127
NAN_CODE = 255


def top_exponent(element: Minifloat | Integer) -> int:
    """The exponent of an element type's largest value."""
    return math.frexp(element.largest)[1] - 1


def threshold(rule: str, element: Minifloat | Integer) -> tuple[float, bool]:
    """The significand past which a rule doubles floor's scale, and whether it does so exactly there too."""
    return {
        "floor": (2.0, True),
        "ceil": (1.0, False),
        "rceil": (element.largest / 2 ** top_exponent(element), False),
        "even": (2 - 2.0 ** -(element.mantissa_bits + 1), True),
    }[rule]


def scale_codes(largest: Array, element: Minifloat | Integer, rule: str) -> Array:
    """The scales of blocks with these largest magnitudes: code 0 for zero, and NaN's code if it is not finite."""
    fraction, exponent = np.frexp(largest)
    limit, inclusive = threshold(rule, element)
    doubled = 2 * fraction >= limit if inclusive else 2 * fraction > limit
    codes = np.clip(exponent - 1 + doubled - top_exponent(element), -BIAS, BIAS) + BIAS
    return np.where(np.isfinite(largest), np.where(largest > 0, codes, 0), NAN_CODE).astype(np.uint8)


def scale_values(codes: Array) -> Array:
    """The float64 values of scale codes. Code 0 is 2^−127, not zero."""
    return np.where(codes == NAN_CODE, np.nan, np.ldexp(1.0, codes.astype(np.int32) - BIAS))
