"""A fleet serves its traffic: each answer is played for far longer than it was sized on, with other seeds."""

import json
import math
from dataclasses import replace

import numpy as np
import pytest

import maialab
from maialab import InputError, evidence, planning
from maialab.serving import WORKLOADS, Pool, Service, Shape, Target, Traffic, Workload, serve, steady
from maialab.serving.load_tests.rate_search import RateSearch
from maialab.serving.traffic.warm_start import warm_started

FP8 = {"weights": "fp8", "kv": "fp8"}
SMALL = ("llama-3.1-8b", "h100")


def whole(found):
    """A fleet as one service."""
    pools = {name: replace(pool, replicas=count) for name, (count, pool) in found.pools.items()}
    return found.cell.replace(pool=pools["decode"], prefill=pools.get("prefill"), cell_of=None)


def bursty(seed, phases, work):
    """Requests that come at random, at each (seconds, rate) in turn."""
    generator = np.random.default_rng(seed)
    edges = np.cumsum([0, *(seconds for seconds, _ in phases)])
    times = [generator.uniform(at, at + s, generator.poisson(s * r)) for at, (s, r) in zip(edges, phases, strict=False)]
    arrival = np.sort(np.concatenate(times))
    lengths = work.traffic(len(arrival), rate=1, seed=seed)
    return Traffic.of(arrival, lengths.prompt, lengths.output)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "system", "workload", "load", "chips"),
    [
        # One replica of two chips holds these agents for hours, and then its prefix hits collapse.
        ("llama-3.1-70b", "maia300", "agents", {"rate": 0.28}, 8),
        ("llama-3.1-8b", "maia300", "reasoning", {"demand": 7000}, 2),
        ("llama-3.1-8b", "h100", "chat", {"demand": 30_000}, 2),
        ("llama-3.1-70b", "h200", Workload(8000, 300), {"demand": 5000}, 8),
    ],
    ids=["agents", "reasoning", "chat", "summaries"],
)
def test_a_fleet_holds_at_ten_times_the_length_with_other_seeds(model, system, workload, load, chips):
    found = planning.fleet(model, system, workload, **load, chips=chips, **FP8)
    work, count = found.workload, 10 * len(found.report.traffic)
    per_session = work.turns_played * work.output
    assert found.demand == pytest.approx(load.get("demand") or load["rate"] * per_session)
    for seed, (service, tokens) in enumerate([(whole(found), found.demand), (found.cell, found.rate)], 5):
        assert serve(service, work.traffic(count, rate=tokens / per_session, seed=seed)).keeps_up(Target(), 0.9)
    assert not serve(found.cell, work.traffic(count // 2, rate=1.5 * found.rate / per_session)).keeps_up(Target(), 0.9)


@pytest.mark.slow
def test_only_memory_and_the_target_limit_a_fleets_batch():
    work = ("gpt-oss-120b", "gb300-nvl72", "chat", "10M")
    free, capped = (planning.fleet(*work, chips=8, max_batch=most, **FP8) for most in (None, 256))
    assert free.report.occupancy.running.max() / free.cell.pool.replicas > 512
    assert free.chips < 0.7 * capped.chips
    assert serve(free.cell, WORKLOADS["chat"].traffic(150_000, rate=free.rate / 900, seed=4)).keeps_up(Target(), 0.9)


RUSH = [(300, 5), (100, 60), (800, 5)]


@pytest.mark.slow
def test_a_trace_is_sized_for_its_busiest_stretch():
    work = Workload(1000, 200, spread=0)
    found = planning.fleet(*SMALL, bursty(0, RUSH, work), chips=1)
    assert found.demand == pytest.approx(60 * 200, rel=0.15)
    assert found.utilisation == pytest.approx(11_500 / 1200 / 60, rel=0.15)
    assert "busiest stretch" in found.notes[0]
    other = bursty(1, RUSH, work)
    assert serve(whole(found), other).keeps_up(Target(), 0.9)
    assert not serve(Service(*SMALL, Pool(found.replicas - 1)), other).keeps_up(Target(), 0.9)


@pytest.mark.slow
@pytest.mark.parametrize(
    "phases",
    [[(2, 150), (58, 1)] * 10, [(900, 3), (60, 50)], [(1500, 20), (60, 70), (200, 20)]],
    ids=["spikes", "a peak at the very end", "longer than is replayed"],
)
def test_bursts_are_served_with_other_seeds_and_many_times_over(phases):
    work = Workload(1000, 100)
    found = planning.fleet(*SMALL, bursty(0, phases, work), chips=1)
    repeats = 10 if sum(seconds * rate for seconds, rate in phases) < 10_000 else 2
    assert serve(whole(found), bursty(1, phases * repeats, work)).keeps_up(Target(), 0.9)


@pytest.mark.slow
def test_a_trace_is_scaled_to_a_rate_or_a_demand():
    trace = bursty(0, [(200, 5), (50, 20)], Workload(1000, 100))
    own = planning.fleet(*SMALL, trace, chips=1)
    faster = planning.fleet(*SMALL, trace, rate=30 * trace.rate, chips=1)
    assert faster.demand == pytest.approx(30 * own.demand)
    assert serve(whole(faster), trace.faster(30)).keeps_up(Target(), 0.9)
    untimed = Traffic.of(0, trace.prompt, trace.output)
    assert planning.fleet(*SMALL, untimed, faster.demand, chips=1).working_chips == pytest.approx(
        faster.working_chips, rel=0.25
    )
    with pytest.raises(InputError, match="Say how much"):
        planning.fleet(*SMALL, untimed)


@pytest.mark.slow
def test_a_warm_start_finds_what_a_long_run_from_empty_does():
    service, work = Service(*SMALL, **FP8), WORKLOADS["chat"]
    long = serve(service, work.traffic(30_000, rate=8, seed=1))
    traffic = work.traffic(10_000, rate=8)
    warm = RateSearch(Target(), 0.9).play(service, *warm_started(traffic, 2000, long.percentile("tpot", 50)))
    assert len(warm.traffic) < 5000
    # By Little's law, from the very first seconds.
    batch = 8 * 900 * long.percentile("tpot", 50)
    assert warm.occupancy.running[warm.occupancy.time < 3].mean() == pytest.approx(batch, rel=0.35)
    assert warm.percentile("tpot", 50) == pytest.approx(long.percentile("tpot", 50), rel=0.08)
    assert warm.hit_rate == pytest.approx(long.hit_rate, abs=0.02)


def test_the_closed_form_knows_that_a_prefill_pool_never_sees_a_reply():
    service = Service(*SMALL, prefill=Pool())
    traffic = Workload(1000, 200, turns=4, added=50, pause=1, spread=0).traffic(400, rate=1)
    shape, report = Shape.of(traffic, service), serve(service.replace(page=1), traffic)
    assert shape.fresh == pytest.approx((1000 + 3 * 50) / 4)
    assert shape.apart.fresh == pytest.approx((1000 + 3 * 250) / 4) == report.read / 400
    assert steady(service, shape, 32).chips > steady(service, shape._replace(apart=None), 32).chips


def test_a_cell_hands_its_caches_over_the_link_that_its_fleet_will_have():
    cell, traffic = Service(*SMALL, prefill=Pool()), Traffic.of([0], 50_000, 2)
    alone, part, fleet = (
        serve(service, traffic).latency[0] for service in (cell, cell.replace(cell_of=64), cell.replace(pool=Pool(63)))
    )
    assert alone < part == fleet


@pytest.mark.slow
def test_a_fleets_interval_holds_four_in_five_of_all_its_draws(run):
    target = Target(tpot=0.008)
    found = planning.fleet("llama-3.1-70b", "maia300", Workload(600, 100), "1M", target, chips=2, **FP8)
    doubt = evidence.fleet_uncertainty(found, draws=400)
    assert 0.2 < doubt.meets < 0.8
    for name, worst in (("chips", math.inf), ("cost_per_million", math.inf), ("tokens_per_s_per_mw", 0)):
        low, median, high = doubt.interval(name)
        drawn = np.where(np.isnan(doubt.results[name]), worst, doubt.results[name])
        assert worst in (low, high)
        assert ((low <= drawn) & (drawn <= high)).mean() >= 0.8
        assert min((drawn <= median).mean(), (drawn >= median).mean()) >= 0.5
    command = "fleet --model llama-3.1-70b --system maia300 --prompt 600 --output 100 --demand 1M --tpot 8ms --chips 2"
    flags = (*command.split(), "--weights", "fp8", "--kv", "fp8", "--draws", 400)
    record = json.loads(run(*flags, "--json"))["interval"]
    assert (record["chips"]["high"], record["meets"]) == (None, doubt.meets)
    text = run(*flags)
    assert "unbounded" in text and f"{1 - doubt.meets:.0%} of the draws" in text


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    [
        "serve --model llama-3.1-8b --system h100 --requests 50",
        "fleet --model llama-3.1-8b --system h100 --demand 1k --chips 1 --draws 100",
        "compare h100 h200 --model llama-3.1-8b --chips 1 --draws 100",
    ],
    ids=lambda command: command.split()[0],
)
def test_lengths_vary_in_every_command_unless_told_not_to(run, command):
    usual, given, none = (
        json.loads(run(*command.split(), "--prompt", 2000, "--output", 30, *flags, "--json"))
        for flags in ((), ("--spread", 0.6), ("--spread", 0))
    )
    assert usual == given != none
    assert any("spread of 0.6" in note for note in usual["notes"])
    assert any("same lengths" in note for note in none["notes"])


def test_sessions_that_a_context_cuts_short_ask_for_fewer_tokens():
    work = Workload(100_000, 100, turns=20, added=8000, spread=0)
    assert work.within(maialab.load_model("llama-3.1-8b")).turns_played == 4
    assert work.within("llama-4-scout").turns_played == 20


@pytest.mark.slow
def test_bursts_far_from_the_busiest_stretch_are_served_too():
    trace = bursty(0, [(600, 35), *[(1, 300), (59, 1)] * 15], Workload(2000, 50))
    assert serve(whole(planning.fleet(*SMALL, trace, chips=1)), trace).keeps_up(Target(), 0.9)


@pytest.mark.slow
def test_a_log_cut_from_a_running_service_is_sized_by_its_requests():
    """Forty agents are all first seen within four seconds, and then work for ten minutes."""
    session, turn = np.divmod(np.arange(40 * 60), 60)
    trace = Traffic.of(session / 10 + 10 * turn, 2000 + 200 * turn, 100, session=session)
    found = planning.fleet(*SMALL, trace, chips=1)
    assert found.demand == pytest.approx(40 * 100 / 10, rel=0.15)
    assert found.working_chips <= 3 and serve(whole(found), trace).keeps_up(Target(), 0.9)


@pytest.mark.slow
@pytest.mark.parametrize(("prompt", "output"), [(5e6, 100), (1000, 1e6)])
def test_one_giant_request_does_not_size_a_fleet(prompt, output):
    usual = bursty(0, [(200, 5)], Workload(1000, 200))
    trace = Traffic.of([*usual.arrival, 100], [*usual.prompt, prompt], [*usual.output, output])
    found = planning.fleet(*SMALL, trace, chips=1)
    assert found.working_chips == 1
    assert any(note.startswith("Rejected 1 request:") for note in found.notes)


def test_a_handful_of_requests_needs_one_replica():
    assert planning.fleet(*SMALL, Traffic.of([0, 0.001], 1000, [200, 0]), chips=1).working_chips == 1


@pytest.mark.slow
@pytest.mark.parametrize("output", [1, 5])
def test_a_prefill_pool_is_no_larger_than_the_demand_needs(output):
    work = Workload(8000, output)
    found = planning.fleet(*SMALL, work, rate=2, chips=1)
    report = serve(whole(found), work.traffic(5000, rate=2, seed=7))
    assert found.working_chips <= 3 and report.keeps_up(Target(), 0.9)
    assert report.sustained == pytest.approx(found.demand, rel=0.06)


@pytest.mark.slow
def test_a_share_near_all_can_be_met():
    found = planning.fleet(*SMALL, "summarisation", rate=20, share=0.995, chips=1)
    assert serve(whole(found), found.workload.traffic(20_000, rate=20, seed=3)).keeps_up(Target(), 0.995)
