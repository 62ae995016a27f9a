"""Which slides a chapter makes, and which of its text goes into the notes of each."""

import math
import re
from dataclasses import dataclass
from itertools import groupby, pairwise

from . import excerpts, markup, meanings, slides
from .chapters import Block, Chapter
from .slides import Slide

_POINTS, _POINTS_LETTERS = 5, 640  # The most on one slide of points.
_LEAD, _DERIVATION = 330, 800  # The most letters that lead to a table or to code, and to an equation.
_SHORT_TABLE, _TABLE_LETTERS = 7, 520  # The most lines and letters of a table that leave room for a few sentences.
_PREDICT = "**Predict, then try.**"
_SOLUTION_CODE = re.compile(r"In a notebook, `solution.*?```python.*?```", re.DOTALL)


@dataclass(frozen=True)
class Part:
    """A section of the lecture."""

    title: str
    slides: list[Slide]


def lecture(chapter: Chapter, book: str) -> list[Part]:
    """A chapter's slides, by section. Their links are relative to the chapter's page."""
    sections: list[tuple[str, list[Block]]] = [("", [])]
    for block in chapter.blocks:
        if block.kind == "heading" and block.text.startswith("## "):
            sections.append((block.text[3:], []))
        else:
            sections[-1][1].append(block)
    parts = [Part("The question", _opening(chapter, book, sections[0][1]))]
    closing = []
    for title, blocks in sections[1:]:
        if title == "Exercises":
            closing = [Part("An exercise for class", _exercise(blocks))]
        elif title != "Sources":
            parts.append(Part(title, _section(title, blocks, f"{chapter.name}.ipynb")))
    # The last section sums up, so the exercise comes before it.
    return [*parts[:-1], *closing, parts[-1]]


def _opening(chapter: Chapter, book: str, blocks: list[Block]) -> list[Slide]:
    asking = next((n for n, block in enumerate(blocks) if "?**" in block.text), 0)
    question = next((bold for bold in re.findall(r"\*\*(.+?)\*\*", blocks[asking].text) if bold.endswith("?")), "")
    made, page = [slides.opening(book, chapter.title, question)], f"{chapter.name}.ipynb"
    # What comes before the question sets the scene, and is shown whole.
    for is_prose, run in groupby(blocks[: asking + 1], lambda block: block.kind in ("paragraph", "table")):
        together = list(run)
        if is_prose:
            scene, mark, _ = "\n\n".join(block.text for block in together).partition("?**")
            made.append(slides.text("setting", "The question", scene + mark))
            made[-1].notes = together
        else:
            _walk(made, "The question", together, page)
    return _walk(made, "The question", blocks[asking + 1 :], page)


def _section(title: str, blocks: list[Block], page: str) -> list[Slide]:
    terms = meanings.terms(" ".join(block.text for block in blocks if block.kind in ("paragraph", "list")))
    if len(terms) == 1 and terms[0][0][:5].lower() not in title.lower():
        terms = []  # Alone under the title, a term that the section only mentions would look like its subject.
    heading, *made = _walk([slides.section(title, terms)], title, blocks, page)
    if not made or (terms and any(slide.kind not in ("points", "takeaway") for slide in made)):
        return [heading, *made]
    # The next slide's header is title enough.
    made[0].notes[:0] = heading.notes
    return made


def _walk(made: list[Slide], title: str, blocks: list[Block], page: str) -> list[Slide]:
    """Add the blocks' slides. The paragraph that leads to one goes into its notes, and other text into the last's."""
    in_section = made[0].kind == "section"
    # With nothing to draw, a section's own statements are shown. And a figure does not say where a model fails.
    stated = in_section and (not _is_drawn(blocks) or bool(re.match(r"Where .* fails?$", title)))
    passed: list[Block] = []  # What has had no slide since the last one.
    for n, block in enumerate(blocks):
        if block.kind == "heading":
            _pass(made, passed, _points(title, passed, made[-1:]) if stated else [])
            title, passed = block.text.lstrip("# "), []
        slide = _slide(title, blocks, n, page)
        if not slide or (slide.kind == "listing" and not in_section):
            passed.append(block)
            continue
        # A section may open with its terms and a figure. Anything else needs the text before it.
        unheard = made[-1].kind == "section" and not (slide.kind == "figure" and "<dl" in made[-1].steps[0])
        points = _points(title, passed, [made[-1], slide]) if stated or unheard else []
        if _paragraph(blocks, n - 1):
            slide.notes.append(passed[-1] if points else passed.pop())
        if block.kind in ("equation", "notice", "takeaway", "figure", "code"):
            slide.notes.append(block)
        _pass(made, passed, points)
        made.append(slide)
        passed = []
    _pass(made, passed, _points(title, passed, made[-1:]) if stated else [])
    return made


def _slide(title: str, blocks: list[Block], n: int, page: str) -> Slide | None:
    """The slide of a block, if it has one of its own, with what it needs of its neighbours."""
    block = blocks[n]
    previous, before, after = (_paragraph(blocks, each) for each in (n - 2, n - 1, n + 1))
    earlier = _earlier(blocks, n)
    # What the last equation's slide has said after it is not said again.
    unsaid = before.removeprefix(excerpts.sequel(before)).strip() if earlier else before
    lead = excerpts.lead(unsaid, _DERIVATION if block.kind == "equation" else _LEAD, previous)
    match block.kind:
        case "equation":
            return slides.derivation(title, earlier[-2:], lead, block.text, excerpts.sequel(after))
        case "explorer":
            return slides.prediction(f"Predict: {title}", before.removeprefix(_PREDICT), block, page)
        case "notice":
            return slides.answer(f"What to notice: {title}", previous.removeprefix(_PREDICT), block.text)
        case "figure":
            return slides.figure(title, block)
        case "takeaway":
            return slides.text("takeaway", title, block.text)
        case "table" if block.text.count("\n") >= _SHORT_TABLE or len(block.text) >= _TABLE_LETTERS:
            return slides.table(title, block.html())
        case "table":
            return slides.table(title, block.html(), lead, "" if before else " ".join(excerpts.opening(after)[:2]))
        case "code" if _is_table(block):
            return slides.table(title, block.frames[-1].html, lead)
        case "list" if _is_drawn(blocks):
            return slides.text("points", title, f"{lead}\n\n{block.text}")
    return slides.listing(title, earlier[-1:], lead, block) if _is_taught(block, blocks[n + 1 : n + 2]) else None


def _earlier(blocks: list[Block], n: int) -> list[str]:
    """The equations of the derivation that leads to a block, with at most a paragraph after each."""
    n -= 2 if _paragraph(blocks, n - 1) else 1
    return [*_earlier(blocks, n), blocks[n].text] if n >= 0 and blocks[n].kind == "equation" else []


def _pass(made: list[Slide], passed: list[Block], points: list[Slide]) -> None:
    """Add the slides that state some text. It goes into the notes of the first, or else of the slide before."""
    (points or made[-1:])[0].notes += passed
    made += points


def _paragraph(blocks: list[Block], n: int) -> str:
    return blocks[n].text if 0 <= n < len(blocks) and blocks[n].kind == "paragraph" else ""


def _is_drawn(blocks: list[Block]) -> bool:
    return any(block.kind in ("figure", "equation", "table", "explorer") or _is_table(block) for block in blocks)


def _is_table(block: Block) -> bool:
    return block.kind == "code" and any(frame.html.startswith("<table") for frame in block.frames[-1:])


def _is_taught(block: Block, following: list[Block]) -> bool:
    """Whether a block is code that prints its result, or defines a function for more than the next figure."""
    defines = re.search(r"^def ", block.code, re.MULTILINE) and not any(each.kind == "figure" for each in following)
    return block.text.startswith("```python") or (block.kind == "code" and bool(block.frames or defines))


def _points(title: str, blocks: list[Block], neighbours: list[Slide]) -> list[Slide]:
    """The opening of each paragraph and list item, less what the neighbouring slides show."""
    items = []
    for last, block in pairwise([Block(""), *blocks]):
        if last.text.startswith("```bash"):
            continue  # It is about a command that no slide shows.
        if block.kind == "list":
            items += re.split(r"^(?:[-*]|\d+\.) ", block.text, flags=re.MULTILINE)[1:]
        elif block.kind == "paragraph" and not block.text.startswith(_PREDICT):
            items.append(block.text)
    shown = "".join(step for slide in neighbours for step in slide.steps)

    def is_new(text: str) -> bool:
        return markup.inline(markup.sentences(text)[0]) not in shown

    stated = excerpts.points([item.strip() for item in items if is_new(item.strip())], _POINTS, _POINTS_LETTERS)
    points = [point for point in stated if all(map(is_new, markup.sentences(point)))]
    count = math.ceil(max(len(points) / _POINTS, sum(map(len, points)) / _POINTS_LETTERS))
    ends = [n * len(points) // count for n in range(1, count + 1)]
    return [slides.points(title, points[start:end]) for start, end in pairwise([0, *ends])]


def _exercise(blocks: list[Block]) -> list[Slide]:
    """The first exercise whose answer is a number, since that needs no computer, and then its solution."""
    asked = [n for n, block in enumerate(blocks) if block.kind == "exercise"]
    on_paper = [n for n in asked if re.fullmatch(r'check\("[^"]+", None\)', blocks[n].code.strip())]
    n = (on_paper or asked)[0]
    solved = Block("paragraph", _SOLUTION_CODE.sub("", blocks[n + 1].text))
    question = slides.text("exercise", "An exercise for class", blocks[n].text)
    solution = slides.answer("Solution", blocks[n].text, solved.text)
    question.notes, solution.notes = [solved], [solved]
    return [question, solution]
