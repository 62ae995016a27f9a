import numpy as np
import pytest

from maialab import load_system, system_names
from maialab.fabric import Links, all_gather, all_reduce, all_to_all

HUGE = 1e15  # Latency does not matter at this size.


def links(name, changes=None):
    return Links.of(load_system(name).replace(changes or {}).values)


def per_byte(cost):
    return cost.time(HUGE) / HUGE


@pytest.mark.parametrize(
    ("collective", "system", "chips", "seconds_per_byte"),
    [
        # A mesh without a switch uses only the links to the chips in the group.
        (all_reduce, "mi300x", 2, 2 * (1 / 2) / 64e9),
        (all_reduce, "mi300x", 8, 2 * (7 / 8) / 448e9),
        # Two of Maia 200's quads can keep all 28 ports busy, but half of an all-to-all must cross 8.
        (all_reduce, "maia200", 8, 2 * (7 / 8) / 1400e9),
        (all_to_all, "maia200", 8, (4 / 8) / 400e9),
        # Between two GPU servers, each adapter carries its chip's eighth, half each way...
        (all_reduce, "h100", 16, 2 * (7 / 8) / 450e9),
        (all_gather, "h100", 128, (1 / 8) * (15 / 16) / 50e9),
        # ...but nothing can be combined in an all-to-all.
        (all_to_all, "h100", 16, (8 / 16) / 50e9),
        (all_to_all, "maia200", 96, (48 / 96) / (400e9 / 3)),
        # In a 4 x 4 x 4 torus, a byte for an arbitrary chip crosses three links.
        (all_reduce, "tpu-v7", 64, 2 * (63 / 64) / 600e9),
        (all_to_all, "tpu-v7", 64, 3 * (63 / 64) / 600e9),
    ],
)
def test_large_messages_meet_the_tightest_cut(collective, system, chips, seconds_per_byte):
    assert per_byte(collective(links(system), chips)) == pytest.approx(seconds_per_byte, rel=1e-6, abs=0)


def test_small_messages_cost_the_farthest_latency_or_the_floor():
    times = all_reduce(links("maia300", {"fabric.cross_latency": 9e-6}), np.array([1.0, 2, 4, 96, 192])).time(1.0)
    np.testing.assert_allclose(times, [0, 1e-6, 4e-6, 4e-6, 9e-6], rtol=1e-3)


def test_software_trades_half_the_bandwidth_against_a_slow_start():
    values = load_system("h100").replace({"fabric.switch_latency": 0, "fabric.collective_floor": 0}).values
    sizes = np.array([1e6, 1e9])
    wire, real = (all_reduce(Links.of(values, start), 8).time(sizes) for start in (0, 100e-6))
    np.testing.assert_allclose(real, [2 * wire[0], wire[1] + 100e-6])


def test_a_stride_takes_a_group_off_the_direct_links():
    assert per_byte(all_gather(links("maia300"), 2)) * 1e12 == pytest.approx(0.5 / 1.6)
    assert per_byte(all_gather(links("maia300"), 2, stride=2)) * 1e12 == pytest.approx(0.5 / 0.8)


@pytest.mark.parametrize("name", system_names())
def test_nothing_beats_a_chips_ports(name):
    system, chips = load_system(name), np.arange(1.0, 300)
    ports = system["fabric.bandwidth"] + system["fabric.cross_bandwidth"]
    for collective, passes in ((all_reduce, 2), (all_gather, 1), (all_to_all, 1)):
        assert (collective(links(name), chips).time(1e9) >= passes * (1 - 1 / chips) * 1e9 / ports * 0.999999).all()


def test_a_missing_link_is_not_reached():
    sizes = np.array([1.0, 2, 3, 200])
    assert links("maia300", {"fabric.direct_ports": 32}).reaches(sizes).tolist() == [True, True, False, False]
    assert links("maia300", {"fabric.direct_ports": 0}).reaches(sizes).all()
    assert links("h100", {"fabric.cross_bandwidth": 0}).reaches(sizes).tolist() == [True, True, True, False]
