import pytest

from maialab import InputError
from maialab.formats import FORMATS, Format, get_format

BITS = {
    "fp32": 32, "bf16": 16, "fp16": 16, "fp8": 8, "fp8_e5m2": 8, "int8": 8, "int4": 4.125, "mxfp8": 8.25,
    "mxfp8_e5m2": 8.25, "mxfp6": 6.25, "mxfp6_e3m2": 6.25, "mxfp4": 4.25, "mxint8": 8.25, "nvfp4": 4.5,
    "mx9": 9, "mx6": 6, "mx4": 4,
    "mxfp4_plus": 4.5, "mxfp4_macro": 4.5625, "mxfp4_hadamard": 4.25, "nvfp4_4over6": 4.5,
    "codebook2": 2.25, "lattice2": 2.25, "ternary": 1.8,
}  # fmt: skip


def test_bits_per_value_follow_the_specifications():
    assert {name: format.bits_per_value for name, format in FORMATS.items()} == BITS


def test_blocks_stop_at_the_end_of_a_row():
    assert get_format("mxfp4").nbytes((2, 40)) == 40 + 4


def test_names_are_forgiving_and_errors_helpful():
    assert get_format("FP8-E5M2").name == "fp8_e5m2"
    assert get_format("bfloat16").name == "bf16"
    with pytest.raises(InputError, match="Did you mean 'mxfp4'"):
        get_format("mxpf4")
    with pytest.raises(InputError, match="needs positive sizes"):
        Format("broken", 0, "fp4")
