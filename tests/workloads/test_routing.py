"""The closed forms for experts, against dealing tokens out at random."""

import numpy as np
import pytest

import maialab
from maialab.inference import experts_touched
from maialab.workloads.routing import ExpertLoad, Routing, popularity


@pytest.mark.slow
@pytest.mark.parametrize(
    ("experts", "chosen", "groups"), [(256, 8, 32), (256, 8, 8), (128, 4, 8), (8, 2, 2), (256, 8, 72)]
)
@pytest.mark.parametrize("tokens", [1, 4, 32, 512])
def test_the_fullest_group(experts, chosen, groups, tokens):
    generator, touched, visits = np.random.default_rng(0), [], []
    for _ in range(150):
        picks = generator.random((tokens, experts)).argpartition(chosen)[:, :chosen]
        touched.append(np.bincount(np.unique(picks) % groups).max())
        visits.append(np.bincount(picks.ravel() % groups).max())
    counts = ExpertLoad(popularity(experts, chosen, Routing()), float(groups)).counts(float(tokens))
    assert counts[:2] == pytest.approx([np.mean(touched), np.mean(visits)], rel=0.2)


@pytest.mark.parametrize("skew", [0.5, 1.0, 1.5])
def test_skewed_routing_follows_zipfs_law(skew):
    chances = np.arange(1.0, 257) ** -skew
    for _ in range(200):  # Scale to eight picks, cap at certainty, and repeat.
        chances = np.minimum(chances * 8 / chances.sum(), 1)
    batches = np.array([1, 8, 64, 512])
    exact = (1 - (1 - chances) ** batches[:, None]).sum(axis=1)
    np.testing.assert_allclose(experts_touched(256, 8, batches, skew), exact, rtol=0.005)


def test_skew_hurts_a_wide_layout_and_spare_copies_help():
    def time(**routing):
        layout = {"tp": 64, "ep": 64, "attention_dp": 64}
        return maialab.decode_step("deepseek-v3", "maia300", 8192, 100, **layout, **routing).time

    assert time() < time(routing_skew=1, redundant_experts=64) < time(routing_skew=1)
