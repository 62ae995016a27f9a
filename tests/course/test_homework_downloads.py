"""Zips and the downloads of course systems: whose each file is, and that nobody gets a false zero."""

import io
import json
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from maialab import InputError
from maialab.course import homework
from maialab.course.homework import uploads
from maialab.course.homework.notebooks import stem
from maialab.course.homework.posing import seal
from tests.course.test_homework import SECRET, right
from tests.course.test_homework_rosters import CANVAS, EMAILS, GRADESCOPE, MOODLE

GRADESCOPE_INDEX = """---
submission_11:
  :submitters:
  - :name: One Sample
    :sid: '00901'
    :email: u1@example.org
  :created_at: 2030-01-01 10:00:00.000000000 Z
  :history:
  - :submitters:
    - :name: Three Sample
submission_12:
  :submitters:
  - :name: Two Sample
    :sid:
    :email: u2@example.org
  :score: 0.0
"""
PLAIN = "student\nu1\nu2\nu3\n"
BY_NAME = "student\nOne Sample\nTwo Sämple\nThree Sample\n"
CANVAS_PREFIXES = ("sampleone_7001_51_", "sämpletwo_LATE_7002_52_")
MOODLE_PREFIXES = ("One Sample_61_assignsubmission_file_/", "Two Sample_62_assignsubmission_file_/")
# A roster, what the first two students' files start with, and the download's other files.
DOWNLOADS = {
    "Canvas": (CANVAS, CANVAS_PREFIXES, {}),
    "Canvas, by name": (BY_NAME, CANVAS_PREFIXES, {}),
    "Canvas, by part of a name": ("student\none\ntwo\nthree\n", CANVAS_PREFIXES, {}),
    "Canvas, with Gradescope's roster": (GRADESCOPE, CANVAS_PREFIXES, {}),
    "Moodle": (MOODLE, MOODLE_PREFIXES, {}),
    "Moodle, flat": (MOODLE, ("One Sample_91_assignsubmission_file_", "Two Sample_92_assignsubmission_file_"), {}),
    "Moodle, blind": (MOODLE, ("Participant_61_assignsubmission_file/", "Participant_62_assignsubmission_file/"), {}),
    "Gradescope": (
        GRADESCOPE,
        ("assignment_5_export/submission_11/", "assignment_5_export/submission_12/"),
        {"assignment_5_export/submission_metadata.yml": GRADESCOPE_INDEX},
    ),
    "A folder each": (PLAIN, ("u1/", "u2/"), {"index.html": "<p>"}),
    "A login in front": (PLAIN, ("Week 1_u1_attempt_2030-01-01_", "Week 1_u2_attempt_2030-01-01_"), {}),
}


def zipped(members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(data := io.BytesIO(), "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return data.getvalue()


def encrypted(members):
    data = bytearray(zipped(members))
    data[data.index(b"PK\x01\x02") + 8] |= 1
    return bytes(data)


def answers(student, correct=3, week=1):
    values = dict(zip("abc", right(student, week)[:correct], strict=False))
    return json.dumps({"student": student, "week": week, "seal": seal(SECRET, student, week), "answers": values})


@pytest.fixture(params=["zip", "unzipped"])
def grade(request, tmp_path):
    def grade(students, members, weeks=()):
        (source := tmp_path / "download.zip").write_bytes(zipped(members))
        if request.param == "unzipped":
            with zipfile.ZipFile(source) as archive:
                archive.extractall(source := tmp_path / "download")
        return homework.grade(SECRET, students, source, weeks)

    return grade


@pytest.fixture(params=DOWNLOADS)
def download(request, write):
    text, prefixes, others = DOWNLOADS[request.param]
    return homework.read_roster(write("class.csv", text))[:3], *prefixes, others


def points(marks):
    return [mark.points for mark in marks]


def test_a_whole_download_is_marked(grade, download):
    roster, first, second, others = download
    inner = zipped({"work/a.json": answers(roster[1], 2), "__MACOSX/work/._a.json": "", "work/.DS_Store": ""})
    members = {f"{first}a.json": answers(roster[0]), f"{first}notes.pdf": "%PDF", f"{second}work.zip": inner}
    marks = grade(roster, members | others | {".ipynb_checkpoints/a.ipynb": "{"})
    assert points(marks) == [3, 2, 0] and "notes.pdf" in marks[0].note and marks[2].note == "nothing handed in"


def test_an_upload_that_cannot_be_marked_is_blank_in_its_uploaders_row(grade, download):
    roster, first, second, others = download
    marks = grade(roster, {f"{first}a.json": answers(roster[0]), f"{second}work.rar": "Rar!"} | others)
    assert points(marks) == [3, None, 0] and marks[1].file.endswith("work.rar")


@pytest.mark.parametrize("has_own", [False, True])
def test_anothers_file_is_flagged_and_its_owners_mark_stands(grade, download, has_own):
    roster, first, second, others = download
    name = f"{stem(roster[0], 1)}.json"
    members = {first + name: answers(roster[0]), second + name: answers(roster[0], 1)}
    marks = grade(roster, members | others | ({f"{second}a.json": answers(roster[1])} if has_own else {}))
    assert points(marks) == [3, None, 0] and f"uploaded the file of {roster[0]}" in marks[1].note


def test_an_owner_is_not_credited_with_what_another_uploaded(grade, download):
    roster, _, second, others = download
    marks = grade(roster, {f"{second}a.json": answers(roster[0])} | others)
    assert points(marks) == [None, None, 0]


def test_an_uploader_cannot_pass_for_another_by_a_files_name(grade, write):
    roster = homework.read_roster(write("class.csv", CANVAS))
    inner = zipped({"sampleone_7001_51_a.json": answers("u1", 0)})
    marks = grade(roster, {"sampleone_7001_51_a.json": answers("u1"), "samplethree_7004_52_a.zip": inner})
    assert points(marks) == [3, 0, 0, None]


def test_namesakes_who_cannot_be_told_apart_are_both_blank(grade, write):
    roster = homework.read_roster(write("class.csv", CANVAS))
    marks = grade(roster, {"Three Sample_5_assignsubmission_file_/a.pdf": "%PDF"}, [1])
    assert points(marks) == [0, 0, None, None]


def test_partners_on_gradescope_share_an_upload_but_not_a_mark(grade, write):
    index = "submission_11:\n  :submitters:\n  - :email: u1@example.org\n  - :email: u2@example.org\n"
    members = {"submission_metadata.yml": index, "submission_11/a.json": answers(EMAILS[0])}
    assert points(grade(homework.read_roster(write("class.csv", GRADESCOPE)), members)) == [3, None, 0]


def test_uploaders_whom_the_roster_does_not_name_are_known_by_their_files(grade):
    first, second = CANVAS_PREFIXES
    members = {f"{first}a.json": answers("u1"), f"{first}a.pdf": "%PDF", f"{second}a.json": answers("u2")}
    assert points(grade(["u1", "u2", "u3"], members)) == [3, 3, 0]
    marks = grade(["u1", "u2", "u3"], members | {f"{second}b.json": answers("u1", 1)})
    assert points(marks) == [3, None, 0] and "uploaded the file of u1" in marks[1].note


def test_a_file_that_could_be_anyones_leaves_no_zero(grade):
    marks = grade(["u1", "u2"], {"a.json": answers("u1"), "scan.pdf": "%PDF"})
    assert points(marks) == [3, None, None] and "scan.pdf" in marks[1].note and marks[2].file == "scan.pdf"


def test_the_wrong_weeks_file_or_download_is_no_zero(grade):
    members = {"u1_7001_1_a.json": answers("u1"), "u2_7002_2_a.json": answers("u2", week=2)}
    marks = grade(["u1", "u2", "u3"], members, [1, 3])
    assert points(marks) == [3, None, 0, None, None, None] and "a file for week 2" in marks[1].note


def nested(depth):
    return zipped({"a.zip": nested(depth - 1)} if depth > 1 else {"a.json": answers("u2")})


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lambda: b"PK", "cannot be read"),
        (lambda: zipped({}), "no files"),
        (lambda: encrypted({"a.json": "{}"}), "encrypted"),
        (lambda: zipped({"a.json": "{}"}, zipfile.ZIP_BZIP2), "another method"),
        (lambda: zipped({"a.json": "{1}"}, zipfile.ZIP_STORED).replace(b"{1}", b"{2}"), "CRC"),
        (lambda: zipped({"a.json": " " * 16_000_001}), "limit of 16 MB"),
        (lambda: nested(uploads.MAX_ZIP_DEPTH + 1), "nested deeper"),
    ],
)
def test_a_bad_zip_costs_only_its_uploader(grade, content, cause):
    marks = grade(["u1", "u2", "u3"], {"u1.zip": zipped({"a.json": answers("u1")}), "u2.zip": content()})
    assert points(marks) == [3, None, 0] and cause in marks[1].note


@pytest.mark.parametrize("limits", [(50, 10**9), (1000, 10**6)])
def test_a_zips_limits_count_the_zips_inside_it(tmp_path, monkeypatch, limits):
    inner = zipped({f"{n}.json": " " * 20_000 for n in range(10)})
    members = {"u1.zip": zipped({f"{n}.zip": inner for n in range(10)}), "u2.json": answers("u2")}
    (source := tmp_path / "download.zip").write_bytes(zipped(members))
    monkeypatch.setattr(uploads, "INNER_ZIP_LIMITS", limits)
    marks = homework.grade(SECRET, ["u1", "u2"], source)
    assert points(marks) == [None, 3] and "more than the limit" in marks[0].note
    monkeypatch.undo()
    monkeypatch.setattr(uploads, "ZIP_LIMITS", limits)
    with pytest.raises(InputError, match=r"download\.zip: this zip holds more than the limit"):
        homework.grade(SECRET, ["u1", "u2"], source)


@settings(max_examples=300)
@given(st.data())
def test_a_damaged_zip_is_marked_or_blank(tmp_path_factory, data):
    content = bytearray(zipped({"a.json": answers("u1")}))
    content[data.draw(st.integers(0, len(content) - 1))] = data.draw(st.integers(0, 255))
    (folder := tmp_path_factory.getbasetemp() / "damaged").mkdir(exist_ok=True)
    (folder / "work.zip").write_bytes(content)
    assert homework.grade(SECRET, ["u1"], folder, [1])[0].points in (3, None)
