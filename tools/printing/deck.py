"""A lecture as one HTML file, with its pictures, style, script and notes inside."""

import posixpath
import re
from html import escape

from . import asset, markup, timing
from .chapters import Chapter
from .lecture import Part, lecture
from .slides import Slide

_KEYS = "→ and ← step. N shows the notes, S opens them in a window of their own, and F fills the screen."
_CUES = {
    "prediction": "Have everyone write a prediction down. Take a few aloud, and only then step on to the explorer.",
    "exercise": "Let pairs work on paper. The solution, which is on the next slide:",
}


def deck(chapter: Chapter, book: str, site: str) -> str:
    """The page of a chapter's deck. Its links lead to the book at the address `site`."""
    parts = lecture(chapter, book)
    slides = [slide for part in parts for slide in part.slides]
    seconds = timing.durations(slides)
    pages = []
    for n, slide in enumerate(slides):
        notes = _notes(slide, sum(seconds[:n]), seconds[n]) + (_plan(parts, seconds) if n == 0 else "")
        pages += [_page(slide, step, chapter.title, n + 1, notes * (step == 0)) for step in range(len(slide.steps))]
    body = markup.relinked("\n".join(pages), lambda link: _on_site(site, chapter.name, link))
    script = f'<aside id="notes"></aside><script>{asset("deck.js")}</script>'
    return markup.document(chapter.title, asset("deck.css"), f"<main>{body}</main>{script}")


def index(chapters: list[Chapter], book: str) -> str:
    """A page that lists the decks."""
    links = "".join(f'<p><a href="{each.name}.html">{markup.inline(each.title)}</a></p>' for each in chapters)
    style = "body { max-width: 44em; margin: 2em auto; padding: 0 1em; } p { margin: 0.5em 0; }"
    return markup.document(f"{book}: lectures", style, f"<h1>{escape(book)}: lectures</h1><p>{_KEYS}</p>{links}")


def _on_site(site: str, chapter: str, link: str) -> str | None:
    path, mark, fragment = link.partition("#")
    page, found = re.subn(r"\.(ipynb|md|html)$", ".html", posixpath.normpath(f"chapters/{path or chapter + '.md'}"))
    return f"{escape(site.rstrip('/'))}/{page}{mark}{fragment}" if found else None


def _page(slide: Slide, step: int, chapter: str, number: int, notes: str) -> str:
    header = "" if slide.kind in ("opening", "section") else f"<h2>{markup.inline(slide.title)}</h2>"
    body = slide.steps[step]
    dagger = "† rests on an assumption" * ("†" in body)
    place = f"{number} ({step + 1}/{len(slide.steps)})" if len(slide.steps) > 1 else number
    footer = f"<footer><span>{markup.inline(chapter)}</span><span>{dagger}</span><span>{place}</span></footer>"
    aside = notes and f'<aside class="notes">{notes}</aside>'
    return f'<section class="slide {slide.kind}">{header}<div class="body">{body}</div>{footer}</section>{aside}'


def _notes(slide: Slide, start: int, seconds: int) -> str:
    when = f"From {timing.clock(start)} to {timing.clock(start + seconds)}"
    cue = f'<p class="cue">{_CUES[slide.kind]}</p>' if slide.kind in _CUES else ""
    return f'<p class="when" data-seconds="{seconds}">{when}</p>{cue}' + "".join(each.html() for each in slide.notes)


def _plan(parts: list[Part], seconds: list[int]) -> str:
    rows, first = [], 0
    for part in parts:
        last = first + len(part.slides)
        start, length = timing.clock(sum(seconds[:first])), timing.clock(sum(seconds[first:last]))
        rows.append(f"| {start} | {part.title} | {first + 1} | {length} |")
        first = last
    total = f"| {timing.clock(sum(seconds))} | The end | | |"
    return markup.html("\n".join([_KEYS, "", "| At | Part | Slide | For |", "|---|---|---|---|", *rows, total]))
