import math
import random
from functools import cache, lru_cache

import numpy as np
import pytest
from pytest import approx

from maialab import InputError
from maialab.chip import caches, dies


def streams():
    dice = random.Random(0)
    return [([dice.randrange(6) for _ in range(18)], dice.randrange(1, 5)) for _ in range(100)]


def test_lru_is_pythons():
    for stream, capacity in streams():
        reference = lru_cache(capacity)(lambda block: None)
        list(map(reference, stream))
        assert sum(caches.lru(stream, capacity)) == reference.cache_info().misses


def fewest_misses(stream, capacity):
    @cache
    def from_here(position, held):
        if position == len(stream):
            return 0
        if (block := stream[position]) in held:
            return from_here(position + 1, held)
        choices = [held] if len(held) < capacity else [held - {victim} for victim in held]
        return 1 + min(from_here(position + 1, kept | {block}) for kept in choices)

    return from_here(0, frozenset())


def test_no_policy_beats_the_optimal_and_lru_with_twice_the_room_is_within_twice_it():
    for stream, capacity in streams():
        best = sum(caches.optimal(stream, capacity))
        assert best == fewest_misses(stream, capacity) <= sum(caches.pinned(stream, set(range(capacity - 1))))
        assert sum(caches.lru(stream, 2 * capacity)) <= 2 * best


def test_a_blocked_product_fetches_each_operand_once_for_each_band():
    stream = caches.product_stream(8, 8, 8, side=4)
    assert len(stream) == 3 * 8**3 and sum(caches.lru(stream, 32)) == 64 + 2 * 2 * 64


def test_yield_by_hand():
    assert dies.flawless(100, 1, clustering=1) == approx(0.5)
    assert dies.flawless(np.array([100, 800]), 0.1, clustering=1e8) == approx(np.exp([-0.1, -0.8]))


@pytest.mark.parametrize("area", [50, 200, 820])
def test_dies_per_wafer_is_near_a_count_on_a_grid(area):
    side = math.sqrt(area)
    far = np.abs(np.arange(-40, 41) * side) + side / 2
    assert dies.dies_per_wafer(area) == approx((np.hypot(far[:, None], far) <= 145).sum(), rel=0.07)


@pytest.mark.parametrize("spares", [0, 1, 2])
def test_spares_agree_with_scattering_defects(spares):
    die = dies.Die(820, clusters=4, tiles=10, spares=spares, tile_share=0.6, defects=0.4)
    generator, count = np.random.default_rng(0), 200_000
    mean = 8.2 * 0.4 * generator.gamma(10, 0.1, count)
    bad_tiles = (generator.poisson(mean[:, None, None] * 0.6 / 40, (count, 4, 10)) > 0).sum(axis=2)
    working = (generator.poisson(mean * 0.4) == 0) & (bad_tiles <= spares).all(axis=1)
    assert die.working == approx(working.mean(), abs=0.003)


def test_a_packages_cost_by_hand():
    small, large = dies.Die(100, "n5", defects=0), dies.Die(900, "N2", defects=0, price=5100)
    assert (small.cost, large.cost, large.fits_reticle) == (approx(16_000 / 596), approx(100), False)
    assert dies.package_cost([small, small, large], bond_yield=0.5) == approx(8 * (2 * small.cost + 100))


def test_cutting_pays_only_when_defects_are_common():
    costs = {d: [dies.package_cost(dies.chiplets(100, n, defects=d)) for n in (1, 2)] for d in (0.01, 0.5)}
    assert costs[0.01][0] < costs[0.01][1] and costs[0.5][0] > costs[0.5][1]


@pytest.mark.parametrize(
    "options", [{"area": -1}, {"process": "n1"}, {"spares": 1}, {"tile_share": 2}, {"area": [1, 2]}]
)
def test_a_die_that_cannot_be_is_refused(options):
    with pytest.raises(InputError):
        dies.Die(**{"area": 100} | options)
