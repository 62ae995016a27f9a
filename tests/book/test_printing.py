"""The decks and the printed book have all that the notebooks have. tests/browser measures and prints them."""

import base64
import json
import re
from html import escape

import pytest

from tests import contents, toys
from tools.printing import PrintingError, book, chapters, deck, excerpts, markup, meanings, pdf, timing
from tools.printing.__main__ import main, write_slides
from tools.printing.chapters import Block, Chapter, Frame
from tools.printing.lecture import lecture

GAP = '<span class="gap"></span>'  # Where a slide starts a new line within a paragraph.
every_chapter = pytest.mark.parametrize("path", chapters.numbered(), ids=lambda path: path.stem[3:])


def expected(path):
    """The HTML of what must be shown, found in the notebook's own JSON."""
    for cell in json.loads(path.read_bytes())["cells"]:
        tags, text = set(cell["metadata"].get("tags", [])), re.sub(r"</?span[^>]*>", "", "".join(cell["source"]))
        if tags & {"figure", "explorer"}:
            data = cell["outputs"][-1]["data"]
            picture = json.loads(data.get(chapters.BOOK_MIME, {}).get("picture", "{}"))
            if "frames" in picture:
                yield from (part for svg, said in picture["frames"] for part in (svg, escape(said)))
            elif "image/png" in data:
                yield picture.get("svg") or "".join(data["image/png"]).strip()
            else:
                yield from re.findall(r"<tr.*?</tr>", "".join(data["text/html"]))
        elif tags & {"caption", "notice"}:
            yield markup.html(re.sub(r"<details.*?</summary>|</details>", "", text, flags=re.DOTALL))
        elif cell["cell_type"] == "markdown" and not tags:
            yield from (markup.equation(latex.strip()) for latex in re.findall(r"\$\$(.*?)\$\$", text, re.DOTALL))
            yield from map(markup.inline, re.findall(r"^> (\*\*Takeaway.*)", text, re.MULTILINE))


def missing(path, page):
    wanted, page = list(expected(path)), re.sub(r"</?a\b[^>]*>", "", page.replace(GAP, ""))
    assert len(wanted) > 20
    return [part[:200] for part in wanted if re.sub(r"</?a\b[^>]*>", "", part) not in page]


@pytest.mark.slow
@every_chapter
def test_a_deck_projects_every_figure_explorer_equation_and_takeaway(path):
    page = deck.deck(chapters.read(path), "Book", "https://example.org/book/")
    projected = "".join(re.findall(r'<section class="slide.*?</section>', page, re.DOTALL))
    assert missing(path, projected) == []
    assert not re.search(r'src="(?!data:)|href="(?!https?:|data:)', page)
    assert f'href="https://example.org/book/chapters/{path.stem}.html#explorer-' in projected
    # The converter passes on what it does not know.
    assert not re.search(r"<m[ion][^>]*>(\\|&<)", page)
    seconds = [int(each) for each in re.findall(r'data-seconds="(\d+)"', page)]
    assert sum(seconds) == 75 * 60 and min(seconds) > 0 and "75:00" in page


@pytest.mark.slow
@every_chapter
def test_a_lecture_runs_from_its_question_to_its_summary_with_the_text_in_its_notes(path):
    chapter = chapters.read(path)
    parts = lecture(chapter, "Book")
    slides = [slide for part in parts for slide in part.slides]
    kinds = [slide.kind for slide in slides]
    assert slides[0].steps[0].endswith("?</p>")
    assert kinds.count("exercise") == 1 and "<table" in "".join(parts[-1].slides[0].steps)
    assert all(kinds[n + 1] == "answer" for n, kind in enumerate(kinds) if kind in ("prediction", "exercise"))
    taught = chapter.blocks[: [block.text for block in chapter.blocks].index("## Exercises")]
    noted = {block.text for slide in slides for block in slide.notes}
    assert [block.text for block in taught if block.kind == "paragraph" and block.text not in noted] == []


@pytest.mark.slow
def test_the_book_has_every_chapter_whole_and_no_link_that_leads_nowhere():
    page = book.page(book.contents(), {"glossary": 321})
    articles = dict(re.findall(r'style="page: p-([\w-]+)">(.*?)</article>', page, re.DOTALL))
    assert set(articles) == {"index", *book.APPENDICES, *(path.stem for path in chapters.numbered())}
    for path in chapters.numbered():
        assert missing(path, articles[path.stem]) == []
        assert articles[path.stem].count('<div class="solution">') == path.read_bytes().count(b'class=\\"solution\\"')
    assert set(re.findall(r'href="#([^"]+)"', page)) <= set(re.findall(r'id="([^"]+)"', page))
    assert "<span>Glossary</span><span>321</span>" in page and "<details" not in page


@pytest.mark.slow
def test_the_folder_has_the_decks_of_the_present_chapters(tmp_path, write):
    write("07-an-old-title.html", "")
    write_slides(tmp_path, "../")
    decks = {f"{path.stem}.html" for path in chapters.numbered()}
    assert {path.name for path in tmp_path.iterdir()} == {"index.html", *decks}
    assert set(re.findall(r'<a href="(.*?)"', (tmp_path / "index.html").read_text(encoding="utf-8"))) == decks


@pytest.mark.parametrize(
    ("latex", "names"),
    [
        (r"B^* = \frac{b\,I^*}{2}", ["$B^*$", "$b$", "$I^*$"]),
        (r"T_\text{SLO} + T_{\text{unlisted}}", [r"$T_{\text{SLO}}$", "$T$"]),
        (r"R = e^{-AD}", ["$R$", "$A$", "$D$"]),
        (r"\text{bytes} \\[4pt] \mathtt{BK} \max(\beta)", [r"$\beta$"]),
    ],
)
def test_symbols(latex, names):
    assert [name for name, _ in meanings.symbols(latex)] == names


def test_a_sentence_does_not_end_inside_a_number_a_formula_brackets_or_bold_text():
    sentences = [r"It is \$1.5.", "**Why? Who?**", "Take $a. B$ here.", "(One. Two.)", "So"]
    assert markup.sentences(" ".join(sentences)) == sentences


def test_a_formula_keeps_its_punctuation():
    assert re.fullmatch(r'.*</span> <span class="unbroken"><math.*y.*</math>,</span> z', markup.inline("$x$ $y$, z"))


def test_meanings_leave_out_other_uses_and_say_that_a_number_is_a_chapter():
    assert "$" not in meanings.symbols("J")[0][1]
    assert "([chapter 3]" in meanings.terms("**block**")[0][1]


def said(*names):
    """A paragraph with a statement of some 80 letters for each name."""
    return Block("paragraph", " ".join(f"{name} is {'very ' * 14}long." for name in names))


def cell(code, output=""):
    return Block("code", code=code, frames=[Frame(f'<pre class="output">{output}</pre>')] if output else [])


FIGURE = Block("figure", "A caption.", frames=[Frame("<img>", 2.0)])
EQUATION = Block("equation", "T = 1")


def taught(*blocks, title="Topic"):
    """The kinds of a section's slides, and the text of the steps of each."""
    opening = [Block("paragraph", "**Why?**"), cell("def set_up(): ...", "ready"), Block("heading", f"## {title}")]
    first, section = lecture(Chapter("01-toy", "Toy", [*opening, *blocks]), "Book")
    assert [slide.kind for slide in first.slides] == ["opening", "setting"]
    steps = [[re.sub(r"<[^>]*>", "", step.replace(GAP, "\n")) for step in slide.steps] for slide in section.slides]
    return [slide.kind for slide in section.slides], steps


@pytest.mark.parametrize(
    ("blocks", "kinds"),
    [
        ([cell("print(1)", "1")], ["listing"]),
        ([cell("def f(): ...")], ["listing"]),
        ([Block("other", "```python\nf()\n```")], ["listing"]),
        ([cell("x = 1"), Block("other", "```bash\nls\n```"), cell("def f(): ..."), FIGURE], ["figure"]),
        ([said("A"), cell("print(1)", "1"), said("B")], ["listing", "points"]),
        ([said("A"), said("B"), EQUATION, said("C")], ["points", "derivation"]),
        ([said("A"), FIGURE], ["points", "figure"]),
        ([Block("other", "```bash\nls\n```"), said("A"), FIGURE], ["figure"]),
        ([said("**Tiling**", "**GEMM**"), FIGURE], ["section", "figure"]),
        ([said("**Tiling**"), FIGURE], ["section", "figure"]),
        ([said("**GEMM**"), FIGURE], ["points", "figure"]),
        ([said(name) for name in "ABCDEF"], ["points", "points"]),
    ],
)
def test_which_slides_a_section_makes(blocks, kinds):
    assert taught(*blocks, title="Tiling")[0] == kinds


def test_where_a_model_fails_is_told_in_order_around_its_figure():
    assert taught(said("A"), FIGURE, said("B"), title="Where it fails")[0] == ["points", "figure", "points"]


@pytest.mark.parametrize(("lines", "shown"), [(2, [[1, 1, 1]]), (15, [[1, 0, 0], [0, 1, 1]]), (30, [[1, 0, 1]])])
def test_a_long_cell_shows_its_functions_first_and_its_rest_only_if_that_fits(lines, shown):
    function = "@jit\ndef f():" + "\n    pass" * 8
    _, [steps] = taught(cell("x = 1\n" * lines + function, "printed"))
    assert [[part in step for part in (function, "x = 1", "printed")] for step in steps] == shown


def test_code_has_its_equation_above_it_and_does_not_repeat_its_words():
    _, [[derived], [listed]] = taught(EQUATION, Block("paragraph", "That is all. Try it."), cell("f()", "1"))
    assert "That is all." in derived and re.fullmatch(r"T.*1Try it.\nf\(\)1", listed)


def test_a_long_argument_is_a_step_before_its_equation():
    _, [[start, end]] = taught(said(*"ABCDEF"), EQUATION)
    assert re.findall(r"(\w) is", start) == list("ABC") and re.findall(r"(\w) is", end) == list("DEF")


def test_a_prediction_is_asked_before_the_explorer_is_seen():
    question = Block("paragraph", "**Predict, then try.** Up? Or down?")
    explorer = Block("explorer", "toy", frames=[Frame("The still", 2.0)])
    _, [[asked, tried], [answer]] = taught(question, explorer, Block("notice", said("A", "B").text))
    assert asked == "Up?\nOr down?\n" and "The still" in tried
    assert [line[:4] for line in answer.splitlines()] == ["Up? ", "A is", "B is"]


def test_a_wordy_table_has_its_slide_to_itself():
    for cells, shares in (("a", True), ("a" * 600, False)):
        _, steps = taught(FIGURE, said("A"), Block("table", f"| Head |\n|---|\n| {cells} |"))
        assert ("A is" in steps[-1][0]) == shares


def test_an_excerpt_stands_alone():
    assert excerpts.lead("Cut this. It leans. (An aside.) Keep this. And this:", 30) == "Keep this. And this:"
    assert excerpts.lead("That loop is slow.", 100, "Take a loop.") == "Take a loop. That loop is slow."
    first, last = excerpts.statements(said("A", "B").text)
    assert excerpts.points([f"{first} {last}", "This fits."], 2, 0) == [first, last, "This fits."]
    assert [excerpts.points([f"{first} {last}"], 1, letters) for letters in (0, 200)] == [[first], [first, last]]
    assert excerpts.lead("(Call it $x$.) So", 100) == "(Call it $x$.) So"
    assert excerpts.statements(f"{first} Give three digits.") == [f"{first} Give three digits."]


def test_a_chart_is_drawn_again_as_a_vector(write):
    notebook = json.loads(contents.chapter("Serving").read_bytes())
    chart = next(cell for cell in notebook["cells"] if r"\"kind\":\"lines\"" in json.dumps(cell))
    path = write("one.ipynb", json.dumps({"cells": [notebook["cells"][0], chart]}))
    [stored], [sharp] = (chapters.read(path, sharp=sharp).blocks[-1].frames for sharp in (False, True))
    svg = base64.b64decode(re.findall(r'svg\+xml;base64,(.*?)"', sharp.html)[0]).decode()
    label = json.loads(chart["outputs"][-1]["data"][chapters.BOOK_MIME]["picture"])["x"]["label"]
    assert label in svg and sharp.aspect == stored.aspect


def test_clock():
    assert [timing.clock(seconds) for seconds in (0, 65, 4500)] == ["0:00", "1:05", "75:00"]


def test_a_figure_with_no_stored_output_is_refused(write):
    notebook = json.loads(contents.chapter("Serving").read_bytes())
    notebook["cells"] = [cell | {"outputs": []} for cell in notebook["cells"]]
    with pytest.raises(PrintingError, match="make refresh"):
        chapters.read(write("stripped.ipynb", json.dumps(notebook)))


@pytest.mark.parametrize("named", ["", "no-such-browser"])
def test_without_a_browser_the_command_says_what_to_install(named, monkeypatch):
    monkeypatch.setenv("MAIALAB_CHROMIUM", named)
    monkeypatch.setattr(pdf, "_BROWSERS", ())
    with pytest.raises(SystemExit, match=rf"{named}.*apt install chromium"):
        main(["pdf"])


def test_each_week_has_two_or_three_papers_with_two_or_three_questions():
    weeks = (toys.ROOT / "docs/lectures.md").read_text(encoding="utf-8").split("### Week ")[1:]
    assert len(weeks) == 10
    for week in weeks:
        questions = [paper.count("\n- ") for paper in week.split("](https://")[1:]]
        assert {len(questions), *questions} <= {2, 3}
