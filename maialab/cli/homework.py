"""`maialab homework` and `maialab grade`."""

import io
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from maialab import files, units
from maialab.cli import output
from maialab.course import homework as course
from maialab.course.homework.problems import WEEKS

Roster = Annotated[Path, Option(metavar="CSV", help="The class, in a column named student.")]
Secret = Annotated[Path, Option(metavar="FILE", help="A file with a long phrase that only you know.")]
Weeks = Annotated[list[str] | None, Option("--week", metavar="N", help="From 1 to 10; repeat it for several.")]


def _weeks(given: list[str] | None) -> list[int]:
    return sorted({units.as_whole("--week", week, 1, len(WEEKS)) for week in given or ()})


def homework(
    folder: Annotated[Path, Argument(metavar="FOLDER", help="Where the notebooks go.")],
    roster: Roster,
    secret: Secret,
    weeks: Weeks = None,
) -> None:
    """Write each student a notebook of problems with their own numbers, for some weeks or for all."""
    students = course.read_roster(roster)
    written = course.write_notebooks(course.read_secret(secret), students, _weeks(weeks) or list(WEEKS), folder)
    output.say(f"{units.count(len(written), 'notebook')} for {units.count(len(students), 'student')} in {folder}")


def grade(
    folder: Annotated[Path, Argument(metavar="FOLDER", help="The answer files that students handed in.")],
    roster: Roster,
    secret: Secret,
    out: Annotated[Path, Option(metavar="CSV", help="Where the marks go.")],
    weeks: Weeks = None,
) -> None:
    """Mark a folder of answer files, without running anything in it."""
    output.check_target(out, (".csv",), (roster, secret), force=False)
    marks = course.grade(course.read_secret(secret), course.read_roster(roster), folder, _weeks(weeks))
    output.write_csv(text := io.StringIO(), course.Mark._fields, marks)
    with files.whole_file(out) as file:
        # The mark at the start tells Excel the encoding.
        file.write(text.getvalue().encode("utf-8-sig"))
    unmarked = [mark for mark in marks if mark.points is None]
    output.say(f"{units.count(len(marks) - len(unmarked), 'mark')} in {out}")
    for mark in unmarked:
        output.aside(f"Not marked: {mark.file}: {mark.note}", "")
