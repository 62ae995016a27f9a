"""One student's numbers for the problems, drawn from the instructor's secret."""

import hmac
from typing import NamedTuple

from maialab import units
from maialab.course.homework.problems import WEEKS
from maialab.course.homework.roster import identity


class Posed(NamedTuple):
    """A problem with one student's values."""

    label: str
    text: str
    answer: float
    tolerance: float


def digest(secret: str, student: str, purpose: str) -> str:
    """Hexadecimal digits that only the secret's holder can work out, and that are the same on every machine."""
    return hmac.new(secret.encode(), f"{purpose}\n{identity(student)}".encode(), "sha256").hexdigest()


def pose(secret: str, student: str, week: object) -> list[Posed]:
    """One student's problems for a week."""
    number, posed = units.as_whole("week", week, 1, len(WEEKS)), []
    for letter, problem in zip("abc", WEEKS[number], strict=True):
        values = {
            name: options[int(digest(secret, student, f"{number}{letter} {name}"), 16) % len(options)]
            for name, options in problem.values.items()
        }
        text = problem.text.format(**{name: f"{value:g}" for name, value in values.items()})
        posed.append(Posed(letter, text, float(problem.solve(**values)), problem.tolerance))
    return posed


def seal(secret: str, student: str, week: int) -> str:
    """What ties an answer file to its student, to the secret and to the wording of its problems."""
    return digest(secret, student, "\n".join(posed.text for posed in pose(secret, student, week)))[:16]
