"""The book's Markdown as HTML that needs no script: formulas become MathML, and code is coloured."""

import re
from collections.abc import Callable
from functools import cache
from html import escape
from typing import Any

from latex2mathml.converter import convert
from markdown_it import MarkdownIt
from mdit_py_plugins.dollarmath import dollarmath_plugin
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer

from . import asset

_SENTENCE_END = re.compile(r"(?<=[.?!])(?:\*\*|[)”])?\s+(?=[A-Z0-9$*`“(\[]|[a-z][A-Z])")
_LINK = re.compile(r'<a href="([^"]*)"[^>]*>(.*?)</a>', re.DOTALL)
_UNBROKEN = r'<span class="unbroken">\1\2</span>'
_OPENS, _CLOSES = ("{", r"\left", r"\begin"), ("}", r"\right", r"\end")


def _split(latex: str, separator: str) -> list[str]:
    """A formula's parts between separators that are outside every group."""
    parts, depth = [""], 0
    for token in re.findall(r"\\[a-zA-Z]+|\\.|.", latex, re.DOTALL):
        depth += (token in _OPENS) - (token in _CLOSES)
        if token == separator and not depth:
            parts.append("")
        else:
            parts[-1] += token
    return [part for part in parts if part.strip()]


@cache
def _mathml(latex: str, display: str) -> str:
    # The converter does not know `aligned`, leaves no room after `\ln`, and sizes a pair of brackets unevenly.
    latex = latex.replace(r"\begin{aligned}", r"\begin{array}{rl}").replace(r"\end{aligned}", r"\end{array}")
    latex = re.sub(r"\\(ln|log|exp)(?![a-z])(?! ?[_(^]|\\left)", r"\\\1\\,", latex)
    latex = re.sub(r"\\[Bb]igg?([lr])\b", lambda size: r"\left" if size[1] == "l" else r"\right", latex)
    mathml = convert(latex, display=display).replace(' xmlns="http://www.w3.org/1998/Math/MathML"', "")
    mathml = re.sub(r"<(m[io])>&#x02032;", r'<\1 class="prime">&#x02032;', mathml)
    return mathml.replace("<mo>&#x0002F;</mo>", '<mo lspace="0" rspace="0">/</mo>')


def equation(latex: str) -> str:
    """A displayed formula. MathML never wraps, so the parts between wide spaces are set one by one, and those may."""
    lines = _split(re.sub(r"\\(begin|end)\{gathered\}|(?<=\\\\)\[\w+\]", "", latex), "\\\\")
    rows = ("".join(_mathml(part, "block") for part in _split(line, r"\qquad")) for line in lines)
    return '<div class="equation">' + "".join(f"<div>{row}</div>" for row in rows) + "</div>"


def code(source: str, language: str = "python") -> str:
    """A block of code."""
    text = highlight(source, PythonLexer(), HtmlFormatter(nowrap=True)) if language == "python" else escape(source)
    return f'<pre class="code">{text.rstrip()}</pre>'


def _formula(latex: str, options: dict[str, Any]) -> str:
    return equation(latex) if options["display_mode"] else _mathml(latex, "inline")


_PARSER = MarkdownIt("commonmark", {"highlight": lambda source, language, _: code(source, language)}).enable("table")
_PARSER.use(dollarmath_plugin, renderer=_formula)


def _unbroken(page: str) -> str:
    """HTML in which no line can end between a formula and its punctuation."""
    return re.sub(r'<span class="math inline">((?:(?!</span>).)*)</span>([.,:;?]+)', _UNBROKEN, page)


def html(text: str) -> str:
    """Markdown as HTML."""
    return _unbroken(_PARSER.render(text))


def inline(text: str) -> str:
    """One paragraph of Markdown as HTML, with no element around it."""
    return _unbroken(_PARSER.renderInline(text))


def pieces(text: str) -> list[tuple[str, str]]:
    """The kind and the source of each outermost piece of some Markdown, such as a paragraph or a table."""
    lines = text.split("\n")
    return [
        (token.type.removesuffix("_open"), "\n".join(lines[token.map[0] : token.map[1]]).strip())
        for token in _PARSER.parse(text)
        if token.level == 0 and token.map
    ]


def sentences(text: str) -> list[str]:
    """A paragraph's sentences. None ends inside a formula, brackets, code or bold text."""
    found, start = [], 0
    for end in _SENTENCE_END.finditer(text):
        sentence = text[start : end.end()]
        bare = sentence.replace(r"\$", "")
        is_open = any(bare.count(left) > bare.count(right) for left, right in ("[]", "()"))
        if not is_open and not any(bare.count(mark) % 2 for mark in ("**", "$", "`")):
            found.append(sentence.strip())
            start = end.end()
    return [*found, text[start:].strip()]


def table_rows(text: str) -> list[list[str]]:
    """The cells of the rows of a page's one table, without its header."""
    lines = [line for line in text.splitlines() if line.startswith("|")][2:]
    return [[cell.strip() for cell in re.split(r"(?<!\\)\|", line)[1:-1]] for line in lines]


def relinked(page: str, address: Callable[[str], str | None]) -> str:
    """HTML with its relative links sent to `address(link)`, or made plain text where that is None."""

    def replace(link: re.Match[str]) -> str:
        target = link[1] if re.match(r"[a-z]+:", link[1]) else address(link[1])
        return f'<a href="{target}">{link[2]}</a>' if target else link[2]

    return _LINK.sub(replace, page)


def document(title: str, style: str, body: str) -> str:
    """A whole page, with the style that the decks and the book share, and then its own."""
    colours = HtmlFormatter(style="default").get_token_style_defs(".code")
    styles = "\n".join([asset("common.css"), *colours, style])
    head = f'<meta charset="utf-8"><title>{escape(title)}</title><link rel="icon" href="data:,"><style>{styles}</style>'
    return f'<!doctype html>\n<html lang="en"><head>{head}</head><body>\n{body}\n</body></html>\n'
