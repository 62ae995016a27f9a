"""Where the homework of maialab 0.1 differs from today's. Its answer files are still marked on its own terms."""

import json
from collections.abc import Mapping, Sequence
from functools import cache
from importlib import resources

import numpy as np

from maialab.course.homework.problems.problem import steps

TOLERANCE = 0.01
TOLERANCES = {"2a": 0.001, "5a": 0.001}
VALUES: Mapping[str, Mapping[str, Sequence[float]]] = {
    "2a": {
        "largest": range(33, 256, 2),
        "x": steps(8.1, 31.9, 0.2),
        "y": steps(-31.9, -1, 0.2),
        "z": steps(1.1, 15.9, 0.2),
    },
    "4b": {"parts": range(6, 20), "cost": range(4000, 12000, 100), "bond": steps(97, 99.5, 0.1)},
    "6c": {"batch": range(16, 97), "context": range(4000, 24000, 500)},
    "10c": {"stacks": range(3, 11), "tiles": range(6, 21), "ports": range(24, 65, 8)},
}


@cache
def _tables() -> dict[str, np.ndarray]:
    """What that version's model gave for the problems that call it, with an axis for each of their `VALUES`."""
    text = (resources.files(__package__) / "data" / "first_edition_answers.json").read_text("utf-8")
    return {name: np.array(table) for name, table in json.loads(text).items()}


def model_answers(name: str, values: Mapping[str, float]) -> list[float]:
    """The answer that a student got from that version's model, if the problem calls it."""
    if name not in _tables():
        return []
    return [float(_tables()[name][tuple(options.index(values[key]) for key, options in VALUES[name].items())])]
