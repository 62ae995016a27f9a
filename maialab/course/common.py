"""What the chapters' figures and explorers share, so that one thing has one colour and one name throughout."""

from collections.abc import Mapping

import numpy as np

from maialab import units
from maialab.course.charts import Axis, Bars
from maialab.inference import Step

MAIA_COLORS = {"maia100": "grey", "maia200": "orange", "maia300": "blue"}

MODEL_TITLES = {
    "llama-3.1-70b": "Llama-3.1-70B",
    "deepseek-v3": "DeepSeek-V3",
    "gpt-oss-120b": "gpt-oss-120b",
    "qwen3-next-80b-a3b": "Qwen3-Next-80B",
}

# Each part of a bar: its colour, and the entries of a step's breakdown that it takes in.
TIME_PARTS = {
    "Reading weights": ("blue", ("weights",)),
    "Reading the KV cache": ("orange", ("kv",)),
    "Arithmetic": ("green", ("tensor", "vector")),
    "Network": ("pink", ("network", "pipeline")),
    "Software overhead": ("grey", ("launch", "host", "activations")),
    "Power limit": ("red", ("power",)),
}


def time_bars(steps: Mapping[str, Step]) -> Bars:
    """Where the time goes in each of some single-point steps. Parts too small to see are left out of the key."""
    parts = {
        name: np.nan_to_num([sum(step.breakdown[key] for key in keys) * 1e3 for step in steps.values()])
        for name, (_, keys) in TIME_PARTS.items()
    }
    longest = np.sum(list(parts.values()), axis=0).max()
    return Bars(
        Axis("Time per step (ms)"),
        list(steps),
        {name: times for name, times in parts.items() if times.max() >= longest / 300},
        [f"{units.number(s.time * 1e3)} ms" if s.fits else f"does not fit ({s.reason})" for s in steps.values()],
        {name: color for name, (color, _) in TIME_PARTS.items()},
    )


def bytes_read(step: Step) -> dict[str, float]:
    """The HBM traffic of a single-point step on its fullest chip, by what it carries."""
    operations = step.operations
    experts = operations["experts"].weight_bytes
    return {
        "Dense weights": sum(operation.weight_bytes for operation in operations.values()) - experts,
        "Routed experts": experts,
        "KV cache": sum(operation.kv_bytes for operation in operations.values()),
    }


def byte_bars(steps: Mapping[str, Step]) -> Bars:
    """The bytes that each of some single-point steps moves."""
    counts = [bytes_read(step) for step in steps.values()]
    return Bars(
        Axis("Bytes moved in one step (GB)"),
        list(steps),
        {name: [count[name] / 1e9 for count in counts] for name in counts[0]},
        [f"{units.number(sum(count.values()) / 1e9)} GB" for count in counts],
        {"Dense weights": "blue", "Routed experts": "green", "KV cache": "orange"},
    )
