"""Marks for what was handed in. A zero is given only where it is certain, and otherwise a blank with the reason."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from maialab import units
from maialab.course.homework.answers import Unreadable
from maialab.course.homework.posing import Posed
from maialab.course.homework.problems import LABELS, WEEKS
from maialab.course.homework.submissions import Submission, collect


class Mark(NamedTuple):
    """One student's week, or a file that is nobody's. `points` is None where the instructor must look."""

    student: str
    week: int | None
    points: int | None
    out_of: int | None
    file: str
    note: str


def grade(
    secret: str,
    students: Sequence[str],
    folder: Path,
    weeks: Sequence[int] = (),
    *,
    skip: Sequence[Path] = (),
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> list[Mark]:
    """A mark for every student and week, and then a row for each file whose sender is not known.

    Files are read as data, and nothing in them is run.

    Args:
        students: From `read_roster`, whose other columns help to tell who uploaded a file, or plain identifiers.
        folder: A folder or a zip, such as a course system's download. Folders and zips inside it are searched too.
        weeks: By default, those for which anyone handed in.
        skip: Files in the folder that nobody handed in.
        progress: Called with the work that is done, and its total.
    """
    chosen = [units.as_whole("week", week, 1, len(WEEKS)) for week in weeks]
    submissions = collect(secret, students, folder, skip, progress)
    by_student = defaultdict(list)
    for each in submissions:
        for student in each.owners | each.uploaded_by:
            by_student[student].append(each)
    unattributed = [each for each in submissions if not _senders(each)]
    handed_weeks = sorted({each.week for each in submissions if each.week})
    marks = []
    for week in chosen or handed_weeks:
        downloads = {each.uploader.download for each in submissions if each.uploader and each.week == week}
        doubt = _doubt([each for each in unattributed if each.week in (week, None)])
        if handed_weeks and week not in handed_weeks:
            doubt = "no file is known to be for this week. Is it the right download?"
        marks += [_mark(student, week, by_student[student], downloads, doubt) for student in students]
    # If no file says which week it is for, there are no students' rows to hold the reasons.
    return marks + [_row_for_file(each) for each in (unattributed if marks else submissions)]


def _senders(submission: Submission) -> frozenset[str]:
    """Those who may have handed a file in: its uploader if it has one, and else its owner."""
    return submission.uploaded_by if submission.uploader else submission.owners


def _row_for_file(submission: Submission) -> Mark:
    reason = submission.fault or f"it is the file of {_who(submission.owners)}, and its uploader is not known."
    return Mark(_who(_senders(submission)), None, None, None, submission.name, reason)


def _who(students: Iterable[str]) -> str:
    return " or ".join(sorted(students))


def _names(submissions: Iterable[Submission]) -> str:
    return "; ".join(each.name for each in submissions)


def _doubt(unattributed: Sequence[Submission]) -> str:
    """Why a student who has no file may still have handed one in; "" if they cannot have."""
    if not unattributed:
        return ""
    count = units.count(len(unattributed), "file")
    return f"no file is known to be theirs, but {count} could be anyone's, such as {unattributed[0].name}"


def _mark(student: str, week: int, related: Sequence[Submission], downloads: set[str], doubt: str) -> Mark:
    """A student's mark, from the files that they own or uploaded.

    Args:
        downloads: Those that hold anyone's files for this week.
        doubt: Why having no file may not mean a zero.
    """

    def blank(submissions: Sequence[Submission], *notes: str) -> Mark:
        return Mark(student, week, None, len(LABELS), _names(submissions), "; ".join(filter(None, notes)))

    current = [each for each in related if each.week in (week, None)]
    sent = [each for each in current if student in _senders(each)]
    unread = [each for each in sent if each.fault]
    borrowed = [each for each in sent if not each.fault and not each.owners & _senders(each)]
    own = [each for each in sent if not each.fault and student in each.owners]
    by_others = [each for each in current if student in each.owners and student not in _senders(each)]
    # With no upload that is known to be theirs, a file from an uploader whom the roster does not name may be.
    own = own or [each for each in by_others if not each.fault and not each.uploaded_by]
    if any(len(each.owners & (each.uploaded_by or each.owners)) > 1 for each in own):
        return blank(own, "the file names someone who has a namesake on the roster")
    mark = _mark_copies(student, week, own) if own else None
    if borrowed:
        flags = [f"uploaded the file of {_who(each.owners)}" for each in borrowed]
        earned = f"their own earns {mark.points}" if mark and mark.points is not None else ""
        return blank(borrowed + own, *flags, earned, mark.note if mark else "")
    if mark:
        remarks = [f"not read: {each.name}: {each.fault}" for each in unread]
        remarks += [f"also uploaded as {each.name}" for each in by_others if each not in own]
        # Beside a file that earns nothing, one that was not read may be the real work.
        points = None if unread and not mark.points else mark.points
        return mark._replace(points=points, note="; ".join(filter(None, [mark.note, *remarks])))
    if unread:
        return blank(unread, *dict.fromkeys(each.fault for each in unread))
    if sent:
        return blank(sent, f"the upload may be theirs, but it holds the file of {_who(sent[0].owners)}")
    if by_others:
        reasons = (
            f"their file was uploaded by {_who(each.uploaded_by)}" if each.uploaded_by else each.fault
            for each in by_others
        )
        return blank(by_others, *reasons)
    other_weeks = [each for each in related if student in _senders(each)]
    weeks = ", ".join(map(str, sorted({each.week for each in other_weeks if each.week})))
    remark = f"there is a file for week {weeks}" if weeks else ""
    if misplaced := [each for each in other_weeks if each.uploader and each.uploader.download in downloads]:
        return blank(misplaced, f"their upload has nothing for this week; {remark}")
    if doubt:
        return blank([], doubt, remark)
    return Mark(student, week, 0, len(LABELS), "", "; ".join(filter(None, ["nothing handed in", remark])))


def _mark_copies(student: str, week: int, copies: Sequence[Submission]) -> Mark:
    """The mark for a student's own files, which must agree wherever they can be read."""
    mark = Mark(student, week, None, len(LABELS), _names(copies), "these files differ: keep one")
    problems = copies[0].problems
    if any(each.problems != problems for each in copies):
        return mark
    points = 0
    unreadable = 0
    notes = []
    for posed, *versions in zip(problems, *(each.answers for each in copies), strict=True):
        answer, *others = [each for each in versions if not isinstance(each, Unreadable)] or versions[:1]
        if not all(_same(answer, other) for other in others):
            return mark
        if isinstance(answer, Unreadable):
            unreadable += 1
            notes.append(f"{posed.label}: {answer.reason} The answer is {posed.answer:g}")
        elif fault := _fault(posed, answer):
            notes.append(f"{posed.label}: {fault}")
        else:
            points += 1
    if unreadable:
        return mark._replace(note="; ".join([*notes, f"{units.count(points, 'point')} for the rest"]))
    return mark._replace(points=points, note="; ".join(notes))


def _same(one: float | None, other: float | None) -> bool:
    # A notebook prints a float32 with fewer digits than it saves.
    return one is other if one is None or other is None else math.isclose(one, other, rel_tol=1e-6)


def _fault(posed: Posed, value: float | None) -> str:
    """What is wrong with an answer; "" if nothing is."""
    if value is None:
        return "not answered"
    if posed.accepts(value):
        return ""
    slip = posed.slip(value)
    return f"{value:g}, not {posed.answer:g}" + (f" (as with {slip})" if slip else "")
