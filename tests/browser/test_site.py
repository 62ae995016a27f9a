import json
import re

import pytest
from playwright.sync_api import expect

from tests import toys
from tests.book.test_appendices import PUBLIC

pytestmark = pytest.mark.browser

PAGES = re.findall(r"(?:root|file): (\S+)", (toys.ROOT / "_toc.yml").read_text(encoding="utf-8"))
CHAPTER = "chapters/01-what-a-token-costs.html"


def test_the_book_builds_without_warnings(built):
    assert [name for name in PAGES if not (built / f"{name}.html").is_file()] == []


def test_the_reference_has_every_public_function_and_class(built):
    html = (built / "chapters/api.html").read_text(encoding="utf-8")
    assert [name for name, item in PUBLIC.items() if callable(item) and f'id="{name}"' not in html] == []
    assert ">Type<" not in html, "napoleon took the start of a sentence for a type"


def test_assumptions_look_different(page, site, without_explorers):
    page.goto(site + CHAPTER)
    expect(page.locator("[data-value].assumed").first).to_have_css("text-decoration-style", "dotted")
    expect(page.locator("[data-value]:not(.assumed)").first).to_have_css("text-decoration-line", "none")


def test_on_a_phone_no_page_is_wider_than_the_screen(page, site, without_explorers):
    page.set_viewport_size({"width": 390, "height": 800})
    for name in ("teaching", "glossary", "api", "hardware", "01-what-a-token-costs"):
        page.goto(f"{site}chapters/{name}.html")
        assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_a_chapter_offers_the_notebook_that_it_was_made_from(page, site, without_explorers):
    page.goto(site + CHAPTER)
    link = page.locator("a.btn-download-source-button").evaluate("link => link.href")
    assert page.request.get(link).json() == json.loads((toys.ROOT / CHAPTER).with_suffix(".ipynb").read_bytes())
