"""The explorers of the chapter on other machines."""

from functools import cache

import numpy as np

from maialab import units
from maialab._support.errors import InputError
from maialab.charts.data import Axis, Bars, Lines, Series
from maialab.course.explorer import Explorer, ExplorerView, choice, slider
from maialab.course.figures import MODEL_TITLES
from maialab.hardware import load_system
from maialab.planning import Curve, frontier
from maialab.serving import Workload
from maialab.workloads import load_model

MACHINES = ("maia300", "gb300-nvl72", "tpu-8i", "trainium3", "groq-lpx", "cerebras-wse3")
_TITLES = {"llama-3.1-8b": "Llama-3.1-8B", "llama-3.1-70b": MODEL_TITLES["llama-3.1-70b"]}
_SPEEDS = np.geomspace(10, 20_000, 60)


@cache
def _curve(model: str, system: str, prompt: int) -> Curve | None:
    try:
        return frontier(model, system, Workload(prompt, 1000), weights="fp8", kv="fp8").curves[system]
    except InputError:
        return None


def cheapest(model: str, prompt: int, speed: int) -> ExplorerView:
    """What a million tokens cost on each machine, at one speed for a user."""
    curves = (_curve(model, system, prompt) for system in MACHINES)
    costs = np.array([float(curve.at(speed, "cost_per_million")) if curve else np.nan for curve in curves])
    titles = [load_system(system).title for system in MACHINES]
    labels = [units.show(cost, "USD", 2) if cost > 0 else "too slow" for cost in costs]
    axis = Axis("Dollars for a million output tokens", limits=None if np.isfinite(costs).any() else (0, 1))
    chart = Bars(axis, titles, {"": costs}, labels)
    note = "FP8 weights and caches, replies of 1,000 tokens, typical software and no draft tokens. Prices are assumed."
    if np.isnan(costs).all():
        problem = "No machine is that fast. Lower the speed, or take the smaller model."
        return ExplorerView(chart, {"Cheapest†": "none"}, note, problem=problem)
    return ExplorerView(chart, {"Cheapest†": titles[int(np.nanargmin(costs))]}, note)


def rent_or_read(sram: int, price: int, hbm_batch: int, context: int) -> ExplorerView:
    """The cost of a token where SRAM must hold its bytes, over that where HBM must read them."""
    model = load_model("llama-3.1-70b")
    cache_bytes = float(model.kv_bytes(context, "fp8"))
    # The SRAM machine gives as much room to caches as to weights.
    held = 2 * cache_bytes
    read = model.parameters / hbm_batch + cache_bytes
    even = price / 100 * load_system("maia300")["hbm.bandwidth"] / (sram * 1e6) * held / read
    series = [Series("SRAM alone, over HBM", _SPEEDS, even / _SPEEDS), Series("Level", _SPEEDS, 1, "dashed", "grey")]
    chart = Lines(
        Axis("Tokens per second for each user", log=True), Axis("Cost of a token, relative", True, (0.01, 1000)), series
    )
    note = "Llama-3.1-70B in FP8, against a Maia 300's bandwidth, counting only memory. Half of the SRAM holds caches."
    return ExplorerView(chart, {"SRAM is cheaper above": f"{units.number(units.rounded(even, 2))} tokens/s"}, note)


EXPLORERS = [
    Explorer(
        "rent-or-read",
        "The cost of a token on SRAM alone over that with HBM. It falls in a straight line as users get faster.",
        [
            slider("sram", "SRAM on a chip", [250, 500, 1000, 2000, 4000], default=500, unit=" MB"),
            slider("price", "Its price, over an HBM chip's", [5, 10, 25, 50, 100], default=25, unit="%"),
            slider("hbm_batch", "Batch on HBM", [1, 4, 16, 64, 256], default=64),
            slider("context", "Context", [500, 2000, 8000, 32_000, 128_000], default=8000),
        ],
        rent_or_read,
    ),
    Explorer(
        "cheapest-machine",
        "Bars for the cost of a million tokens on six machines. As the speed rises, those with HBM drop out.",
        [
            choice("model", "Model", _TITLES, "llama-3.1-70b"),
            choice("prompt", "Mean prompt", {500: "500", 2000: "2,000", 16_000: "16,000"}, 2000),
            slider("speed", "Tokens a second for a user", [20, 50, 100, 200, 400, 550, 700, 1000, 2000], default=100),
        ],
        cheapest,
    ),
]
