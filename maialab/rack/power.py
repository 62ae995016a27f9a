"""Where a rack's provisioned power goes, and what the rack draws for some work.

Only the accelerators' TDPs and the rack's total are ever published. The other parts are assumed, and what they leave
is shown as a remainder. Nothing is adjusted to make that small.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from maialab import units
from maialab._support.arrays import Real
from maialab._support.errors import InputError
from maialab._support.files import NameOrPath
from maialab._support.tables import Table
from maialab.hardware import System, load_system
from maialab.hardware.catalog import completed
from maialab.units import Counts, Quantities, Quantity

PARTS: Mapping[str, str] = {
    "accelerators": "Accelerators",
    "regulators": "Their regulators",
    "hosts": "Hosts",
    "switches": "Switches",
    "uplinks": "Optics and cards",
    "fans": "Fans",
    "shelves": "Shelves and busbar",
    "remainder": "Unexplained",
}


@dataclass(frozen=True, repr=False)
class Power:
    """One rack, or the server or pod that the system's file describes. Make one with `of`. All are watts.

    Attributes:
        parts: By the keys of `PARTS`, with every chip at its TDP. They add up to the provisioned power.
        squeeze: The factor on the assumed parts; under 1 where they would not fit in the total.
        fixed: What the rack draws apart from the packages and their losses. Hosts and switches are taken never to rest.
        slope: Watts into the rack for each watt in a package.

    >>> power = Power.of("maia300")
    >>> power.provisioned / 1e3, round(float(power.known), 2)
    (167.0, 0.55)
    """

    system: System
    parts: Mapping[str, Real]
    squeeze: Real
    fixed: Real
    slope: Real

    @classmethod
    def of(cls, system: System | NameOrPath) -> "Power":
        """A system's rack. Its figures may be arrays."""
        system = completed(load_system(system))
        values = system.values
        chips = values["rack.chips"]
        total = values["rack.power"]
        packages = np.minimum(chips * values["power.tdp"], total)
        loads = {"hosts": chips * values["host.power"], **_network(values)}
        steady = sum(loads.values())
        regulated = 1 / values["rack.regulator_efficiency"]
        fans = values["rack.fan_share"] * (1 - values["rack.liquid_share"])
        markup = (1 + fans) / values["rack.shelf_efficiency"]
        load = packages * regulated + steady
        assumed = {"regulators": packages * (regulated - 1), **loads, "fans": fans * load}
        assumed["shelves"] = load * (markup - 1 - fans)
        squeeze = np.minimum((total - packages) / np.maximum(sum(assumed.values()), 1e-9), 1.0)
        remainder = np.maximum(total - load * markup, 0.0)
        parts = {"accelerators": packages, **{name: squeeze * watts for name, watts in assumed.items()}}
        fixed = squeeze * markup * steady + values["rack.remainder_drawn"] * remainder
        return cls(system, parts | {"remainder": remainder}, squeeze, fixed, 1 + squeeze * (markup * regulated - 1))

    @property
    def provisioned(self) -> Real:
        """The system's `rack.power`."""
        return self.system["rack.power"]

    @property
    def known(self) -> Real:
        """The share of that which the accelerators' TDPs explain."""
        return self.parts["accelerators"] / self.provisioned

    @property
    def idle(self) -> Real:
        """The draw with no work."""
        return self.draw(self.system.idle_power)

    def draw(self, package: Quantities) -> Real:
        """What the rack takes from its feeds with this mean power in a package, such as a step's `power_per_chip`."""
        watts = units.as_real(package, "W")
        if np.any((watts < 0) | (watts > self.system["power.tdp"] * (1 + 1e-9))):
            raise InputError("The power in a package must be from zero to its TDP.")
        return self.fixed + self.slope * self.system["rack.chips"] * watts

    @property
    def current(self) -> Real:
        """Amperes on the busbar at the provisioned power."""
        return self.provisioned * self.system["rack.shelf_efficiency"] / self.system["rack.busbar"]

    @property
    def shelves(self) -> Real:
        """Power shelves for that, with one to spare. Behind a transfer switch, one set serves both feeds."""
        return np.ceil(self.current * self.system["rack.busbar"] / self.system["rack.shelf_power"]) + 1

    def table(self) -> Table:
        """The parts of a single rack, with the standing of each."""
        standing = {"accelerators": self.system.figure("power.tdp").standing, "remainder": "the rest"}
        assumed = "assumed" if self.squeeze == 1 else f"assumed, and cut to {self.squeeze:.0%} to fit"
        rows = [
            [PARTS[name], units.show(float(watts), "W"), f"{watts / self.provisioned:.0%}", standing.get(name, assumed)]
            for name, watts in self.parts.items()
        ]
        total = [
            "Provisioned",
            units.show(float(self.provisioned), "W"),
            "100%",
            self.system.figure("rack.power").standing,
        ]
        return Table(["Part", "Power", "Share", "Status"], [*rows, total])

    def __repr__(self) -> str:
        return f"<Power of {self.system.title!r}, an array>" if np.ndim(self.fixed + self.slope) else repr(self.table())


def _network(values: Mapping[str, Any]) -> dict[str, Real]:
    """Every port at its full rate. A second tier or a scale-out network stands outside the rack, and is left out."""
    chips = values["rack.chips"]
    leaving = values["fabric.cross_bandwidth"]
    switched = values["fabric.switched_bandwidth"] * (values["fabric.torus_dimensions"] == 0)
    if "fabric.oversubscription" in values:
        switched = switched + leaving
        edge = values["energy.optics"]
    else:
        edge = values["energy.optics"] + 2 * values["energy.adapter"]
    return {"switches": chips * switched * values["energy.switch"], "uplinks": chips * leaving * edge}


def chips_in(system: System | NameOrPath, power: Quantity) -> int:
    """The accelerators that some power provides for, with their racks and without the hall's overhead.

    >>> chips_in("maia300", "167 kW")
    96
    """
    return math.floor(units.as_quantity("power", power, "W", 0, 1e15) / load_system(system)["rack.power_per_chip"])


def tokens_per_mw(system: System | NameOrPath, output_tokens_per_s: Quantities, chips: Counts) -> Real:
    """Tokens a second for each megawatt provisioned. Count output tokens only, and every chip that they need.

    >>> round(tokens_per_mw("maia300", 167_000, chips=96))
    1000000
    """
    rate = units.as_quantities("output_tokens_per_s", output_tokens_per_s, "", 0, 1e18)
    return load_system(system).per_megawatt(rate / units.as_count("chips", chips, 1, 1e12))
