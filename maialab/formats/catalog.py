"""The named formats.

The MX formats follow the OCP Microscaling specification v1.0. `mx9`, `mx6` and `mx4` are the earlier
shared-microexponent formats of arXiv:2302.08007: an 8-bit exponent per 16 values and a bit per pair.
"""

from collections.abc import Mapping
from types import MappingProxyType

from maialab._support import names
from maialab.formats import candidates
from maialab.formats.codecs import FloatScaled, Microexponents, Microscaled, Plain, TensorScaled, TwoLevel
from maialab.formats.elements import BF16, E2M1, E2M3, E3M2, E4M3, E5M2, FP16, FP32, Integer, Minifloat
from maialab.formats.format import Format

_STANDARD = (
    Format.of("fp32", Plain(FP32), "fp32"),
    Format.of("bf16", Plain(BF16), "bf16"),
    Format.of("fp16", Plain(FP16), "bf16"),
    Format.of("fp8", TensorScaled(E4M3), "fp8"),
    Format.of("fp8_e5m2", TensorScaled(E5M2), "fp8"),
    Format.of("int8", TensorScaled(Integer(8)), "int8"),
    Format.of("int4", FloatScaled(Integer(4), block=128), "int4"),
    Format.of("mxfp8", Microscaled(E4M3), "fp8"),
    Format.of("mxfp8_e5m2", Microscaled(E5M2), "fp8"),
    Format.of("mxfp6", Microscaled(E2M3), "fp6"),
    Format.of("mxfp6_e3m2", Microscaled(E3M2), "fp6"),
    Format.of("mxfp4", Microscaled(E2M1), "fp4"),
    Format.of("mxint8", Microscaled(Integer(8, fraction_bits=6, symmetric=False)), "int8"),
    Format.of("nvfp4", TwoLevel(E2M1), "fp4"),
    # One exponent bit gives an even grid: a sign, and a magnitude of 7, 4 or 2 bits that counts steps up to 2.
    Format.of("mx9", Microexponents(Minifloat(1, 6, bias=1)), "mx9"),
    Format.of("mx6", Microexponents(Minifloat(1, 3, bias=1)), "mx6"),
    Format.of("mx4", Microexponents(Minifloat(1, 1, bias=1)), "mx4"),
)

_CANDIDATES = (
    Format.of("mxfp4_plus", candidates.MxPlus(), "fp4", candidate=True),
    Format.of("mxfp4_macro", candidates.MacroBlock(), "fp4", candidate=True),
    Format.of("mxfp4_hadamard", candidates.Rotated(E2M1), "fp4", candidate=True),
    Format.of("nvfp4_4over6", candidates.FourOverSix(), "fp4", candidate=True),
    Format.of("codebook2", FloatScaled(candidates.LLOYD_MAX, 64, "least_squares"), candidate=True),
    Format.of("lattice2", FloatScaled(candidates.LATTICE, 64, "least_squares"), candidate=True),
    Format.of("ternary", FloatScaled(candidates.TERNARY, 80, "least_squares"), candidate=True),
)

FORMATS: Mapping[str, Format] = MappingProxyType({entry.name: entry for entry in (*_STANDARD, *_CANDIDATES)})

_SPELLINGS = {names.fold(name): name for name in FORMATS} | {
    "float32": "fp32",
    "bfloat16": "bf16",
    "float16": "fp16",
    "fp8e4m3": "fp8",
    "mxfp8e4m3": "mxfp8",
    "mxfp6e2m3": "mxfp6",
}


def get_format(name: str | Format) -> Format:
    """The format with this name, in any letter case. A `Format` is returned as it is.

    >>> get_format("MXFP4").bits_per_value
    4.25
    """
    if isinstance(name, Format):
        return name
    if not isinstance(name, str) or names.fold(name) not in _SPELLINGS:
        raise names.unknown("format", name, FORMATS)
    return FORMATS[_SPELLINGS[names.fold(name)]]
