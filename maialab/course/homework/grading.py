"""Marks for a folder of answer files. They are read as data, and nothing in them is run."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from maialab import files, units
from maialab.course.homework.notebooks import stem
from maialab.course.homework.posing import Posed, pose, seal
from maialab.course.homework.problems import WEEKS
from maialab.course.homework.roster import identity
from maialab.errors import InputError, quoted

_STEM = re.compile(r"week-\d\d-[a-z0-9-]*-[0-9a-f]{8}")


class Mark(NamedTuple):
    """One student's week, or a file that is nobody's. `points` is None where the instructor must look."""

    student: str
    week: int | None
    points: int | None
    out_of: int | None
    file: str
    note: str


def _fault(posed: Posed, given: object) -> str:
    """What is wrong with an answer; "" if nothing is."""
    if given is None:
        return "not answered"
    try:
        value = math.nan if isinstance(given, bool) else float(given)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        value = math.nan
    if not math.isfinite(value):
        return f"{quoted(given)} is not a number"
    return (
        "" if abs(value - posed.answer) <= posed.tolerance * abs(posed.answer) else f"{value:g}, not {posed.answer:g}"
    )


def _read(path: Path, secret: str, roster: Mapping[str, str]) -> tuple[str, int, dict[str, Any]]:
    if path.suffix.lower() != ".json" or not path.is_file():
        raise InputError("this is not the .json file that a notebook saves.")
    sheet = files.read_json(path)
    if not isinstance(sheet.get("student"), str) or not isinstance(sheet.get("answers"), dict):
        raise InputError("it has no student or no answers.")
    if not (student := roster.get(identity(sheet["student"]))):
        raise InputError(f"{quoted(sheet['student'])} is not on the roster.")
    week = units.as_whole("week", sheet.get("week"), 1, len(WEEKS))
    if sheet.get("seal") != seal(secret, student, week):
        raise InputError(f"it is not from the notebook that this secret and this version give {quoted(student)}.")
    return student, week, sheet["answers"]


def grade(secret: str, students: Sequence[str], folder: Path, weeks: Sequence[int] = ()) -> list[Mark]:
    """A mark for every student and week, and then a row for each file that could not be marked.

    Subfolders are searched too. Without `weeks`, they are those for which anyone handed in. A student whose only file
    cannot be marked gets no points rather than zero, if its name is still the one that the notebook gave it.
    """
    if not folder.is_dir():
        raise InputError(f"{folder}: this is not a folder.")
    roster, strays = {identity(student): student for student in students}, []
    handed: dict[tuple[str, int], dict[str, dict[str, Any]]] = defaultdict(dict)
    for path in sorted(folder.rglob("*")):
        name = path.relative_to(folder)
        if path.is_dir() or any(part.startswith(".") for part in name.parts):
            continue
        try:
            student, week, answers = _read(path, secret, roster)
            handed[student, week][name.as_posix()] = answers
        except InputError as error:
            strays.append(Mark("", None, None, None, name.as_posix(), str(error)))
    owners = {stem(student, week): (student, week) for student in students for week in WEEKS}
    failed = {owner: stray for stray in strays for name in _STEM.findall(stray.file) if (owner := owners.get(name))}
    marks = []
    for week in weeks or sorted({week for _, week in (*handed, *failed)}):
        for student in students:
            mark = _mark(pose(secret, student, week), student, week, handed.get((student, week), {}))
            if not mark.file and (stray := failed.get((student, week))):
                mark = mark._replace(points=None, file=stray.file, note=stray.note)
            elif not mark.file and (others := [str(n) for n in WEEKS if (student, n) in handed]):
                mark = mark._replace(note=f"{mark.note}; there is a file for week {', '.join(others)}")
            marks.append(mark)
    claimed = {mark.file for mark in marks}
    return marks + [stray for stray in strays if stray.file not in claimed]


def _mark(posed: Sequence[Posed], student: str, week: int, copies: Mapping[str, dict[str, Any]]) -> Mark:
    if not copies:
        return Mark(student, week, 0, len(posed), "", "nothing handed in")
    first, *others = copies.values()
    if any(other != first for other in others):
        return Mark(student, week, None, len(posed), "; ".join(copies), "these files differ: keep one")
    faults = [f"{each.label}: {fault}" for each in posed if (fault := _fault(each, first.get(each.label)))]
    return Mark(student, week, len(posed) - len(faults), len(posed), "; ".join(copies), "; ".join(faults))
