"""Intervals and rankings, against cases whose distribution is known."""

import pickle
import tracemalloc

import numpy as np
import pytest
from pytest import approx

import maialab
from maialab import InputError
from maialab.evidence import Draws, software_ranges, uncertainty
from tests import toys

TYPICAL = maialab.load_software("typical")
RANGED = 'base = "chip.toml"\nhbm.{} = {{ value = 1e9, low = {}, high = {}, status = "assumed", reason = "A test." }}'


def llama(system="maia300", **options):
    return maialab.decode_step("llama-3.1-70b", system, **{"batch": 32, "context": "8k", "tp": 4} | options)


def toy(write, *figure, **options):
    write("chip.toml", toys.CHIP_FILE.read_text(encoding="utf-8"))
    chip = write("ranged.toml", RANGED.format(*figure))
    return maialab.decode_step(toys.model(), chip, 1, 0, **{"software": "ideal"} | options)


def test_one_doubtful_figure_by_hand(write):
    step = toy(write, "bandwidth", 0.5e9, 1.5e9)
    doubt = uncertainty(step)
    assert doubt.interval() == approx([step.time / share for share in (1.4, 1.0, 0.6)], rel=0.02)
    assert doubt.interval(lambda s: 1 / s.time, coverage=0.5) == approx(np.array([0.75, 1, 1.25]) / step.time, rel=0.02)
    ((name, share, at_low, at_high),) = doubt.ranking()
    assert (name, share) == ("hbm.bandwidth", approx(1, abs=0.02))
    assert (at_low, at_high) == approx((step.time / 0.55, step.time / 1.45), rel=0.02)


def test_with_nothing_doubtful_the_ideal_has_no_width():
    doubt = uncertainty(toys.step())
    assert doubt.interval() == approx([toys.step().time] * 3) and doubt.ranking() == []
    assert "no error of the model is added" in doubt.notes[0]


def test_draws_that_do_not_fit_are_counted(write):
    needed = float(toys.step().memory_per_chip)
    doubt = uncertainty(toy(write, "capacity", needed / 2, 1e9), draws=10**5)
    assert 1 - doubt.fits == approx(needed / 2 / 1e9, rel=0.5) and np.isfinite(doubt.interval()).all()
    assert f"impossible in {100 * (1 - doubt.fits):.2g}% of the draws" in doubt.notes[1]
    assert np.isnan(uncertainty(llama(batch=10**6)).interval()).all()


@pytest.mark.parametrize(
    ("system", "software", "left_out"),
    [
        ("h100", "typical", "chip"),
        ("gb300-nvl72", "nvidia", "chip"),
        ("mi300x", "nvidia", "vendor"),
        ("maia300", "typical", "vendor"),
        ("tpu-v7", "typical", "vendor"),
    ],
)
def test_the_error_is_that_of_what_was_left_out(system, software, left_out):
    draws, recorded = Draws.of(system, software), TYPICAL.evidence | maialab.load_software(software).evidence
    variances = [recorded[f"{group}_left_out_spread"] ** 2 for group in ("chip", "family", "source")]
    together = np.sqrt(sum(variances) - 2 * recorded["fitted_spread"] ** 2)
    spread = recorded["vendor_left_out_spread"] if left_out == "vendor" else together
    assert np.mean(np.abs(np.log(draws.slowdown)) <= spread) == approx(0.8, abs=0.015)
    assert (draws.left_out, "memory_efficiency" in draws.inputs) == (left_out, left_out == "vendor")


def test_an_unmeasured_vendors_efficiency_spans_the_gpus_and_microsofts_own_figures():
    nvidia, amd = map(maialab.load_software, ("nvidia", "amd"))
    assert (
        software_ranges().items()
        >= {
            "kernel_latency": (nvidia.kernel_latency, amd.kernel_latency),
            "memory_efficiency": (0.514, max(nvidia.memory_efficiency, amd.memory_efficiency)),
            "compute_efficiency": (min(nvidia.compute_efficiency, amd.compute_efficiency), 0.9969),
        }.items()
    )
    drawn = Draws.of(maialab.load_system("maia300").replace({"control.execution": "kernel by kernel"})).software
    for name, ends in software_ranges().items():
        assert (getattr(drawn, name).min(), getattr(drawn, name).max()) == approx(ends, abs=(ends[1] - ends[0]) / 500)


def test_a_scheduled_machines_software_runs_from_the_best_maker_to_the_worst_around_the_default():
    google, aws = map(maialab.load_software, ("google", "aws"))
    drawn, default = Draws.of("maia300").software, TYPICAL.when("scheduled ahead")
    assert (drawn.memory_efficiency.min(), drawn.memory_efficiency.max()) == (
        aws.memory_efficiency,
        google.memory_efficiency,
    )
    assert drawn.compute_efficiency.max() == approx((0.96 + 0.9969) / 2)
    assert (drawn.kernel_latency.min(), drawn.kernel_latency.max()) == approx((4e-6 / 0.78 - 4e-6, aws.kernel_latency))
    for name in ("memory_efficiency", "compute_efficiency", "kernel_latency"):
        assert np.median(getattr(drawn, name)) == approx(getattr(default, name), rel=0.1)
    best_first = np.argsort(drawn.kernel_latency)
    assert drawn.memory_efficiency[best_first][:100].min() > drawn.memory_efficiency[best_first][-100:].max()


def test_a_delay_that_is_known_to_an_order_of_magnitude_is_drawn_over_its_logarithm():
    drawn = maialab.load_system("maia300").draw(20_000, seed=0)
    assert np.median(drawn["sram.latency"]) == approx((10e-9 * 100e-9) ** 0.5, rel=0.03)
    assert (drawn["control.issue_cycles"].min(), drawn["control.issue_cycles"].max()) == (5, 200)


def test_what_a_reader_has_set_is_not_drawn():
    system = maialab.load_system("maia300").replace({"numa.remote_speed": 0.9})
    draws = Draws.of(system, TYPICAL.replace({"memory_efficiency": 0.9}))
    assert (draws.system["numa.remote_speed"], draws.software.memory_efficiency) == (0.9, 0.9)
    assert draws.left_out == "vendor" and {"numa.local_share", "compute_efficiency"} <= set(draws.inputs)
    same = llama(software=TYPICAL.replace({"knee": TYPICAL.knee}))
    assert uncertainty(same).interval() == uncertainty(llama()).interval()


def test_a_few_rows_can_widen_an_interval_but_not_narrow_it():
    def spread(rows, held_out):
        evidence = {"rows": rows, "chip_left_out_spread": held_out, "family_left_out_spread": held_out}
        return Draws.of("h100", maialab.Software("own", 0.7, evidence=evidence)).spread

    assert [spread(2, 0.03), spread(200, 0.03)] == approx([Draws.of("h100").spread, 0.03]) and spread(2, 0.9) > 0.9


def test_shares_of_variance_by_hand():
    draws = Draws.of("maia300")
    a, b = (draws.inputs[name] for name in ("software", "energy.hbm"))
    ranking = draws.ranking(np.exp(2 * a / a.std() + b / b.std()))
    assert {i.name: i.share for i in ranking} == approx({"software": 0.8, "energy.hbm": 0.2}, abs=0.025)


def test_a_drawn_step_is_still_physical():
    step = maialab.prefill("llama-3.1-70b", "maia300", 1, "8k", weights="fp8")
    doubt = uncertainty(step)
    drawn, limit = doubt.drawn, step.under(doubt.draws.system, maialab.load_software("ideal"))
    assert (drawn.time >= limit.time * (1 - 1e-12)).all() and (drawn.time < 1.000001 * limit.time).any()
    assert (drawn.power_per_chip <= drawn.system["power.tdp"] * (1 + 1e-12)).all() and (drawn.energy > 0).all()
    assert sum(drawn.breakdown.values()) == approx(drawn.time) and drawn.tokens_per_s == approx(8192 / drawn.time)
    assert pickle.loads(pickle.dumps(drawn)).breakdown["tensor"] == approx(drawn.breakdown["tensor"])


def test_each_point_of_a_sweep_gets_the_interval_that_it_would_alone():
    maia, speeds, batches = maialab.load_system("maia300"), [9e12, 18e12], [1, 8, 64]
    sweep = uncertainty(llama(maia.replace({"hbm.bandwidth": np.c_[speeds]}), batch=batches), draws=500)
    alone = uncertainty(llama(maia.replace({"hbm.bandwidth": speeds[1]}), batch=batches[2]), draws=500)
    assert sweep.interval().low.shape == (2, 3)
    assert [end[1, 2] for end in sweep.interval("energy")] == approx(alone.interval("energy"))
    with pytest.raises(InputError, match="one point"):
        sweep.ranking()


@pytest.mark.parametrize("name", maialab.system_names())
def test_every_system_has_an_interval_around_its_prediction(name):
    step = maialab.decode_step("llama-3.1-8b", name, 8, "1k", memory=np.inf)
    low, _, high = uncertainty(step, draws=1000).interval()
    # The slowest scheduled software that was measured is AWS's.
    slowest = step.under(step.system, maialab.load_software("aws")).time if step.execution == "scheduled ahead" else 0
    assert step.time / 2 < low < step.time < high < max(3 * step.time, 1.5 * slowest)


def test_too_many_draws_are_refused_before_any_is_made_for_each_point():
    step = llama(batch=np.arange(1, 10_002))
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="100,010,000 steps"):
            uncertainty(step, draws=10_000)
        assert tracemalloc.get_traced_memory()[1] < 80e6
    finally:
        tracemalloc.stop()


def test_limits_and_names():
    with pytest.raises(InputError, match="the limit is 20,000,000"):
        uncertainty(llama(batch=np.arange(1, 3000)))
    with pytest.raises(InputError, match="draws: must be"):
        uncertainty(llama(), draws=5)
    with pytest.raises(InputError, match="Did you mean 'tokens_per_s'"):
        uncertainty(llama(), draws=100).interval("token_per_s")


def test_a_draw_that_does_not_fit_is_the_worst_outcome(write):
    # The engine takes 95% of the memory.
    needed = float(toys.step().memory_per_chip) / 0.95
    ranged = RANGED.replace("1e9", repr(1.5 * needed)).format("capacity", needed / 2, 2.5 * needed)
    write("chip.toml", toys.CHIP_FILE.read_text(encoding="utf-8"))
    doubt = uncertainty(toys.step().under(maialab.load_system(write("tight.toml", ranged)), TYPICAL), draws=4000)
    assert doubt.fits == approx(0.75, abs=0.03)
    assert doubt.interval("time").high == doubt.interval("energy_per_token").high == np.inf
    assert doubt.interval("tokens_per_s").low == doubt.interval(lambda step: 1 / step.time).low == 0
    # With a quarter of the draws at the top, the median is two thirds of the way up the others.
    assert doubt.interval("time").median == approx(np.nanquantile(doubt.drawn.time, 0.5 / doubt.fits), rel=0.01)
    assert doubt.to_dict()["time"]["high"] is None and "unbounded" in repr(doubt)


@pytest.mark.parametrize(
    ("worst", "ends"), [(np.inf, (11, 51, 90)), (0, (6, 46, 85)), (None, (6, 48, 90))], ids=["time", "rate", "ratio"]
)
def test_failed_draws_keep_their_rank(worst, ends):
    values = np.append(np.arange(1.0, 96), [np.nan] * 5)
    assert Draws.of("h100", count=100).interval(values, worst=worst) == ends
