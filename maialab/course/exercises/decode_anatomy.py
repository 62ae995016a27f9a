"""The checkers of chapter 2."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from maialab.course.exercises.verdict import StudentAnswer, Verdict, as_settings, judge_function, judge_number
from maialab.course.figures import bytes_read, time_bars
from maialab.hardware import load_system
from maialab.inference import REASONS, Step, decode_step
from maialab.units import Counts, show
from maialab.workloads import load_model
from maialab.workloads.blocks import Attention, Experts, ModelBlock

# The briefs of exercises 2.2, 2.3, 2.5 and 2.6.
CONTEXT = 8192
COVERAGE = 0.9
CLAIM_BATCH = 64
PLAN_CHIPS = 16
PLAN_BATCH = 16
PLAN_CONTEXT = 131072
MARGIN = 0.1

B = TypeVar("B", bound=ModelBlock)


def _block(model: str, kind: type[B]) -> B:
    return next(block for block in load_model(model).blocks if isinstance(block, kind))


def cache_per_token(answer: StudentAnswer) -> Verdict:
    """Qwen3-32B's cache bytes per token in BF16."""
    model = load_model("qwen3-32b")
    attention = _block("qwen3-32b", Attention)
    size = model.kv_bytes(1)
    mistakes = {
        "That counts the query heads. Only keys and values are cached.": size * attention.heads / attention.kv_heads,
        "That takes the head size as hidden width over heads. This model states its own.": (
            size * model.hidden / attention.heads / attention.head_size
        ),
        "A factor of two is missing: there is a key and a value, and each number takes two bytes.": size / 2,
        "That is one layer's share. Every layer has its own cache.": size / len(model.layers),
    }
    return judge_number(
        answer, size, 0.005, mistakes, "That is not far below Llama-3.1-70B, which has twice the weights."
    )


def without_grouping(answer: StudentAnswer) -> Verdict:
    """The largest batch of Llama-3.1-70B on one Maia 300, had every query head its own key and value."""
    model = load_model("llama-3.1-70b")
    attention = _block("llama-3.1-70b", Attention)
    capacity = load_system("maia300")["hbm.capacity"]
    grouped = model.kv_bytes(CONTEXT, "fp8")
    cache = grouped * attention.heads / attention.kv_heads
    mistakes = {
        "That is the answer with grouping. Each query head now has its own key and value.": (
            capacity - model.parameters
        )
        // grouped,
        "That gives the caches the whole memory. The weights are there too.": capacity // cache,
        "That is for a cache in BF16. This one takes a byte per value.": (capacity - model.parameters) // (2 * cache),
    }
    return judge_number(
        answer, (capacity - model.parameters) // cache, 0, mistakes, "Grouping is what makes batching possible."
    )


def most_experts(answer: StudentAnswer) -> Verdict:
    """The smallest batch that touches most of DeepSeek-V3's experts."""
    layer = _block("deepseek-v3", Experts)
    batch = math.ceil(math.log(1 - COVERAGE) / math.log(1 - layer.chosen / layer.count))
    mistakes = {
        "That assumes that no two tokens pick the same expert.": math.ceil(COVERAGE * layer.count / layer.chosen),
        "That lets each token pick one expert. It picks several.": math.ceil(
            math.log(1 - COVERAGE) / math.log(1 - 1 / layer.count)
        ),
        "That falls just short. Round up.": batch - 1,
    }
    return judge_number(answer, batch, 0, mistakes, "At that batch, sparsity has almost stopped saving bytes.")


def _cache_bytes(context: int, windows: Sequence[int | None], entry: int) -> int:
    return entry * sum(min(context, window or context) for window in windows)


def windowed_cache(answer: StudentAnswer) -> Verdict:
    """A function for the cache of a model with windowed layers."""
    cases: list[tuple[dict[str, Any], str]] = [
        (
            {"context": 1000, "windows": [None, None, None], "entry": 64},
            "A layer with no window keeps every token, at `entry` bytes each.",
        ),
        (
            {"context": 1000, "windows": [128, None], "entry": 64},
            "A windowed layer keeps its window: no more, but not nothing.",
        ),
        (
            {"context": 100, "windows": [128, None], "entry": 64},
            "A window that is not yet full holds only the context.",
        ),
        (
            {"context": 700, "windows": [128, 512, 4096, None], "entry": 10},
            "Each layer has a window of its own.",
        ),
    ]
    return judge_function(answer, _cache_bytes, cases, "It handles full, windowed and half-filled layers.")


def lay_out(ep: Counts, attention_dp: Counts, cp: Counts) -> Step:
    """The step of exercise 2.5."""
    return decode_step(
        "deepseek-v3",
        "maia300",
        PLAN_BATCH,
        PLAN_CONTEXT,
        tp=PLAN_CHIPS,
        ep=ep,
        attention_dp=attention_dp,
        cp=cp,
        weights="fp8",
        kv="fp8",
        software="ideal",
    )


def time_budget() -> float:
    """The budget of exercise 2.5 in seconds: a little over the best layout's time, rounded up to 0.1 ms."""
    degrees = np.arange(1, PLAN_CHIPS + 1)
    best = np.nanmin(lay_out(degrees, degrees[:, None], degrees[:, None, None]).time)
    return math.ceil(best * (1 + MARGIN) * 1e4) / 1e4


def fast_layout(answer: StudentAnswer) -> Verdict:
    """A layout of DeepSeek-V3 that meets a time budget."""
    step = lay_out(**as_settings(answer, ("ep", "attention_dp", "cp")))
    budget = time_budget()
    if not step.fits:
        return Verdict(False, f"It is impossible with tp = {PLAN_CHIPS}: {REASONS[step.reason]}.")
    message = f"A step takes {show(step.time, 's', 4)}, against a budget of {show(budget, 's')}."
    if step.time > budget:
        message += (
            " Every chip still reads too much of the cache."
            if step.kv_bytes_per_chip > step.model.kv_bytes(PLAN_CONTEXT, "fp8") * PLAN_BATCH / 8
            else " The cache is well divided. But each cut adds exchanges, and whole experts fall unevenly."
        )
    return Verdict(bool(step.time <= budget), message, time_bars({"Your layout": step}))


def active_parameters(answer: StudentAnswer) -> Verdict:
    """The weights that DeepSeek-V3 reads at a serving batch, over those of a dense model of its active size."""
    model = load_model("deepseek-v3")
    read = bytes_read(decode_step(model, "maia300", CLAIM_BATCH, 0, weights="fp8", software="ideal"))
    mistakes = {
        "That holds for one token. Different tokens pick different experts.": 1.0,
        "That reads every expert. At this batch some are still untouched.": model.parameters / model.active_parameters,
    }
    ratio = (read["Dense weights"] + read["Routed experts"]) / model.active_parameters
    return judge_number(answer, ratio, 0.05, mistakes, "The claim holds for arithmetic, and fails for bytes.")


CHECKERS: dict[str, Callable[[StudentAnswer], Verdict]] = {
    "2.1": cache_per_token,
    "2.2": without_grouping,
    "2.3": most_experts,
    "2.4": windowed_cache,
    "2.5": fast_layout,
    "2.6": active_parameters,
}
