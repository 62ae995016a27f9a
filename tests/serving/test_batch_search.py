"""The search for the best batch, on replicas whose best batch can be worked out by hand."""

import numpy as np
import pytest

from maialab.serving import Steady, Target
from maialab.serving.batch_search import best_batch

WEIGHTS = np.array([[2e-3], [5e-3], [50e-3]])
EVERY = np.arange(1.0, 1001)


def replicas(batch):
    """Three replicas of two chips, whose step is their weights and 0.1 ms for each request."""
    tpot = WEIGHTS + 1e-4 * batch
    return Steady(tpot, 10 * tpot, batch / tpot, np.float64(2), 1000 * tpot)


@pytest.mark.parametrize("fan_out", [None, 2, 3, 32])
@pytest.mark.parametrize("candidates", [{"batches": EVERY}, {"batches": None, "most": 1000}])
def test_every_way_of_searching_finds_the_largest_batch_within_the_target(fan_out, candidates):
    best = best_batch(replicas, Target(tpot=20.05e-3), **candidates, fan_out=fan_out)
    assert best.batch[:2].tolist() == best.largest[:2].tolist() == [180, 150]
    assert best.rate == pytest.approx([180 / 0.02 / 2, 150 / 0.02 / 2, 0])
    assert best.point.watts[:2] == pytest.approx([20, 20])


def test_the_first_token_limits_it_too_and_a_slowdown_costs_twice():
    best = best_batch(replicas, Target(ttft=0.2005, tpot=1), EVERY, slowdown=2.0)
    assert best.batch[:2].tolist() == [80, 50]
    assert best.rate[0] == pytest.approx(80 / 0.02 / 2)


def test_each_search_stops_at_its_own_most():
    best = best_batch(replicas, Target(tpot=1), None, most=np.array([[7], [1], [300]]), fan_out=2)
    assert best.largest.tolist() == [7, 1, 300]


def test_the_best_batch_is_not_the_largest_where_the_rate_falls_off():
    def thrashing(batch):
        tpot = np.where(batch > 64, 3, 1) * (5e-3 + 1e-4 * batch)
        return Steady(tpot, tpot, batch / tpot, np.float64(1), tpot)

    best = best_batch(thrashing, Target(tpot=0.06005), EVERY)
    assert (best.batch, best.largest) == (64, 150)
