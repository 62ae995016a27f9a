"""The named formats.

The MX formats follow the OCP Microscaling specification v1.0. `mx9`, `mx6` and `mx4` are the earlier
shared-microexponent formats of arXiv:2302.08007: an 8-bit exponent per 16 values and a bit per pair.
"""

from collections.abc import Mapping
from types import MappingProxyType

from maialab import names
from maialab.formats.format import Format

FORMATS: Mapping[str, Format] = MappingProxyType(
    {
        entry.name: entry
        for entry in (
            Format("fp32", 32, "fp32"),
            Format("bf16", 16, "bf16"),
            Format("fp16", 16, "bf16"),
            Format("fp8", 8, "fp8", tensor_scale_bits=32),
            Format("fp8_e5m2", 8, "fp8", tensor_scale_bits=32),
            Format("int8", 8, "int8", tensor_scale_bits=32),
            Format("int4", 4, "int4", block=128, scale_bits=16),
            Format("mxfp8", 8, "fp8", block=32, scale_bits=8),
            Format("mxfp8_e5m2", 8, "fp8", block=32, scale_bits=8),
            Format("mxfp6", 6, "fp6", block=32, scale_bits=8),
            Format("mxfp6_e3m2", 6, "fp6", block=32, scale_bits=8),
            Format("mxfp4", 4, "fp4", block=32, scale_bits=8),
            Format("mxint8", 8, "int8", block=32, scale_bits=8),
            Format("nvfp4", 4, "fp4", block=16, scale_bits=8, tensor_scale_bits=32),
            Format("mx9", 8, "mx9", block=16, scale_bits=16),
            Format("mx6", 5, "mx6", block=16, scale_bits=16),
            Format("mx4", 3, "mx4", block=16, scale_bits=16),
        )
    }
)

_SPELLINGS = {names.fold(name): name for name in FORMATS} | {
    "float32": "fp32",
    "bfloat16": "bf16",
    "float16": "fp16",
    "fp8e4m3": "fp8",
    "mxfp8e4m3": "mxfp8",
    "mxfp6e2m3": "mxfp6",
}


def get_format(name: str | Format) -> Format:
    """The format with this name, in any letter case. A `Format` is returned as it is."""
    if isinstance(name, Format):
        return name
    if not isinstance(name, str) or names.fold(name) not in _SPELLINGS:
        raise names.unknown("format", name, FORMATS)
    return FORMATS[_SPELLINGS[names.fold(name)]]
