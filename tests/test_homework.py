"""Seeded homework: from the roster, through a notebook's own cells, to the marks."""

import csv
import json
import math

import nbformat
import numpy as np
import pytest
from scipy import optimize, stats

from maialab import InputError
from maialab.cli import main
from maialab.course import homework
from maialab.course.homework.posing import pose
from maialab.course.homework.problems import WEEKS

SECRET = "a long phrase for the tests"
ODD = '=cmd|"x" \'\\ ../é'


def run(*arguments):
    with pytest.raises(SystemExit) as exit:
        main([str(each) for each in arguments])
    return exit.value.code


def hand_in(folder, monkeypatch, student, answers, week=1, secret=SECRET):
    """Fill a student's notebook in, and run its code in the folder."""
    (path,) = homework.write_notebooks(secret, [student], [week], folder.parent / secret)
    nbformat.validate(notebook := nbformat.read(path, as_version=4))
    folder.mkdir(exist_ok=True)
    monkeypatch.chdir(folder)
    given = {f"answer_{label}": answer for label, answer in zip("abc", answers, strict=True)}
    exec(notebook.cells[-1].source, given)
    return folder / f"{path.stem}.json"


def right(student, week=1):
    return [float(f"{posed.answer:.4g}") for posed in pose(SECRET, student, week)]


def test_from_a_roster_to_marks(tmp_path, monkeypatch):
    roster, secret, answers = tmp_path / "class.csv", tmp_path / "secret.txt", tmp_path / "answers"
    with roster.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, delimiter=";").writerows([["Group", "Student"], [1, "007"], [1, ODD], [2, "s3"]])
    secret.write_text(SECRET + "\r\n", encoding="utf-16")
    given = ("--roster", roster, "--secret", secret)
    assert run("homework", tmp_path / "out", *given) == 0
    written = list((tmp_path / "out").iterdir())
    assert len(written) == 30 and not any(SECRET in path.read_text(encoding="utf-8") for path in written)
    hand_in(answers, monkeypatch, "007", map(np.float32, right("007")))
    hand_in(answers, monkeypatch, ODD, [right(ODD)[0], right("007")[1], None])
    assert run("grade", answers, *given, "--out", tmp_path / "marks.csv") == 0
    rows = list(csv.DictReader((tmp_path / "marks.csv").read_text(encoding="utf-8-sig").splitlines()))
    assert [(row["student"], row["points"]) for row in rows] == [("007", "3"), (f"'{ODD}", "1"), ("s3", "0")]
    assert "c: not answered" in rows[1]["note"] and rows[2]["note"] == "nothing handed in"
    assert run("grade", answers, *given, "--out", roster) == 2


@pytest.mark.parametrize("week", WEEKS)
def test_every_student_gets_problems_of_their_own_with_an_answer(week):
    sheets = [pose(SECRET, f"s{n}", week) for n in range(40)]
    assert len({tuple(posed.text for posed in sheet) for sheet in sheets}) == 40
    assert all(0 < posed.answer < math.inf and "{" not in posed.text for sheet in sheets for posed in sheet)
    assert pose(SECRET, " S0 ", week) == sheets[0] != pose(SECRET + "!", "s0", week)


def ring(chips, size, bandwidth, rounds):
    return sum(rounds * 1e-6 + size / chips / (bandwidth * 1e9) for _ in range(2 * (chips - 1)))


@pytest.mark.parametrize(
    ("week", "index", "values", "answer"),
    [
        (1, 0, (9000, 18), 9000e12 / 18e12),
        (1, 1, (70, 1, 10, 30), 30 / (100e9 / 10e12)),
        (1, 2, (80, 8, 1000), 327_680 * 1000 / 1e9),
        (2, 0, (45, 13.1, -29.5, 1.1), 48 + 12 - 32 + 0),
        (2, 1, (4, 32, 80), 80 * 4.25 / 8),
        (2, 2, (75, 25), 0.5 * 1.0986123),
        (3, 0, (64, 4), 16 * 2 * 64 * 256),
        (3, 1, (3, 5, 7), 5 + 7 + 7 + 7),
        (3, 2, (500, 100, 10), 500e-9 * 10e12 / 100 / 1e3),
        (4, 0, (0.1, 820), 100 * stats.poisson.pmf(0, 0.82)),
        (4, 1, (2, 81, 90), 100),
        (4, 2, (3, 10, 2), 2 * (2 + 20e6 / 10e12 * 1e6)),
        (5, 0, (4, 1), 12),
        (5, 1, (8, 12), 100 * stats.binom.pmf(0, 8, 1 / 12)),
        (5, 2, (400, 4), 50e9 * 4e-6 / 1e3),
        (6, 0, (8, 4, 500, 2), 1e6 * ring(8, 4e6, 500, 2)),
        (6, 1, (2, 8, 500), optimize.brentq(lambda v: ring(8, v, 500, 2) - 2e-6 - 7 * v / 500e9, 1, 1e9) / 1e3),
        (7, 0, (10, 200, 20), 40),
        (7, 1, (2, 50), 1.75),
        (7, 2, (100, 10, 3), (100 + 110 + 120) / 120),
        (8, 0, (41.8, 10), 60),
        (8, 1, (4.38, 5, 100, 100), 100 * (100 + 12) / 360),
        (8, 2, (20, 1), 100 * stats.binom.sf(1, 21, 0.01)),
        (9, 0, (10, 17, 120), 24),
        (9, 1, (math.e**0.3, math.e**0.4), math.e**0.5),
        (9, 2, (1.4, 1), 28.571),
        (10, 0, (50, 100, 300), 150),
        (10, 1, (50, 2, 50), 0.8),
    ],
)
def test_the_answers_worked_another_way(week, index, values, answer):
    assert WEEKS[week][index].solve(*values) == pytest.approx(answer, rel=1e-4)


@pytest.mark.parametrize("answer", [True, "__import__('os')", [1], math.nan, 10**400])
def test_an_answer_that_is_no_number_loses_only_its_point(tmp_path, monkeypatch, answer):
    hand_in(tmp_path / "in", monkeypatch, "s1", [answer, *map(str, right("s1")[1:])])
    (mark,) = homework.grade(SECRET, ["s1"], tmp_path / "in")
    assert mark.points == 2 and "not a number" in mark.note


def test_files_that_cannot_be_marked_are_listed(tmp_path, monkeypatch):
    folder = tmp_path / "in"
    good = hand_in(folder, monkeypatch, "s1", right("s1"))
    (folder / "copy.json").write_text(good.read_text(encoding="utf-8"), encoding="utf-16")
    (folder / "renamed.json").write_text(good.read_text(encoding="utf-8").replace("s1", "s2"), encoding="utf-8")
    (folder / "cut.json").write_text("{", encoding="utf-8")
    (folder / "work.ipynb").write_text("{}", encoding="utf-8")
    hand_in(folder, monkeypatch, "visitor", [1, 2, 3])
    first, second, *strays = homework.grade(SECRET, ["s1", "s2"], folder)
    assert (first.points, second.points) == (3, 0)
    causes = ["JSON", "not from the notebook", "not on the roster", "not the .json"]
    assert all(cause in mark.note and mark.points is None for cause, mark in zip(causes, strays, strict=True))
    (folder / "copy.json").write_text(json.dumps(json.loads(good.read_bytes()) | {"answers": {}}), encoding="utf-8")
    assert homework.grade(SECRET, ["s1"], folder)[0][2:] == (
        None,
        3,
        f"copy.json; {good.name}",
        "these files differ: keep one",
    )


def test_a_student_who_handed_in_the_wrong_file_is_not_given_zero(tmp_path, monkeypatch):
    folder = tmp_path / "in"
    saved = hand_in(folder, monkeypatch, "Zoë B", right("Zoë B"))
    hand_in(folder, monkeypatch, "s2", right("s2", 2), week=2)
    assert {mark.points for mark in homework.grade("another long secret phrase", ["Zoë B"], folder)} == {None}
    saved.rename(folder / f"late_{saved.name}.txt")
    first, second = homework.grade(SECRET, ["Zoë B", "s2"], folder, [1])
    assert (first.student, first.points) == ("Zoë B", None) and "not the .json" in first.note
    assert second.points == 0 and "a file for week 2" in second.note


def test_a_notebook_that_was_worked_in_is_not_written_over(tmp_path):
    (path,) = homework.write_notebooks(SECRET, ["s1"], [1], tmp_path)
    path.write_text("my work", encoding="utf-8")
    with pytest.raises(InputError, match="already there"):
        homework.write_notebooks(SECRET, ["s0", "s1"], [1], tmp_path)
    assert [each.read_text(encoding="utf-8") for each in tmp_path.iterdir()] == ["my work"]


@pytest.mark.parametrize(
    ("read", "text", "cause"),
    [
        (homework.read_roster, "student\ns1\nS1\n", "twice"),
        (homework.read_roster, "student,group\n,1\n", "names no student"),
        (homework.read_roster, "student\n", "no students"),
        (homework.read_roster, "s1\ns2\n", "no header"),
        (homework.read_roster, "student\nFamily, Given\n", "2 cells"),
        (homework.read_secret, "short", "at least 16"),
    ],
)
def test_a_bad_roster_or_secret_is_refused(write, read, text, cause):
    with pytest.raises(InputError, match=cause):
        read(write("file.csv", text))
