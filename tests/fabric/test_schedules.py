"""Collectives give the right numbers, take the right time, and agree with the closed forms."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from maialab import InputError, chip, load_system
from maialab.fabric import Links, Placement, Topology, choose, fastest, flows, overlapped, schedule, timings
from maialab.fabric.algorithms import ALGORITHMS, NotApplicableError
from maialab.fabric.collectives import CLOSED_FORMS
from maialab.fabric.schedules import OPS
from maialab.fabric.timing import drain_time, least_sent, trunk_loads

MAIA200 = Topology("maia200", 144)
INSTANT = {f"fabric.{key}": 0 for key in ("switch_latency", "collective_floor")}


def by_numpy(op, x):
    ranks = len(x)
    return {
        "all-reduce": lambda: np.tile(x.sum(axis=0), (ranks, 1)),
        "reduce-scatter": lambda: x.sum(axis=0).reshape(ranks, -1),
        "all-gather": lambda: np.tile(x.ravel(), (ranks, 1)),
        "broadcast": lambda: np.tile(x[0], (ranks, 1)),
        "all-to-all": lambda: x.reshape(ranks, ranks, -1).swapaxes(0, 1).reshape(ranks, -1),
    }[op]()


scattered = st.lists(
    st.sampled_from([*range(10), *range(48, 56), *range(98, 102)]), min_size=1, max_size=17, unique=True
)
regular = st.sampled_from([[*range(8)], [*range(16)], [*range(8), *range(48, 56)], [0, 48, 1, 49, 4, 52, 5, 53]])


@pytest.mark.slow
@pytest.mark.parametrize("op", OPS)
@settings(max_examples=60)
@given(scattered | regular, st.integers(1, 4), st.integers(1, 5))
def test_every_algorithm_equals_numpy_wherever_the_chips_are(op, chips, chunks, length):
    whole = op in ("reduce-scatter", "all-to-all")
    x = np.random.default_rng(0).integers(1, 10**6, (len(chips), length * len(chips) if whole else length))
    tried = 0
    for algorithm in ALGORITHMS:
        try:
            plan = schedule(op, algorithm, MAIA200, chips).pipelined(chunks)
        except NotApplicableError:
            continue
        np.testing.assert_array_equal(plan.run(x), by_numpy(op, x))
        assert plan.sent.sum() >= least_sent(op, len(chips)) * (len(chips) - (op == "broadcast")) - 1e-9
        tried += 1
    assert tried >= 2


def test_a_ring_uses_one_way_bandwidth():
    (ring,) = timings(
        "all-reduce", Topology(load_system("h100").replace(INSTANT), 8), range(8), algorithm="ring", chunks=1
    )
    assert ring.time(32 * 8192 * 2) == pytest.approx(2 * 7 / 8 * 32 * 8192 * 2 / 450e9, rel=1e-3)


def test_direct_and_ring_send_the_same_bytes_and_differ_in_rounds():
    topology = Topology(load_system("h100").replace(INSTANT | {"fabric.bandwidth": 50e9}), 8)
    ways = [timings("all-reduce", topology, range(8), algorithm=name, chunks=1)[0] for name in ("direct", "ring")]
    assert [way.time(100e6) for way in ways] == pytest.approx([3.5e-3, 3.5e-3])
    assert [way.rounds for way in ways] == [2, 14]


@pytest.mark.parametrize(("op", "published"), [("all-reduce", 1298e9), ("all-to-all", 655e9)])
def test_microsofts_eight_chip_results_are_within_a_tenth(op, published):
    assert published < choose(timings(op, MAIA200, range(8)), "1 GB").bus_bandwidth(1e9) < 1.1 * published


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "chips"),
    [
        *(("maia100", n) for n in (4, 8, 32, 64)),
        *(("maia200", n) for n in (2, 3, 4, 6, 8, 12, 16, 48, 64, 96)),
        *(("maia300", n) for n in (2, 4, 6, 8, 16, 64, 96, 128)),
        *(("h100", n) for n in (2, 8, 16, 64)),
        *(("mi300x", n) for n in (4, 8, 16)),
        *(("gb300-nvl72", n) for n in (72, 144)),
    ],
)
def test_the_closed_forms_are_within_a_tenth_of_the_best_schedule(name, chips):
    topology, sizes = Topology(name, chips), np.geomspace(100, 1e11, 200)
    members = Placement.evenly(topology, chips).chips
    values = topology.values | {"fabric.cross_share": chips / topology.chips}
    for op, closed in CLOSED_FORMS.items():
        ways = timings(op, topology, members)
        for start in (0.0, 170e-6):
            ours = closed(Links.of(values, start), float(chips), 1.0).time(sizes)
            np.testing.assert_allclose(ours, fastest(ways, start).time(sizes), rtol=0.1)


def test_the_default_closed_form_is_that_of_full_racks():
    topology = Topology("maia200", 96)
    everyone = Placement.packed(topology, 96).groups(16, stride=6)
    closed = CLOSED_FORMS["all-to-all"](Links.of(topology.values), 16.0, 6.0)
    assert fastest(timings("all-to-all", topology, everyone)).time(1e8) == pytest.approx(closed.time(1e8))


@pytest.mark.parametrize(("ranks", "rounds"), [(2, 1), (5, 5), (8, 7)])
def test_a_pairwise_all_to_all_has_the_rounds_of_a_tournament(ranks, rounds):
    assert len(schedule("all-to-all", "ring", MAIA200, range(ranks)).stages) == rounds


def test_the_choice_follows_the_size():
    ways = timings("all-reduce", Topology("maia300", 96), range(16))
    chosen = [choose(ways, size).algorithm for size in ("1 kB", "1 MB", "100 MB", "10 GB")]
    assert chosen == ["one-shot", "direct", "hierarchical", "ring"]


def test_chunks_keep_both_kinds_of_link_busy():
    whole, cut = (timings("all-reduce", MAIA200, range(8), algorithm="hierarchical", chunks=n)[0] for n in (1, 3))
    assert whole.per_byte == pytest.approx(2 * (0.75 / 1400e9 + 0.125 / 400e9), abs=0)
    assert cut.per_byte == pytest.approx(1.75 / 1400e9, abs=0)
    assert (whole.rounds, cut.rounds) == (4, 6) and cut.latency > whole.latency


def test_a_round_takes_what_its_flows_take():
    sources, targets = np.nonzero(np.arange(96)[:, None] // 4 != np.arange(96) // 4)
    counts, latency = trunk_loads(MAIA200, sources, targets)
    assert latency + drain_time(MAIA200, counts * 1e6) == pytest.approx(
        flows.finish(MAIA200, sources, targets, 1e6).max()
    )


def test_spare_switched_ports_top_up_the_thinnest_direct_link():
    quad = np.nonzero(~np.eye(4, dtype=bool))
    nbytes = 350 * trunk_loads(MAIA200, *quad)[0] + 350 * trunk_loads(MAIA200, np.arange(4), np.arange(4) + 4)[0]
    assert drain_time(MAIA200, nbytes) == pytest.approx(1e-9, abs=0)


def test_overlap_hides_the_shorter_part_until_latency_takes_over():
    cost = fastest(timings("all-reduce", MAIA200, range(4), algorithm="direct", chunks=1))
    one, four, many = overlapped(cost, 14e6, 40e-6, np.array([1, 4, 100]))
    assert (one, four) == pytest.approx((40e-6 + 2e-6 + 15e-6, 40e-6 + 2e-6 + 15e-6 / 4)) and many > one


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: schedule("gather", "ring", MAIA200, range(4)), "Unknown collective"),
        (lambda: schedule("all-reduce", "halving", MAIA200, range(6)), "power of two"),
        (lambda: schedule("all-gather", "one-shot", MAIA200, range(6)), "all-reduce or a broadcast"),
        (lambda: schedule("all-reduce", "ring", MAIA200, [1, 1]), "different chips"),
        (lambda: schedule("all-reduce", "ring", Topology("maia200"), range(2000)), "1,536"),
        (lambda: schedule("all-to-all", "ring", MAIA200, range(2)).run(np.ones((2, 3))), "do not divide"),
        (lambda: schedule("all-to-all", "ring", MAIA200, range(2)).run([[1], [2, 3]]), "one length"),
        (lambda: schedule("all-to-all", "ring", MAIA200, range(2)).run(np.ones((3, 2))), "2 rows"),
        (lambda: timings("all-reduce", MAIA200, 8), "range"),
        (lambda: timings("all-reduce", "maia200", range(8)), "Expected a Topology"),
        (lambda: timings("all-reduce", MAIA200, range(2), chunks=0), "chunks"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call()


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize(
    ("system", "chips", "algorithm", "chunks"),
    [("maia200", 8, "hierarchical", 2), ("maia300", [0, 1, 96], "direct", 1), ("maia100", 4, "ring", 1)],
)
def test_simulated_chips_give_the_same_numbers(op, system, chips, algorithm, chunks):
    pod = chip.patterns.collective(system, op, chips, 768, algorithm, chunks)
    ranks = len(pod.chips)
    x = np.random.default_rng(0).integers(-16, 16, (ranks, 768 // ranks if op == "all-gather" else 768))
    np.testing.assert_array_equal(pod.run(x=x)["y"], by_numpy(op, x))


@pytest.mark.parametrize(("op", "chips"), [("all-reduce", 8), ("all-to-all", 8), ("all-gather", [0, 48, 96, 97])])
def test_simulated_chips_take_about_the_time_of_the_schedule(op, chips):
    pod = chip.patterns.collective("maia200", op, chips, 2**22)
    run, (way,) = pod.run(), timings(op, pod.topology, pod.places, algorithm="direct", chunks=1)
    assert run.time == pytest.approx(way.time(2**23), rel=0.15)
    assert run.bytes["network"] == pytest.approx(2 * len(pod.chips) * way.sent * 2**23)
    assert max(map(run.link_load, run.link_bytes)) <= 1


def two_chips(places=(0, 2)):
    pod = chip.Pod("maia300", places)
    here, there = pod.chips
    cluster = there.clusters[0]
    return (
        pod,
        here,
        there,
        here.input("x", 64, "bf16"),
        cluster.alloc("inbox", 64, "bf16"),
        there.output("y", 64, "bf16"),
    )


def test_a_remote_write_takes_the_latency_of_its_domain():
    times = []
    for peer in (1, 2, 96):
        pod, here, _, x, inbox, _ = two_chips((0, peer))
        here.copy(inbox, x)
        times.append(pod.run().time)
    assert np.diff(times) == pytest.approx([0.7e-6, 2.3e-6], rel=0.01) and 1e-6 < times[0] < 1.2e-6


def test_races_and_deadlocks_are_found_across_chips():
    pod, here, there, x, inbox, y = two_chips()
    here.copy(inbox, x)
    there.clusters[0].copy(y, inbox)
    with pytest.raises(chip.RaceError, match="chip 0 send to 1"):
        pod.run()
    pod, here, there, x, inbox, y = two_chips()
    ready, arrived = here.semaphore("ready"), there.semaphore("arrived")
    here.copy(inbox, x, wait=ready, signal=arrived)
    there.notify(ready, wait=arrived)
    with pytest.raises(chip.DeadlockError, match="circle"):
        pod.run()


def test_a_receiver_can_ask_first():
    pod, here, there, x, inbox, y = two_chips()
    ready, arrived = here.semaphore("ready"), there.semaphore("arrived")
    there.notify(ready)
    here.copy(inbox, x, wait=ready, signal=arrived)
    there.clusters[0].copy(y, inbox, wait=arrived)
    run = pod.run(x=np.full((1, 64), 3))
    assert (run["y"] == 3).all() and run.time > 2 * 1.7e-6
    assert run.energy["idle"] == pytest.approx(2 * run.time * 950 * 0.15)


def test_a_chip_cannot_reach_into_another():
    pod, here, there, x, inbox, _ = two_chips()
    theirs = there.semaphore("theirs")
    for call, message in [
        (lambda: here.copy(inbox, x, wait=theirs), "cannot reach 'theirs'"),
        (lambda: here.tiles[0].sync("load", signal=theirs), "cannot reach 'theirs'"),
        (lambda: there.copy(inbox, x), "another program"),
        (lambda: here.copy(there.tiles[0].alloc("t", 64, "bf16"), x), "CSRAM or HBM"),
        (lambda: there.notify(theirs), "another chip"),
        (here.run, "pod's `run`"),
        (lambda: pod.run(x=np.ones((2, 64))), "a row for each of 1"),
        (lambda: chip.Pod("maia300", 65), "chips"),
    ]:
        with pytest.raises(InputError, match=message):
            call()
