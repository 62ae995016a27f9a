"""Drawing and widgets: the only part of maialab that imports matplotlib or ipywidgets."""

from maialab.charts.plots import draw, save
from maialab.views.notebook import check, show
from maialab.views.widgets import explore

__all__ = ["check", "draw", "explore", "save", "show"]
