import itertools

import ml_dtypes
import numpy as np
import pytest

from maialab import InputError
from maialab.formats import block_product, convert, fake_quantize, quantize, sparsify
from tests.formats.test_quantize import normal


@pytest.mark.parametrize(("left", "right"), list(itertools.product(["bf16", "mxfp8", "mxfp6", "mxfp4"], repeat=2)))
def test_every_pair_of_widths_gives_numpys_product_of_the_stored_values(left, right):
    a, w = quantize(normal(5, 200), left), quantize(normal(200, 7, seed=1), right, axis=0)
    exact = a.dequantize().astype(np.float64) @ w.dequantize()
    np.testing.assert_allclose(block_product(a, w), exact, rtol=0, atol=7 * 2**-24 * 64)
    transposed = quantize(normal(200, 7, seed=1).T, right)
    np.testing.assert_array_equal(block_product(a, transposed), block_product(a, w))


def test_a_block_is_two_scales_times_a_sum_of_element_products():
    a, w = quantize(normal(1, 32) * 100, "mxfp8"), quantize(normal(1, 32, seed=1) / 100, "mxfp4")
    elements = a.codes().view(ml_dtypes.float8_e4m3fn).astype(float) * w.codes().view(ml_dtypes.float4_e2m1fn).astype(
        float
    )
    scale = 2.0 ** (int(a.codes("scales")[0, 0]) + int(w.codes("scales")[0, 0]) - 2 * 127)
    assert block_product(a, w)[0, 0] == np.float32(scale * elements.sum())


def test_a_bf16_accumulator_stalls_when_a_block_adds_half_a_step():
    ones = quantize(np.ones((1, 16_384)), "mxfp4")
    # BF16 has 8 significant bits, so from 2^13 its step is 64, and 2^13 + 32 ties back to 2^13.
    assert [block_product(ones, ones, kind)[0, 0] for kind in ("fp32", "bf16")] == [16_384, 8192]
    assert block_product(ones, ones, "bf16", depth=64)[0, 0] == 16_384


def test_a_nan_block_spoils_only_its_own_outputs():
    x = np.ones((2, 32))
    x[0, 0] = np.nan
    np.testing.assert_array_equal(block_product(quantize(x, "mxfp8"), quantize(x[1:], "mxfp4")), [[np.nan], [32]])


def test_blocks_must_run_along_the_sum():
    with pytest.raises(InputError, match="Check each operand's `axis`"):
        block_product(quantize(normal(2, 64), "mxfp8"), quantize(normal(64, 32), "mxfp4"))


def test_widening_is_exact_and_transposing_is_not():
    q = quantize(normal(64, 64) * np.logspace(0, 2, 64)[:, None], "mxfp4")
    for wider in ("mxfp6", "mxfp8", "bf16"):
        np.testing.assert_array_equal(convert(q, wider).dequantize(), q.dequantize())
    assert (convert(q, "mxfp4", axis=0).dequantize() != q.dequantize()).any()


@pytest.mark.parametrize("keep", [8, 4])
def test_sparse_storage_keeps_the_largest_of_each_sixteen(keep):
    x = normal(128, 3)
    groups = np.abs(x.T).reshape(3, -1, 16)
    kept = (groups >= np.sort(groups, axis=-1)[..., [-keep]]).reshape(3, -1).T
    pruned = sparsify(x, keep, "bf16", axis=0).dequantize()
    np.testing.assert_array_equal(pruned, fake_quantize(x, "bf16") * kept)
    np.testing.assert_array_equal(sparsify(pruned, keep, axis=0).dequantize(), pruned)
    assert sparsify(x, keep, "mxfp4", axis=0).nbytes * 8 / x.size == 4.25 * keep / 16 + 1


def test_sparse_storage_of_short_rows_ties_and_nan():
    np.testing.assert_array_equal(sparsify([1, 1, 1, 1, 1, np.nan], 4).dequantize(), [1, 1, 1, 0, 0, np.nan])
    with pytest.raises(InputError, match="8 or 4"):
        sparsify([1.0], 2)
