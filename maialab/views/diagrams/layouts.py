"""A diagram of what each chip holds under a layout."""

from collections.abc import Container, Mapping, Sequence

from maialab.views.diagrams.canvas import Diagram, Point
from maialab.workloads.layout import Layout

REQUESTS = "ABCD"
EXPERTS = "1234"


def layouts(cases: Mapping[str, Mapping[str, int]], chips: int = 4) -> Diagram:
    """A small model with latent attention under some named degrees. A chip holds the filled part of each strip."""
    diagram = Diagram(5 + 19 * len(cases))
    width = 78 / chips
    for chip in range(chips):
        diagram.text(21 + (chip + 0.5) * width, 3, f"Chip {chip + 1}", weight="bold")
    for row, (title, degrees) in enumerate(cases.items()):
        layout = Layout(**{"tp": chips, "pp": 1, "ep": 1, "attention_dp": 1, "cp": 1, **degrees})
        heads = int(layout.head_chips)
        serving = int(layout.request_chips)
        sharing = int(layout.expert_chips)
        y = 7 + 19 * row
        diagram.text(1, y, title, "left", weight="bold")
        for offset, label in ((4, "Attention weights"), (8.5, "Requests' caches"), (13, "Experts")):
            diagram.text(20, y + offset, label, "right", size=9.5)
        for chip in range(chips):
            x = 22 + chip * width
            inner = width - 2
            requests = REQUESTS[chip // serving :: int(layout.attention_dp)]
            experts = EXPERTS[chip // sharing :: int(layout.ep)]
            _strip(diagram, (x, y + 2.5), inner, "blue", " ", " ", (chip % heads, heads))
            _strip(
                diagram, (x, y + 7), inner, "orange", REQUESTS, requests, (chip % serving // heads, serving // heads)
            )
            _strip(diagram, (x, y + 11.5), inner, "green", EXPERTS, experts, (chip % sharing, sharing))
    return diagram


def _strip(
    diagram: Diagram,
    corner: Point,
    width: float,
    color: str,
    names: Sequence[str],
    held: Container[str],
    part: tuple[int, int],
) -> None:
    """A row of named things. Of those that are `held`, one `part` (which, of how many) is filled."""
    x, y = corner
    each = width / len(names)
    for index, name in enumerate(names):
        left = x + index * each
        size = each - 0.4
        if name in held:
            diagram.patch(left + size * part[0] / part[1], y, size / part[1], 3.2, color, 0.5, edge=False)
        diagram.frame(left, y, size, 3.2, color, solid=True)
        diagram.text(left + size / 2, y + 1.7, name, size=8.5)
