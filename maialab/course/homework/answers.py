"""An answer as a number, from whatever a student typed."""

import math
import re
from dataclasses import dataclass
from typing import TypeGuard

from maialab import csv_cells
from maialab._support.errors import InputError, quoted

_NOT_A_NUMBER = "is not a number."


@dataclass(frozen=True)
class Unreadable:
    """An answer that may be right or wrong, so that a person must look at it."""

    reason: str


def read_answer(given: object, unit: str) -> float | Unreadable | None:
    """The number that an answer can only mean; None if there is no answer.

    Args:
        unit: A pattern for the unit that may follow the number.

    >>> read_answer("12,5 ms", "ms"), read_answer([1, 234, 567], ""), read_answer("2 s", "ms")
    (12.5, 1234567.0, Unreadable(reason="'2 s' is not a plain number in the unit that was asked for."))
    """
    if given is None or isinstance(given, Unreadable):
        return given
    try:
        value = _number(given, unit)
    except InputError as error:
        return Unreadable(str(error))
    except OverflowError:
        value = math.inf
    return value if math.isfinite(value) else Unreadable(f"{quoted(given)} {_NOT_A_NUMBER}")


def _is_number(value: object) -> TypeGuard[float]:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _number(given: object, unit: str) -> float:
    if isinstance(given, list | tuple) and len(given) > 1 and all(map(_is_number, given)):
        # Python takes 1,234,000 for the three numbers 1, 234 and 0.
        given = ",".join([str(given[0]), *("000" if part == 0 else str(part) for part in given[1:])])
    if isinstance(given, str):
        value, rest = csv_cells.number_in(given.strip().removeprefix("$"))
        if rest and not re.fullmatch(unit, "".join(rest.lower().split())):
            raise InputError(f"{quoted(given)} is not a plain number in the unit that was asked for.")
        return value
    if _is_number(given):
        return float(given)
    raise InputError(f"{quoted(given)} {_NOT_A_NUMBER}")
