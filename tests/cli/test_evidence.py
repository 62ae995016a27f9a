"""`validate`, `calibrate` and `--interval`."""

import csv
import io
import json
import re
import shlex

import pytest
from PIL import Image
from pytest import approx

import maialab
from maialab import evidence
from tests.evidence.test_measurements import CLEAN, SERVED

LLAMA = ["--model", "llama-3.1-70b", "--system", "maia300", "--tp", "8", "--context"]


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.slow
def test_validate_with_no_file_uses_the_shipped_runs(run):
    report, expected = json.loads(run("validate", "--json", "--plot", "p.png")), evidence.validate()
    assert [report[key] for key in ("rows", "median_error", "p90_error")] == list(expected.errors[:3])
    assert {"chip", "model", "regime"} <= set(report["by"]) and len(report["scores"]) == report["rows"]
    assert "AIConfigurator" in report["notes"][0] and Image.open("p.png").width > 800


@pytest.mark.slow
def test_each_shipped_table_credits_its_own_sources(run):
    notes = " ".join(json.loads(run("validate", "gpu-runs", "--json"))["notes"])
    assert all(name in notes for name in ("SemiAnalysis", "TensorRT-LLM", "AMD", "Argonne"))
    assert "AIConfigurator" not in notes and "AIConfigurator" in run("validate", "attention")


def test_the_report_lists_what_was_not_scored_and_keeps_names_as_text(run, write):
    text = CLEAN.replace("chip,", "source,chip,").replace("\nh", "\n[bold]\x1b[2J,h") + "a,nothing,x,y,1,1,1,1,\n"
    out = run("validate", write("runs.csv", text), "--by", "source", "--software", "ideal")
    assert "2 of 3 rows scored; software: ideal" in out and "runs.csv, line 4: chip: Unknown system" in out
    assert "[bold]\\x1b[2J" in out and "\x1b" not in out


def test_calibrate_writes_a_profile_that_its_own_command_makes_again(run, write, tmp_path):
    result = write("far/result.json", json.dumps(SERVED))
    setup = ["--system", "h100", "--model", "llama-3.1-8b"]
    report = json.loads(run("calibrate", result, *setup, "--fix", "knee=0.5", "--cite", "result.json=Ours", "--json"))
    profile = maialab.load_software(report["file"])
    assert (profile.name, profile.knee, profile.fit.sources) == ("result-software", 0.5, {"result.json": "1 row. Ours"})
    after = json.loads(run("validate", result, *setup, "--software", report["file"], "--json"))
    assert after["median_error"] == approx(report["median_error"])
    assert report["median_error"] < report["errors"]["before"]["median_error"]
    assert "exists already" in run("calibrate", result, *setup, status=2)
    result.rename(tmp_path / "result.json")
    assert "Use it with --software" in run(*shlex.split(profile.fit.command)[1:])
    assert maialab.load_software(report["file"]) == profile


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("validate gone.csv", "There is no file"),
        ("validate --by colour", "Unknown label"),
        ("validate --tp 2", "has its own set-up"),
        ("validate runs.csv --leave-out chip --software ideal", "cannot take --software"),
        ("validate runs.csv --plot p.gif", "must end in"),
        ("calibrate runs.csv -o runs.csv", "must end in .toml"),
        ("calibrate runs.csv --system mine.toml -o mine.toml", "is an input"),
        ("calibrate runs.csv --base base.toml -o base.toml", "is an input"),
        ("calibrate seconds.csv", "No plausible constants"),
        ("calibrate runs.csv --fix knee", "expected KEY=VALUE"),
    ],
)
def test_bad_input_is_one_message_and_nothing_is_written(run, write, tmp_path, arguments, message):
    given = {
        "runs.csv": CLEAN,
        "seconds.csv": CLEAN.replace("7.25", "0.00725"),
        "mine.toml": 'base = "h100"',
        "base.toml": "knee = 0.5",
    }
    for name, text in given.items():
        write(name, text)
    assert message in run(*arguments.split(), status=2)
    assert {path.name: path.read_text(encoding="utf-8") for path in tmp_path.iterdir()} == given


def test_an_interval_is_the_same_in_decode_and_in_a_sweep(run):
    step = json.loads(run("decode", *LLAMA, "8k", "--interval", "--json"))
    time = step["interval"]["time"]
    assert time["low"] < step["time"] < time["high"] and step["interval"]["left_out"] == "vendor"
    assert {each["name"] for each in step["interval"]["ranking"]["time"][:2]} == {"software", "model error"}
    assert step["validated"]
    near, far = csv.DictReader(io.StringIO(run("sweep", *LLAMA, "8k,64k", "--interval", "--csv")))
    assert {end: float(near[f"time.{end}"]) for end in time} == approx(time) and far["validated"] == "False"


@pytest.mark.slow
def test_reports_show_intervals_and_say_when_they_leave_the_validated_range(run):
    assert "Outside the validated range: context" in run("decode", *LLAMA, "64k")
    out = run("prefill", *LLAMA, "0", "--prompt", "2k", "--interval", "--draws", "2000")
    assert "80% interval" in out and re.search(r"^ software +\d", out, re.MULTILINE) and "Outside" not in out
    out = run("sweep", *LLAMA, "8k,64k", "--batch", "1,100000", "--interval", "--plot", "p.png")
    assert "80% interval" in out and "* Outside the validated range" in out and "does not fit" in out
    assert json.loads(run("decode", *LLAMA, "8k", "--batch", "1M", "--interval", "--json"))["interval"]["fits"] == 0
