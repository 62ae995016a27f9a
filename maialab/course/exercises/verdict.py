"""Verdicts, and the ways of reaching one that exercises share."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, TypeAlias

import numpy as np

from maialab._support.errors import InputError, quoted
from maialab.charts.data import Chart

# Whatever a student passes to `check`. It can be anything at all, so a checker looks at it before it uses it.
StudentAnswer: TypeAlias = object

RUN_AGAIN = "and run this cell again."


@dataclass(frozen=True, repr=False)
class Verdict:
    """Whether an answer is right (None if there was none), why, and perhaps a picture of it."""

    right: bool | None
    message: str
    chart: Chart | None = None

    @classmethod
    def untried(cls) -> "Verdict":
        """The verdict on no answer."""
        return cls(None, f"Put your answer in place of None, {RUN_AGAIN}")

    def __bool__(self) -> bool:
        return bool(self.right)

    def __repr__(self) -> str:
        return {True: "Right. ", False: "Not yet. ", None: ""}[self.right] + self.message


def as_number(answer: StudentAnswer) -> float:
    """An answer that must be one finite number."""
    value = answer.item() if isinstance(answer, np.ndarray) and answer.size == 1 else answer
    if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value):
        raise InputError(f"Expected one number, and got {quoted(answer)}.")
    return float(value)


def as_settings(answer: StudentAnswer, keys: Sequence[str]) -> dict[str, Any]:
    """An answer that must be a dictionary of numbers with these keys."""
    if not isinstance(answer, Mapping) or set(answer) != set(keys):
        raise InputError(f"Expected a dictionary with the keys {', '.join(keys)}, and got {quoted(answer)}.")
    return {key: as_number(answer[key]) for key in keys}


def judge_number(
    answer: StudentAnswer, right: float, tolerance: float, mistakes: Mapping[str, float], praise: str
) -> Verdict:
    """Compare a number with the right one, and then with what each known mistake would give."""
    value = as_number(answer)
    if abs(value - right) <= tolerance * abs(right):
        return Verdict(True, praise)
    if tolerance == 0 and not value.is_integer() and abs(value - right) < 1:
        return Verdict(False, "Nearly: the answer is a whole number. Which way must you round?")
    nearest = min(mistakes, key=lambda hint: abs(value / mistakes[hint] - 1))
    if math.isclose(value, mistakes[nearest], rel_tol=max(tolerance, 0.01)):
        return Verdict(False, nearest)
    if value > 0 and abs((thousands := math.log10(value / right) / 3) - round(thousands)) < 0.02 and round(thousands):
        return Verdict(False, "The digits are close, but a factor of 1,000 or more is astray. Check the units.")
    return Verdict(False, f"That is too {'high' if value > right else 'low'}.")


def judge_function(
    answer: StudentAnswer, right: Callable[..., float], cases: Sequence[tuple[Mapping[str, Any], str]], praise: str
) -> Verdict:
    """Call a reader's function on cases in turn. Each case tests one idea, and has a hint about it."""
    if not callable(answer):
        raise InputError("Pass the function itself, without calling it.")
    for arguments, hint in cases:
        call = ", ".join(
            f"{name}={value:g}" if isinstance(value, float) and value.is_integer() else f"{name}={value}"
            for name, value in arguments.items()
        )
        try:
            result = answer(*arguments.values())
        except Exception as error:  # Whatever a reader's code raises is part of the verdict.
            return Verdict(False, f"With {call}, it raised {type(error).__name__}: {error}")
        if result is None:
            return Verdict(None, f"The function returns None so far. Fill it in, {RUN_AGAIN}")
        got = math.nan if isinstance(result, float) and math.isnan(result) else as_number(result)
        wanted = right(**arguments)
        if not math.isclose(got, wanted, rel_tol=1e-9, abs_tol=1e-12):
            return Verdict(False, f"With {call}, it gave {got:,.12g}, and the answer is {wanted:,.12g}. {hint}")
    return Verdict(True, praise)
