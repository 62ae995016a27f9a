"""Fabrics add up, and flows share them fairly."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from maialab import InputError, load_system
from maialab.fabric import Inventory, Links, Topology, flows, handoff
from maialab.fabric.handoff import PATHS, Channel
from tests import toys

MAIAS = ("maia100", "maia200", "maia300")
GB = 1e9
chips = np.arange


def trunk_rates(topology, kind):
    return topology.rates[topology.trunks[kind]]


@pytest.mark.parametrize(
    ("name", "count", "racks", "direct", "switched", "uplinks", "switches"),
    [
        ("maia100", 2304, 72, 9, 3, 32, 216),
        ("maia200", 6144, 128, 20, 8, 128, 512),
        ("maia300", 12288, 128, 16, 16, 512, 768),
    ],
)
def test_the_parts_of_each_generation(name, count, racks, direct, switched, uplinks, switches):
    topology = Topology(name)
    parts = Inventory.of(topology)
    assert (topology.chips, topology.racks) == (count, racks)
    assert (parts.direct_ports, parts.switched_ports, parts.uplinks) == (direct, switched, uplinks)
    assert parts.rack_switches == switches


@pytest.mark.parametrize("direct_ports", [12, 15, 20])
@pytest.mark.parametrize("name", MAIAS[1:])
def test_every_port_has_one_cable_and_every_cable_two_ends(name, direct_ports):
    system = load_system(name).replace({"fabric.direct_ports": direct_ports})
    topology = Topology(system)
    parts, port = Inventory.of(topology), system["fabric.port_bandwidth"]
    wires = trunk_rates(topology, "direct").reshape(-1, topology.group, topology.group)
    np.testing.assert_array_equal(wires, wires.swapaxes(1, 2))
    np.testing.assert_allclose(
        wires.sum(axis=2).ravel() + trunk_rates(topology, "port out"), system["fabric.bandwidth"]
    )
    down, up = (trunk_rates(topology, kind).sum() / port for kind in ("port out", "uplink"))
    assert parts.rack_switches * parts.radix == pytest.approx(down + up)
    assert 0 <= parts.top_switches - up / parts.radix + 1e-6 < topology.planes and up == pytest.approx(parts.optics / 2)
    assert down / up == pytest.approx(system["fabric.oversubscription"])


def test_maia_200_has_the_published_quad_and_switches():
    topology = Topology("maia200")
    assert sorted(flows.rates(topology, 0, [1, 2, 3])) == [300 * GB, 350 * GB, 350 * GB]
    parts = Inventory.of(topology)
    assert (parts.radix * 400e9, parts.top_switches, topology.planes) == (51.2e12, 128, 4)


@pytest.mark.parametrize("name", [*MAIAS, "gb300-nvl72", "mi300x"])
def test_the_bisection_is_what_flows_across_it(name):
    topology = Topology(name)
    half = chips(topology.racks // 2 * topology.rack)
    others = np.resize(chips(len(half), topology.chips), len(half))
    assert flows.rates(topology, half, others).sum() == pytest.approx(Inventory.of(topology).bisection)


def test_energy_per_bit_grows_with_distance():
    maia, gpu = (Inventory.of(Topology(name)).energy for name in ("maia300", "gb300-nvl72"))
    picojoules = [sum(parts.values()) / 8e-12 for parts in (*maia.values(), *gpu.values())]
    rack, switches = 8 + 9.8, 8 + 3 * 9.8
    assert picojoules == pytest.approx([8, rack, switches + 4 * 18.75, rack, switches + 8 * 18.75 + 60])
    cheap = Topology(load_system("maia300").replace({"energy.optics": "4 pJ/bit"}))
    assert Inventory.of(cheap).energy["cross"]["optics"] == pytest.approx(16 * 8e-12, abs=0)


@pytest.mark.parametrize(("senders", "each"), [(1, 750), (34, 750), (48, 25600 / 48), (96, 800 / 3)])
def test_the_published_rate_between_racks_holds_only_for_a_few_senders(senders, each):
    system = load_system("maia300")
    np.testing.assert_allclose(flows.rates(Topology(system, 192), chips(senders), chips(senders) + 96), each * GB)
    assert Links.of(system.replace({"fabric.cross_share": senders / 96}).values).cross == pytest.approx(each * GB)


def test_twelve_switched_ports_cannot_reach_the_published_rate():
    assert flows.rates(Topology(load_system("maia300").replace({"fabric.direct_ports": 20})), 0, 96) == 600 * GB


def test_a_gpus_two_networks_do_not_share_ports():
    np.testing.assert_allclose(flows.rates(Topology("gb300-nvl72", 144), 0, [1, 72]), [900 * GB, 100 * GB])


def filled_slowly(paths, capacities):
    """Raise all rates together, and stop each flow at the first link that fills."""
    rates, rising = np.zeros(len(paths)), np.ones(len(paths), bool)
    crosses = np.array([[link in path for path in paths] for link in range(len(capacities))])
    while rising.any():
        users = (crosses & rising).sum(axis=1)
        room = np.where(users, (capacities - crosses @ rates) / np.maximum(users, 1), np.inf)
        rates[rising] += room.min()
        rising &= ~crosses[room.argmin()]
    return rates


@given(
    st.lists(st.permutations(range(8)), min_size=1, max_size=14), st.lists(st.integers(1, 12), min_size=8, max_size=8)
)
def test_the_solver_equals_filling_one_link_at_a_time(orders, capacities):
    paths, capacities = np.array(orders)[:, :3], np.array(capacities, float)
    rates = flows.fair_rates(paths, capacities)
    np.testing.assert_allclose(rates, filled_slowly(paths, capacities))
    assert flows.is_fair(paths, capacities, rates)
    assert not flows.is_fair(paths, capacities, rates * 0.99) and not flows.is_fair(paths, capacities, rates * 1.01)


def test_a_full_link_shared_unequally_is_not_fair():
    assert not flows.is_fair(np.array([[0], [0]]), np.array([10.0]), np.array([4.0, 6]))


@pytest.mark.parametrize("routing", flows.ROUTINGS)
def test_a_permutation_of_the_whole_superpod_is_fair(routing):
    topology, order = Topology("maia300"), np.random.default_rng(0).permutation(12288)
    paths, capacities = flows.resources(topology, order, np.roll(order, 1), routing)
    assert flows.is_fair(paths, capacities, flows.fair_rates(paths, capacities))


def test_hashed_flows_collide_like_balls_in_bins():
    topology = Topology("maia200", 96)
    used = np.mean([flows.rates(topology, 0, chips(4, 12), routing="hash", seed=s).sum() for s in range(300)])
    assert used / (400 * GB) == pytest.approx(1 - (7 / 8) ** 8, abs=0.02)


def test_a_flow_that_ends_frees_its_share():
    times = flows.finish(Topology("maia200", 48), [4, 5], 0, [400e6, 1200e6])
    np.testing.assert_allclose(times, np.array([2e-3, 4e-3]) + 1.7e-6)


def test_a_cut_cable_takes_its_share_away_and_hashing_avoids_it():
    whole = Topology("maia200", 96)
    assert flows.rates(whole.cut(chip=0).cut(chip=0, ports=2), 4, 0) == 250 * GB
    assert flows.rates(whole.cut(rack=1, ports=64), chips(48), chips(48) + 48).sum() == pytest.approx(64 * 50 * GB)
    assert flows.rates(whole.cut(chip=0, ports=7), 0, chips(4, 24), routing="hash").sum() == pytest.approx(50 * GB)
    assert flows.rates(whole, 4, 0) == 400 * GB


def test_a_cache_moves_fastest_over_the_fabric():
    topology = Topology("maia300", 192)
    wanted = [10 / 750, 10 / 50 + 10e-6, 20 / 128 + 10 / 50 + 30e-6]
    assert [handoff(topology, 0, 96, "10 GB", path) - 4e-6 for path in PATHS] == pytest.approx(wanted)
    assert handoff(topology, chips(96), chips(96) + 96, "10 GB") == pytest.approx(30 / 800 + 4e-6)


def test_a_readers_own_file_has_a_topology():
    assert flows.rates(Topology(toys.CHIP_FILE), 0, [7, 63]).tolist() == [100e6, 10e6]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Topology("tpu-v7"), "torus"),
        (lambda: Topology("maia200", 6145), "at most 6,144"),
        (lambda: Topology(load_system("maia200").replace({"fabric.domain": 50})), "do not divide"),
        (lambda: Topology(load_system("maia200").replace({"fabric.ports": [28, 32]})), "is an array"),
        (lambda: flows.rates(Topology("maia200", 48), 0, 48), "targets"),
        (lambda: flows.rates(Topology("maia200", 48), 3, 3), "its own target"),
        (lambda: flows.rates(Topology("h100", 8), 3, 3), "its own target"),
        (lambda: flows.rates(Topology("maia200", 48), [], []), "flows"),
        (lambda: flows.rates(Topology("maia200", 48), 0, 5, routing="ecmp"), "Unknown routing"),
        (lambda: flows.rates(Topology("maia200", 48).cut(chip=5, ports=8), 0, 5), "No working link"),
        (lambda: Topology("maia200", 48).cut(chip=5, ports=9), "ports"),
        (lambda: Topology("h100").cut(rack=0), "uplinks"),
        (lambda: flows.finish(Topology("maia200", 48), 0, 5, -1), "sizes"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call()


@pytest.mark.parametrize(("target", "same_domain"), [(5, True), (96, False)])
def test_the_closed_form_of_a_hand_off_agrees_with_its_flows(target, same_domain):
    pod = Topology("maia300")
    # Across the edge, the closed form takes every chip to be sending.
    sources = np.arange(1 if same_domain else 96)
    channel = Channel.of(pod.values | {"fabric.cross_share": 1.0}, same_domain=same_domain)
    assert channel.time(1e9) == pytest.approx(handoff(pod, sources, sources + target, 1e9), rel=0.01)
