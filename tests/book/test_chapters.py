"""What every notebook must be, as stored. nbval and freshness.py check that it is also up to date."""

import re
from functools import cache

import nbformat
import pytest

from maialab.course.prose import MARK
from maialab.views.notebook import BOOK_MIME
from tests import toys

NOTEBOOKS = sorted((toys.ROOT / "chapters").glob("*.ipynb"))
CHAPTERS = [path for path in NOTEBOOKS if path.name[0].isdigit()]
every_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
every_chapter = pytest.mark.parametrize("path", CHAPTERS, ids=lambda path: path.stem)


@cache
def notebook(path):
    return nbformat.read(path, as_version=4)


def cells(path, kind=None, tag=None):
    return [
        cell
        for cell in notebook(path).cells
        if kind in (None, cell.cell_type) and (tag is None or tag in cell.metadata.get("tags", []))
    ]


def prose(path):
    return "\n".join(cell.source for cell in cells(path, "markdown"))


@every_notebook
def test_it_was_run_from_the_top_and_is_small_and_in_the_book(path):
    code = cells(path, "code")
    assert [cell.execution_count for cell in code] == list(range(1, len(code) + 1))
    outputs = [output for cell in code for output in cell.outputs]
    assert outputs and not any(o.output_type == "error" or o.get("name") == "stderr" for o in outputs)
    assert path.stat().st_size < 600_000
    assert f"chapters/{path.stem}\n" in (toys.ROOT / "_toc.yml").read_text(encoding="utf-8")


@every_notebook
def test_no_quantity_in_the_prose_is_typed_by_hand(path):
    unit = r"[kMGTP]i?B|[mµn]s\b|[kM]?W\b|[TP]OPS|GHz|pJ|%|×|dB|tokens|billion|million"
    assert not re.findall(rf"\d[\d,.]*\s?(?:{unit})", MARK.sub("", prose(path)))


@every_notebook
def test_it_reads_in_a_viewer_that_knows_no_myst(path):
    assert not re.search(r"\{[a-z:-]+\}`|```\{|:::|\{\{", prose(path))


@every_notebook
def test_no_price_can_be_taken_for_a_formula(path):
    assert not any("$" in mark[0] for mark in MARK.finditer(prose(path)))


@every_notebook
def test_every_picture_has_alternative_text_and_its_numbers(path):
    pictures = [o.data for cell in cells(path, "code") for o in cell.outputs if "image/png" in o.get("data", {})]
    assert pictures
    assert all(len(data[BOOK_MIME]["alt"]) > 40 and re.search(r"\d", data["text/plain"]) for data in pictures)


@every_chapter
def test_figures_have_captions_numbered_in_order(path):
    everything = cells(path)
    after = [everything[everything.index(figure) + 1] for figure in cells(path, "code", "figure")]
    assert after == cells(path, "markdown", "caption")
    numbers = re.findall(r"^\*\*Figure (\d+\.\d+)\.\*\*", prose(path), re.MULTILINE)
    assert numbers == [f"{int(path.name[:2])}.{n}" for n in range(1, len(numbers) + 1)]
    assert len(numbers) >= 7


@every_chapter
def test_explorers_follow_a_prediction(path):
    everything, explorers = cells(path), cells(path, "code", "explorer")
    assert len(explorers) >= 2
    for cell in explorers:
        assert "explorer" in cell.outputs[0].data[BOOK_MIME]
        assert "Predict" in everything[everything.index(cell) - 1].source


@every_chapter
def test_every_exercise_has_a_folded_solution_that_passes_its_checker(path):
    exercises, solutions = cells(path, "markdown", "exercise"), cells(path, "code", "solution")
    assert len(exercises) == len(solutions) == len(cells(path, "markdown", "solution")) >= 5
    assert all(cell.source.startswith("<details") for cell in cells(path, "markdown", "solution"))
    for cell in solutions:
        assert cell.metadata.jupyter == {"source_hidden": True, "outputs_hidden": True}
        assert cell.source.startswith("# The solution"), "JupyterLab shows a folded cell's first line"
        assert cell.outputs[0].text.startswith("Right.")


@every_chapter
def test_it_has_the_length_of_a_chapter(path):
    assert (
        2500
        < len(
            re.findall(r"[A-Za-z][A-Za-z'-]*", re.sub(r"</?[a-z][^>]*>|\$\$?[^$]+\$\$?|\(http\S+\)", "", prose(path)))
        )
        < 4300
    )
