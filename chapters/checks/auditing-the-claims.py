"""The numbers and claims in the text of *Auditing the claims*."""

import numpy as np

import maialab
from maialab import evidence, units
from maialab.course import Prose
from maialab.course.exercises import claims as brief
from maialab.course.explorers.claims import RIVALS, up_to
from maialab.course.explorers.claims import bench as explored
from maialab.evidence.comparisons import claims, whole_frontiers
from maialab.uncertainty.draws import Draws

prose, text, number = Prose(), units.show, units.number
more, dollar = (
    claims.entries()[n]["claimed"] for n in ("per-megawatt", "per-dollar")
)
prose.claim(more == 1.4, "the line in the figure is at the claim")
prose.set(
    claimed=per_rack, claimed_again=per_rack, claimed_dollar=f"{dollar - 1:.0%}"
)
prose.set(claimed_watt=per_watt, claimed_watt_again=per_watt)
for name in ("claimed_more", "claimed_more_again", "claimed_more_third"):
    prose.set(**{name: f"{more - 1:.0%}"})
prose.set(less_energy=f"{1 - 1 / more:.1%}")
simple = ["arithmetic", "bandwidth", "capacity", "scale-up", "bandwidth-per-watt"]
prose.claim(
    all(c.verdict == claims.FOLLOWS for c in evidence.audit(simple)),
    "they come out",
)
slip = next(evidence.audit("rack-table"))
prose.claim(slip.verdict == claims.NOT_REPRODUCED, "the table has a slip")
prose.set(
    their_per_watt=f"{slip.claimed} GB/s", our_per_watt=f"{slip.value:.2f} GB/s"
)
prose.set(explained=chips * bandwidth, rest=rest[0])
measured, typical = (
    old["measured.bandwidth_share"],
    maialab.load_software("typical"),
)
prose.set(
    measured_share=f"{measured:.0%}", gpu_share=f"{typical.memory_efficiency:.0%}"
)
prose.assumed(maia_share=f"{typical.when('scheduled ahead').memory_efficiency:.0%}")

equal, narrow, better = grids.values()
prose.assumed(usual=number(np.median(equal), 2))
prose.set(tightest=text(tpots[0], "s"))
prose.claim(equal.max() < 0.8 * per_rack, "like for like it is not reached")
prose.claim(0.9 * per_rack < better.max() < per_rack, "efficiency comes close")
prose.claim(better.max() / watts > per_watt, "and is enough for each watt")
prose.claim((narrow[1:] >= per_rack).all(), "a four-bit cache passes it")
prose.claim(np.isclose(2 * (1 - 0.45) / (1 - 0.9), 11), "eleven times")
corner = up_to("deepseek-v3", 32768, "equal").chart.series[0].y
prose.assumed(freak=number(np.nanmax(corner), 2))
prose.claim(np.nanmax(corner) > per_rack, "the corner passes the claim")

dense, sparse = ({w.name: w.ratio for w in s.features} for s in studies.values())
prose.claim(
    set(list(dense)[:3]) == {"hbm4", "numa-placement", "scheduling-ahead"},
    "three do most",
)
prose.claim(
    sparse["scheduling-ahead"] > dense["scheduling-ahead"], "more with many kernels"
)
prose.claim(
    max(dense["four-bit-arithmetic"], dense["under-three-bits"]) < 1.1,
    "narrow formats buy little",
)
nothing = {w.name for w in studies["Llama"].features if w.shown == "nothing"}
prose.assumed(nothing=len(nothing))
prose.claim(len(dense) == 12, "there are twelve")
prose.claim(
    nothing >= {"domain", "multicast", "one-fabric-handoff"}, "these among them"
)
prose.assumed(hbm4=f"{dense['hbm4']:.1f}×")
spans = [
    max(most / least for least, most in w.ranges.values()) for w in walks.values()
]
prose.assumed(order=f"{max(spans) - 1:.0%}")
for walk in walks.values():
    prose.claim(
        max(walk.factors, key=walk.factors.get).startswith("HBM bandwidth"),
        "bandwidth is most",
    )
    prose.claim(walk.factors["Power for each chip"] < 1, "power takes a part back")


def per_watt_over(rival):
    each = [s["hbm.bandwidth"] / s["rack.power_per_chip"] for s in (new, rival)]
    return number(each[0] / each[1], 2)


rubin = gpus[-1]
prose.set(over_gb300=per_watt_over(gpus[1].b))
prose.assumed(over_rubin=per_watt_over(rubin.b), rubin_equal=f"{rubin.ratio:.1f}×")
spreads = [Draws.of(side, "typical", 100).spread for side in (new, gpus[1].b)]
prose.set(ratio_error=number(np.exp(np.hypot(*spreads)), 2))
prose.claim(np.exp(np.hypot(*spreads)) > more, "more than the claim")
prose.claim(
    all(each.equal.low < 1 for each in gpus[1:]) and abs(rubin.ratio - more) < 0.1,
    "both are unresolved, and Vera Rubin's just meets the claim",
)
prose.claim(
    all(r.ratio > more for r in gpus[1].ratios.values()), "GB300's exceed it"
)
prose.claim(
    all(r.low < more < r.high for each in gpus for r in each.ratios.values()),
    "every interval holds the claim",
)
dots = np.log([[r.ratio for r in each.ratios.values()] for each in gpus])
prose.claim(
    np.ptp(dots, axis=0).min() > np.ptp(dots, axis=1).max(), "the GPU matters more"
)
needs = [explored(32768, 30).compare(new, r).break_even_efficiency for r in RIVALS]
prose.claim(RIVALS[2:] == ("tpu-v7", "trainium3"), "the notice names every rival")
prose.claim(max(needs) == needs[1] < measured, "it beats all, Vera Rubin least")
prose.assumed(level_tpu=f"{needs[2]:.0%}", level_trainium=f"{needs[3]:.0%}")
prose.assumed(level_gb300=f"{needs[0]:.0%}", level_rubin=f"{needs[1]:.0%}")
slow = bench.side(new, maialab.load_software("aws")).tokens_per_s_per_mw
ratios = [slow / each.equal.b.tokens_per_s_per_mw for each in gpus[1:]]
prose.claim(
    ratios[1] < 1 < ratios[0] < 1.25, "with AWS's it barely beats one of them"
)

prose.claim(works == list(whole_frontiers.WORKS), "the table has the audit's work")
older, rival = over.values()
prose.assumed(over_old=f"{np.median(older):.1f}×")
prose.claim(np.median(older) < np.median(equal) / watts, "prefill lowers the gain")
prose.claim(
    rival[:, 0].min() < more and rival[:, -1].min() > 1.5 * more,
    "short, and then beyond",
)
prose.set(qwen=entry["claimed"], qwen_context=entry["context"])
prose.set(qwen_limit=round(limits.tokens_per_s[0], -1))
prose.set(qwen_batch=batches[limits.tokens_per_s >= entry["claimed"]][0])
halved, whole = (
    tokens_in_a_rack(s, n, 0.05) / s["rack.power"]
    for s, n in ((old, 32768), (new, 65536))
)
prose.claim(0.85 < halved / whole < 1.2, "halving is worth about a generation")

# Exercises.
prose.set(ex_new_chips=brief.NEW_CHIPS, ex_old_chips=brief.OLD_CHIPS)
prose.set(
    ex_new=f"{brief.NEW_SPARSE / 1e15:,.0f} POPS",
    ex_old=text(brief.OLD_DENSE, "op/s"),
)
headline = brief.NEW_SPARSE / brief.OLD_DENSE
prose.set(
    ex_headline=headline, ex_real=headline / 2 * brief.OLD_CHIPS / brief.NEW_CHIPS
)
prose.set(
    ex_more=f"{brief.EFFICIENCY_GAIN:.0%}",
    ex_less=f"{1 - 1 / (1 + brief.EFFICIENCY_GAIN):.1%}",
)
prose.set(ex_wanted=brief.HEADLINE)
prose.claim(brief.RUMOURED == 9, "the article says nine")
