"""`fleet`: the chips, racks, megawatts and dollars that a demand needs, within a latency target."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from maialab import names, units
from maialab.errors import InputError
from maialab.hardware import System, load_software, load_system
from maialab.inference.step import Name
from maialab.planning.designs import Design, designs
from maialab.planning.layouts import MAX_CHIPS
from maialab.rack import PLANTS, Cooling, Cost, Power, availability, spares_for, tokens_per_mw
from maialab.serving import Pool, Report, Service, Shape, Target, Workload, capacity, serve
from maialab.serving.simulator import Progress
from maialab.serving.workloads import load_workload
from maialab.tables import Table
from maialab.workloads import Model, load_model

_MOST_TRIED, _WORTH = 4, 0.93
# A run lasts this many sessions' lifetimes, within these limits on its requests and on its steps.
_LIFETIMES, _FEWEST, _MOST, _STEPS = 6, 400, 20_000, 120_000


@dataclass(frozen=True, repr=False)
class Fleet:
    """A deployment. Make one with `fleet`.

    Attributes:
        demand: Output tokens a second at the peak.
        cell: The few replicas that were simulated, and the `report` of their fastest run within the target.
        rate: The output tokens a second that were offered in that run.
        replicas, prefill_replicas: Of the cell's layouts, in the whole fleet.
        spare_trays: For the `availability` that was asked for.
        utilisation: The mean demand over the peak.
    """

    workload: Workload
    demand: float
    target: Target
    cell: Service
    report: Report
    rate: float
    replicas: int
    prefill_replicas: int
    spare_trays: int = 0
    utilisation: float = 1.0
    plant: str = "water"
    notes: tuple[str, ...] = ()

    @property
    def system(self) -> System:
        """What it is built of."""
        return self.cell.machine

    @property
    def pools(self) -> dict[str, tuple[int, Pool]]:
        """The replicas of each pool, and the layout of one."""
        pools = {"decode": (self.replicas, self.cell.pool), "prefill": (self.prefill_replicas, self.cell.prefill)}
        return {name: (count, replace(pool, replicas=1)) for name, (count, pool) in pools.items() if pool}

    @property
    def working_chips(self) -> int:
        """In both pools."""
        return sum(count * pool.chips for count, pool in self.pools.values())

    @property
    def widest(self) -> int:
        """Chips in the largest replica."""
        return max(pool.chips for _, pool in self.pools.values())

    @property
    def chips(self) -> int:
        """All that must be bought: whole trays, with the spares."""
        size = self.system.tray_chips
        return (math.ceil(self.working_chips / size) + self.spare_trays) * size

    @property
    def racks(self) -> int:
        """Or servers or pods, as the system's file counts. The last may be part full, and is paid for by the chip."""
        return math.ceil(self.chips / self.system["rack.chips"])

    @property
    def availability(self) -> float:
        """The share of the time that the largest replica is up."""
        return availability(self.system, self.working_chips, replica=self.widest, spares=self.spare_trays)

    @property
    def power(self) -> float:
        """Watts provisioned for the racks."""
        return float(self.chips * self.system["rack.power_per_chip"])

    @property
    def package_power(self) -> float:
        """The mean watts in a package, over all the chips and the whole day."""
        report, tdp = self.report, self.system["power.tdp"]
        idle = self.system.idle_power
        per_token = (report.energy - idle * report.chips * report.duration) / report.output_tokens
        return float(min(idle + per_token * self.demand * self.utilisation / self.chips, tdp))

    @property
    def draw(self) -> float:
        """The mean watts that the racks take."""
        return float(Power.of(self.system).draw(self.package_power) * self.chips / self.system["rack.chips"])

    @property
    def pue(self) -> float:
        """The hall's power over the racks'."""
        return float(Cooling.of(self.system, plant=self.plant).pue)

    @property
    def tokens_per_s_per_mw(self) -> float:
        """The demand, for each megawatt provisioned."""
        return float(tokens_per_mw(self.system, self.demand, self.chips))

    @property
    def cost(self) -> Cost:
        """At the system's `price.*` figures."""
        return Cost.of(self.system, self.chips, self.package_power, self.plant)

    @property
    def cost_per_million(self) -> float:
        """Dollars for a million output tokens, with their prompts."""
        return float(self.cost.per_million(self.demand * self.utilisation))

    def table(self) -> Table:
        """The fleet as text."""
        rows = [
            ["Replicas" if len(self.pools) == 1 else f"Replicas for {name}", f"{count:,} of {pool.layout}"]
            for name, (count, pool) in self.pools.items()
        ]
        spare = self.spare_trays * self.system.tray_chips
        left = self.chips - self.working_chips - spare
        rows += [
            [
                "Chips",
                f"{self.chips:,} ({self.working_chips:,} at work, {spare:,} spare"
                + f", {left} to fill a tray" * bool(left)
                + ")",
            ],
            [f"Racks or servers of {int(self.system['rack.chips']):,}", f"{self.racks:,}"],
            ["Availability", f"{self.availability:.3%}"],
            ["Power provisioned", units.show(self.power, "W")],
            ["Mean draw", f"{units.show(self.draw, 'W')}; {units.show(self.draw * self.pue, 'W')} with the hall"],
            ["Tokens/s per megawatt", units.number(units.rounded(self.tokens_per_s_per_mw, 3))],
            ["Cost per million tokens", units.show(self.cost_per_million, "USD", 2)],
        ]
        return Table(["", ""], rows)

    def to_dict(self) -> dict[str, Any]:
        """The fleet for JSON, in base units and dollars."""
        sizes = ("demand", "utilisation", "working_chips", "spare_trays", "chips", "racks", "availability")
        results = ("power", "draw", "pue", "tokens_per_s_per_mw", "cost_per_million")
        return {
            "model": load_model(self.cell.model).name,
            "system": self.system.name,
            "software": load_software(self.cell.software).name,
            "workload": vars(self.workload),
            "target": vars(self.target),
            "pools": {name: {"replicas": count, **pool.degrees} for name, (count, pool) in self.pools.items()},
            **{name: getattr(self, name) for name in (*sizes, *results)},
            "cost_per_second": {name: float(dollars) for name, dollars in self.cost.parts.items()},
            "attainment": self.report.attainment(self.target),
            "notes": list(self.notes),
        }

    def __repr__(self) -> str:
        return "\n".join([repr(self.table()).lstrip("\n"), *self.notes])


def fleet(
    model: Model | Name,
    system: System | Name,
    workload: Workload | str,
    demand: object,
    target: Target | None = None,
    *,
    share: float = 0.9,
    chips: object = None,
    availability: object = 0.999,
    utilisation: object = 1.0,
    plant: str = "water",
    progress: Progress | None = None,
    **options: Any,
) -> Fleet:
    """The fewest chips found that serve a demand, in output tokens a second, with a `share` of requests on target.

    The closed form ranks the layouts. A few replicas of the best are then simulated under random arrivals, to find
    the rate that they really sustain, and the fleet is as many of them as the demand needs.

    Args:
        chips: The most in a replica. By default a domain, but from 32 to 96.
        options: The formats and policies of a `Service`.

    >>> from maialab import serving
    >>> found = fleet("llama-3.1-8b", "maia300", serving.Workload(prompt=2000, output=20), demand=1e5, chips=1)
    >>> found.chips >= found.working_chips > 1
    True
    """
    if chosen := [name for name in ("pool", "prefill") if name in options]:
        raise InputError(f"fleet chooses the {chosen[0]} itself. To try a layout of your own, use serving.capacity.")
    base, workload, target = Service(model, system, **options), load_workload(workload), target or Target()
    demand, machine = units.rate_of("demand", demand), load_system(base.system)
    usual = min(max(int(machine["fabric.domain"]), 32), 96)
    most = min(
        usual if chips is None else units.as_whole("chips", chips, 1, MAX_CHIPS), int(machine["fabric.max_chips"])
    )
    wanted, plant = units.as_quantity("availability", availability, "", 0, 1), names.choose("plant", plant, PLANTS)
    load = units.as_quantity("utilisation", utilisation, "", 0.001, 1)
    best: Fleet | None = None
    for tried, design in enumerate(_in_order(designs(base, Shape.of(workload, base), demand, target, most))):
        # The closed form is a limit, so a design must reach this share of it to be worth having.
        bar = design.chips / (_WORTH * best.working_chips) if best else 0.0
        if bar > 1 or (best and tried >= _MOST_TRIED):
            continue
        if progress:
            progress(tried, max(_MOST_TRIED, tried + 1))
        found = _simulated(design, workload, demand, target, share, bar)
        if found and (best is None or found.working_chips < best.working_chips):
            best = found
    if best is None:
        raise InputError(f"No layout keeps {share:.0%} of the requests on target, even under a light load. Loosen it.")
    spares = spares_for(machine, best.working_chips, replica=best.widest, target=wanted)
    return replace(best, spare_trays=spares, utilisation=load, plant=plant)


def _in_order(ranked: list[Design]) -> Iterator[Design]:
    """The smallest replica within a tenth of the best goes first, since it fails less and fills sooner."""
    first = min((d for d in ranked if d.chips <= 1.1 * ranked[0].chips), key=lambda design: design.cell.chips)
    yield first
    yield from (design for design in ranked if design is not first)


def _simulated(
    design: Design, workload: Workload, demand: float, target: Target, share: float, bar: float
) -> Fleet | None:
    cell, decoding = design.cell, design.batch * design.cell.pool.replicas
    sessions = decoding * (1 + workload.pause * (workload.turns > 1) / (workload.output * design.tpot))
    enough, affordable = _LIFETIMES * sessions * workload.turns, _STEPS * design.batch / workload.output
    count = int(max(min(max(enough, 4 * _FEWEST), _MOST, affordable), _FEWEST))
    traffic = workload.traffic(count, rate=1)
    if len(traffic.starts) < 10:
        raise InputError(f"Sessions of {workload.turns:,.0f} turns are too long to simulate enough of them.")
    per_session = traffic.output.sum() / len(traffic.starts)
    traffic = traffic.faster(design.tokens_per_s / per_session / traffic.rate)
    # Larger pages save the simulator time, and waste about an eighth of a reply at most.
    paged = cell.replace(page=max(cell.page, 2 ** int(math.log2(max(workload.output / 4, 1)))))
    if bar and not serve(paged, traffic.faster(bar)).keeps_up(target, share):
        return None
    if (report := capacity(paged, traffic, target, share, faster=False)) is None:
        return None
    rate = report.traffic.rate * per_session
    scale = max(demand / rate, 1.0)
    decoders, readers = (math.ceil(scale * p.replicas - 1e-9) if p else 0 for p in (cell.pool, cell.prefill))
    notes = list(report.notes)
    if demand < rate / 2:
        notes.append(f"The smallest fleet could serve {rate / demand:,.0f} times this demand, so most of it is idle.")
    return Fleet(workload, demand, target, cell, report, rate, decoders, readers, notes=tuple(notes))
