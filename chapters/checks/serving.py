"""The numbers and claims in the text of *Serving*."""

import numpy as np

import maialab
from maialab import serving, units
from maialab.course import Prose
from maialab.course.exercises import serving as brief
from maialab.course.explorers import EXPLORERS
from maialab.hardware.catalog import completed
from maialab.serving import Pool, Target, Workload
from maialab.serving.simulation.step_tables import StepTable

prose, text, target = Prose(), units.show, Target()
prose.set(prompt=work.prompt, output=work.output, light_rate=10)
prose.assumed(
    light_tpot=text(runs[10].percentile("tpot", 50), "s", 2),
    heavy_tpot=text(runs[20].percentile("tpot", 50), "s", 2),
)
prose.claim(
    runs[24].overloaded and not runs[20].overloaded, "a fifth more overloads"
)
prose.set(target_ttft=text(target.ttft, "s"), target_tpot=text(target.tpot, "s"))
own = Tp + work.output * T1
prose.assumed(fixed=text(T0, "s", 2), own_work=text(own, "s", 2))
prose.assumed(each=text(T1, "s", 2), reading=text(Tp, "s", 2))
prose.set(chunk=llama.chunk)
prose.claim(Tp > own / 2, "most of it is prefill")
prose.claim(
    np.allclose(tpots[:6], T0 / (1 - rates[:6] * own), rtol=0.12),
    "the formula holds",
)
prose.claim(good[-1] < 0.05 * made[-1], "goodput collapses")


def lost_by(cached):
    for rate in range(2 if not cached else 20, 31, 2):
        seen = EXPLORERS["load"].view(rate=rate, prompt=4000, cached=cached).readout
        if int(seen["On target†"][:-1]) < 50:
            return rate


prose.assumed(long_rate=lost_by(0), cached_rate=lost_by(90))
short = serving.steady_state(
    llama, Workload(400, 200, spread=0.5), rate=lost_by(90)
)
prose.claim(short.attainment(target) > 0.9, "short prompts would allow more")
stall, whole = maialab.prefill(
    llama.model, "maia300", 1, [30_000, llama.chunk], **fp8
).time
prose.set(long_prompt=30_000)
prose.assumed(long_stall=text(stall, "s", 2), chunk_time=text(whole, "s", 2))
a_token = whole / llama.chunk
prose.assumed(chunk_limit=round((target.tpot - T0) / a_token, -2))
(within,) = np.flatnonzero((tails["ttft"] <= 1) & (tails["tpot"] <= 1))
prose.claim(
    0.5 < chunks[within] * a_token / (target.tpot - T0) < 1.5,
    "the formula finds the chunk",
)
table = StepTable(llama, Pool(), 10**7)
room = table.longest
prose.set(room_tokens=f"{room / 1e6:.1f} million")
prose.claim(room / llama.model.max_context < 10, "fewer than ten would fit")
prose.assumed(agent_turns=agents.turns, agent_pause=text(agents.pause, "s"))
link = completed(llama.machine)["host.bandwidth"]
prose.assumed(
    host_pause=text(table.room / link, "s", 1),
    drop_pause=text(room * a_token, "s", 1),
)
context = serving.Shape.of(agents, llama).context
prose.assumed(agent_context=round(context, -3), agent_shared=agents.shared)
prose.set(link=text(link, "B/s"))
prose.assumed(agents_fit=round(room / (context - agents.shared), -1))
saved = EXPLORERS["agents"].view(users=128, cache="host").readout["Prefix hits†"]
prose.claim(int(saved[:-1]) > 80, "the host saves it")
prose.claim(
    medians["keep"][1] <= 1.02 * medians["host"][1] < medians["recompute"][1] / 1.5
    and medians["keep"][-1] > 2 * medians["host"][-1],
    "keeping is best, and then thrashes",
)
hits = [
    EXPLORERS["agents"].view(users=n).readout["Prefix hits†"] for n in (64, 128)
]
prose.claim(int(hits[0][:-1]) > int(hits[1][:-1]) + 10, "the hit rate falls")
prose.set(drafts=layer.tokens)
prose.assumed(
    acceptance=f"{layer.acceptance:.0%}", gain=units.number(layer.gain, 2)
)
far, near, separate = gains.values()
prose.claim(
    near[0] > 2
    and near[-1] < far[np.isfinite(far)][-1] < far[0] < layer.gain
    and (separate < near).all(),
    "the gain fades, and further at a short context",
)
prose.set(split_prompt=4000)
ends = maialab.decode_step(llama.model, "maia300", [1, 128], 4300, **fp8).time
reading = maialab.prefill(
    llama.model, "maia300", 1, 4000, chunk=llama.chunk, **fp8
).time
ratio = reading / (300 * (ends[1] - ends[0]) / 127) * (1 - T0 / target.tpot)
prose.assumed(split_formula=round(8 * ratio / (1 + ratio), 1))
prose.claim(abs(8 * ratio / (1 + ratio) - 6) < 0.7, "the formula is near the best")
prose.claim(
    splits[0] is by_readers[6] and splits[1] is by_readers[0],
    "six readers are best, and no division is next",
)
prose.claim(
    1.15 < splits[0].goodput / splits[1].goodput < 1.25
    and splits[2] is by_readers[5]
    and splits[3].goodput == 0,
    "it wins by a fifth, and most are far worse",
)
prose.assumed(traffic_ratio=round(limits["chat"] / limits["summarisation"]))
prose.claim(abs(0.2 / (1 - 0.8 * 1.1) - 5 / 3) < 1e-9, "two thirds slower")

# Exercises.
stay = brief.TTFT + (brief.TOKENS - 1) * brief.TPOT
prose.set(ex_rate=brief.RATE, ex_first=text(brief.TTFT, "s"))
prose.set(ex_tokens=brief.TOKENS - 1, ex_later=text(brief.TPOT, "s"))
prose.set(ex_stay=text(stay, "s"), ex_present=brief.RATE * stay)
prose.set(
    ex_fixed=text(brief.FIXED_TIME, "s"), ex_each=text(brief.TIME_PER_TOKEN, "s")
)
prose.set(ex_reading=text(brief.PREFILL_TIME, "s"), ex_output=brief.OUTPUT)
prose.set(ex_cached=f"{brief.CACHED:.0%}", ex_limit=text(brief.LIMIT, "s"))
whole = brief.PREFILL_TIME + brief.OUTPUT * brief.TIME_PER_TOKEN
less, allowed = (
    whole - brief.CACHED * brief.PREFILL_TIME,
    1 - brief.FIXED_TIME / brief.LIMIT,
)
prose.set(ex_load=allowed, ex_work=text(less, "s"), ex_with_cache=allowed / less)
prose.set(ex_cache_gain=whole / less, ex_share=f"{brief.SHARE:.0%}")
prose.set(ex_tighter_ttft=text(brief.TIGHTER.ttft, "s"))
prose.set(ex_tighter_tpot=text(brief.TIGHTER.tpot, "s"))
prose.set(ex_most=brief.OUTPUT / whole, ex_claimed=text(brief.CLAIMED, "s"))
prose.set(ex_both=(1 - brief.FIXED_TIME / brief.CLAIMED) * brief.OUTPUT / whole)
prose.set(
    ex_drafts=brief.MOST_DRAFTS, ex_speed=text(1e-3 / brief.PROMPT_TOKENS_A_MS, "s")
)
prose.set(ex_step=text(brief.STEP_FIXED / 1e3, "s"))
