"""What a mechanism is worth: the same two decode steps on Maia 300, with some of its figures changed."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from maialab._support.tables import Table
from maialab.hardware import load_system
from maialab.inference import decode_step

TPOT = 5e-3
CASES: Mapping[str, Mapping[str, Any]] = {
    "Llama": {"model": "llama-3.1-70b", "batch": 64, "context": 8192, "tp": 4},
    "DeepSeek": {"model": "deepseek-v3.2", "batch": 1024, "context": 32768, "tp": 32, "ep": 32, "attention_dp": 32},
}


class Ablation(NamedTuple):
    """A case's step at its own batch, and its most tokens a second for each megawatt at any batch within `TPOT`."""

    time: float
    tokens_per_s_per_mw: float


def ablate(case: str, changes: Mapping[str, Any]) -> Ablation:
    """One of `CASES` in FP8, under ideal software."""
    options = {**CASES[case], "weights": "fp8", "kv": "fp8", "software": "ideal"}
    step = decode_step(system=load_system("maia300").replace(changes), **options)
    sweep = step.with_counts(batch=np.arange(1, 4 * options["batch"] + 1))
    return Ablation(float(step.time), float(np.where(sweep.time <= TPOT, sweep.tokens_per_s_per_mw, 0.0).max()))


def ablation_table(changes: Mapping[str, Mapping[str, Any]]) -> Table:
    """Both cases on Maia 300 as it is, and then with each named change to its figures.

    >>> ablation_table({"No placement": {"numa.placement": False}}).rows[1][0]
    'No placement'
    """
    header = ["Maia 300", *(f"{case}: {what}" for case in CASES for what in ("step (ms)", "M tokens/s per MW"))]
    rows = []
    for name, change in {"As it is": {}, **changes}.items():
        row = [name]
        for case in CASES:
            time, rate = ablate(case, change)
            row += [f"{time * 1e3:.2f}", f"{rate / 1e6:.2f}" if rate else "too slow"]
        rows.append(row)
    return Table(header, rows)
