"""Who uploaded a file, by the name that a course system's download gives it."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import NamedTuple

from maialab.course.homework.roster import Directory

GRADESCOPE_INDEX = "submission_metadata.yml"
INDEX_FILES = (GRADESCOPE_INDEX, "submission_metadata.csv", "index.html")
STEM = re.compile(r"week-(\d\d)-[a-z0-9-]*-[0-9a-f]{8}")

# lastfirst_[LATE_]user_attachment_name, or lastfirst_[LATE_]user_text.html for what was typed into the page.
_CANVAS = re.compile(
    r"(?:(?P<name>[^\W_]+)_|(?=LATE_anon_|anon_))(?:LATE_|late_)?(?P<user>anon_[^\W_]+|\d+)"
    r"_(?:\d+_|(?:text|link)\.html$)"
)
# Full Name_participant_assignsubmission_file, as a folder or in front of the file's name.
_MOODLE = re.compile(r"(?P<name>.+?)(?:_(?P<user>\d+))?_assignsubmission_")
_GRADESCOPE = re.compile(r"submission_\d+")
_SUBMISSION = re.compile(r"^(\S+):[ \t]*\n((?:[ \t].*\n?|\n)*)", re.MULTILINE)
_SUBMITTERS = re.compile(r"^  :submitters:[ \t]*\n((?:  [- ].*\n?)*)", re.MULTILINE)
_SUBMITTER_FIELD = re.compile(r"^  +(?:- )?:(?:email|sid|name): (.*)", re.MULTILINE)
_SEPARATOR = re.compile(r"_| - ")
# A shorter number in a name is more likely a week's or a copy's than a student's.
_SHORT_NUMBER = re.compile(r"\d{1,3}")


class Uploader(NamedTuple):
    """Whoever a file came from.

    Attributes:
        download: The folder or zip in which the course system put everyone's files.
        label: What it calls this uploader.
        students: Those on the roster whom that may mean: none, one, or several namesakes or partners.
        hints: Those who go by only a part of its name.
    """

    download: str
    label: str
    students: frozenset[str]
    hints: frozenset[str] = frozenset()


def gradescope_submitters(text: str, directory: Directory) -> dict[str, frozenset[str]]:
    """The students behind each folder that Gradescope's index lists."""
    found = {}
    for folder, body in _SUBMISSION.findall(text):
        if submitters := _SUBMITTERS.search(body):
            people = re.split(r"^(?= +- )", submitters[1], flags=re.MULTILINE)
            matches = [_best_match(_SUBMITTER_FIELD.findall(person), directory) for person in people]
            found[folder] = frozenset().union(*matches)
    return found


def find_uploader(name: str, directory: Directory, submitters: Mapping[str, frozenset[str]]) -> Uploader | None:
    """The uploader of the file at a path. The outermost name decides, since a student chooses those inside it.

    Where no course system's pattern fits, it is a student who is named by a folder, or in front of the file's name.

    Args:
        submitters: The students behind each path that Gradescope's indexes list.
    """
    parts = name.split("/")
    places = [("".join(f"{outer}/" for outer in parts[:depth]), part) for depth, part in enumerate(parts)]
    for download, part in places:
        if download + part in submitters or _GRADESCOPE.fullmatch(part):
            return Uploader(download, part, submitters.get(download + part, frozenset()))
        if match := _MOODLE.match(part):
            clues = [f"Participant {match['user']}", match["name"]]
        elif match := _CANVAS.match(part):
            clues = [match["user"], match["name"] or ""]
        else:
            continue
        label = "_".join(filter(None, match.group("name", "user")))
        students = _best_match(clues, directory)
        # A folder such as course_2026_01_late only looks like one of Canvas's files.
        if students or match.re is _MOODLE or "." in part:
            return Uploader(download, label, students, frozenset(directory.part_of(match["name"] or "")))
    for download, part in places:
        if students := _best_match(_names_in(part), directory):
            return Uploader(download, ", ".join(sorted(students)), students)
    return None


def infer_students(owners: Mapping[Uploader, Set[str]]) -> dict[Uploader, str]:
    """Who the uploaders of one download are that the roster does not name, given whose files each one uploaded.

    Such an uploader is taken for the owner of their files, leaving out owners who uploaded their own. If that leaves
    several, or another uploader has as good a claim, they stay unknown.
    """
    has_uploaded = {student for uploader in owners for student in uploader.students}
    unknown = {uploader: students for uploader, students in owners.items() if not uploader.students}
    has_file = {student for students in owners.values() for student in students}
    inferred = {}
    for uploader, students in unknown.items():
        hinted = ((uploader.hints & students) or (uploader.hints - has_file)) - has_uploaded
        if len(hinted) == 1:
            (inferred[uploader],) = hinted
    has_uploaded |= set(inferred.values())
    unknown = {uploader: students - has_uploaded for uploader, students in unknown.items() if uploader not in inferred}
    alone = {student for students in unknown.values() if len(students) == 1 for student in students}
    claimants = defaultdict(list)
    for uploader, students in unknown.items():
        left = students if len(students) == 1 else students - alone
        if len(left) == 1:
            claimants[min(left)].append(uploader)
    return inferred | {uploader: student for student, (uploader, *rivals) in claimants.items() if not rivals}


def _names_in(part: str) -> Sequence[str]:
    """What may name a student in a file's name, apart from the name that its notebook gave it."""
    prefix = STEM.split(re.sub(r"\.(?:json|ipynb|zip|rar|7z|pdf|docx?|html|txt|py)$", "", part))[0]
    return [piece for piece in (prefix, *_SEPARATOR.split(prefix)) if not _SHORT_NUMBER.fullmatch(piece.strip(" _-"))]


def _best_match(clues: Iterable[str], directory: Directory) -> frozenset[str]:
    """The students whom every clue that means anyone fits. If the clues disagree, all whom any of them fits."""
    matches = [frozenset(students) for clue in clues if (students := directory.resembling(clue))]
    if not matches:
        return frozenset()
    return frozenset.intersection(*matches) or frozenset.union(*matches)
