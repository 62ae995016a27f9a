"""The kinds of slide, and how each is laid out."""

import math
import re
from dataclasses import dataclass, field

from . import excerpts, markup, meanings
from .chapters import Block, Frame

_BESIDE = 1.55  # A picture that is narrower than this, for its height, has its words beside it.
_TABLE_ROWS, _TABLE_LETTERS = 10, 850  # The most that one slide shows of a table.
_WITH_EQUATION = 440  # The most letters that lead to an equation on its own step.
_EQUATION_LINES = 4  # The lines of code that take the room of an earlier equation.
_CODE_LINES, _LINE_LETTERS = 22, 80  # The lines of code that fit, and the letters of prose that take the room of one.


@dataclass
class Slide:
    """What is projected, as the HTML of each step, and the blocks of the chapter that the speaker reads with it."""

    kind: str
    title: str
    steps: list[str]
    notes: list[Block] = field(default_factory=list)


def _meanings(entries: list[tuple[str, str]], kind: str) -> str:
    rows = (f"<div><dt>{markup.inline(name)}</dt><dd>{markup.inline(meaning)}</dd></div>" for name, meaning in entries)
    return f'<dl class="{kind}">{"".join(rows)}</dl>' if entries else ""


def opening(book: str, title: str, question: str) -> Slide:
    """The chapter's title and its question."""
    body = f'<p class="book">{book}</p><h1>{markup.inline(title)}</h1><p class="question">{markup.inline(question)}</p>'
    return Slide("opening", title, [body])


def section(title: str, terms: list[tuple[str, str]]) -> Slide:
    """A section's title, and the terms that it will define."""
    return Slide("section", title, [f"<h2>{markup.inline(title)}</h2>{_meanings(terms, 'terms')}"])


def _spaced(markdown: str) -> str:
    """Some prose with each statement on a line of its own, which a room can read at a glance."""
    parts = (excerpts.statements(text) if kind == "paragraph" else [text] for kind, text in markup.pieces(markdown))
    return markup.html("\n\n".join(map(' <span class="gap"></span>'.join, parts)))


def text(kind: str, title: str, markdown: str) -> Slide:
    """A slide of words alone."""
    return Slide(kind, title, [_spaced(markdown)])


def points(title: str, items: list[str]) -> Slide:
    """A few statements, in a list."""
    return Slide("points", title, ["<ul>" + "".join(f"<li>{markup.inline(item)}</li>" for item in items) + "</ul>"])


def _pictured(frame: Frame, words: str) -> str:
    layout = "tabled" if frame.aspect is None else "beside" if frame.aspect < _BESIDE else "below"
    return f'<figure class="{layout}">{frame.html}<figcaption>{words}</figcaption></figure>'


def _pages(table: str) -> list[str]:
    """A table in as many parts as it needs, each with the header."""
    head, _, body = table.partition("<tbody>")
    rows = re.findall(r"<tr.*?</tr>", body, re.DOTALL)
    if not rows:
        return [table]
    letters = len(re.sub(r"<[^>]*>|&#?\w+(?=;)|\n", "", body))
    size = math.ceil(len(rows) / math.ceil(max(len(rows) / _TABLE_ROWS, letters / _TABLE_LETTERS)))
    return [f"{head}<tbody>{''.join(rows[n : n + size])}</tbody></table>" for n in range(0, len(rows), size)]


def table(title: str, html: str, lead: str = "", after: str = "") -> Slide:
    """A table from the running text, with the sentences that lead to it or follow it."""
    return Slide("table", title, [markup.html(lead) + page + markup.html(after) for page in _pages(html)])


def figure(title: str, block: Block) -> Slide:
    """A figure with its caption. An animation has a step for each frame, and a long table for each part."""
    frames = [part for f in block.frames for part in ([f] if f.aspect else map(Frame, _pages(f.html)))]
    # Every step holds all the sentences, and shows one, so that the picture stays where it is.
    steps = []
    for frame in frames:
        said = "".join(f"<p{' hidden' * (other is not frame)}>{other.said}</p>" for other in frames if other.said)
        steps.append(_pictured(frame, (said and f'<div class="said">{said}</div>') + markup.html(block.text)))
    return Slide("figure", title, steps)


def listing(title: str, earlier: list[str], lead: str, block: Block) -> Slide:
    """A cell and what it prints, or a fenced example, after the equation and the sentences that lead to it.

    What does not fit goes to a further step. A long cell is cut in two: its functions, and what uses them.
    """
    output = "".join(frame.html for frame in block.frames)
    room = _CODE_LINES - _lines(output)
    code = re.sub(r"\n{3,}", "\n\n", block.code)
    used = math.ceil(len(lead) / _LINE_LETTERS)
    functions, rest = excerpts.functions(code) if used + _lines(code) > room else ("", code)
    rest = markup.code(rest) if 0 < _lines(rest) <= room else ""
    steps = [markup.html(lead)]
    for part in filter(None, [markup.html(block.text), functions and markup.code(functions), rest + output]):
        used += _lines(part)
        if steps[-1] and used > _CODE_LINES:
            steps.append("")
            used = _lines(part)
        steps[-1] += part
    if len(steps) == 1 and used + _EQUATION_LINES <= _CODE_LINES:
        steps[0] = _earlier(earlier) + steps[0]
    return Slide("listing", title, [step if "<pre" in step else _spaced(lead) for step in steps])


def _lines(code: str) -> int:
    """The height of some code in lines. A box's margins take one."""
    return len(code.splitlines()) + code.count("<pre")


def _earlier(equations: list[str]) -> str:
    return f'<div class="earlier">{"".join(map(markup.equation, equations))}</div>' if equations else ""


def derivation(title: str, earlier: list[str], lead: str, latex: str, after: str) -> Slide:
    """An equation between its sentences, under those that it follows from and over the meanings of its symbols.

    A long argument has a step of its own, and only its last statements stay with the equation.
    """
    steps = []
    if len(lead) > _WITH_EQUATION:
        end = excerpts.lead(lead, _WITH_EQUATION * 3 // 5)
        steps = [_earlier(earlier) + _spaced(lead.removesuffix(end))] * (end != lead)
        lead = end
    words = f"{markup.html(lead)}{markup.equation(latex)}{markup.html(after)}"
    steps.append(_earlier(earlier) + words + _meanings(meanings.symbols(latex), "symbols"))
    return Slide("derivation", title, steps)


def prediction(title: str, question: str, explorer: Block, address: str) -> Slide:
    """A question for the class. The explorer's default view may give the answer away, so it is a second step."""
    link = f'<p class="explorer"><a href="{address}#explorer-{explorer.text}">Open the explorer</a></p>'
    return Slide(
        "prediction",
        title,
        [_spaced(question.replace("? ", "?\n\n")), _pictured(explorer.frames[-1], markup.html(question) + link)],
    )


def answer(title: str, question: str, notice: str) -> Slide:
    """What the explorer shows, under a reminder of what was asked."""
    return Slide("answer", title, [f'<div class="asked">{markup.html(question)}</div>{_spaced(notice)}'])
