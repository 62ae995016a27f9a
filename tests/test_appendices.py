"""The appendices agree with the chapters and the package."""

import importlib
import inspect
import re

import pytest
from maialab_book import reference

from tests import toys
from tests.test_chapters import prose

CHAPTERS = toys.ROOT / "chapters"
TERMS = re.findall(r"^\| ([^|]+) \|.*\| (\d+) \|$", (CHAPTERS / "glossary.md").read_text(encoding="utf-8"), re.M)


def test_each_term_of_the_glossary_is_introduced_where_it_says():
    texts = {int(path.name[:2]): prose(path).lower() for path in CHAPTERS.glob("[0-9]*.ipynb")}
    assert TERMS and [term for term, chapter in TERMS if f"**{term.lower()}" not in texts[int(chapter)]] == []


@pytest.mark.parametrize("name", reference.PACKAGES)
def test_the_reference_has_every_exported_function(name):
    package, text = importlib.import_module(f"maialab{name}"), reference.api()
    functions = [each for each in package.__all__ if inspect.isfunction(getattr(package, each))]
    assert [each for each in functions if f"\n{each}(" not in text] == [] and f"## {package.__name__}\n" in text


def test_the_bibliography_has_every_chapter():
    numbers = re.findall(r"^## (\d+)\.", reference.bibliography(CHAPTERS), re.M)
    assert numbers == [str(int(path.name[:2])) for path in sorted(CHAPTERS.glob("[0-9]*.ipynb"))]
