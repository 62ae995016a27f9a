"""Build the lecture decks or the book's PDF from the notebooks' stored outputs."""

import argparse
import os
import sys
from pathlib import Path

from . import ROOT, PrintingError, book, chapters, deck, pdf

LOCAL_SITE = "http://localhost:8000/"  # Where `make read` serves it.


def write_slides(folder: Path, site: str, *, sharp: bool = False) -> None:
    """Write a deck for each chapter, and a list of them."""
    title = book.settings()["title"]
    every = [chapters.read(path, sharp=sharp) for path in chapters.numbered()]
    folder.mkdir(parents=True, exist_ok=True)
    for renumbered in folder.glob("[0-9][0-9]-*.html"):
        renumbered.unlink()
    for chapter in every:
        (folder / f"{chapter.name}.html").write_text(deck.deck(chapter, title, site), encoding="utf-8")
    (folder / "index.html").write_text(deck.index(every, title), encoding="utf-8")
    print(f"The {len(every)} decks are listed in {folder / 'index.html'}")


def write_pdf(path: Path) -> None:
    """Print the book."""
    printed = pdf.make(pdf.find_browser(), book.contents())
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(printed)
    print(f"The book is in {path}")


def main(arguments: list[str] | None = None) -> None:
    """Build what the command line names."""
    parser = argparse.ArgumentParser(prog="python -m tools.printing", description=__doc__)
    parser.add_argument("what", choices=["slides", "pdf"])
    try:
        if parser.parse_args(arguments).what == "slides":
            write_slides(ROOT / "_build" / "slides", os.environ.get("BOOK_URL") or LOCAL_SITE, sharp=True)
        else:
            write_pdf(ROOT / "_build" / "book.pdf")
    except PrintingError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
