"""What the book needs beyond the model: charts as data, explorers, numbers in prose, and exercise checkers.

Nothing here draws, so all of it runs in a reader's browser.
"""

from maialab.charts.data import Axis, Bars, Lines, Series, Timeline
from maialab.course.prose import Prose

__all__ = ["Axis", "Bars", "Lines", "Prose", "Series", "Timeline"]
