"""Checkers for the book's exercises, one module per chapter."""

from maialab._support import names
from maialab._support.errors import InputError
from maialab.course.exercises import (
    accuracy,
    capstone,
    chiplets,
    claims,
    compiling,
    dataflow,
    decode_anatomy,
    fabric,
    four_bits,
    parallelism,
    precision,
    racks,
    serving,
    tiles,
    token_cost,
)
from maialab.course.exercises.verdict import StudentAnswer, Verdict

CHECKERS = {
    number: checker
    for chapter in (
        token_cost,
        decode_anatomy,
        precision,
        four_bits,
        tiles,
        dataflow,
        chiplets,
        compiling,
        fabric,
        parallelism,
        serving,
        racks,
        accuracy,
        claims,
        capstone,
    )
    for number, checker in chapter.CHECKERS.items()
}


def check(exercise: str, answer: StudentAnswer) -> Verdict:
    """The verdict on an answer. `None` stands for an exercise that has not been tried."""
    if str(exercise) not in CHECKERS:
        raise names.unknown("exercise", exercise, CHECKERS)
    if answer is None:
        return Verdict.untried()
    try:
        return CHECKERS[str(exercise)](answer)
    except InputError as error:
        return Verdict(False, str(error))


__all__ = ["CHECKERS", "Verdict", "check"]
