"""The numbers and claims in the text of *The fabric*."""

import numpy as np

import maialab
from maialab import units
from maialab.course import Prose
from maialab.course.exercises import congestion
from maialab.course.exercises import fabric as brief
from maialab.course.explorers import get_explorer
from maialab.course.explorers.fabric import incast_outcome
from maialab.course.solutions import solved
from maialab.fabric import Inventory, Topology, packets

prose, text = Prose(), units.show
m2, m3 = maia200.system, maia300.system
parts2, parts3 = Inventory.of(maia200), Inventory.of(maia300)
prose.figures(
    m3,
    hbm="hbm.bandwidth",
    ports_rate="fabric.bandwidth",
    peak="fabric.cross_peak",
    crowded="fabric.cross_bandwidth",
)
prose.figures(
    m3,
    switches300="rack.switches",
    rack300="fabric.domain",
    superpod="fabric.max_chips",
    hbm_energy="energy.hbm",
)
prose.figures(
    m3,
    direct_latency="fabric.direct_latency",
    rack_latency="fabric.switch_latency",
    cross_latency="fabric.cross_latency",
)
prose.figures(
    m2,
    ports200="fabric.ports",
    rate200="fabric.bandwidth",
    direct200="fabric.direct_ports",
    planes="fabric.planes",
    port="fabric.port_bandwidth",
)
prose.figures(
    m2,
    rack200="fabric.domain",
    superpod200="fabric.max_chips",
    oversubscription="fabric.oversubscription",
)
prose.figures(gpu.system, nvl="fabric.domain", nvlink="fabric.bandwidth")
prose.set(
    port_bits=f"{m2['fabric.port_bandwidth'] * 8e-9:.0f} Gb/s",
    summed=text(2 * m2["fabric.bandwidth"], "B/s"),
)
prose.set(switched200=parts2.switched_ports, radix200=parts2.radix)
prose.assumed(
    thinner=f"{m3['hbm.bandwidth'] / m3['fabric.cross_bandwidth']:.0f}",
    switched300=parts3.switched_ports,
)
down = maia300.rack * parts3.switched_ports / m3["rack.switches"]
prose.assumed(
    down300=down,
    packet=text(m3["fabric.packet"], "B", 1),
)
prose.claim(
    down * m3["fabric.port_bandwidth"] * 8 == 102.4e12,
    "the chips alone fill the largest switch",
)
prose.claim(
    parts3.switched_ports == 2 * parts2.switched_ports == parts3.direct_ports,
    "half the ports are switched",
)
prose.claim(
    (radix, chips_per_rack * radix, networks * up)
    == (parts2.radix, parts2.chips, parts2.top_switches),
    "our sum is maialab's",
)

# Distance and sharing.
llama = maialab.load_model("llama-3.1-70b")
corner = m3["fabric.switch_latency"] * m3["fabric.switched_bandwidth"]
prose.assumed(
    corner=text(corner, "B", 2), corner_tokens=f"{corner / (2 * llama.hidden):.0f}"
)
prose.set(
    hash_eight=f"{hashed[3] / sprayed[3]:.1f}",
)
prose.claim(np.allclose(ours, theirs), "our filling is maialab's")
full = int(maia300.rack * m3["fabric.cross_bandwidth"] / m3["fabric.cross_peak"])
prose.assumed(full_senders=full)
view = get_explorer("uplinks").view
prose.claim(
    0.3 < full / maia300.rack < 0.37, "about a third of the rack has the full rate"
)
prose.claim(
    view(switched=12).chart.series[2].y < m3["fabric.cross_peak"] / 1e9,
    "twelve ports fall short",
)
whole = Inventory.of(Topology(m3.replace({"fabric.oversubscription": 1})))
prose.claim(
    np.allclose(
        [whole.radix / parts3.radix, whole.optics / parts3.optics], [1.5, 3]
    ),
    "ports and optics grow so",
)

# Packets.
any_order = packets.simulate(small, [4, 5], 0, "1 MB")
prose.claim(any_order.time < 1.06 * fluid, "packets agree with flows")
prose.claim(
    outcome.dropped == 0 and outcome.time > 5 * fluid,
    "go-back-N is a disaster with no loss",
)
prose.claim(
    np.all(np.greater(*goodput.values())), "selective retransmission is faster"
)
lossy, paused, windowed, both = (
    incast_outcome(8, w, p) for w in (False, True) for p in (False, True)
)
prose.assumed(
    bystander_lossy=text(lossy.finish[-1], "s", 2),
    bystander_paused=text(paused.finish[-1], "s"),
    bystander_both=text(both.finish[-1], "s", 2),
)
prose.claim(
    paused.dropped == both.dropped == 0 < windowed.dropped < lossy.dropped,
    "only pauses stop the losses",
)
prose.claim(
    paused.finish[-1] > 2 * both.finish[-1] and both.time > 0.75 * lossy.time,
    "only the bystander gains much",
)
port = m3["fabric.port_bandwidth"]
flying = (
    2 * slow.values["fabric.cross_latency"] * port / slow.values["fabric.packet"]
)
prose.assumed(in_flight=f"{units.rounded(flying, 1):.0f}")
going_back = np.array(goodput["Go-back-N"]) * 1e9 / port
prose.claim(
    np.allclose(going_back, 1 / (1 + losses * flying), rtol=0.4),
    "go-back-N follows the formula",
)
most = 1 + m3["fabric.buffer"] // (port * 2 * m3["fabric.switch_latency"])
prose.figures(m3, buffer="fabric.buffer")
prose.assumed(most_senders=most, lossy_lost=round(lossy.dropped, -2))
prose.claim(most < maia300.rack / 4, "a rack has far more")

# Ethernet, and training.
prose.claim(
    reach["GB300 NVL72, in the rack"] > reach["Maia 300, in the rack"]
    and min(reach, key=reach.get) == "GB300 NVL72, between racks",
    "the GPU leads in the rack and trails outside",
)
far, gpu_far = (
    sum(energy[f"{title}, between racks"].values())
    for title in ("Maia 300", "GB300 NVL72")
)
prose.claim(
    1.8 < gpu_far / far < 2.5, "leaving a GPU's rack costs about twice as much"
)
job = maialab.decode_step(
    llama, m3, 256, "8k", tp=16, pp=4, weights="fp8", kv="fp8", software="ideal"
)
need = 256 * 2 * llama.hidden / job.time
prose.set(job_batch=256, training_batch=f"{tokens / 1e6:.0f} million")
prose.assumed(
    bystander_window=text(windowed.finish[-1], "s", 2),
    window_lost=round(windowed.dropped, -2),
)
prose.figures(m3, switched_rate="fabric.switched_bandwidth")
prose.claim(
    windowed.finish[-1] < min(lossy.finish[-1], both.finish[-1]),
    "ECN alone suits the bystander",
)
prose.claim(
    m3["fabric.oversubscription"] == m2["fabric.oversubscription"] == 3,
    "we borrow three to one",
)
prose.assumed(
    far_energy=f"{far / m3['energy.hbm']:.0f}",
    job_step=text(job.time, "s", 2),
    decode_need=text(need, "B/s", 2),
    training_short=f"{sent / seconds / m3['fabric.cross_bandwidth']:.1f}",
)
prose.claim(
    200 * need < sent / seconds < m3["fabric.cross_peak"],
    "training needs hundreds of times more, but under the peak",
)

# Exercises.
switched_total = maia300.rack * m3["fabric.switched_bandwidth"]
prose.set(
    ex_radix=brief.RADIX,
    ex_omega=brief.OVERSUBSCRIPTION,
    ex_chips=48 * brief.RADIX,
    ex_thinner=brief.NEW_OVERSUBSCRIPTION,
)
bisection_bandwidth = solved("bisection-bandwidth")
prose.set(
    ex_everyone=text(brief.ALL_SENDERS_RATE, "B/s"),
    ex_ports=brief.MOST_PORTS,
    ex_claim=text(
        len(bisection_bandwidth.half) * m3["fabric.cross_peak"], "B/s", 2
    ),
)
prose.assumed(
    ex_down=text(switched_total, "B/s"),
    ex_senders=switched_total
    / brief.NEW_OVERSUBSCRIPTION
    // m3["fabric.cross_peak"],
    ex_bisection=text(parts3.bisection, "B/s"),
)
prose.figures(maia300.system, ports300="fabric.ports")
prose.set(summed300=units.show(2 * maia300.system["fabric.bandwidth"], "B/s"))
incast = solved("incast-buffer")
prose.set(ex_gigabits=f"{brief.INCAST_GIGABITS} Gb/s", ex_incast=incast.senders)
prose.set(ex_buffer=text(brief.INCAST_BUFFER, "B"))
prose.set(ex_round_trip=text(brief.INCAST_ROUND_TRIP, "s"))
prose.set(ex_per_sender=text(incast.per_sender, "B"))
prose.set(ex_tolerance=f"{brief.ECMP_TOLERANCE:.0%}")
prose.set(ex_path=congestion.PATH, ex_threshold=congestion.THRESHOLD)
prose.set(ex_few=congestion.FEW, ex_many=congestion.MANY)
prose.set(ex_busy=f"{congestion.LEAST_UTILISATION:.0%}")
prose.set(
    ex_queue=congestion.MOST_QUEUE, ex_fair=f"{congestion.LEAST_FAIRNESS:.0%}"
)
