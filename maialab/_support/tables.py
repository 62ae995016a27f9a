"""A small table of text that reads well in a terminal and in a notebook."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape
from typing import Any

from maialab._support.names import printable


@dataclass(frozen=True, repr=False)
class Table:
    """Rows of text under a header. Cells stay text wherever they are shown.

    >>> Table(["Chip", "Ports"], [["A", "12"], ["B", "28"]])
    Chip  Ports
    A     12
    B     28
    """

    header: Sequence[str]
    rows: Sequence[Sequence[str]]

    def __repr__(self) -> str:
        lines = [[printable(cell) for cell in line] for line in (self.header, *self.rows)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)

    def _repr_html_(self) -> str:
        def row(tag: str, cells: Sequence[str]) -> str:
            return "<tr>" + "".join(f"<{tag}>{_html(cell)}</{tag}>" for cell in cells) + "</tr>"

        body = "".join(row("td", cells) for cells in self.rows)
        return f'<table class="maia-table"><thead>{row("th", self.header)}</thead><tbody>{body}</tbody></table>'


def _html(cell: str) -> str:
    text = escape(printable(cell))
    # A notebook's MathJax would take such text for a formula.
    mathlike = text.count("$") > 1 or "\\" in text
    return f'<span class="tex2jax_ignore mathjax_ignore">{text}</span>' if mathlike else text


def data_frame(data: Mapping[str, Any] | Sequence[Mapping[str, Any]], columns: Sequence[str] | None = None) -> Any:
    """A pandas DataFrame of some columns, or of some rows."""
    import pandas

    return pandas.DataFrame(data, columns=columns)
