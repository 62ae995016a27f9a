import base64
import re
import subprocess
import sys

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

import maialab
from maialab import InputError
from maialab.charts.plots import draw, png
from maialab.course import Axis, Lines, Prose, Series
from tests import toys
from tools import refresh


def run(path, *flags):
    command = [sys.executable, toys.ROOT / "tools/refresh.py", *flags, path]
    done = subprocess.run(command, capture_output=True, encoding="utf-8")
    return done.returncode, done.stdout


@pytest.mark.slow
def test_a_stale_number_fails_the_check_until_it_is_refreshed(write):
    code = "from maialab.course import Prose\nprose = Prose()\n"
    code += "prose.set(answer=6 * 7)\nprose.claim(6 * 7 > 40, 'it is big')"
    path = write(
        "n.ipynb", nbformat.writes(new_notebook(cells=[new_markdown_cell("It is {{answer}}."), new_code_cell(code)]))
    )
    assert run(path)[0] == 0
    assert nbformat.read(path, 4).cells[0].source == 'It is <span data-value="answer">42</span>.'
    assert run(path, "--check") == (0, "n.ipynb: up to date\n")

    path.write_bytes(stale := path.read_bytes().replace(b"6 * 7", b"6 * 8"))
    status, report = run(path, "--check")
    assert (status, path.read_bytes()) == (1, stale)
    assert '42</span> should be <span data-value="answer">48' in report

    path.write_bytes(untrue := stale.replace(b"6 * 8", b"6 * 6"))
    status, report = run(path)
    assert (status, path.read_bytes()) == (1, untrue)
    assert "The text says that it is big" in report


@pytest.mark.slow
def test_one_run_under_nbval_fails_whatever_is_stale(tmp_path):
    cells = [
        new_markdown_cell("It is {{answer}}."),
        new_code_cell(
            "from IPython.display import display\nfrom PIL import Image\ndisplay(Image.new('L', (9, 9), 10))"
        ),
        new_code_cell("print(100 + 1)"),
        new_code_cell("from maialab.course import Prose\nprose = Prose()\nprose.set(answer=6 * 7)\n1"),
    ]
    nbformat.write(new_notebook(cells=cells), tmp_path / "fresh.ipynb")
    assert run(tmp_path / "fresh.ipynb")[0] == 0
    text = (tmp_path / "fresh.ipynb").read_text(encoding="utf-8")
    edits = {"number": ("6 * 7", "6 * 8"), "figure": ("9), 10)", "9), 200)"), "text": ("100 + 1", "100 + 2")}
    for name, edit in edits.items():
        (tmp_path / f"{name}.ipynb").write_text(text.replace(*edit), encoding="utf-8")

    command = [sys.executable, "-m", "pytest", "-p", "conftest", "--nbval", "--nbval-current-env", tmp_path]
    done = subprocess.run([*command, "--rootdir", tmp_path], cwd=toys.ROOT, capture_output=True, encoding="utf-8")
    failed = set(re.findall(r"(?m)^FAILED .*?(\w+)\.ipynb::(up to date|Cell \d)", done.stdout))
    assert failed == {*((name, "up to date") for name in edits), ("text", "Cell 1")}, done.stdout
    assert "4 failed, 12 passed" in done.stdout and '42</span> should be <span data-value="answer">48' in done.stdout


def test_marks_and_values_must_match():
    with pytest.raises(refresh.ProseError, match="no cell declares: ridge"):
        refresh.rewrite_prose([new_markdown_cell("{{ridge}}")], {})
    with pytest.raises(refresh.ProseError, match="does not quote: ridge"):
        refresh.rewrite_prose([new_markdown_cell("")], {"ridge": ""})


def test_assumed_figures_are_marked_and_bad_values_refused():
    prose = Prose()
    prose.figures(maialab.load_system("maia300"), known="power.tdp", guessed="fabric.direct_ports")
    assert prose.marks["known"] == '<span data-value="known">950\xa0W</span>'
    assert prose.marks["guessed"] == '<span data-value="guessed" class="assumed" title="Assumed: 12 to 20">16†</span>'
    with pytest.raises(InputError, match="not a number"):
        prose.set(missing=float("nan"))
    with pytest.raises(InputError, match="twice"):
        prose.set(known=1)


def test_a_small_change_to_a_figure_is_noticed():
    def picture(height):
        chart = Lines(Axis("x"), Axis("y", limits=(0, 10)), [Series("a", [0, 1, 2], [1, height, 1])])
        return base64.b64encode(png(draw(chart))).decode()

    assert refresh.look_alike(picture(5), picture(5 + 1e-9))
    assert not refresh.look_alike(picture(5), picture(5.1))
