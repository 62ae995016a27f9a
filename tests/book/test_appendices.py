"""The appendices agree with the chapters and the package."""

import doctest
import importlib
import inspect
import re

import numpy as np
import pytest

from tests import real_models, toys
from tests.book.test_chapters import prose

CHAPTERS = toys.ROOT / "chapters"
TERMS = re.findall(r"^\| ([^|]+) \|.*\| (\d+) \|$", (CHAPTERS / "glossary.md").read_text(encoding="utf-8"), re.M)
PACKAGES = re.findall(r"^\.\. automodule:: (\S+)$", (CHAPTERS / "api.md").read_text(encoding="utf-8"), re.M)
PUBLIC = {
    f"{package.__name__}.{name}": getattr(package, name, None)
    for package in map(importlib.import_module, PACKAGES)
    for name in package.__all__
}


def test_each_term_of_the_glossary_is_introduced_where_it_says():
    texts = {int(path.name[:2]): prose(path).lower() for path in CHAPTERS.glob("[0-9]*.ipynb")}
    assert TERMS and [term for term, chapter in TERMS if f"**{term.lower()}" not in texts[int(chapter)]] == []


def test_the_contents_list_every_page_of_the_manual():
    listed = re.findall(r"file: docs/(\S+)", (toys.ROOT / "_toc.yml").read_text(encoding="utf-8"))
    assert sorted(listed) == sorted(path.stem for path in toys.ROOT.glob("docs/*.md"))


def test_the_public_names_are_the_recorded_ones():
    assert sorted(PUBLIC) == sorted((toys.ROOT / "tests" / "public_names.txt").read_text(encoding="utf-8").split())


def test_every_public_function_has_an_example():
    # The functions of these work only together, so each module has one example.
    together = ("maialab.reference", "maialab.compiler.language", "maialab.compiler.kernels")
    shown = {name: item for name, item in PUBLIC.items() if inspect.isfunction(item) and not name.startswith(together)}
    shown |= {name: importlib.import_module(name) for name in together}
    assert [name for name, item in shown.items() if ">>>" not in item.__doc__] == []


@pytest.mark.slow
@pytest.mark.parametrize("name", [n for n, item in PUBLIC.items() if callable(item) and ">>>" in item.__doc__])
def test_an_example_needs_only_numpy_and_the_name_that_it_shows(name):
    if name.endswith("from_torch"):
        real_models.require()
    names = {"np": np, name.rpartition(".")[2]: PUBLIC[name]}
    example = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, names, name, None, 0)
    assert doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(example).failed == 0


@pytest.mark.parametrize("path", sorted(CHAPTERS.glob("[0-9]*.ipynb")), ids=lambda path: path.name[:2])
def test_the_bibliography_credits_a_chapter_with_each_work_that_it_cites(path):
    entries = re.findall(r"^- (.*) \(([\d, ]+)\)$", (CHAPTERS / "bibliography.md").read_text(encoding="utf-8"), re.M)
    credited = " ".join(entry for entry, chapters in entries if str(int(path.name[:2])) in chapters.split(", "))
    sources = prose(path).split("## Sources")[1]
    cited = re.findall(r"\((https://[^)]+)\)", sources) + re.findall(r', "([^"]+)", [*\d]', sources)
    assert cited and [work for work in cited if work not in credited] == []
