import json

import numpy as np
import pytest
import simpy

import maialab
from maialab import InputError, decode_step, evidence, planning, rack, units
from maialab.fabric import Topology
from maialab.hardware.catalog import completed
from maialab.rack import Cooling, Cost, Demand, FeedLoss, Hall, Power, Rating, Row, Update, at_point
from maialab.serving import Service, Target, Workload, serve

MAIA = maialab.load_system("maia300")


@pytest.mark.parametrize("name", maialab.system_names())
def test_the_parts_add_up_in_every_plausible_world(name):
    system = completed(maialab.load_system(name))
    for each in (system, system.draw(300, 0)):
        power = Power.of(each)
        assert sum(power.parts.values()) == pytest.approx(each["rack.power"])
        assert all(np.all(watts >= 0) for watts in power.parts.values())
    full = Power.of(system.replace({"rack.remainder_drawn": 1}))
    assert full.idle < full.draw(system["power.tdp"]) == pytest.approx(system["rack.power"])


def test_little_over_half_of_maias_racks_is_known():
    assert Power.of(MAIA).known == pytest.approx(96 * 950 / 167e3)
    assert Power.of("maia200").known == pytest.approx(48 * 750 / 64e3)
    assert round(rack.chips_in(MAIA, "1 GW"), -3) == 575_000
    assert Power.of(MAIA).current == pytest.approx(167e3 * 0.97 / 50)


def test_parts_that_do_not_fit_are_cut_and_say_so():
    power = Power.of(MAIA.replace({"rack.power": "100 kW"}))
    assert power.parts["remainder"] == 0
    assert (power.parts["accelerators"], sum(power.parts.values())) == pytest.approx((96 * 950, 100e3))
    share = power.parts["hosts"] / Power.of(MAIA).parts["hosts"]
    assert share < 1 and f"cut to {share:.0%} to fit" in repr(power)


def test_power_follows_the_work():
    steps = [decode_step("llama-3.1-70b", MAIA, batch, "4k", weights="fp8") for batch in (1, 128)]
    light, heavy = (Power.of(MAIA).draw(step.power_per_chip) for step in steps)
    assert Power.of(MAIA).idle < light < heavy < 167e3


@pytest.mark.parametrize("name", ["maia300", "h100"])
def test_a_slower_clock_slows_only_the_arithmetic(name):
    system = maialab.load_system(name)
    slow = at_point(system, clock=0.6)
    assert (slow.peak("fp8"), slow["hbm.bandwidth"]) == pytest.approx(
        (0.6 * system.peak("fp8"), system["hbm.bandwidth"])
    )
    assert slow["energy.tensor"] / system["energy.tensor"] == pytest.approx(0.8**2)


def test_a_cap_holds_and_frees_provisioned_power():
    capped = at_point(MAIA, cap=[950, 400])
    step = maialab.prefill("llama-3.1-70b", capped, 1, "8k", weights="fp8")
    assert step.power_per_chip[1] == pytest.approx(400)
    assert step.time[1] > step.time[0]
    assert capped["power.tdp"] * capped["power.idle_share"] == pytest.approx(0.15 * 950)
    before, after = Power.of(MAIA), Power.of(capped)
    assert after.provisioned == pytest.approx([167e3, 167e3 - 96 * 550 * before.slope])
    assert after.draw(300) == pytest.approx(before.draw(300))


def test_cooling_by_hand():
    water, exchanger = (Cooling.of(MAIA, "100 kW", plant) for plant in rack.PLANTS)
    assert (water.liquid, water.air, water.liquid_flow) == pytest.approx((80e3, 20e3, 80e3 / (4e6 * 10)))
    assert water.pue == pytest.approx(1 + 0.06 + 0.8 * 0.05 + 0.2 * 0.25)
    assert exchanger.air_flow == pytest.approx(water.air_flow * 103.2 / 20)
    assert water.pue < Cooling.of("h100").pue < exchanger.pue


@pytest.mark.slow
@pytest.mark.parametrize("spares", [0, 2, 5])
def test_availability_agrees_with_trays_that_fail_one_by_one(spares):
    life, repair, trays, own = 400.0, 20.0, 40, 4
    changes = {"rack.time_to_failure": 4e3 * life, "rack.repair_time": 1e3 * repair, "rack.failover_time": 0}
    clock, generator, broken = simpy.Environment(), np.random.default_rng(0), set()

    def tray(number):
        while True:
            yield clock.timeout(generator.exponential(life))
            broken.add(number)
            yield clock.timeout(generator.exponential(repair))
            broken.remove(number)

    for number in range(trays + spares):
        clock.process(tray(number))
    up = []
    for now in range(100, 100_000, 10):
        clock.run(now)
        holes = generator.choice(trays, max(len(broken) - spares, 0), replace=False)
        up.append(1 - len(set(holes // own)) * own / trays)
    predicted = rack.availability(MAIA.replace(changes), 4 * trays, replica=4 * own, spares=spares)
    assert 1 - predicted == pytest.approx(1 - np.mean(up), rel=0.06, abs=0.0008)


def test_spares_are_the_fewest_that_do():
    spares = rack.spares_for(MAIA, 12_288, replica=96, target="99.9%")
    lower, upper = (rack.availability(MAIA, 12_288, replica=96, spares=n) for n in (spares - 1, spares))
    assert lower < 0.999 <= upper
    assert rack.spares_for(MAIA, 96, target=0) == 0
    with pytest.raises(InputError, match="time to fail over"):
        rack.spares_for(MAIA, 12_288, replica=96, target=0.99999)


def test_cost_by_hand():
    prices = {
        "price.accelerator": "$30,000",
        "price.interest": 0,
        "price.electricity": "100 $/MWh",
        "price.life": "4 years",
    }
    system = MAIA.replace(prices)
    cost = Cost.of(system, 96, 500)
    yearly = {name: dollars * units.YEAR for name, dollars in cost.parts.items()}
    assert (yearly["accelerators"], yearly["building"]) == pytest.approx((96 * 7500, 167e3 * 10 / 15))
    assert yearly["electricity"] == pytest.approx(Power.of(system).draw(500) * 1.15 / 1e3 * 8766 * 0.1)
    assert cost.per_million(1e6) == pytest.approx(cost.per_hour / 3600)
    dearer = Cost.of(system.replace({"price.interest": "10%"}), 96, 500).parts["accelerators"] * units.YEAR
    # A loan repaid once a year costs a little more than one repaid all the time.
    assert 0.94 < dearer / (96 * 30_000 * 0.1 / (1 - 1.1**-4)) < 1


ON_MAIA, ON_GPUS = (Service("llama-3.1-70b", name, weights="fp8", kv="fp8") for name in ("maia300", "gb300-nvl72"))
PATIENT = Target(60, 1)


def traffic(load, services=(ON_MAIA,)):
    """Chat that peaks at half of this share of eight racks, and steady batch work for the other half."""
    chat, batch = (
        Rating.of(ON_MAIA, *kind).tokens_per_s[0] for kind in (("chat", Target()), ("summarisation", PATIENT))
    )
    return [
        Demand("chat", "chat", services, 4 * 96 * load * chat),
        Demand("batch", "summarisation", services, 4 * 96 * load * batch, target=PATIENT, trough=1, can_wait=True),
    ]


def test_a_hall_with_room_serves_everything_at_the_full_clock():
    day = Hall([Row(MAIA, 4)] * 2).day(traffic(0.8))
    assert day.shares == pytest.approx({"chat": 1, "batch": 1}, abs=1e-3)
    assert (day.clock == 1).all()
    assert day.rack_power.sum(axis=1) == pytest.approx(day.power)
    assert abs(day.time[day.power.argmax()] / 3600 - 14) < 0.5


@pytest.mark.slow
@pytest.mark.parametrize("budget", ["power", "cooling"])
def test_steering_keeps_within_a_budget_by_slowing_and_deferring(budget):
    peak = Hall([Row(MAIA, 4)] * 2).day(traffic(0.9)).power.max()
    hall = Hall([Row(MAIA, 4)] * 2, **{budget: 0.88 * peak})
    blind, steered = (hall.day(traffic(0.9), steered=steered) for steered in (False, True))
    assert blind.over > 3600
    assert steered.over == 0
    assert steered.shares["chat"] > 0.999
    assert steered.clock.min() < 1 == steered.clock.max()
    unserved = (steered.wanted[:, 1] - steered.served[:, 1].sum(axis=1)).sum() * 300
    assert steered.waiting.max() > 0
    assert steered.waiting[-1, 1] == pytest.approx(unserved, abs=1)


@pytest.mark.slow
def test_a_lost_feed_moves_work_to_the_other_row():
    hall, loss = Hall([Row(MAIA, 4)] * 2), FeedLoss(0, "12 h", "3 h", share=0.5)
    usual, day = hall.day(traffic(0.7)), hall.day(traffic(0.7), [loss])
    during = (day.time > 12 * 3600) & (day.time < 15 * 3600)
    assert day.over == 0 < hall.day(traffic(0.7), [loss], steered=False).over
    assert day.row_power[during, 0].max() <= 2 * 167e3 * (1 + 1e-9)
    assert (day.row_power[during, 1] > usual.row_power[during, 1]).all()
    single = Hall([Row(MAIA.replace({"rack.feeds": 1}), 4)] * 2).day(traffic(0.7), [loss])
    assert not single.row_power[during, 0].any()


def test_an_update_takes_each_rack_out_once_and_trays_fail():
    day = Hall([Row(MAIA, 4)] * 2).day(traffic(0.5), [Update("1 h", "30 min", racks=2)])
    assert ((day.chips == 0).sum(axis=0) == 6).all()
    assert (day.chips == 0).sum(axis=1).max() == 2
    fragile = MAIA.replace({"rack.time_to_failure": "400 h", "rack.repair_time": "10 h"})
    assert Hall([Row(fragile, 40)]).day(traffic(0.5)).chips.mean() / 96 == pytest.approx(100 / 110, abs=0.015)


@pytest.mark.parametrize(("price", "row"), [(1e3, 1), (1e6, 0)])
def test_traffic_goes_where_it_is_cheapest(price, row):
    gpus = ON_GPUS.replace(system=ON_GPUS.machine.replace({"price.accelerator": price}))
    day = Hall([Row(MAIA, 8), Row(gpus.machine, 8)]).day(traffic(0.2, (ON_MAIA, gpus)))
    assert day.served[:, :, row].sum() == pytest.approx(day.served.sum())


WORK, GOAL = Workload(2000, 100, spread=0.4), Target(1, 0.02)


@pytest.fixture(scope="module")
def sized():
    return planning.fleet("llama-3.1-8b", "h100", WORK, "20k", GOAL, chips=2)


@pytest.mark.slow
def test_the_whole_fleet_keeps_up_and_a_third_less_does_not(sized):
    def played(share):
        pools = {name: type(pool)(round(share * count), **pool.degrees) for name, (count, pool) in sized.pools.items()}
        service = sized.cell.replace(pool=pools["decode"], prefill=pools.get("prefill"))
        return serve(service, WORK.traffic(6000, rate=200, seed=5))

    assert played(1).keeps_up(GOAL, 0.9)
    assert not played(2 / 3).keeps_up(GOAL, 0.9)


@pytest.mark.slow
def test_a_fleet_for_agents_does_not_thrash_in_the_long_run():
    agents = Workload(20_000, 40, turns=8, added=1500, pause=5, spread=0.6)
    found = planning.fleet("llama-3.1-8b", "h100", agents, 1e5, chips=2)
    report = serve(found.cell, agents.traffic(20_000, rate=found.report.traffic.rate, seed=3))
    assert report.keeps_up(Target(), 0.85)


def test_a_row_is_rated_at_its_own_operating_point():
    full, capped = (Hall([Row(at_point(MAIA, cap=cap), 2, "1 MW")]).day(traffic(1)) for cap in (950, 300))
    assert capped.tokens < 0.9 * full.tokens


@pytest.mark.slow
def test_a_fleet_counts_every_chip(sized):
    assert sized.chips == 8 * sized.racks >= sized.working_chips + 8 * sized.spare_trays
    assert sized.tokens_per_s_per_mw == pytest.approx(20e3 / (sized.racks * 10.2e-3))
    assert sized.availability >= 0.999
    assert Power.of("h100").idle * sized.racks < sized.draw < sized.power
    doubt = evidence.fleet_uncertainty(sized, draws=400)
    low, _, high = doubt.interval("chips")
    assert low < sized.chips < high
    assert any(
        influence.name.startswith("price.")
        for influence in evidence.fleet_uncertainty(sized).ranking("cost_per_million")
    )


@pytest.mark.slow
def test_fleet_takes_the_users_prices(run):
    command = ("fleet", "--model", "llama-3.1-8b", "--system", "h100", "--prompt", 2000, "--output", 50, "--rate", 400)
    flags = ("--chips", 1, "--draws", 200)
    usual = json.loads(run(*command, *flags, "--json"))
    free = json.loads(run(*command, *flags, "--set", "price.accelerator=0", "--utilisation", "50%", "--json"))
    assert usual["demand"] == 20_000
    assert free["cost_per_second"]["accelerators"] == 0 < usual["cost_per_second"]["accelerators"]
    assert free["cost_per_million"] == pytest.approx(sum(free["cost_per_second"].values()) * 100)
    assert (usual["prices"]["price.accelerator"]["default"], free["prices"]["price.accelerator"]["default"]) == (
        True,
        False,
    )
    assert "our placeholder" in run(*command, *flags)
    assert "least targets" in run(*command, *flags, "--tpot", "1ms", status=2)
    assert "Say how much" in run(*command[:-2], status=2)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: at_point(MAIA, cap=100), "just over the idle power"),
        (lambda: at_point(MAIA, clock=1.2), "clock"),
        (lambda: Power.of(MAIA).draw(2000), "TDP"),
        (lambda: Cooling.of(MAIA, plant="ice"), "exchanger"),
        (lambda: Hall([Row(MAIA, 1)]).day(traffic(0.1), [FeedLoss(3, 0, 60)]), "no row 3"),
        (lambda: Hall([Row("h100", 1)]).day(traffic(0.1)), "No row can serve 'chat'"),
        (lambda: Row(MAIA, 4, power=500), "give its unit"),
        (lambda: planning.fleet("llama-3.1-405b", "h100", "chat", 1e5, chips=2), "holds the model"),
    ],
)
def test_bad_input_is_named(attempt, message):
    with pytest.raises(InputError, match=message):
        attempt()


@pytest.mark.parametrize(("name", "chips"), [("maia300", 4), ("h100", 8), ("gb200-nvl72", 4)])
def test_the_fabric_and_the_rack_agree_on_what_fails_together(name, chips):
    assert maialab.load_system(name).tray_chips == Topology(name, 1).tray == chips


def test_demands_are_typed_as_for_a_fleet_and_need_names_of_their_own():
    chat = Demand("chat", "chat", [Service("llama-3.1-8b", "maia300")], peak="5M")
    assert chat.peak == 5e6
    with pytest.raises(InputError, match="same name"):
        Hall([Row("maia300", 1)]).day([chat, chat])
