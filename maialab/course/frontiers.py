"""Charts of layout searches."""

from collections.abc import Mapping

from maialab.course.charts import Axis, Lines, Series
from maialab.planning import Plan


def frontier_chart(plans: Mapping[str, Plan], *, per_megawatt: bool = False) -> Lines:
    """Throughput against one user's speed, with a line for each plan."""
    series = [
        Series(
            name,
            [choice.tokens_per_s_per_user for choice in plan.frontier],
            [c.tokens_per_s_per_mw / 1e6 if per_megawatt else c.tokens_per_s_per_chip for c in plan.frontier],
            "line" if len(plan.frontier) > 1 else "points",
        )
        for name, plan in plans.items()
    ]
    throughput = "Million tokens per second per megawatt" if per_megawatt else "Tokens per second per chip"
    return Lines(Axis("Tokens per second for one user"), Axis(throughput), series)
