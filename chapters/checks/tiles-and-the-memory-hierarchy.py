"""The numbers and claims in the text of *Tiles and the memory hierarchy*."""

from itertools import permutations
from itertools import product as product_of

import numpy as np

import maialab
from maialab import chip, units
from maialab.chip.patterns import multiply
from maialab.course import Prose, ablations
from maialab.course.exercises import tiles as brief
from maialab.course.explorers import get_explorer
from maialab.course.explorers.tiles import blocked_gemm
from maialab.formats import get_format

prose, text = Prose(), units.show
port = maia["tensor.rows"] * maia["tensor.depth"]
appetite = 2 * port * maia["chip.tiles"] * maia["chip.clock"]
prose.assumed(
    appetite=text(appetite, "B/s", 2), gap=round(appetite / maia["hbm.bandwidth"])
)
prose.figures(
    maia,
    bandwidth="hbm.bandwidth",
    sram="sram.capacity",
    tsram="tile.sram",
    sram_bandwidth="sram.bandwidth",
)
prose.figures(
    maia, tiles="chip.tiles", clusters="chip.clusters", depth="tensor.depth"
)
prose.figures(maia, rows="tensor.rows", columns="tensor.columns")
prose.figures(maia, banks="tile.banks", word="tile.bank_width")
prose.set(vector_ratio=round(2 * maia["tile.macs"] / maia["tile.vector_ops"]))
prose.set(port=f"{port:,.0f} bytes")
prose.claim(cycles(3, 3, 3, 3, 3, 1) == 7, "the small product takes seven cycles")
prose.set(sms=132, sm_memory="256 kB", l2="50 MB", vmem="128 MiB")
prose.claim(
    np.isclose(cycles(5, 200, 1000), product.seconds * maia["chip.clock"]),
    "our cycles are the simulator's",
)
prose.claim(
    all(np.isclose(*pair, rtol=0.01) for pair in counts.values()),
    "our traffic is the simulator's",
)

# Blocks.
joules = {s: sum(blocked_gemm(512, s).energy.values()) for s in (32, 512)}
prose.assumed(block_gain=round(joules[32] / joules[512]))
prose.claim(
    0.5
    < blocked_gemm(512, 128).bytes["hbm"] / blocked_gemm(512, 64).bytes["hbm"]
    < 0.55,
    "a doubling about halves the traffic",
)
prose.claim(
    blocked_gemm(1, 32).bytes["hbm"] < 1.05 * blocked_gemm(1, 512).bytes["hbm"],
    "at a batch of one it hardly moves",
)
prose.claim(
    blocked_gemm(1, 32).time > blocked_gemm(1, 512).time, "the time still improves"
)
scratch = chip.Program(maia)
plan = multiply(
    scratch,
    scratch.output("y", (6144, 6144), "bf16"),
    scratch.input("x", (6144, 256), "fp8"),
    scratch.input("w", (6144, 256), "fp8"),
)
ridge, side = maia.ridge("fp8"), plan.block[0]
prose.set(
    ridge=ridge,
    ridge_sums=text(4 * ridge**2, "B", 2),
    side=side,
    cluster_side=3 * side,
)
prose.claim(
    side < ridge < 1.5 * side and len(plan.rows[0]) == 3,
    "a tile is short of the ridge, and three by three are past it",
)
engines, middle, far = levels.values()
prose.claim(engines > 2 * middle > 4 * far, "each level absorbs most of the demand")

# Energy.
prose.assumed(
    tsram_energy=text(maia["energy.tile_sram"], "J"),
    hbm_energy=text(maia["energy.hbm"], "J"),
)
prose.assumed(
    way_energy=f"{(maia['energy.hbm'] - large.noc.stack_energy) * 1e12:.0f} pJ"
)
prose.assumed(energy_ridge=round(maia["energy.hbm"] / maia["energy.tensor"], -1))
few, _, many = (r.energy for r in products.values())
prose.assumed(
    hbm_share=f"{few['hbm'] / sum(few.values()):.0%}",
    arithmetic_share=f"{few['tensor'] / sum(few.values()):.0%}",
)
prose.set(more_work=2048 // 16)
prose.assumed(more_energy=round(sum(many.values()) / sum(few.values())))
prose.claim(
    many["tensor"] > sum(many.values()) / 2, "at the large batch most is arithmetic"
)

# Caches.
pinned, best = (
    sum(chip.caches.pinned(steps, set(range(89)))),
    sum(chip.caches.optimal(steps, 90)),
)
prose.set(pinned_gap=f"{pinned / best - 1:.0%}")
prose.set(
    kept_share=f"{maia['sram.capacity'] / maialab.load_model('llama-3.1-70b').parameters:.1%}"
)
prose.claim(
    lru_misses(steps, 99) == len(steps) == 10 * lru_misses(steps, 100),
    "LRU gains nothing until all fits",
)
random = [
    s.y
    for s in get_explorer("cache-policies")
    .view(stream="unplanned")
    .chart.series[:2]
]
prose.claim(
    (np.divide(*random) < 1.9).all(), "on the random stream LRU follows the best"
)

# A whole step.
usual, double, small_tile, small_cluster = (
    {case: ablations.ablate(case, change) for case in ablations.CASES}
    for change in ({}, *changes.values())
)
loss = {case: small_tile[case].time / usual[case].time for case in usual}
prose.claim(
    loss["DeepSeek"] > loss["Llama"] > 1, "a small TSRAM harms DeepSeek most"
)
for case in usual:
    prose.claim(double[case].time > 0.97 * usual[case].time, "doubling buys little")
    gain = double[case].tokens_per_s_per_mw / usual[case].tokens_per_s_per_mw
    prose.claim(1 < gain < 1.15, "doubling adds a little to the rates")
    prose.claim(
        small_cluster[case].time > 1.1 * usual[case].time, "less CSRAM hurts"
    )
roomy, tight = (
    chip.profile_layer(
        system=each, **ablations.CASES["Llama"], weights="fp8", kv="fp8"
    )
    for each in (maia300, maia300.replace({"cluster.sram": csram / 16}))
)
prose.assumed(simulated_loss=f"{tight.time / roomy.time:.1f}")
prose.claim(
    tight.time / roomy.time > small_cluster["Llama"].time / usual["Llama"].time,
    "the simulator feels it more",
)
share = small_tile["DeepSeek"][1] / usual["DeepSeek"][1]
prose.assumed(small_share=f"{share:.0%}")
prose.set(tpot=text(ablations.TPOT, "s"), prompt=8192)
cramped = maia300.replace({"tile.sram": tsram / 16, "cluster.sram": csram / 16})
whole, cut = (
    maialab.prefill("llama-3.1-70b", each, 1, 8192, weights="fp8", software="ideal")
    for each in (maia300, cramped)
)
prose.assumed(prefill_loss=f"{cut.time / whole.time:.1f}")
prose.claim(cut.time / whole.time > 2, "prefill has far more to lose")

# The two models.
prose.assumed(agreement=f"{max(ratio[-1] for ratio in over_roof.values()) - 1:.0%}")
worst = max(np.abs(ratio - 1).max() for ratio in over_closed.values())
prose.assumed(closed_agreement=f"{worst:.0%}")
prose.claim(worst < 0.2, "the closed form stays near the simulator")
prose.assumed(fixed=text(chip.patterns.gemm(maia, 1, 1, 1).run().time, "s", 1))
prose.claim(
    all(ratio[0] > 2 for ratio in over_roof.values()),
    "small products take over twice as long",
)

# Exercises.
prose.set(**dict(zip(("ex_m", "ex_n", "ex_k"), brief.SHAPE, strict=True)))
prose.set(
    ex_cycles=cycles(*brief.SHAPE), ex_bits=get_format("mxfp4").bits_per_value
)
prose.claim(
    0.3 < np.prod(brief.SHAPE) / maia["tile.macs"] / cycles(*brief.SHAPE) < 0.37,
    "a third is useful",
)
prose.set(ex_ridge=maia.ridge("mxfp4"), ex_side=maia.ridge("mxfp4") * 4.25 / 8)
prose.set(
    ex_tsram=maia["tile.sram"],
    ex_terms=brief.LEAST_TERMS,
    ex_margin=f"{brief.MARGIN:.0%}",
)
prose.claim(
    maia["tile.sram"] == 4 * 768**2 + 4 * 256 * 768 and ridge < 736,
    "768 would fit exactly",
)
prose.set(
    ex_rows=brief.ROWS,
    ex_columns=brief.COLUMNS,
    ex_strip=brief.STRIP,
    ex_padding=f"{brief.PADDING:.0%}",
)
kept = brief.KEPT_SHARE * brief.working_sram()
prose.set(ex_model=text(brief.MODEL_BYTES, "B"), ex_kept=text(kept, "B"))
prose.set(ex_working=text(brief.working_sram(), "B"))
prose.set(ex_ratio=brief.MODEL_BYTES / (brief.MODEL_BYTES - kept))
prose.set(ex_grid=brief.GRID, ex_slots=brief.SLOTS, ex_loads=brief.MOST_LOADS)
prose.set(ex_tiled=9 * (16 + 8 * brief.GRID))
for axes in permutations(range(3)):
    loops = [[step[a] for a in axes] for step in product_of(range(12), repeat=3)]
    prose.claim(not brief.block_order(loops), "no three plain loops will do")
