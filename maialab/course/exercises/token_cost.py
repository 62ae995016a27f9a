"""The checkers of chapter 1."""

import math
from collections.abc import Callable

import numpy as np

from maialab.charts.data import Axis, Lines, Series
from maialab.course.exercises.verdict import StudentAnswer, Verdict, as_settings, judge_function, judge_number
from maialab.evidence.comparisons.verdicts import entries
from maialab.formats import get_format
from maialab.hardware import load_system
from maialab.inference import Step, decode_step
from maialab.units import Counts, number
from maialab.workloads import load_model

# The briefs of exercises 1.3 and 1.5.
PROMPT = 8192
CONTEXT = 32768
SPEED = 80
CHIPS = (1, 2, 4, 8, 16)
MARGIN = 0.03

QWEN_TOKENS_PER_S, QWEN_CONTEXT = (entries()["qwen"][key] for key in ("claimed", "context"))


def one_user(answer: StudentAnswer) -> Verdict:
    """Tokens per second for one user of Llama-3.1-8B in BF16 on an H100."""
    chip = load_system("h100")
    parameters = load_model("llama-3.1-8b").parameters
    rate = chip["hbm.bandwidth"] / (2 * parameters)
    mistakes = {
        "That counts one byte per weight. BF16 takes two.": 2 * rate,
        "That is how fast the arithmetic could go. Which of the two times is longer?": float(chip.peak("bf16"))
        / (2 * parameters),
        "That is the time in milliseconds. How many such steps fit in a second?": 1e3 / rate,
        "That is the time in seconds. How many such steps fit in a second?": 1 / rate,
        "That doubles the bytes twice. Two operations per weight do not mean two readings.": rate / 2,
    }
    return judge_number(answer, rate, 0.08, mistakes, "To go much faster, software must read fewer bytes per token.")


def narrow_weights(answer: StudentAnswer) -> Verdict:
    """Maia 300's critical batch with MXFP4 weights and FP8 arithmetic."""
    maia = load_system("maia300")
    size = get_format("mxfp4").bits_per_value / 8
    fp8 = float(maia.ridge("fp8"))
    fp4 = float(maia.ridge("mxfp4"))
    mistakes = {
        "That counts four bits per weight. The scales are read too.": fp8 / 4,
        "That uses the FP4 peak. The wider operand, FP8, sets the rate.": fp4 * size / 2,
        "That is the answer for FP8 weights. Fewer bytes per weight change the intensity.": fp8 / 2,
    }
    return judge_number(answer, fp8 * size / 2, 0.02, mistakes, "Narrower weights reach the ridge at a smaller batch.")


def undisclosed_rate(answer: StudentAnswer) -> Verdict:
    """Milliseconds for a BF16 prefill on Maia 300, if BF16 runs at half the FP8 rate."""
    maia = load_system("maia300")
    parameters = load_model("llama-3.1-70b").parameters
    time = 1e3 * 2 * parameters * PROMPT / float(maia.peak("fp8") / 2)
    mistakes = {
        "That is the time at a quarter of the FP8 rate. Now make it a half.": 2 * time,
        "That is the time at the full FP8 rate, or with one operation per weight.": time / 2,
        "That is the time to read the weights. Which time is longer?": 2e3 * parameters / maia["hbm.bandwidth"],
    }
    return judge_number(answer, time, 0.02, mistakes, "One undisclosed ratio moves this answer by a factor of two.")


def _largest_batch(
    limit: float, weights: float, cache: float, ops: float, bandwidth: float, peak: float, capacity: float
) -> int:
    return max(
        0,
        math.floor(min((limit * bandwidth - weights) / cache, limit * peak / ops, (capacity - weights) / cache)),
    )


def largest_batch(answer: StudentAnswer) -> Verdict:
    """A function for the largest batch within a time limit."""
    usual = {
        "limit": 0.01,
        "weights": 70e9,
        "cache": 1.3e9,
        "ops": 140e9,
        "bandwidth": 16e12,
        "peak": 6e15,
        "capacity": 300e9,
    }
    cases = [
        (
            usual,
            "A step reads the weights and every cache. Arithmetic overlaps it: do not add times. Then round down.",
        ),
        (usual | {"cache": 3e7}, "With so small a cache, the arithmetic takes longer than the reading."),
        (usual | {"limit": 0.05}, "There is time for more requests than there is room for."),
        (usual | {"limit": 0.002}, "The weights alone take too long, so no batch will do: return 0."),
        (usual | {"capacity": 64e9}, "The weights alone do not fit: return 0."),
    ]
    return judge_function(answer, _largest_batch, cases, "Bandwidth, arithmetic and capacity each set a ceiling.")


def serve(chips: Counts, batch: Counts) -> Step:
    """The step of exercise 1.5."""
    return decode_step("llama-3.1-70b", "maia300", batch, CONTEXT, tp=chips, weights="fp8", kv="fp8")


def cheapest_plan(answer: StudentAnswer) -> Verdict:
    """The chips and batch with the most tokens per megawatt at a required speed."""
    plan = as_settings(answer, ("chips", "batch"))
    if plan["chips"] not in CHIPS:
        return Verdict(False, f"Choose the chips from {CHIPS}.")
    step = serve(**plan)
    options = serve(np.array(CHIPS)[:, None], np.arange(1, 513))
    if not step.fits:
        return Verdict(False, f"It does not fit in memory, where the largest batch is {number(step.max_batch)}.")
    best = options.tokens_per_s_per_mw[options.time <= 1 / SPEED].max()
    speed = 1 / step.time
    share = step.tokens_per_s_per_mw / best
    series = [
        Series(f"{chips} chip{'s' * (chips > 1)}", 1 / time, rate / 1e6)
        for chips, time, rate in zip(CHIPS, options.time, options.tokens_per_s_per_mw, strict=True)
    ]
    series += [
        Series("Required speed", SPEED, [0, 1.5 * best / 1e6], "dotted", "grey"),
        Series("Your plan", speed, step.tokens_per_s_per_mw / 1e6, "points", "grey"),
    ]
    chart = Lines(Axis("Speed for each user (tokens/s)"), Axis("Million tokens/s per megawatt"), series)
    if speed < SPEED:
        return Verdict(False, f"Each user gets {number(speed, 4)} tokens/s, short of {SPEED}.", chart)
    message = f"It is fast enough, and reaches {share:.1%} of the best throughput per megawatt."
    if share < 1 - MARGIN:
        could_grow = serve(plan["chips"], plan["batch"] + 1).time <= 1 / SPEED
        message += " There is time for a larger batch." if could_grow else " Try another number of chips."
    return Verdict(bool(share >= 1 - MARGIN), message, chart)


def hidden_batch(answer: StudentAnswer) -> Verdict:
    """The smallest batch at which one Maia 200 could reach the reported rate on Qwen2.5-7B."""
    model = load_model("qwen2.5-7b")
    bandwidth = load_system("maia200")["hbm.bandwidth"]
    weights = model.weight_bytes("bf16")
    cache = model.kv_bytes(QWEN_CONTEXT)
    mistakes = {
        "One request cannot do it: divide the bandwidth by the bytes of one step.": 1,
        "That leaves out the caches. Each request adds one to every step.": math.ceil(
            QWEN_TOKENS_PER_S * weights / bandwidth
        ),
    }
    batch = math.ceil(weights / (bandwidth / QWEN_TOKENS_PER_S - cache))
    return judge_number(
        answer, batch, 0, mistakes, "The figure is possible, but not as one user's speed on one chip in BF16."
    )


CHECKERS: dict[str, Callable[[StudentAnswer], Verdict]] = {
    "1.1": one_user,
    "1.2": narrow_weights,
    "1.3": undisclosed_rate,
    "1.4": largest_batch,
    "1.5": cheapest_plan,
    "1.6": hidden_batch,
}
