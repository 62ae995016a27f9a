"""The published runs behind the profiles: the accuracy targets, and the figures that the manual and the book quote."""

import pytest
from pytest import approx

import maialab
from benchmarks import accuracy
from maialab import evidence
from maialab.hardware.software import CONSTANTS
from tests import toys

MANUAL = (toys.ROOT / "docs/accuracy.md").read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def runs(extra_data):
    return evidence.load_measurements(extra_data / "measured/serving.csv")


def test_every_run_is_scored_and_none_beats_the_ideal(runs):
    ideal = evidence.validate(runs, software="ideal")
    assert (ideal.rows, ideal.unscored) == (504, ()) and (ideal.predicted < ideal.measured).all()


@pytest.mark.parametrize("name", ["typical", "nvidia", "amd"])
def test_a_profiles_evidence_is_that_of_todays_model(runs, name):
    profile = maialab.load_software(name)
    own = runs.keeping(lambda row: row.labels["vendor"] in profile.fit.vendors)
    errors = evidence.validate(own, software=profile).errors
    recorded = [profile.evidence[key] for key in ("rows", "fitted_error", "fitted_p90", "fitted_spread")]
    assert [*errors[:3], errors.spread] == approx(recorded, abs=0.001)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "vendor"), [("typical", ""), ("nvidia", "nvidia"), ("amd", "amd")])
def test_fitting_again_gives_the_shipped_profile(runs, name, vendor):
    shipped, fitted = maialab.load_software(name), evidence.calibrate(runs, base=None, vendor=vendor).software
    for constant in CONSTANTS:
        low, high = evidence.BOUNDS[constant]
        assert getattr(fitted, constant) == approx(getattr(shipped, constant), abs=0.005 * (high - low)), constant


@pytest.mark.slow
def test_with_each_chip_left_out_the_targets_are_met(runs):
    errors = evidence.leave_out(runs, "chip").errors_of_all
    assert errors.rows == 504 and errors.median_error <= 0.12 and errors.p90_error <= 0.30
    assert accuracy.cells(errors) in MANUAL


@pytest.mark.slow
def test_maias_error_is_that_of_a_vendor_left_out(runs):
    errors = evidence.leave_out(runs, "vendor").errors
    assert errors.spread == approx(maialab.load_software("typical").evidence["vendor_left_out_spread"], abs=0.003)


def test_long_attention_kernels_follow_the_model_at_every_context(extra_data):
    long = accuracy.long_kernels(evidence.load_measurements(extra_data / "measured/decode_attention.csv"))
    by_context = evidence.validate(long).by("context")
    assert "131072" in by_context and all(abs(errors.bias) < 0.1 for errors in by_context.values())


def test_the_manual_quotes_todays_errors_on_the_shipped_tables():
    assert [line for line in accuracy.shipped() if line not in MANUAL] == []
