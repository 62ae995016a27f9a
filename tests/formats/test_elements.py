"""Element types against ml_dtypes and gfloat: every code, every tie, and both sides of it."""

import gfloat
import ml_dtypes
import numpy as np
import pytest
from gfloat import formats as theirs

from maialab import InputError
from maialab.formats import Codebook, Integer, Minifloat, VectorCodebook, cast
from maialab.formats.bit_packing import pack, unpack
from maialab.formats.elements import FP32, MINIFLOATS, code_type
from maialab.formats.scales import scale_values

ORACLES = {
    "e2m1": (ml_dtypes.float4_e2m1fn, theirs.format_info_ocp_e2m1),
    "e2m3": (ml_dtypes.float6_e2m3fn, theirs.format_info_ocp_e2m3),
    "e3m2": (ml_dtypes.float6_e3m2fn, theirs.format_info_ocp_e3m2),
    "e4m3": (ml_dtypes.float8_e4m3fn, theirs.format_info_ocp_e4m3),
    "e5m2": (ml_dtypes.float8_e5m2, theirs.format_info_ocp_e5m2),
    "fp16": (np.float16, theirs.format_info_binary16),
    "bf16": (ml_dtypes.bfloat16, theirs.format_info_bfloat16),
}


def assert_identical(got, expected):
    """Equal, with the same sign on each zero."""
    np.testing.assert_array_equal(got, expected)
    np.testing.assert_array_equal(np.signbit(got[got == 0]), np.signbit(expected[got == 0]))


def all_codes(element):
    return np.arange(2**element.bits).astype(code_type(element.bits))


def probes(element, kind):
    """Every value, every tie (the one past the largest value too), and each one's neighbours, in both signs."""
    values = element.decode(all_codes(element)[: 2 ** (element.bits - 1)])
    values = values[np.isfinite(values)]
    points = np.concatenate([values, (values + np.append(values[1:], 2 * values[-1] - values[-2])) / 2]).astype(kind)
    points = np.concatenate([points, np.nextafter(points, kind(0)), np.nextafter(points, kind(np.inf))])
    return np.concatenate([points, -points])


@pytest.mark.parametrize("name", ORACLES)
def test_every_code_decodes_as_both_libraries_do_and_encodes_back(name):
    element, (dtype, info) = MINIFLOATS[name], ORACLES[name]
    codes = all_codes(element)
    values = element.decode(codes)
    with np.errstate(invalid="ignore"):
        assert_identical(values, codes.view(dtype).astype(np.float64))
    assert_identical(values, gfloat.decode_ndarray(info, codes.astype(np.int64)))
    numbers = ~np.isnan(values)
    np.testing.assert_array_equal(element.encode(values[numbers], saturate=False), codes[numbers])
    assert element.largest == info.max


@pytest.mark.parametrize("name", ORACLES)
def test_float32_rounds_to_the_same_codes_as_ml_dtypes(name):
    element, x = MINIFLOATS[name], probes(MINIFLOATS[name], np.float32)
    with np.errstate(over="ignore"):
        expected = x.astype(ORACLES[name][0]).view(code_type(element.bits))
    np.testing.assert_array_equal(element.encode(x.astype(np.float64), saturate=False), expected)


@pytest.mark.parametrize("name", ORACLES)
def test_float64_rounds_once_and_saturates_as_in_gfloat(name):
    x = np.append(probes(MINIFLOATS[name], np.float64), [1e300, -1e300, np.inf, -np.inf, 1e-300])
    assert_identical(cast(x, name), gfloat.round_ndarray(ORACLES[name][1], x, sat=True))


def test_fp32_is_numpys():
    x = np.random.default_rng(0).standard_normal(10_000) * np.logspace(-50, 37, 10_000)
    np.testing.assert_array_equal(FP32.encode(x), x.astype(np.float32).view(np.uint32))


def test_scales_and_mxint8_decode_as_in_gfloat():
    codes = np.arange(256)
    assert_identical(scale_values(codes.astype(np.uint8)), gfloat.decode_ndarray(theirs.format_info_ocp_e8m0, codes))
    expected = [gfloat.decode_float(theirs.format_info_ocp_int8, int(code)).fval for code in codes]
    np.testing.assert_array_equal(Integer(8, 6).decode(codes), expected)


def test_without_a_fraction_ties_go_to_the_even_code():
    e3m0 = Minifloat(3, 0)  # 0, 0.25, 0.5, 1, 2, 4, 8, 16
    assert e3m0.encode(np.array([0.125, 0.375, 0.75, 1.5, 3, 6, 12])).tolist() == [0, 2, 2, 4, 4, 6, 6]


def test_nan_is_never_turned_into_a_number():
    assert np.isnan(cast([np.nan], "e4m3")).all()
    with pytest.raises(InputError, match="E2M1 has no code for NaN"):
        cast([np.nan], "e2m1")


@pytest.mark.parametrize("element", [Minifloat(2, 1), Integer(4), Codebook([-6, -1, 2, 3])], ids=str)
def test_stochastic_rounding_picks_a_neighbour_without_bias(element):
    for value in (2.25, -2.25, 2.0):
        rounded = element.decode(element.encode(np.full(40_000, value), np.random.default_rng(0)))
        assert len(set(rounded)) == (1 if value == 2 else 2)
        assert rounded.mean() == pytest.approx(value, abs=4 * rounded.std() / 200 + 1e-12)


def test_codebooks():
    ternary = Codebook([-1, 0, 1], group=5)
    assert ternary.encode(np.array([0.9, -0.2, -3, 0, 1])).tolist() == [2 + 1 * 3 + 0 * 9 + 1 * 27 + 2 * 81]
    codes = np.arange(243, dtype=np.uint8)
    np.testing.assert_array_equal(ternary.encode(ternary.decode(codes)), codes)
    table, x = np.random.default_rng(0).normal(size=(50, 3)), np.random.default_rng(1).normal(size=(200, 3))
    nearest = np.linalg.norm(x[:, None] - table, axis=-1).argmin(axis=1)
    np.testing.assert_array_equal(VectorCodebook(table).encode(x)[:, 0], nearest)


@pytest.mark.parametrize("bits", [1, 2, 3, 4, 5, 6, 8, 11, 16, 19, 32])
def test_packing_matches_one_long_integer(bits):
    codes = np.random.default_rng(0).integers(2**bits, size=70_003).astype(code_type(bits))
    data = pack(codes, bits)
    number = int("".join(f"{code:0{bits}b}" for code in codes[::-1]), 2)
    assert data == number.to_bytes(-(-len(codes) * bits // 8), "little")
    np.testing.assert_array_equal(unpack(data, bits, len(codes)), codes)
