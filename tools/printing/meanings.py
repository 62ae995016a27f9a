"""What a formula's symbols and a section's terms mean, from the appendices."""

import re
from functools import cache

from . import ROOT, markup

_WORDS = r"\\(?:text\w*|math(?:rm|it|tt|sf)|operatorname|begin|end)\{[^}]*\}|\\\\(?:\[\w+\])?"
_LETTER = r"\\hat ?\\?[a-zA-Z]+|\\mathcal\{\w\}|\\[a-zA-Z]+|[a-zA-Z]"
_SUBSCRIPT = r"_(?:\{(?:[^{}]|\{[^{}]*\})*\}|\\text\{[^}]*\}|\\[a-zA-Z]+|\w)"
# Words and the exponential function come first, so that their letters are not taken for symbols.
_SYMBOL = re.compile(rf"{_WORDS}|e\^|({_LETTER})(\^\*|')?({_SUBSCRIPT})?")


def _rows(page: str) -> list[list[str]]:
    return markup.table_rows((ROOT / "chapters" / page).read_text(encoding="utf-8"))


def _spellings(latex: str) -> list[list[str]]:
    """Each symbol of a formula, with its subscript and without, spelled in one way."""
    found = [(letter + star + below, letter + star) for letter, star, below in _SYMBOL.findall(latex) if letter]
    return [[re.sub(r"\\text|[{} ]", "", each) for each in pair] for pair in found]


@cache
def _symbols() -> dict[str, tuple[str, str]]:
    return {
        spelling[0]: (names, meaning + (f" ({unit})" if unit and unit not in meaning.lower() else ""))
        for names, entry, unit, _ in _rows("symbols.md")
        for meaning in entry.split(". ")[:1]  # The rest is about other uses.
        for spelling in _spellings(names)
    }


def symbols(latex: str) -> list[tuple[str, str]]:
    """The entries of the table of symbols for a formula, in its order. An unlisted subscript gets its letter's."""
    known = _symbols()
    entries = (known.get(whole) or known.get(letter) for whole, letter in _spellings(latex))
    return list(dict.fromkeys(entry for entry in entries if entry))


def _key(term: str) -> str:
    return re.sub(r" \(.*\)", "", term).lower().rstrip(".").removesuffix("s")


@cache
def _glossary() -> dict[str, tuple[str, str]]:
    return {
        _key(term): (term, re.sub(r"\(\[(?=\d)", "([chapter ", meaning.partition(" See also")[0].rstrip(".")))
        for term, meaning, _ in _rows("glossary.md")
    }


def terms(markdown: str) -> list[tuple[str, str]]:
    """The glossary's entries for the terms that some text defines, which it has in bold."""
    entries = (_glossary().get(_key(bold)) for bold in re.findall(r"\*\*(.+?)\*\*", markdown))
    return list(dict.fromkeys(entry for entry in entries if entry))
