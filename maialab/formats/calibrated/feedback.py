"""Error feedback, as in GPTQ: each column's rounding error is made up for by the columns that are not yet rounded."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from maialab._support.arrays import Array

# Rounds some neighbouring columns, which come as rows, given the first one's number.
ColumnRounder: TypeAlias = Callable[[int, Array], Array]

# A share of each input's power that is taken to be noise, so that the result does not overfit the calibration.
DAMPING = 0.01


def damped(hessian: Array) -> Array:
    """A Hessian that can be inverted, even if an input was always zero. One huge input does not damp the others."""
    power = np.diag(hessian).astype(np.float64)
    floor = DAMPING**2 * (np.median(power) or power.max() or 1.0)
    return hessian + np.diag(DAMPING * power + floor)


def inverse_factor(hessian: Array) -> Array:
    """The upper triangle U with Uᵀ U = H⁻¹. An error e in column j adds (e / U[j, j])² to the outputs' squared error.

    >>> inverse_factor(np.diag([4.0, 16.0])).tolist()
    [[0.5, 0.0], [0.0, 0.25]]
    """
    return _upper_inverse(np.linalg.cholesky(hessian[::-1, ::-1])[::-1, ::-1].copy()).astype(np.float32)


def _upper_inverse(upper: Array) -> Array:
    """By halves, which is a quarter of the arithmetic of a general inverse."""
    if len(upper) <= 64:
        return np.triu(np.linalg.inv(upper))
    half = len(upper) // 2
    first, second = _upper_inverse(upper[:half, :half]), _upper_inverse(upper[half:, half:])
    return np.block([[first, -first @ upper[:half, half:] @ second], [np.zeros((len(second), half)), second]])


def error_feedback(
    weights: Array, factor: Array, for_block: Callable[[int, Array], ColumnRounder], block: int = 64, group: int = 1
) -> Array:
    """Round a matrix from left to right, and return what each row adds to the outputs' mean squared error.

    Args:
        factor: From `inverse_factor`.
        for_block: From a block's first column and its columns as they then stand, a rounder that keeps their codes.
        group: Columns that are rounded together.
    """
    columns = np.array(weights.T, np.float32, order="C")
    errors = np.zeros_like(columns)
    spread = np.ascontiguousarray(factor.T)
    for start in range(0, len(columns), block):
        stop = min(start + block, len(columns))
        # The errors of all earlier blocks come in one product, which is most of the arithmetic.
        columns[start:stop] -= spread[start:stop, :start] @ errors[:start]
        rounder = for_block(start, columns[start:stop])
        for first in range(start, stop, group):
            own = slice(first, first + group)
            values = columns[own] - spread[own, start:first] @ errors[start:first]
            for j, missed in enumerate(values - rounder(first, values), first):
                errors[j] = (missed - spread[j, first:j] @ errors[first:j] if j > first else missed) / spread[j, j]
    return np.square(errors).sum(axis=0)
