"""Homework with numbers for each student: the `problems`, the `notebooks` that pose them, and their `grading`."""

from maialab.course.homework.grading import Mark, grade
from maialab.course.homework.notebooks import write_notebooks
from maialab.course.homework.roster import read_roster
from maialab.course.homework.secret import check_strength, read_secret

__all__ = ["Mark", "check_strength", "grade", "read_roster", "read_secret", "write_notebooks"]
