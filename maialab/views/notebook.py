"""Figures and verdicts as notebook outputs.

An output holds a PNG for any viewer, the figure's key numbers as text for the notebook tests to compare,
and a record under `BOOK_MIME` from which the site builds its own version.
"""

import base64
from typing import Any

from IPython.display import display
from matplotlib.figure import Figure

from maialab._support.names import printable_lines
from maialab.charts.data import Chart
from maialab.charts.plots import draw, png
from maialab.course import exercises
from maialab.course.exercises.verdict import StudentAnswer
from maialab.views.diagrams import Diagram

BOOK_MIME = "application/vnd.maialab+json"
SHOWN_WIDTH = 720  # pixels


def bundle(figure: Figure, summary: str, record: dict[str, str]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The data and metadata of a figure's output."""
    text = printable_lines(summary)
    data = {"image/png": base64.b64encode(png(figure)).decode(), "text/plain": text, BOOK_MIME: record}
    return data, {"image/png": {"width": SHOWN_WIDTH, "alt": record["alt"]}}


def show(picture: Chart | Diagram, *, alt: str) -> None:
    """Display a chart or a diagram. `alt` describes it for readers who cannot see it."""
    figure = picture.figure if isinstance(picture, Diagram) else draw(picture)
    data, metadata = bundle(figure, picture.summary(), {"alt": alt})
    display(data, metadata=metadata, raw=True)


def check(exercise: str, answer: StudentAnswer) -> None:
    """Say whether an answer to an exercise is right, and if not, what seems to be wrong."""
    verdict = exercises.check(exercise, answer)
    print(verdict)
    if verdict.chart:
        show(verdict.chart, alt=f"A chart of the answer. {verdict.message}")
