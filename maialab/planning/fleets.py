"""A deployment, in chips, racks, megawatts and dollars."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from maialab import units
from maialab._support import names
from maialab._support.tables import Table
from maialab.hardware import System
from maialab.inference.conditions import COST, SPARES, Conditions
from maialab.rack import Cooling, Cost, Power, availability, tokens_per_mw
from maialab.serving import Pool, Report, Service, Shape, Target, Workload
from maialab.workloads import load_model


@dataclass(frozen=True, repr=False)
class Fleet:
    """A deployment. Make one with `fleet`.

    Attributes:
        workload, shape: The traffic's summary figures; for a trace, those of its busiest stretch.
        demand: Output tokens a second at the peak.
        cell: The few replicas that were simulated, and the `report` of a run at a rate that they hold for good.
        rate: The output tokens a second that were offered in that run.
        replicas, prefill_replicas: Of the cell's layouts, in the whole fleet.
        spare_trays: For the `availability` that was asked for.
        utilisation: The mean demand over the peak.
    """

    workload: Workload
    shape: Shape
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

    @cached_property
    def conditions(self) -> Conditions:
        """The profile, the execution and the formats of its steps."""
        return self.cell.conditions((*COST, *SPARES))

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
        report = self.report
        tdp = self.system["power.tdp"]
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
            **self.conditions.to_dict(),
            "workload": vars(self.workload),
            "target": vars(self.target),
            "pools": {name: {"replicas": count, **pool.degrees} for name, (count, pool) in self.pools.items()},
            **{name: getattr(self, name) for name in (*sizes, *results)},
            "cost_per_second": {name: float(dollars) for name, dollars in self.cost.parts.items()},
            "attainment": self.report.attainment(self.target),
            "notes": [*self.notes, *self.conditions.notes],
        }

    def __repr__(self) -> str:
        lines = (str(self.conditions), *self.notes, *self.conditions.notes)
        return "\n".join([repr(self.table()).lstrip("\n"), *map(names.printable, lines)])
