"""A notebook as a list of blocks, from which both a deck and the book's pages are made."""

import base64
import json
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from html import escape
from pathlib import Path
from typing import Any

from maialab.charts import plots

from . import ROOT, PrintingError, markup

BOOK_MIME = "application/vnd.maialab+json"
# These mark the numbers that the refresh keeps true. The daggers are in their text.
_SPAN = re.compile(r"</?span[^>]*>")
_FOLD = re.compile(r"</?details[^>]*>|<summary>.*?</summary>")
_KINDS = {"math_block": "equation", "bullet_list": "list", "ordered_list": "list"}


@dataclass(frozen=True)
class Frame:
    """A picture or a table as HTML, with its width over its height, and what an animation says of it."""

    html: str
    aspect: float | None = None  # A table has none.
    said: str = ""


@dataclass
class Block:
    """A part of a chapter.

    Markdown gives a heading, paragraph, list, table, equation, takeaway or other. Tagged cells give a figure, explorer,
    notice, exercise or solution. The rest is code.
    """

    kind: str
    text: str = ""  # Markdown, but LaTeX for an equation. A figure's is its caption, and an explorer's its name.
    code: str = ""
    frames: list[Frame] = field(default_factory=list)

    def html(self) -> str:
        """Running text or code, as it is read on a page."""
        if self.kind == "equation":
            return markup.equation(self.text)
        if self.kind == "code":
            return markup.code(self.code) + "".join(frame.html for frame in self.frames)
        return markup.html(self.text)


@dataclass(frozen=True)
class Chapter:
    """A notebook's file name without its ending, its title, and what follows that."""

    name: str
    title: str
    blocks: list[Block]


def numbered() -> list[Path]:
    """The chapters' notebooks, in order."""
    return sorted(ROOT.glob("chapters/[0-9][0-9]-*.ipynb"))


def read(path: Path, *, sharp: bool = False) -> Chapter:
    """A notebook, or a page of Markdown. If `sharp`, its charts are drawn again as vectors, which takes a second."""
    text = path.read_text(encoding="utf-8")
    title, *blocks = _blocks(json.loads(text)["cells"], path.name, sharp) if path.suffix == ".ipynb" else _prose(text)
    return Chapter(path.stem, title.text.lstrip("# "), blocks)


def _blocks(cells: list[dict[str, Any]], name: str, sharp: bool) -> list[Block]:
    blocks: list[Block] = []
    for cell in cells:
        tag, source = next(iter(cell["metadata"].get("tags", [])), ""), "".join(cell["source"])
        if tag == "install":
            continue
        if cell["cell_type"] == "markdown":
            text = _SPAN.sub("", source)
            if tag == "caption":
                blocks[-1].text = text
            elif tag in ("notice", "exercise", "solution"):
                blocks.append(Block(tag, _FOLD.sub("", text).strip()))
            else:
                blocks += _prose(text)
        elif tag == "exercise":
            blocks[-1].code = source
        else:
            frames = [frame for output in cell["outputs"] for frame in _frames(output, sharp)]
            kind = tag if tag in ("figure", "explorer") else "code"
            if kind != "code" and not frames:
                raise PrintingError(f"{name} has a cell tagged {kind} with no stored output. Run `make refresh`.")
            explorer = cell["outputs"][-1]["data"][BOOK_MIME]["explorer"] if kind == "explorer" else ""
            blocks.append(Block(kind, explorer, source, frames))
    return blocks


def _prose(markdown: str) -> Iterator[Block]:
    for kind, text in markup.pieces(markdown):
        kind = "takeaway" if text.startswith("> **Takeaway.**") else _KINDS.get(kind, kind)
        if kind == "equation":
            text = text.strip("$").strip()
        yield Block(
            kind if kind in ("heading", "paragraph", "list", "table", "equation", "takeaway") else "other", text
        )


def _frames(output: dict[str, Any], sharp: bool) -> list[Frame]:
    data = output.get("data", {})
    if "text/html" in data and BOOK_MIME not in data:
        return [Frame("".join(data["text/html"]))]
    if BOOK_MIME not in data:
        text = "".join(output.get("text") or data.get("text/plain", "")).rstrip()
        return [Frame(f'<pre class="output">{escape(text)}</pre>')] if text else []
    alt = escape(data[BOOK_MIME]["alt"])
    match picture := json.loads(data[BOOK_MIME].get("picture", "{}")):
        case {"kind": "diagram", "svg": svg}:
            return [_drawing(svg, alt)]
        case {"kind": "animation", "frames": frames}:
            return [_drawing(svg, alt, said) for svg, said in frames]
    image = "".join(data["image/png"]).strip()
    width, height = struct.unpack(">II", base64.b64decode(image[:32])[16:24])
    source = f"png;base64,{image}"
    if sharp and picture:
        source = f"svg+xml;base64,{base64.b64encode(plots.svg(picture).encode()).decode()}"
    return [Frame(f'<div class="picture"><img alt="{alt}" src="data:image/{source}"></div>', width / height)]


def _drawing(svg: str, alt: str, said: str = "") -> Frame:
    width, height = map(float, re.findall(r"viewBox='\S+ \S+ (\S+) ([^']+)'", svg)[0])
    return Frame(f'<div class="picture" role="img" aria-label="{alt}">{svg}</div>', width / height, escape(said))
