"""Matrices that are quantized for their inputs: their bytes, their budgets and their errors."""

import numpy as np
import pytest

from maialab import InputError
from maialab.formats import FORMATS, EncodedMatrix, Recipe, encode_matrix, fake_quantize
from maialab.formats.calibrated.feedback import inverse_factor

NARROW = [name for name, format in FORMATS.items() if format.bits_per_value < 9 and format.codec]


@pytest.fixture(scope="module")
def layer():
    """Weights, the Hessian of some inputs, and other inputs. The inputs are correlated, and a few are large."""
    generator = np.random.default_rng(0)
    x = generator.normal(size=(3000, 16)) @ generator.normal(size=(16, 160)) + generator.normal(size=(3000, 160))
    x[:, ::40] *= 20
    return generator.normal(size=(192, 160)).astype(np.float32), x[:2000].T @ x[:2000] / 2000, x[2000:]


def output_error(layer, stored):
    w, _, x = layer
    return np.linalg.norm(x @ (stored - w).T) / np.linalg.norm(x @ w.T)


def encoded(layer, *format, **options):
    return encode_matrix(*layer[:2], Recipe.of(*format, **options))


@pytest.mark.parametrize("name", NARROW)
def test_feedback_keeps_a_formats_size_and_beats_rounding(layer, name):
    matrix = encoded(layer, name, methods="feedback")
    assert matrix.nbytes == FORMATS[name].nbytes(layer[0].shape)
    assert output_error(layer, matrix.dequantize()) < 0.7 * output_error(layer, fake_quantize(layer[0], name))


@pytest.mark.parametrize("name", ["mxfp4", "int4", "nvfp4", "codebook2"])
def test_with_no_method_only_the_scales_are_chosen_better(layer, name):
    stored = encode_matrix(layer[0], np.eye(160), Recipe.of(name, methods="none")).dequantize()
    assert 0.7 < np.std(stored - layer[0]) / np.std(fake_quantize(layer[0], name) - layer[0]) <= 1


@pytest.mark.parametrize("method", ["scaling", "feedback,scaling,rotation"])
def test_the_other_methods_help_where_some_inputs_are_large(layer, method):
    plain = output_error(layer, fake_quantize(layer[0], "int4"))
    assert output_error(layer, encoded(layer, "int4", methods=method).dequantize()) < 0.7 * plain


def test_feedback_is_least_squares(layer):
    """Each column's error goes to the later ones by the regression of its input on theirs."""
    w, hessian = layer[0][:8, :12].astype(float), layer[1][1:13, 1:13]
    ours = encode_matrix(w, hessian, Recipe.of("bf16", methods="feedback")).dequantize()
    hessian = hessian + 0.01 * np.diag(hessian).mean() * np.eye(12)
    for j in range(12):
        error = w[:, j] - fake_quantize(w[:, j], "bf16")
        w[:, j] -= error
        w[:, j + 1 :] += np.outer(error, np.linalg.solve(hessian[j + 1 :, j + 1 :], hessian[j + 1 :, j]))
    np.testing.assert_array_equal(ours, w.astype(np.float32))


@pytest.mark.parametrize("fixed_length", [False, True])
def test_a_budget_is_kept_and_each_bit_halves_the_error(layer, fixed_length):
    errors = []
    for bits in (2.9, 3.9, 4.9):
        matrix = encoded(layer, bits=bits, fixed_length=fixed_length)
        assert bits - 0.1 < 8 * sum(map(len, matrix.data.values())) / layer[0].size <= bits
        copy = EncodedMatrix(matrix.encoding, matrix.shape, {part: bytes(data) for part, data in matrix.data.items()})
        errors.append(output_error(layer, copy.dequantize()))
    assert np.divide(errors[:-1], errors[1:]) == pytest.approx([2, 2], rel=0.2)


def test_codes_of_variable_length_do_better_at_one_size(layer):
    variable, fixed = (encoded(layer, bits=2.9, fixed_length=fixed).dequantize() for fixed in (False, True))
    assert output_error(layer, variable) < output_error(layer, fixed)


@pytest.mark.parametrize("options", [{"format": "mxfp4"}, {"bits": 3}, {"bits": 3, "fixed_length": True}])
def test_dead_inputs_and_zero_weights(layer, options):
    w, hessian = layer[0].copy(), layer[1].copy()
    hessian[5], hessian[:, 5], w[7], w[:, 9] = 0, 0, 0, 0
    assert np.isfinite(encode_matrix(w, hessian, Recipe.of(**options)).dequantize()).all()
    assert np.abs(encode_matrix(0 * w, 0 * hessian, Recipe.of(**options)).dequantize()).max() < 1e-4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "either a format or a number of bits"),
        ({"format": "mxfp4", "bits": 3}, "either a format or a number of bits"),
        ({"format": "mxfp4", "fixed_length": True}, "Every format has it already"),
        ({"bits": 1}, "bits"),
        ({"bits": 3, "methods": "feedbak"}, "feedback"),
    ],
)
def test_bad_recipes(options, message):
    with pytest.raises(InputError, match=message):
        Recipe.of(**options)


def test_bad_matrices(layer):
    w, hessian, _ = layer
    cases = {"need a Hessian": (w.T, hessian), "finite": (w * np.nan, hessian), "positive": (w, 2 - np.eye(160))}
    for message, arguments in cases.items():
        with pytest.raises(InputError, match=message):
            encode_matrix(*arguments, Recipe.of(bits=3))
    with pytest.raises(InputError, match="do not fit"):
        encode_matrix(w[:1, :4], hessian[:4, :4], Recipe.of(bits=2))


@pytest.mark.parametrize("width", [1, 64, 65, 301])
def test_the_factor_is_the_upper_triangle_of_the_inverse_hessian(width):
    x = np.random.default_rng(0).normal(size=(1000, width))
    hessian = x.T @ x / len(x)
    np.testing.assert_allclose(inverse_factor(hessian), np.linalg.cholesky(np.linalg.inv(hessian)).T, atol=1e-6)
