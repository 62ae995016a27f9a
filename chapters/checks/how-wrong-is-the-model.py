"""The numbers and claims in the text of *How wrong is the model?*"""

import shutil
from pathlib import Path

import numpy as np

import maialab
from maialab import evidence, units
from maialab.course import Prose, lab
from maialab.course.exercises import accuracy as brief
from maialab.course.explorers import get_explorer
from maialab.course.solutions import solved
from maialab.hardware.software import CONSTANTS

shutil.rmtree(folder, ignore_errors=True)
prose, text = Prose(), units.show
h200 = maialab.load_system("h200")
manual = Path("../docs/accuracy.md").read_text(encoding="utf-8")
prose.set(batch=B, context=prompt, rows=len(runs))
prose.assumed(maia_time=text(step.time, "s"))
prose.assumed(maia_low=text(low, "s", 1), maia_high=text(high, "s", 2))
prose.claim(high - low > 2e-3, "not even the first digit is safe")

# One measurement.
read = sum(o.weight_bytes + o.kv_bytes for o in loop.decode.operations.values())
prose.set(run_roofline=text(read / h200["hbm.bandwidth"], "s"))
prose.set(run_measured=text(run.seconds, "s"))
prose.claim(run.counts["output_tokens"] == outputs, "the run has this reply length")
prose.claim(
    np.isclose(ours, loop.tpot) and T < ours < run.seconds,
    "stalls close part of the gap",
)
prose.set(ideal_error=f"{ideal.median_error:.0%}")
beaten = [
    s.row.seconds
    < s.row.setup.predict(maialab.load_software("ideal"), s.row.counts).times[
        "step"
    ]
    for s in ideal.scores
    if s.error > 0
]
prose.set(impossible=sum(beaten))
prose.claim(sum(beaten) < len(beaten) / 2, "most beat only the formula for stalls")
prose.set(fudge=f"{1 / (1 + ideal.errors.bias):.1f}")
prose.claim(
    -ideal.errors.bias > 0.95 * ideal.median_error, "nearly all of it is bias"
)

prose.claim(round(20 * (np.hypot(1, 1 / 3) - 1)) == 1, "a third adds a twentieth")

# The constants.
prose.set(half_size=text(half, "B", 2), fit_rows=typical["rows"])
prose.claim(round(np.hypot(1.2, 1) / 0.2) == 8, "a fifth longer gives eight times")
prose.claim(np.hypot(3, 1) / 2 < 2, "three times as long gives under twice")
prose.claim(
    len(CONSTANTS) == 15 and list(CONSTANTS)[2] == "knee",
    "the knee is third of fifteen",
)
prose.claim(
    all(p.knee == evidence.BOUNDS["knee"][1] for p in profiles),
    "the knee is at its bound",
)
gemms = evidence.calibrate("gemm", base=None).software
prose.claim(gemms.knee < 0.3, "single products overlap well")
prose.claim(
    "aic-kernels" not in profiles[2].fit.sources, "no kernel table pins AMD"
)


def by_hand(**settings):
    readout = get_explorer("fit-by-hand").view(**settings).readout
    return {name: int(value[:-1]) for name, value in readout.items()}


prose.set(hand_goal="13%", hand_compute="40%", hand_high="100%", hand_low="80%")
for sliders in ({"memory": 100, "latency": 4}, {"memory": 80, "latency": 3}):
    prose.claim(
        by_hand(compute=40, **sliders)["Median error"] < 13, "both reach the goal"
    )
for sliders in ({"memory": 20}, {"latency": 12}):
    prose.claim(by_hand(**sliders)["Bias"] > 0, "either slider can remove the bias")

# Held out.
dumps, fresh = (
    tested.by("source")[name] for name in ("benchmark-dumps", "aic-runs")
)
prose.set(
    dumps_error=f"{dumps.median_error:.0%}", fresh_error=f"{fresh.median_error:.0%}"
)
prose.claim(
    fresh.median_error > 1.5 * dumps.median_error, "the two are not equally hard"
)
prose.claim(
    not {*runs.values("source")} & {*profiles[0].fit.sources},
    "these runs were not fitted",
)
prose.claim(
    typical["vendor_left_out_error"] > 2 * typical["fitted_error"],
    "a vendor left out doubles it",
)
engines = {}
for row in runs:
    same = (row.setup, *row.counts.values())
    engines.setdefault(same, {})[row.engine] = row.seconds
gaps = [
    pair[name] / pair["vllm"] - 1
    for pair in engines.values()
    for name in ("trtllm", "sglang")
    if {"vllm", name} <= set(pair)
]
prose.set(engine_gap=f"{np.median(np.abs(gaps)):.0%}")

# Another vendor.
prose.set(nvidia_rows=nvidia["rows"])
prose.claim(
    found[0] < spread_of(errors), "one run of AMD's beats NVIDIA's hundreds"
)
prose.claim(found[4] < 1.075 * scatter, "ten come within about a twentieth")
prose.claim(
    np.allclose(found, scatter * np.sqrt(1 + 1 / counts), rtol=0.12),
    "the points follow the first term",
)


def biases(start):
    """The last cell of the manual's rows that have some text, as shares."""
    lines = [
        line for line in manual.splitlines() if start in line and line[0] == "|"
    ]
    prose.claim(bool(lines), f"the manual has a row for {start}")
    return [float(line.split("|")[-2].strip(" %")) / 100 for line in lines]


prose.claim(
    max(google.evidence["fitted_error"], aws.evidence["fitted_error"]) < 0.1,
    "each fit is within a tenth of its own runs",
)
prose.claim(
    all(
        1.8 < max(1 + bias, 1 / (1 + bias)) < 2.4
        for bias in biases("| The other's |")
    ),
    "swapped, both are wrong by a factor of two",
)
prose.set(scheduled_error=f"{typical['scheduled_error']:.0%}")
prose.claim(
    typical["scheduled_rows"] == google.evidence["rows"] + aws.evidence["rows"],
    "they are the same runs",
)
as_tpu, as_default, as_trainium = (
    maialab.decode_step(
        "llama-3.1-70b", "maia300", **work | {"tp": 1}, software=p
    ).time
    for p in (google, default, aws)
)
prose.claim(
    as_tpu < as_default < as_trainium
    and google.memory_efficiency
    > scheduled.memory_efficiency
    > aws.memory_efficiency,
    "the fits fall on opposite sides",
)
prose.claim(
    scheduled.routing_latency == 0 < google.routing_latency,
    "the default lacks the TPUs' routing latency",
)
maia200, side = maialab.load_system("maia200"), 16384
fp8 = maialab.formats.get_format("fp8")
square = maialab.gemm_time(maia200, default, fp8, side, side, side).time
our_peak = float(2 * side**3 / square / maia200.peak("fp8"))
prose.assumed(our_peak=f"{our_peak:.0%}")
prose.set(their_peak=f"{maia200['measured.peak_share']:.0%}")
prose.claim(
    our_peak < 0.75 * maia200["measured.peak_share"], "ours falls far short"
)

# What is measured.
prose.claim(typical["rack_error"] < typical["fitted_error"], "racks do well")
prose.claim(
    biases("| Speculation, over 8 chips |")[0] < -0.3,
    "speculation is far too hopeful",
)
prose.claim(min(biases("| B200, watts")) > 0.3, "a B200's kernels are put too high")
prose.claim(
    "+32% to +57%" in manual and "-46%, -22%" in manual,
    "long prefills miss both ways",
)
prose.claim(
    typical["energy_left_out_error"] > typical["power_left_out_error"],
    "joules carry both errors",
)
prose.claim(
    "four runs of 300" in manual and "inference-sim's 24 runs" in manual,
    "28 queues were measured",
)

# Queues. A step's fixed time is 1 here, and so is a request's own work.
for load in (0.2, 0.5, 0.8):
    slower = np.array([1, np.exp(1e-6)])
    latency = slower / (1 - load * slower)
    rate = (1 - slower / latency[0]) / slower
    magnified = np.abs(np.diff(np.log([latency, rate])).ravel()) / 1e-6
    prose.claim(
        np.allclose(magnified, [1 / (1 - load), 1 / load], rtol=1e-3),
        "errors are magnified by 1 / (1 - U) and 1 / U",
    )
unfitted, refitted = (
    scored[name] / scored["Measured"] - 1 for name in ("Nothing fitted", "Fitted")
)
prose.set(requests=len(real.ttft), seen=100, queue_fitted="3%")
prose.set(queue_tpot=f"{unfitted[0]:.0%}", queue_ttft=f"{unfitted[1]:.0%}")
prose.claim(np.abs(refitted).max() < 0.03, "the fitted queue is within 3%")
efficiencies = f"| {tuned.memory_efficiency:.0%}, {tuned.compute_efficiency:.0%} |"
prose.claim(efficiencies in manual, "the efficiencies are the benchmark's")
prose.claim(unfitted[1] > 1.5 * unfitted[0] > 0, "the wait magnifies the error")
prose.claim(
    real.ttft[:128].max() < 1 < real.ttft[140:].min(),
    "the jump comes when the batch is full, after the fitted requests",
)
prose.claim("| -2%, -9%, +14% |" in manual, "the experts' first tokens are off")
prose.claim("wrongly called overloaded" in manual, "slow steps made false queues")

# Intervals.
spread = typical["vendor_left_out_spread"]
prose.set(vendor_spread=f"{spread:.2f}", vendor_factor=f"{np.exp(spread):.1f}")
prose.claim(
    np.allclose(np.quantile(everything, [0.1, 0.9]), [low, high], rtol=0.03),
    "ours agrees with maialab",
)
prose.claim(
    np.log(hardware_only).std() < np.log(modelled).std() / 3,
    "the hardware matters far less",
)
prose.claim(
    high / step.time > 2 * step.time / low and np.median(hardware_only) > step.time,
    "the first answer lies near the fast end",
)
prose.claim(high / low > np.exp(2 * spread), "Maia's interval is the wider")
view = get_explorer("what-matters").view


def ranked(**settings):
    chart = view(**settings).chart
    return dict(zip(chart.rows, chart.parts["Share"], strict=True))


energy = ranked(result="energy_per_token")
prose.claim(
    next(iter(ranked())) == "How good its software is", "software tops the ranking"
)
prose.claim(
    ranked(system="b200")["The model's error"] > 90,
    "on the B200 little else is left",
)
prose.claim(
    list(energy)[:3]
    == ["How good its software is", "The model's error", "Power above the floor"],
    "active power is the first of the hardware",
)
ratios = [
    float(view(system=name).readout["High over low"][:-1])
    for name in ("b200", "maia300")
]
prose.claim(ratios[0] < ratios[1], "the B200's interval is narrower")
prose.set(longest=typical["longest_context"], most_chips=typical["most_chips"])
prose.claim(typical["most_stages"] == 1, "no run had a pipeline")
inside = {name: sizes <= gpu_spread for name, sizes in misses.items()}
prose.set(nominal="80%", fresh_covered=f"{inside['aic-runs'].mean():.0%}")
prose.set(gpu_spread=f"{gpu_spread:.2f}")
own_variance = typical["fitted_spread"] ** 2
added = sum(
    typical[f"{group}_left_out_spread"] ** 2 - own_variance
    for group in ("chip", "family", "source")
)
prose.claim(
    np.isclose(gpu_spread**2, own_variance + added) and gpu_spread < spread,
    "a measured vendor's spread adds squares, and is narrower",
)
prose.claim(
    0.75 < inside["aic-runs"].mean() < 0.85 < inside["benchmark-dumps"].mean(),
    "strangers are on the diagonal, and familiar runs above it",
)

# The lab. The text describes the stored readings.
deep, wide = lab.model("deep"), lab.model("wide")
prose.set(
    lab_parameters=f"{round((deep.parameters + wide.parameters) / 2e6, -1):.0f} million"
)
prose.set(deep_layers=len(deep.layers), wide_layers=len(wide.layers))
seen, unseen = results.values()
prose.claim(
    LIVE or unseen.errors.bias > 2 * seen.median_error,
    "the fit is too slow for the wide model",
)
prose.claim(
    np.isclose(*caching.tpot[0]) and caching.tpot[1, 1] < caching.tpot[1, 0],
    "caching helps TPOT only under load",
)
prose.claim(
    (caching.ttft[:, 1] < caching.ttft[:, 0]).all(),
    "caching shortens the first token",
)

# Exercises.
tpot = brief.STEP + (brief.USERS - 1) * brief.STALL / brief.OUTPUTS
prose.set(ex_users=brief.USERS, ex_outputs=brief.OUTPUTS, ex_tpot=text(tpot, "s"))
prose.set(ex_step=text(brief.STEP, "s"), ex_stall=text(brief.STALL, "s"))
slo = solved("error-under-an-slo")
prose.set(
    ex_fixed=text(brief.FIXED, "s"), ex_lost=f"{1 - slo.real / slo.predicted:.0%}"
)
prose.set(ex_draws=brief.DRAWS, ex_groups=brief.GROUPS)
prose.set(
    ex_reading=f"{google.memory_efficiency / scheduled.memory_efficiency:.2f}"
)
faster_reads = solved("faster-reads")
prose.assumed(
    ex_speedup=f"{faster_reads.before.time / faster_reads.after.time:.2f}"
)
on_eight = maialab.decode_step(
    "llama-3.1-70b", "maia300", **work, software=faster_reads.better
)
prose.claim(step.time / on_eight.time < 1.01, "on eight chips it gains nothing")
prose.claim(
    faster_reads.before.time / faster_reads.after.time
    < 0.9 * google.memory_efficiency / scheduled.memory_efficiency,
    "the step gains less than its reading",
)
prose.set(ex_tail=f"{brief.MAX_P90_ERROR:.0%}", ex_limit=text(brief.LIMIT, "s"))
safe_batch = solved("safe-batch")
every = np.arange(1, 401)
prose.assumed(
    ex_safe=round(safe_batch.safe, -1),
    ex_stated=every[brief.llama("maia300", every).time <= brief.LIMIT].max(),
)
share_of_draws = solved("share-of-draws")
prose.assumed(
    ex_maia=text(share_of_draws.rivals[0].time, "s"),
    ex_b200=text(share_of_draws.rivals[1].time, "s"),
)
prose.set(ex_boast=f"{typical['fitted_error']:.0%}")
prose.assumed(ex_share=f"{np.mean(share_of_draws.maia < share_of_draws.b200):.0%}")
