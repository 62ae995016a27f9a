"""`maialab homework` and `maialab grade`."""

import io
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from maialab import units
from maialab._support import files
from maialab._support.errors import InputError
from maialab.cli import printing
from maialab.cli.output import Force, check_target

Roster = Annotated[
    Path, Option(metavar="CSV", help="The class: a column named student, or an export of Canvas, Moodle or Gradescope.")
]
IdColumn = Annotated[str | None, Option(metavar="NAME", help="The roster's column that identifies each student.")]
Secret = Annotated[Path, Option(metavar="FILE", help="A file of random characters that only you know.")]
Weeks = Annotated[list[str] | None, Option("--week", metavar="N", help="From 1 to 10; repeat it for several.")]

_MOST_LISTED = 20

# The course is imported inside the functions, so that no other command loads it.


def _weeks(given: list[str] | None) -> list[int]:
    from maialab.course.homework.problems import WEEKS

    return sorted({units.as_whole("--week", week, 1, len(WEEKS)) for week in given or ()})


def homework(
    folder: Annotated[Path, Argument(metavar="FOLDER", help="Where the notebooks go.")],
    roster: Roster,
    secret: Secret,
    weeks: Weeks = None,
    id_column: IdColumn = None,
    force: Force = False,
) -> None:
    """Write each student a notebook of problems with their own numbers, for some weeks or for all."""
    from maialab.course import homework as course
    from maialab.course.homework.problems import WEEKS

    students = course.read_roster(roster, id_column)
    key = course.read_secret(secret)
    with files.error_context(secret):
        course.check_strength(key)
    with printing.progress("Writing notebooks") as progress:
        written = course.write_notebooks(
            key, students, _weeks(weeks) or list(WEEKS), folder, force=force, progress=progress
        )
    printing.say(f"{units.count(len(written), 'notebook')} for {units.count(len(students), 'student')} in {folder}")


def grade(
    folder: Annotated[Path, Argument(metavar="ANSWERS", help="A folder or a zip of what students handed in.")],
    roster: Roster,
    secret: Secret,
    out: Annotated[Path, Option(metavar="CSV", help="Where the marks go.")],
    weeks: Weeks = None,
    id_column: IdColumn = None,
    force: Force = False,
) -> None:
    """Mark answer files, notebooks and zips of them, without running anything."""
    from maialab.course import homework as course

    _check_marks_file(out, folder, [roster, secret], force=force)
    students = course.read_roster(roster, id_column)
    key = course.read_secret(secret)
    with printing.progress("Marking") as progress:
        marks = course.grade(key, students, folder, _weeks(weeks), skip=[roster, secret], progress=progress)
    if out.exists() and not any(mark.student and mark.file for mark in marks):
        raise InputError(f"{folder}: nothing in it is a student's work for these weeks, so {out} was not replaced.")
    printing.write_csv(text := io.StringIO(), course.Mark._fields, marks)
    with files.whole_file(out, force=force) as file:
        # The mark at the start tells Excel the encoding.
        file.write(text.getvalue().encode("utf-8-sig"))
    unmarked = [mark for mark in marks if mark.points is None]
    blanks = f", and {units.count(len(unmarked), 'row')} left blank" if unmarked else ""
    printing.say(f"{units.count(len(marks) - len(unmarked), 'mark')} in {out}{blanks}")
    for mark in unmarked[:_MOST_LISTED]:
        printing.say(": ".join(filter(None, ["Not marked", mark.student, mark.file, mark.note])), "detail")
    if len(unmarked) > _MOST_LISTED:
        printing.say(f"The reasons for the other {len(unmarked) - _MOST_LISTED:,} are in {out}.", "detail")


def _check_marks_file(out: Path, folder: Path, inputs: list[Path], *, force: bool) -> None:
    """Raise unless marks may be written. Even marks that nobody has edited are a record, and take --force."""
    from maialab.course.homework.submissions import holds_marks

    check_target(out, (".csv",), filter(Path.exists, [*inputs, folder]), force=True)
    if not out.exists():
        return
    if not out.is_file():
        raise InputError(f"{out}: this is not a file.")
    if out.resolve().is_relative_to(folder.resolve()) and not holds_marks(out.read_bytes()):
        raise InputError(f"{out} is among the files that were handed in, and is not written over.")
    if not force:
        raise InputError(
            f"{out} is already there, and may hold marks that were corrected by hand. "
            "Use another name, or replace it with --force."
        )
