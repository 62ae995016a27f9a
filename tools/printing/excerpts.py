"""Which sentences of a paragraph, and which lines of a cell, can stand alone on a slide."""

import ast
import re
from itertools import pairwise

from . import markup

_STATEMENT, _LEANING = 70, 260  # The least letters of a statement, and the most that a leaning sentence brings it to.
_BRIEF = 30  # A sentence that is shorter than this is no statement of its own.
# A sentence that starts like this leans on the one before it.
_LEANS = re.compile(
    r"(So|That|This|These|Those|It|Its|They|Then|But|And|Both|Each|Their|Here|The rest|Call|\w+ (it|they|those))\b|\("
)
_POINTS_BACK = re.compile(r"(That|This|These|Those|Such|(Try|For|Let|Set|With) (that|this|these|those))\b")


def _sentences(paragraph: str) -> list[str]:
    """A paragraph's sentences, without the asides in brackets. One with a formula may define a symbol, and stays."""
    return [each for each in markup.sentences(paragraph) if each and not re.fullmatch(r"\([^$]*[.?]\)", each)]


def lead(paragraph: str, letters: int, previous: str = "") -> str:
    """As much of a paragraph's end as `letters` allow, from a sentence that stands alone or follows its subject."""
    taken = whole = _sentences(paragraph)
    while len(taken) > 1 and (len(" ".join(taken)) > letters or (taken != whole and _LEANS.match(taken[0]))):
        taken = taken[1:]
    text = " ".join(taken)
    return f"{_antecedent(text, previous) if taken == whole else ''} {text}".strip()


def _antecedent(text: str, previous: str) -> str:
    """The end of the previous paragraph, if some text starts by pointing back to it."""
    return "".join(statements(" ".join(_sentences(previous)))[-1:]) if _POINTS_BACK.match(text) else ""


def sequel(paragraph: str) -> str:
    """The first sentence after an equation, if it finishes the equation's own or draws its conclusion."""
    first = markup.sentences(paragraph)[0]
    return first if re.match(r"(That|This|So|It|[a-z]+)[ .,]", first) and first.endswith((".", ".**")) else ""


def statements(paragraph: str) -> list[str]:
    """A paragraph in short runs of sentences that can stand alone."""
    runs: list[str] = []
    for sentence in markup.sentences(paragraph):
        # A sentence that leans stays with the last, unless both are long.
        leans = (len(sentence) < _BRIEF and "**" not in sentence) or _LEANS.match(sentence)
        if runs and (len(runs[-1]) < _STATEMENT or (leans and len(runs[-1] + sentence) < _LEANING)):
            runs[-1] += f" {sentence}"
        else:
            runs.append(sentence)
    return runs


def opening(paragraph: str) -> list[str]:
    """A paragraph's statements, up to where it turns to some code or a figure."""
    told = []
    for sentence in _sentences(paragraph):
        if sentence.startswith(("Here is", "Here are")) or sentence.endswith(":"):
            break
        told.append(sentence)
    return statements(" ".join(told)) if any(told) else []


def points(paragraphs: list[str], room: int, letters: int) -> list[str]:
    """Some paragraphs' statements. If they pass `letters`, the paragraphs share `room` for that many of their first."""
    is_short = sum(map(len, paragraphs)) <= letters
    found = []
    for previous, paragraph in pairwise(["", *paragraphs]):
        found += [
            _antecedent(paragraph, previous),
            *opening(paragraph)[: None if is_short else max(1, room // len(paragraphs))],
        ]
    return list(dict.fromkeys(filter(None, found)))


def functions(code: str) -> tuple[str, str]:
    """The functions that some code defines, and the rest of it."""
    lines, found = code.splitlines(), []
    for node in reversed(ast.parse(code).body):
        if isinstance(node, ast.FunctionDef):
            span = slice(min([node.lineno, *(each.lineno for each in node.decorator_list)]) - 1, node.end_lineno)
            found.append("\n".join(lines[span]))
            del lines[span]
    return "\n\n".join(reversed(found)), re.sub(r"\n{3,}", "\n\n", "\n".join(lines)).strip()
