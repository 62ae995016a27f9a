import numpy as np
import pytest

import maialab
from maialab.hardware.software import CONSTANTS
from tools import fit_typical


@pytest.fixture(scope="module")
def groups(extra_data):
    return fit_typical.read_groups(extra_data / "measured/serving.csv")


def test_no_measurement_beats_the_ideal(groups):
    assert (fit_typical.log_errors(groups, maialab.load_software("ideal")) < 0).all()


@pytest.mark.parametrize(("profile", "recorded"), [("ideal", "ideal_error"), ("typical", "fitted_error")])
def test_the_errors_that_the_book_quotes_are_those_of_todays_model(groups, profile, recorded):
    errors = np.abs(np.expm1(fit_typical.log_errors(groups, maialab.load_software(profile))))
    evidence = maialab.load_software("typical").evidence
    assert (len(errors), np.median(errors)) == (evidence["rows"], pytest.approx(evidence[recorded], abs=0.001))


@pytest.mark.slow
def test_fitting_again_gives_the_shipped_profile(groups):
    shipped, fitted = maialab.load_software("typical"), fit_typical.fit(groups)
    for name in CONSTANTS:
        assert getattr(fitted, name) == pytest.approx(getattr(shipped, name), rel=0.03), name
