"""Drawing and widgets: diagrams, and the notebook's face of charts, explorers and exercises."""

from maialab.charts.plots import draw, save
from maialab.views.notebook import check, show
from maialab.views.widgets import explore

__all__ = ["check", "draw", "explore", "save", "show"]
