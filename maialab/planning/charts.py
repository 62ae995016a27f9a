"""Charts of layout searches."""

from collections.abc import Mapping

from maialab.charts.data import Axis, Lines, Series
from maialab.planning.layouts import Plan


def frontier_chart(plans: Mapping[str, Plan]) -> Lines:
    """Throughput against one user's speed, with a line for each plan."""
    series = [
        Series(
            name,
            [choice.tokens_per_s_per_user for choice in plan.frontier],
            [choice.tokens_per_s_per_chip for choice in plan.frontier],
            "line" if len(plan.frontier) > 1 else "points",
        )
        for name, plan in plans.items()
    ]
    return Lines(Axis("Tokens per second for one user"), Axis("Tokens per second per chip"), series)
