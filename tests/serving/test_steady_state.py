"""`serve` measures the steady state that was asked for, with no hidden caps."""

import json
import time

import numpy as np
import pytest

import maialab
from maialab import decode_step, planning, request_times
from maialab.cli import printing
from maialab.serving import Pool, Service, Shape, Speculation, Target, Traffic, Workload, serve, steady, steady_state
from maialab.serving.simulation.engine import Engine
from tests.planning.test_sizing import RUSH, bursty

SMALL = Service("llama-3.1-8b", "h100")
SERVE = ("serve", "--model", "llama-3.1-8b", "--system", "h100")


@pytest.mark.slow
def test_a_closed_loop_plays_enough_for_its_users(run):
    load = (*SERVE, "--prompt", "1k", "--output", 200, "--replicas", 8, "--users", 1024, "--json")
    usual, long = (json.loads(run(*load, *flags)) for flags in ((), ("--requests", 30_000, "--seed", 1)))
    assert usual["requests"] >= 10 * 1024
    assert usual["attainment"] == pytest.approx(long["attainment"], abs=0.05)
    assert usual["attainment"] < 0.5
    # Little's law, for users who are always in the service.
    assert usual["sustained"] == pytest.approx(long["sustained"], rel=0.02)
    assert not any(note.startswith("Short run") for note in usual["notes"])
    assert json.loads(run(*load, "--requests", 1000))["notes"][0].startswith(("Short run", "Overloaded"))


@pytest.mark.slow
def test_an_open_loop_plays_until_its_sessions_have_filled_the_service():
    work = Workload(300, 20, turns=6, added=20, pause=30)
    report = steady_state(SMALL, work, rate=3)
    assert report.settled and report.window[1] > 5 * report.lifetime
    assert report.sustained == pytest.approx(3 * 6 * 20, rel=0.06)


@pytest.mark.slow
def test_a_traces_throughput_covers_the_trace_and_its_peak_overloads():
    trace = bursty(0, RUSH, Workload(1000, 200, spread=0))
    one, four = (serve(SMALL.replace(pool=Pool(count)), trace) for count in (1, 4))
    for report in (one, four):
        assert report.sustained == pytest.approx(200 * len(trace) / 1200, rel=0.01)
        assert report.attainment(Target()) == report.meets(Target()).mean()
    assert one.overloaded and one.to_dict()["overloaded"] and one.notes[0].startswith("Overloaded")
    assert not four.overloaded
    assert not one.overloads(Target(ttft="10 min")) and not one.to_dict(Target(ttft="10 min"))["overloaded"]


def test_a_closed_loop_whose_queue_is_far_past_the_target_is_overloaded():
    work = Workload(2000, 20)
    assert steady_state(SMALL, work, users=600).overloaded
    assert not steady_state(SMALL, work, users=16).overloaded


def test_waiting_behind_one_long_prompt_is_not_overload():
    report = serve(SMALL, Workload(100_000, 10, spread=0).traffic(300, rate=0.03))
    assert report.waited.max() > 5 * Target(ttft=1).ttft
    assert not report.overloads(Target(ttft=1))


def test_the_simulators_work_grows_with_the_requests_and_not_with_the_replicas(monkeypatch):
    ends, end = [], Engine._end
    monkeypatch.setattr(Engine, "_end", lambda *given: ends.append(end(*given)))
    traffic = Workload(1000, 200).traffic(2000, rate=100)
    for replicas in (5, 500):
        ends.clear()
        report = serve(SMALL.replace(pool=Pool(replicas)), traffic)
        assert len(ends) < 5 * len(traffic)
    assert report.steps > 190 * len(traffic)
    assert min(report.busy) > 0


def test_stretches_take_as_long_as_their_steps():
    report = serve(SMALL, Traffic.of([0, 1], [100, 16], [30_000, 1]))
    steps = decode_step(SMALL.model, "h100", 1, 100 + np.arange(29_999)).time
    assert report.tpot[0] == pytest.approx(steps.mean(), rel=1e-3)
    # The second request waits for the step under way, and not for the stretch.
    assert report.waited[1] < steps[0] * 1.01


def test_only_memory_limits_the_batch():
    traffic = Workload(100, 400).traffic(4000, users=700)
    assert serve(SMALL, traffic).occupancy.running.max() > 650
    assert serve(SMALL.replace(max_batch=256), traffic).occupancy.running.max() == 256
    assert np.isfinite(steady(SMALL, Shape.of(traffic, SMALL), 700).tpot)


def test_the_models_context_limits_a_session(run):
    scout = ("serve", "--model", "llama-4-scout", "--system", "maia300", "--weights", "fp8", "--users", 1, "--json")
    figures = ("--output", 10, "--spread", 0, "--requests", 20)
    assert json.loads(run(*scout, *figures, "--prompt", "200k"))["input_tokens"] == 20 * 200 * 1024
    session = ("--prompt", "100k", "--turns", 20, "--added", "8k")
    assert json.loads(run(*scout, *figures, *session))["input_tokens"] == sum(102_400 + 8202 * n for n in range(20))
    cut = json.loads(run(*SERVE, "--users", 1, "--json", *figures, *session))
    assert cut["input_tokens"] == 5 * sum(102_400 + 8202 * n for n in range(4))
    assert any("4.0 turns on average, and not 20" in note for note in cut["notes"])


def test_a_prompt_past_the_models_context_is_priced_with_a_note(run):
    record = json.loads(run(*SERVE, "--prompt", "200k", "--output", 10, "--spread", 0, "--requests", 3, "--json"))
    assert record["completed"] == 3
    assert any("beyond the model's declared 131,072" in note for note in record["notes"])


def test_a_context_caps_the_lengths_and_keeps_their_mean():
    traffic = Workload(100_000, 1000).within("llama-3.1-8b").traffic(20_000, rate=1)
    assert (traffic.prompt + traffic.output).max() == 131_072
    assert traffic.prompt.mean() == pytest.approx(100_000, rel=0.015)


def test_draft_tokens_count_the_same_way_everywhere():
    draft, gain = Speculation(2, 0.5, 0.1), 1 + 0.5 + 0.25
    plain, step = (decode_step(SMALL.model, "h100", 8, 1050, draft=each) for each in (0, draft))
    tpot = (step.time + 2 * 0.1 * plain.time) / gain
    assert (step.tpot, step.tokens_per_s, plain.tpot) == pytest.approx((tpot, 8 / tpot, plain.time))
    assert step.energy_per_token == pytest.approx((step.energy + 0.2 * plain.energy) / (8 * gain))
    assert request_times(SMALL.model, "h100", 8, 1000, 100, mode="static_batch", draft=draft).tpot == pytest.approx(
        tpot
    )
    service = SMALL.replace(speculation=draft)
    assert steady(service, Shape(1, 1e9, 1050, 1050, 1), 8).tpot == pytest.approx(tpot, rel=1e-3)
    assert np.mean(serve(service, Traffic.of([0] * 8, 50, 2000)).tpot) == pytest.approx(tpot, rel=0.03)
    loops = [request_times(SMALL.model, "h100", 8, 1000, 100, draft=n) for n in (0, 2)]
    assert loops[1].tpot < loops[0].tpot and loops[1].ttft > loops[0].prefill.time


def test_a_plan_counts_accepted_tokens_on_both_axes():
    found = planning.plan(SMALL.model, "h100", "1k", tpot="5 ms", chips=1, draft=3)
    for choice in found.frontier:
        step = found.step(choice)
        assert choice.tokens_per_s_per_user * choice.batch == pytest.approx(choice.tokens_per_s_per_chip)
        assert choice.time == pytest.approx(step.tpot) and step.time / 2.533 < choice.time <= 0.005 < step.time
    low, _, high = maialab.evidence.uncertainty(found.step(found.best), draws=200).interval("tokens_per_s")
    assert low < found.best.tokens_per_s_per_chip < high


def test_progress_is_logged_even_by_work_that_cannot_count(monkeypatch, capsys):
    monkeypatch.setattr(printing, "_LOG_EVERY", 0.01)
    logged = ""
    with printing.progress("Fitting") as advance:
        for wanted in ("Fitting: still working", "Fitting: 3 of 4"):
            for _ in range(1000):
                if wanted in (logged := logged + capsys.readouterr().err):
                    break
                time.sleep(0.01)
            assert wanted in logged
            advance(3, 4)


@pytest.mark.slow
def test_a_load_just_over_the_limit_is_played_until_that_shows():
    work = Workload(1000, 200)
    most = serve(SMALL, work.traffic(8000, users=700)).sustained / 200
    assert steady_state(SMALL, work, Target(tpot=0.1), rate=1.03 * most).overloaded


@pytest.mark.slow
def test_a_service_that_a_surge_would_topple_is_called_unstable():
    service = Service("llama-3.1-70b", "maia300", Pool(tp=2), weights="fp8", kv="fp8")
    safe, near = (steady_state(service, "agents", rate=rate, seed=1) for rate in (0.15, 0.27))
    assert not safe.warnings()
    assert near.notes[0].startswith(("Unstable", "Overloaded"))


def test_a_trace_that_ends_on_target_is_not_overloaded():
    report = serve(SMALL, Traffic.of(np.arange(30) / 100, 1000, 100))
    assert report.overload > 0 and report.attainment(Target()) == 1 and not report.overloaded


def test_a_run_too_short_to_fill_has_no_window():
    report = serve(SMALL, Workload(1000, 200).traffic(200, rate=500))
    assert report.sustained == report.tokens_per_s
