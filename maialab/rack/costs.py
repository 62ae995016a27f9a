"""What it costs to own and run some chips. No vendor publishes these prices, so every one is an input."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from maialab import units
from maialab._support.arrays import Real
from maialab._support.files import NameOrPath, error_context
from maialab.hardware import System
from maialab.rack.cooling import Cooling
from maialab.rack.power import Power
from maialab.units import Counts, Quantities

_JOULES_IN_KWH = 3.6e6
_EQUIPMENT = {"accelerators": "price.accelerator", "hosts": "price.host", "network": "price.network"}


@dataclass(frozen=True)
class Cost:
    """Dollars a second, by what they pay for. Make one with `of`.

    >>> bool(Cost.of("maia300", 1, 900).per_hour > Cost.of("maia300", 1, 300).per_hour)
    True
    """

    parts: Mapping[str, Real]

    @classmethod
    def of(cls, system: System | NameOrPath, chips: Counts, package: Quantities, plant: str = "water") -> "Cost":
        """For some chips with this mean power in a package. The prices are the system's `price.*` figures."""
        rack = Power.of(system)
        count = units.as_count("chips", chips, 1, 1e12)
        values = rack.system.values
        equipment = {name: values[key] for name, key in _EQUIPMENT.items()}
        draw = rack.draw(package)
        metered = draw * Cooling.of(rack.system, draw, plant).pue / values["rack.chips"]
        building = values["price.building"] * values["rack.power_per_chip"]
        parts = {name: price * _capital_recovery_rate(values, "price.life") for name, price in equipment.items()} | {
            "building": building * _capital_recovery_rate(values, "price.building_life"),
            "upkeep": sum(equipment.values()) * values["price.upkeep"] / units.YEAR,
            "electricity": metered * values["price.electricity"] / _JOULES_IN_KWH,
        }
        return cls({name: count * each for name, each in parts.items()})

    @property
    def per_hour(self) -> Real:
        """Dollars in all."""
        return sum(self.parts.values()) * units.HOUR

    def per_million(self, output_tokens_per_s: Quantities) -> Real:
        """Dollars for a million output tokens, with their prompts."""
        with error_context("output_tokens_per_s"):
            units.check_range(np.nan_to_num(rate := units.as_real(output_tokens_per_s, ""), nan=1.0), 1e-9, 1e18)
        return sum(self.parts.values()) * 1e6 / rate


def _capital_recovery_rate(values: Mapping[str, Real], life: str) -> Real:
    """The share of a price that, paid each second, repays it with interest over its life."""
    rate = np.log1p(np.maximum(values["price.interest"], 1e-9)) / units.YEAR
    return rate / -np.expm1(-rate * values[life])
