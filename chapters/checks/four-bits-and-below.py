"""The numbers and claims in the text of *Four bits and below*."""

import re

import numpy as np

from maialab import formats, units
from maialab.course import Prose
from maialab.course.exercises import four_bits as brief
from maialab.course.explorers.four_bits import serve, toy_errors
from maialab.course.figures import gaussian_sample, sqnr
from maialab.course.solutions import solved
from maialab.course.trials import sample, trial
from maialab.reference.quality import WINDOW

prose, text = Prose(), units.show
base = trial(weights="mxfp4")


def kl(**which):
    return trial(**which).kl_divergence


prose.set(
    weight_error=f"{np.mean(base.weight_error):.0%}",
    disagrees=f"{1 - base.top1_agreement:.0%}",
)
prose.set(
    model_bytes=text(base.original_nbytes, "B"), tokens=base.tokens, window=WINDOW
)
prose.set(
    original=f"{base.original_perplexity:.1f}",
    six_perplexity=f"{trial(weights='mxfp6').perplexity:.1f}",
    four_perplexity=f"{base.perplexity:.1f}",
)
prose.claim(
    1.8 < np.polyfit(np.log(errors), np.log(harms), 1)[0] < 2.2,
    "the divergence grows as the square",
)

# Three things to round.
prose.claim(
    kl(activations="mxfp4") > base.kl_divergence > kl(kv="mxfp4", keys="token"),
    "activations suffer most and the cache least",
)
prose.claim(
    kl(kv="mxfp4") < kl(kv="mxfp4", keys="token") / 2, "channels are better"
)
both = kl(weights="mxfp4", activations="mxfp4")
prose.claim(
    abs(both / (base.kl_divergence + kl(activations="mxfp4")) - 1) < 0.2,
    "the harms roughly add",
)
prose.claim(
    2.7 < both / base.kl_divergence < 3.3, "four-bit activations triple the damage"
)

# Better formats.
drawn = re.findall(r"(\d+) of 32 \D+(\d+)%", diagrams.rotated_block().summary())
(lost, error), (lost_after, error_after) = np.array(drawn, int)
prose.claim(
    lost > 16 and lost_after == 0 and error_after < error / 2,
    "in the picture, rotation saves the outlier's neighbours",
)
keys = sample("keys")
gain, turned = (
    sqnr(keys, name) - sqnr(keys, "mxfp4") for name in ("nvfp4", "mxfp4_hadamard")
)
prose.set(rotated_gain=f"{turned:.1f} dB")
prose.set(
    macro_block=formats.get_format("mxfp4_macro").block, best_gain=f"{gain:.1f} dB"
)
prose.claim(0 < gain < 6, "the best gains less than a bit would")
prose.claim(
    max(formats.get_format(name).bits_per_value for name in four) < 4.25 + 1 / 3,
    "they cost under a third of a bit",
)
left = {key: value / harm[key[0], "mxfp4"] for key, value in harm.items()}
prose.claim(
    all(0.45 < left["weights", name] < 0.55 for name in ("mxfp4_plus", "nvfp4")),
    "the best halve the weights' harm",
)
prose.claim(
    min(left[part, "mxfp4_hadamard"] for part in ("weights", "kv")) > 1.2,
    "rotation makes the weights and the cache worse",
)
prose.claim(
    np.mean(trial(weights="mxfp4_hadamard").weight_error)
    <= np.mean(base.weight_error),
    "its error is no larger",
)

# Below three bits.
prose.set(vector_db=f"{sqnr(gaussian_sample(), 'lattice2'):.1f} dB")
vocabulary = 49_152  # from the model's config.json
limit = 20 * np.log10(2) * formats.get_format("lattice2").bits_per_value
prose.set(limit_db=f"{limit:.1f} dB", vocabulary=vocabulary)
prose.claim(
    all(trial(weights=name).perplexity > 1e6 > vocabulary for name in tiny),
    "all three destroy the model",
)
prose.claim(
    0.02 < base.kl_standard_error / base.kl_divergence < 0.07,
    "the standard error is a few per cent",
)

# Calibration.
prose.claim(abs(output - (2 - 0.9**2) / 12) < 0.002, "the formula holds")
prose.claim(weights > 1.2 * 2 / 12, "the weights are further off")


def bits_saved(correlation, outlier):
    toy = toy_errors(correlation, outlier)
    return np.log2(toy["Rounding"] / toy["Both"])


saved = [bits_saved(*case) for case in ((0, 1), (0.9, 1), (0, 16), (0.9, 16))]
prose.set(toy_feedback=f"{saved[1]:.1f}", toy_scaling=f"{saved[2]:.1f}")
prose.set(toy_both=f"{saved[3]:.1f}", toy_outlier=16)
prose.claim(abs(saved[0]) < 0.05, "at first neither gains anything")
prose.claim(abs(saved[3] - saved[1] - saved[2]) < 0.15, "their gains add")
ways = {name: run.kl_divergence for name, run in fitted.items()}
prose.claim(
    ways["Rotation"] > ways["Rounding"] > max(ways["Scaling"], ways["Feedback"]),
    "rotation alone does harm, and the others help",
)
prose.claim(ways["Both"] > 0.9 * ways["Feedback"], "they do not add up")
best = ways["Rounding"] / ways["Both, and rotation"]
prose.set(calibration_gain=f"{best:.1f}")
prose.claim(3.5 < best < 4.5, "that is a bit")
variable, fixed = (
    dict(zip(budgets, each, strict=True)) for each in ratios.values()
)
nearest = base.perplexity / base.original_perplexity
prose.set(budget=2.9, rounded_ratio=f"{nearest:.2f}×")
prose.set(variable_ratio=f"{variable[2.9]:.2f}×", fixed_ratio=f"{fixed[2.9]:.2f}×")
prose.claim(variable[2.9] < fixed[2.9] < nearest, "they match or beat it")
prose.claim(fixed[2.0] < variable[2.0], "at two bits the order reverses")
prose.claim(
    calibrated_trial(bits=2.9, fixed_length=True).kl_divergence
    < base.kl_divergence,
    "they do by the divergence too",
)
extra = [
    calibrated_trial(bits=bits, fixed_length=True).kl_divergence
    / calibrated_trial(bits=bits).kl_divergence
    for bits in budgets[1:]
]
prose.claim(0.28 < np.log2(extra).mean() / 2 < 0.39, "a third of a bit")
prose.claim(
    all(2.5 < each[2.0] / each[2.9] < 3.5 for each in (variable, fixed)),
    "the last bit triples the perplexity",
)


# Quality against speed.
def speed_up(narrow, wide, *load):
    return serve(narrow, *load).tokens_per_s / serve(wide, *load).tokens_per_s


gains = [
    speed_up(2.9, "fp8", 8, 1024),
    speed_up(2.9, "fp8", brief.BATCH, brief.CONTEXT),
]
prose.set(few=8, short=1024, many=brief.BATCH, long=brief.CONTEXT)
prose.assumed(gain_small=f"{gains[0]:.2f}×", gain_large=f"{gains[1]:.2f}×")
prose.assumed(last_gain=f"{speed_up(2.0, 2.9, 8, 1024) - 1:.0%}")
prose.claim(gains[1] < 1.15 and gains[0] < 2.4, "a step gains less than its bytes")
prose.claim(
    speed_up(3.5, "mxfp4", 8, 1024) > 1
    and calibrated_trial(bits=3.5).top1_agreement > base.top1_agreement,
    "rounded MXFP4 is not on the frontier",
)

# Exercises.
prose.set(
    ternary_block=brief.TERNARY_BLOCK, ternary_bits=8 / 5 + 16 / brief.TERNARY_BLOCK
)
prose.set(spike=brief.SPIKE, smeared=brief.SPIKE / np.sqrt(32))
prose.set(
    plan_chips=brief.CHIPS,
    plan_budget=brief.DIVERGENCE,
    plan_margin=f"{brief.MARGIN:.0%}",
)
wide = {
    part: np.mean([kl(**{part: name}) for name in ("mxfp8", "mxfp6")])
    for part in ("weights", "kv")
}
two_bits = solved("two-bit-speed-up")
cached = brief.BATCH * two_bits.llama.kv_bytes(brief.CONTEXT, "mxfp8")
prose.set(
    wide_kl=f"{wide['weights']:.3f}",
    wide_cache_kl=f"{wide['kv']:.3f}",
    cache_share=f"{cached / (cached + two_bits.llama.weight_bytes('mxfp8')):.0%}",
)
prose.claim(
    brief.plan("mxfp6", "mxfp4")[0] > brief.DIVERGENCE, "plain MXFP4 is over"
)
prose.set(
    four_bytes=text(two_bits.four_bytes, "B"),
    two_bytes=text(two_bits.two_bytes, "B"),
    claim_cache=text(two_bits.caches / brief.BATCH, "B"),
)
prose.set(
    claim_gain=f"{(two_bits.four_bytes + two_bits.caches) / (two_bits.two_bytes + two_bits.caches):.2f}"
)
