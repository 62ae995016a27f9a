"""A notebook as the site shows it. docs/writing.md describes the cell tags."""

import json
from html import escape
from itertools import groupby
from typing import Any

from maialab.course.exercises.verdict import RUN_AGAIN
from maialab.course.explorers import get_explorer
from maialab.views.notebook import BOOK_MIME, SHOWN_WIDTH

Cell = dict[str, Any]

STILL_NOTE = (
    "This explorer is a still figure, because the site was built without npm or without a network. "
    "It is live in the notebook."
)

# The markup around a run of cells with one of these roles.
_WRAPPERS = {
    "figure": ('<figure class="maia-figure">', "</figure>"),
    "exercise": ('<div class="maia-exercise">', "</div>"),
    # A solution's first cell opens its own <details>, so that it is folded in a notebook too.
    "solution": ("", "</details>"),
}


def for_site(notebook: dict[str, Any], *, live: bool) -> dict[str, Any]:
    """The notebook with its tags and figure outputs turned into HTML."""
    cells: list[Cell] = []
    shown = [cell for cell in notebook["cells"] if not {"checks", "install"} & set(_tags(cell))]
    for role, run in groupby(shown, key=_role):
        opening, closing = _WRAPPERS.get(role, ("", ""))
        cells += [_markdown(opening), *(_converted(cell, live) for cell in run), _markdown(closing)]
    cells = [cell | {"id": f"cell-{index}"} for index, cell in enumerate(cells) if cell["source"]]
    return notebook | {"cells": cells}


def _tags(cell: Cell) -> list[str]:
    return list(cell["metadata"].get("tags", []))


def _role(cell: Cell) -> str:
    tags = ["figure" if tag == "caption" else tag for tag in _tags(cell)]
    return next((tag for tag in tags if tag in _WRAPPERS), "")


def _markdown(text: str) -> Cell:
    return {"cell_type": "markdown", "metadata": {}, "source": text}


def _converted(cell: Cell, live: bool) -> Cell:
    tags = _tags(cell)
    source = "".join(cell["source"])
    if cell["cell_type"] == "markdown":
        if "caption" in tags:
            source = f"<figcaption>\n\n{source}\n\n</figcaption>"
        return _markdown(source.removesuffix("</details>") if "solution" in tags else source)
    outputs = _printed(cell["outputs"]) if "exercise" in tags else [_output(each, live) for each in cell["outputs"]]
    tags += ["hide-input"] * ("figure" in tags) + ["remove-input"] * ("explorer" in tags)
    prompts = {"code_prompt_show": "Show the code", "code_prompt_hide": "Hide the code"}
    return cell | {"outputs": outputs, "metadata": {"tags": tags, "mystnb": prompts}}


def _printed(outputs: list[Cell]) -> list[Cell]:
    """What a starter cell prints, less its call to run it again, which means nothing on a page that cannot."""
    lines = "".join("".join(output.get("text", "")) for output in outputs).splitlines(keepends=True)
    text = "".join(line for line in lines if RUN_AGAIN not in line)
    return [{"output_type": "stream", "name": "stdout", "text": text}] if text.strip() else []


def _output(output: Cell, live: bool) -> Cell:
    record = output.get("data", {}).get(BOOK_MIME)
    if record is None:
        return output
    picture = "".join(output["data"]["image/png"]).strip()
    html = f'<img class="maia-image" width="{SHOWN_WIDTH}" alt="{escape(record["alt"])}" '
    html += f'src="data:image/png;base64,{picture}">'
    if "explorer" in record and live:
        definition = json.dumps(get_explorer(record["explorer"]).to_dict()).replace("<", "\\u003c")
        html = (
            f'<div id="explorer-{escape(record["explorer"])}"></div>'
            f'<maia-explorer name="{escape(record["explorer"])}"><script type="application/json">{definition}</script>'
            f'{html}<p class="maia-status">This is a still figure until the page\'s scripts run.</p></maia-explorer>'
        )
    elif "explorer" in record:
        html = f'<div class="maia-still">{html}<p class="maia-status">{STILL_NOTE}</p></div>'
    else:
        html = f'<div class="maia-scroll">{html}</div><label class="maia-zoom"><input type="checkbox"> Enlarge</label>'
    return {"output_type": "display_data", "metadata": {}, "data": {"text/html": html}}
