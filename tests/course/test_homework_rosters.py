"""Rosters, as instructors write them and as course systems export them."""

import pytest

from maialab import InputError
from maialab.course import homework
from tests.course.test_homework import SECRET, hand_in, right

CANVAS_HEADER = "Student,ID,SIS User ID,SIS Login ID,Section,Week 1 (881),Final Score\n"
CANVAS_POSTING = ",,,,,Muted,\n"
CANVAS_MAXIMUM = "    Points Possible,,,,,3.00,(read only)\n"
CANVAS_STUDENTS = """"Sample, One",7001,00901,u1,Section A,,
"Sämple, Two",7002,00902,u2,Section A,,
"Sample, Three",7003,00903,u3,Section B,,
"Sample, Three",7004,00904,u4,Section B,,
"""
CANVAS = CANVAS_HEADER + CANVAS_POSTING + CANVAS_MAXIMUM + CANVAS_STUDENTS
GRADESCOPE = """First Name,Last Name,SID,Email,Role
One,Sample,00901,u1@example.org,Student
Two,Sample,,u2@example.org,Student
Three,Sample,00903,u3@example.org,TA
"""
MOODLE = """\ufeffIdentifier,"Full name","Email address",Status,Grade,"Maximum Grade","Feedback comments"
"Participant 61","One Sample",u1@example.org,"Submitted for grading",,3.00,
"Participant 62","Two Sample",u2@example.org,"No submission",,3.00,
"Participant 63","Three Sample",u3@example.org,"No submission",,3.00,
"""
EMAILS = ["u1@example.org", "u2@example.org", "u3@example.org"]


@pytest.mark.parametrize(
    ("text", "column", "students"),
    [
        (CANVAS, None, ["u1", "u2", "u3", "u4"]),
        (CANVAS_HEADER + CANVAS_MAXIMUM + CANVAS_STUDENTS, None, ["u1", "u2", "u3", "u4"]),
        (CANVAS_HEADER + CANVAS_STUDENTS, None, ["u1", "u2", "u3", "u4"]),
        ('Student,ID,Section\n    Points Possible,,\n"Sample, One",7001,A\n', None, ["7001"]),
        (CANVAS, "sis user id", ["00901", "00902", "00903", "00904"]),
        (GRADESCOPE, None, EMAILS),
        (GRADESCOPE, "First Name", ["One", "Two", "Three"]),
        (MOODLE, None, EMAILS),
        ("Identifier,Status\nParticipant 61,No submission\n", None, ["Participant 61"]),
        ("id,student,email\n1,s1,u1@example.org\n", None, ["s1"]),
        ("Matrikel;Gruppe\n007;A\n", "matrikel", ["007"]),
    ],
)
def test_the_students_of_a_roster(write, text, column, students):
    assert homework.read_roster(write("class.csv", text), column) == students


@pytest.mark.parametrize(
    ("text", "column", "cause"),
    [
        ("student\ns1\nS1\n", None, "twice"),
        ("student,group\n,1\n", None, "names no student"),
        ("student\n", None, "no students"),
        ("s1\ns2\n", None, "no header"),
        ("student\nFamily, Given\n", None, "2 cells"),
        ("Name,Matrikel\nOne Sample,007\n", None, "'Name', 'Matrikel'.*--id-column"),
        ("Matrikel,Gruppe\n007,A\n", None, "'Matrikel,Gruppe'.*--id-column"),
        ("Vorname,Rolle\nOne,Student\nTwo,Student\nThree,TA\n", None, "is a role.*--id-column"),
        (GRADESCOPE, "login", "no column 'login'.*'SID', 'Email'"),
        (GRADESCOPE, "SID", "line 3: it names no student under SID"),
        (CANVAS, "Student", "twice.*'SIS Login ID'"),
        ("student\n" + "".join(f"s{n}\n" for n in range(5001)), None, "limit of 5,000"),
    ],
    ids=lambda value: ascii(value)[:24],
)
def test_a_bad_roster_is_refused(write, text, column, cause):
    with pytest.raises(InputError, match=cause):
        homework.read_roster(write("class.csv", text), column)


def test_canvas_may_list_as_many_students_as_any_roster(write):
    rows = "".join(f"Sample,{n},,u{n},,,\n" for n in range(5000))
    assert len(homework.read_roster(write("class.csv", CANVAS_HEADER + CANVAS_POSTING + CANVAS_MAXIMUM + rows))) == 5000


@pytest.mark.parametrize(("option", "student"), [((), "u1"), (("--id-column", "SIS User ID"), "00901")])
def test_homework_set_by_one_column_is_marked_by_any(tmp_path, monkeypatch, write, run, option, student):
    given = ("--roster", write("class.csv", CANVAS), "--secret", write("secret.txt", SECRET), "--week", 1)
    run("homework", tmp_path / "out", *given, "--id-column", "ID")
    assert len(list((tmp_path / "out").glob("week-01-700?-*.ipynb"))) == 4
    hand_in(tmp_path / "in", monkeypatch, "7001", right("7001"))
    run("grade", tmp_path / "in", *given, *option, "--out", tmp_path / "marks.csv")
    assert f"\n{student},1,3,3," in (tmp_path / "marks.csv").read_text(encoding="utf-8")
