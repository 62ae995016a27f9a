"""The numbers and claims in the text of *Other machines*."""

import math

import numpy as np

from maialab import units
from maialab.course import Prose
from maialab.course.exercises import machines as brief
from maialab.course.explorers.machines import MACHINES, cheapest, rent_or_read

prose, text, about = Prose(), units.show, units.rounded
prose.claim(tuple(names) == MACHINES, "the explorer has the same machines")
chips = math.ceil(llama.parameters / groq.memory_capacity)
prose.set(groq_chips=chips)
prose.set(groq_reads=about(chips * groq.memory_bandwidth / llama.parameters, 1))
prose.set(maia_reads=about(maia.memory_bandwidth / llama.parameters, 2))
reached = gpu.memory_bandwidth * own.memory_efficiency
prose.assumed(kernel_bytes=text(own.kernel_latency * reached, "B", 1))
kernels, fusing, limit = speeds.values()
prose.claim(kernels[-1] < 1.2 * kernels[3], "kernel by kernel it levels off")
prose.claim(fusing[-1] > 2.5 * kernels[-1], "a megakernel goes on")
pod = tpu["fabric.max_chips"]
prose.set(pod=pod, hops=round(1.5 * pod ** (1 / 3)), wafer_cores=900_000)
prose.claim(reading < 0.1 * step.time, "the waits are nearly everything")
prose.set(
    layers=len(llama.layers), layer_budget=text(1e-3 / len(llama.layers), "s")
)
prose.assumed(even=about(even[gpu.title], 1))


def threshold(batch=64, context=8000):
    return rent_or_read(500, 25, batch, context).chart.series[0].y[0]


prose.set(batch_fall=about(threshold() / threshold(batch=1), 1))
prose.claim(threshold(context=128_000) > threshold(), "long contexts favour HBM")

curves = found.curves
least = {name: c.column("cost_per_million").min() for name, c in curves.items()}
premium = min(least[n] for n in names[4:]) / max(least[n] for n in names[:4])
prose.assumed(sram_premium=math.floor(premium))
tops = {name: c.points[0].tokens_per_s_per_user for name, c in curves.items()}
prose.claim(min(tops, key=tops.get) == gpu.name, "the GPU's curve ends first")
prose.claim(
    min(tops[n] for n in names[4:]) > max(tops[n] for n in names[:4]), "they go on"
)
ratios = curves[maia.name].at([20, 50, 100, 200]) / curves[tpu.name].at(
    [20, 50, 100, 200]
)
prose.claim((abs(np.log(ratios)) < 0.25).all(), "Maia and the TPU are close")


def crossing(system):
    tried = np.arange(10, tops[system.name])
    ours, theirs = (
        curves[n].at(tried, "cost_per_million") for n in (groq.name, system.name)
    )
    speed = tried[ours < theirs][0]
    prose.claim(speed > 0.75 * tops[system.name], "it is near the top speed")
    return about(speed, 2)


prose.assumed(gpu_crossing=crossing(gpu), maia_crossing=crossing(maia))


def first_without_hbm(model):
    for speed in (100, 200, 400, 550, 700, 1000, 2000):
        if cheapest(model, 2000, speed).readout["Cheapest†"] in (
            groq.title,
            wafer.title,
        ):
            return speed


large, small = map(first_without_hbm, ("llama-3.1-70b", "llama-3.1-8b"))
prose.claim(400 < large < small, "a smaller model moves the crossing up")
short, long = (
    cheapest("llama-3.1-70b", n, 100).chart.parts[""] for n in (2000, 16_000)
)
prose.claim(
    (long - short)[4:].min() > (long - short)[:4].max(),
    "long prompts cost SRAM most",
)

tuned = next(r for r in published.rows if r[0].startswith("B200"))
prose.claim(8 < int(tuned[5]) / int(tuned[6]) < 10, "over eight times our figure")

# Exercises.
prose.set(ex_weights=text(brief.WEIGHTS, "B"), ex_cache=text(brief.CACHE, "B"))
prose.set(ex_chips_to_hold=(brief.WEIGHTS + brief.USERS * brief.CACHE) / brief.SRAM)
prose.set(ex_sram=text(brief.SRAM, "B"), ex_sram_again=text(brief.SRAM, "B"))
prose.set(
    ex_users=brief.USERS, ex_kernels=brief.KERNELS, ex_gap=text(brief.GAP, "s")
)
prose.set(ex_read=text(brief.READ, "B"), ex_bandwidth=text(brief.BANDWIDTH, "B/s"))
prose.set(ex_share=f"{brief.COST_SHARE:.0%}")
prose.claim(brief.CACHE / brief.SRAM == 2.5, "two and a half chips for each user")
prose.claim(brief.CACHE / maia.memory_capacity < 0.01, "under a hundredth with HBM")
