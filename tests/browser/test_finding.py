"""The glossary's links, search, the links to the source, and the contents and hardware tables on a phone."""

import re
from urllib.parse import quote_plus

import pytest
from bs4 import BeautifulSoup
from playwright.sync_api import expect

from tests import toys
from tests.contents import chapter_page

pytestmark = [pytest.mark.browser, pytest.mark.usefixtures("without_explorers")]

PHONE = {"width": 390, "height": 800}
COST = chapter_page("What a token costs")
FORMATS = chapter_page("Precision formats")
TILES = chapter_page("Tiles and the memory hierarchy")
SERVING = chapter_page("Serving")


@pytest.fixture(params=[{"width": 1280, "height": 720}, PHONE], ids=["desktop", "phone"])
def any_width(page, request):
    page.set_viewport_size(request.param)
    return page


@pytest.fixture
def phone(page):
    page.set_viewport_size(PHONE)
    return page


def search(page, site, query):
    page.goto(f"{site}search.html?q={quote_plus(query)}")
    expect(page.locator("p.search-summary")).to_contain_text(f"“{query}”")
    return page.locator("ul.search > li > a")


def expect_uncovered(element):
    """It is on the screen, and no header or drawer lies over it."""
    expect(element).to_be_in_viewport()
    on_top = """node => {
        const box = node.getClientRects()[0];
        return node.contains(document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2));
    }"""
    element.page.wait_for_function(on_top, arg=element.element_handle())


def test_a_term_leads_to_its_entry_and_the_entry_to_its_definition(any_width, site):
    page = any_width
    page.goto(site + TILES)
    use = page.locator("a.maia-term[href$='#term-ridge-point']")
    expect(use).to_have_attribute("title", re.compile("intensity"))
    assert use.evaluate("link => getComputedStyle(link).color === getComputedStyle(link.parentNode).color")
    use.click()
    entry = page.locator("tr:target")
    expect_uncovered(entry)
    entry.get_by_role("link", name="Ridge point").click()
    expect(page).to_have_url(f"{site}{COST}#term-ridge-point")
    expect_uncovered(page.locator("strong > a:target", has_text=re.compile("ridge point", re.I)))


def test_an_entry_leads_to_the_one_that_it_says_to_see(page, site):
    page.goto(f"{site}chapters/glossary.html")
    page.locator("#term-cache").get_by_role("link", name="KV cache").click()
    expect_uncovered(page.locator("#term-kv-cache:target"))


def test_every_link_to_the_glossary_or_the_source_and_back_has_its_place(built):
    pages = {path.resolve(): path.read_text(encoding="utf-8") for path in built.rglob("*.html")}
    ids = {path: set(re.findall(r' id="([^"]+)"', text)) for path, text in pages.items()}
    links = {
        ((path.parent / file).resolve() if file else path, anchor)
        for path, text in pages.items()
        for file, anchor in re.findall(r'href="([^"#:]*(?=#term-)|[./]*source/[^"#]+)#?([^"]*)"', text)
    }
    assert len(links) > 300
    assert [(path.name, anchor) for path, anchor in links if anchor not in ids[path] | {""}] == []


@pytest.mark.parametrize(("query", "teacher"), [("ridge point", COST), ("FP8", FORMATS), ("goodput", SERVING)])
def test_the_top_hit_is_the_chapter_that_teaches_it_and_lands_on_the_words(any_width, site, query, teacher):
    page = any_width
    results = search(page, site, query)
    expect(page.locator("ul.search p.context").first.locator(".highlighted").first).to_have_text(
        query, ignore_case=True
    )
    in_chapters = [bool(re.search(r"chapters/\d", each.get_attribute("href"))) for each in results.all()]
    assert in_chapters == sorted(in_chapters, reverse=True) and not all(in_chapters)
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    results.first.click()
    expect(page).to_have_url(re.compile(f"{teacher}#"))
    page.wait_for_function("!document.querySelector('.math:not(:has(mjx-container))')")
    expect_uncovered(page.locator(":target .highlighted", has_text=query).first)
    page.keyboard.press("Escape")
    expect(page.locator(".highlighted")).to_have_count(0)


def test_a_hit_in_a_folded_table_is_unfolded(any_width, site):
    page = any_width
    page.goto(f"{site}chapters/hardware.html")
    folded = page.locator("details:not([open]) td:last-child").all_text_contents()
    everything = page.locator("article").text_content()
    word = next(word for word in re.findall(r"\b[a-z]{9,}\b", " ".join(folded)) if everything.count(word[:6]) == 1)
    search(page, site, word).filter(has_text="Hardware tables").click()
    expect_uncovered(page.locator("details[open] .highlighted", has_text=word))


def test_a_hit_in_a_figures_folded_code_is_unfolded(page, site):
    search(page, site, "bit_fields").filter(has_text="Precision formats").click()
    expect_uncovered(page.locator("details[open] pre .highlighted"))


def test_search_neither_lists_nor_unfolds_a_solution(page, site, built):
    article = BeautifulSoup((built / FORMATS).read_text(encoding="utf-8"), "html.parser")
    solutions = [" ".join(solution.p.get_text().split()) for solution in article.select(".solution")]
    phrase = next(found[0] for text in solutions if (found := re.search(r"(?:[a-z]+ ){8}", text))).strip()
    assert phrase not in (built / "_static/passages.js").read_text(encoding="utf-8")
    search(page, site, phrase)
    assert phrase not in " ".join(page.locator("ul.search").all_inner_texts())
    page.goto(f"{site}{FORMATS}?mark={quote_plus(phrase)}&mark=Exercises#exercises")
    expect(page.locator("h2 .highlighted")).to_be_visible()
    expect(page.locator(".solution[open], .solution .highlighted")).to_have_count(0)


def test_the_data_behind_a_picture_is_not_searched(page, site, built):
    assert '"readout"' in (built / FORMATS).read_text(encoding="utf-8")
    expect(search(page, site, "readout").filter(has_text="Precision formats")).to_have_count(0)
    assert not re.search("viewBox|<path", (built / "_static/passages.js").read_text(encoding="utf-8"))


def test_a_name_from_code_finds_its_entry_first(page, site):
    search(page, site, "decode_step").first.click()
    expect_uncovered(page.locator("dt[id='maialab.decode_step'] .highlighted"))


def test_a_query_that_finds_nothing_says_why_and_stays_text(page, site):
    expect(search(page, site, "<b>zqxj</b> (")).to_have_count(0)
    expect(page.locator("p.search-summary")).to_contain_text("No page has all the words of “<b>zqxj</b> (”")
    search(page, site, "the")
    expect(page.locator("p.search-summary")).to_contain_text("has no word to search for")


@pytest.mark.parametrize(
    ("start", "link", "line"),
    [
        (FORMATS, ".cell_input a:has(:text-is('quantize'))", "def quantize("),
        (FORMATS, ".cell_input a:has(:text-is('dequantize'))", "def dequantize("),
        (FORMATS, "p a:has(code:has-text('formats.fake_quantize'))", "def fake_quantize("),
        ("chapters/api.html", "dt[id='maialab.System.ridge'] a:has-text('[source]')", "def ridge("),
    ],
    ids=["function", "method", "prose", "reference"],
)
def test_a_name_leads_to_its_source(any_width, site, start, link, line):
    page = any_width
    page.goto(site + start)
    page.locator(link).filter(visible=True).first.click()
    expect(page.locator(":target")).to_contain_text(line)
    expect_uncovered(page.locator(":target .nf"))
    file = page.locator("article h1").inner_text()
    assert page.locator("article pre").text_content() == (toys.ROOT / file).read_text(encoding="utf-8")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_the_drawer_of_sections_closes_when_one_is_chosen(phone, site):
    phone.goto(site + FORMATS)
    drawer = phone.locator("#pst-secondary-sidebar-modal")
    for position in (3, 1):
        phone.locator(".secondary-toggle").click()
        link = drawer.get_by_role("link").nth(position)
        section = link.get_attribute("href")
        link.click()
        expect(drawer).to_be_hidden()
        expect_uncovered(phone.locator(f"{section} > h2"))


@pytest.mark.parametrize("side", ["primary", "secondary"])
def test_a_drawer_closes_by_its_button_by_escape_and_by_a_tap_outside(phone, site, side):
    phone.goto(site + FORMATS)
    drawer = phone.locator(f"#pst-{side}-sidebar-modal")
    outside = 380 if side == "primary" else 10
    for close in (
        drawer.get_by_role("button", name="Close the contents").click,
        lambda: phone.keyboard.press("Escape"),
        lambda: phone.mouse.click(outside, 400),
    ):
        phone.locator(f".{side}-toggle").click()
        expect(drawer.get_by_role("link").first).to_be_in_viewport(ratio=1)
        close()
        expect(drawer).to_be_hidden()


def test_the_drawer_of_chapters_closes_on_the_chapter_that_is_open(phone, site):
    phone.goto(site + FORMATS)
    phone.locator(".primary-toggle").click()
    drawer = phone.locator("#pst-primary-sidebar-modal")
    drawer.get_by_role("link", name="Precision formats").click()
    expect(drawer).to_be_hidden()


def test_each_hardware_figures_source_is_on_the_screen(any_width, site):
    page = any_width
    page.goto(f"{site}chapters/hardware.html")
    page.evaluate("document.querySelectorAll('article details').forEach(fold => fold.open = true)")
    links = page.locator(".maia-figures a[href^='#source-']")
    edges = links.evaluate_all("links => links.map(link => innerWidth - link.getBoundingClientRect().right)")
    assert len(edges) > 500 and min(edges) >= 0
    links.first.click()
    expect_uncovered(page.locator("li:target"))
