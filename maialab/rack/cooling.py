"""Getting a rack's heat out: by liquid and by air, and what the hall spends on it."""

from collections.abc import Mapping
from dataclasses import dataclass

from maialab import units
from maialab._support import names
from maialab._support.arrays import Real
from maialab._support.files import NameOrPath
from maialab.hardware import System, load_system
from maialab.hardware.catalog import completed
from maialab.units import Quantities

PLANTS: Mapping[str, str] = {
    "water": "the liquid gives its heat to the facility's water",
    "exchanger": "the liquid gives its heat to the hall's air, in a heat exchanger beside the rack",
}
# Joules that warm a cubic metre by one kelvin, near 30 °C. The coolant is water with a quarter of propylene glycol.
COOLANT = 4.0e6
AIR = 1.17e3


@dataclass(frozen=True)
class Cooling:
    """One rack's heat. Make one with `of`.

    Attributes:
        liquid, air: Watts that each takes out of the trays.
        liquid_flow, air_flow: Cubic metres a second. The air includes that through an exchanger.
        overhead: Watts that the hall spends besides, on cooling and on its own electrical losses.

    >>> Cooling.of("maia300").liquid > Cooling.of("maia300").air
    True
    """

    liquid: Real
    air: Real
    liquid_flow: Real
    air_flow: Real
    overhead: Real

    @classmethod
    def of(cls, system: System | NameOrPath, heat: Quantities | None = None, plant: str = "water") -> "Cooling":
        """For some watts, by default the rack's provisioned power, and one of `PLANTS`.

        >>> round(Cooling.of("maia300").liquid_flow * 60e3)  # litres a minute
        200
        """
        values = completed(load_system(system)).values
        watts = units.as_quantities("heat", values["rack.power"] if heat is None else heat, "W", 0.1, 1e15)
        liquid = watts * values["rack.liquid_share"]
        exchanged = liquid * (names.choose("plant", plant, PLANTS) == "exchanger")
        fans = exchanged * values["hall.exchanger_overhead"]
        in_air = watts - liquid + exchanged + fans
        removal = (liquid - exchanged) * values["hall.water_overhead"] + in_air * values["hall.air_overhead"]
        return cls(
            liquid=liquid,
            air=watts - liquid,
            liquid_flow=liquid / (COOLANT * values["rack.liquid_rise"]),
            air_flow=in_air / (AIR * values["rack.air_rise"]),
            overhead=fans + removal + watts * values["hall.electrical_loss"],
        )

    @property
    def pue(self) -> Real:
        """Power usage effectiveness: the hall's power over its racks'."""
        return 1 + self.overhead / (self.liquid + self.air)
