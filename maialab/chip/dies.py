"""What good silicon costs: dies per wafer, the share that work, spare tiles, and cutting a chip into chiplets.

Areas are in mm², defect densities per cm², and prices in dollars. Nothing here is published for Maia: `figure` gives
each input's status and range. HBM, the interposer, masks and testing are not priced.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from maialab import hardware, units
from maialab._support import files, names
from maialab._support.arrays import Real
from maialab._support.errors import InputError
from maialab.hardware import Figure, Source, entries
from maialab.hardware.catalog import catalog_sources
from maialab.hardware.schema import Key
from maialab.units import Quantities

__all__ = ["Die", "chiplets", "dies_per_wafer", "figure", "flawless", "package_cost"]

PROCESSES = ("n5", "n3", "n2")


@cache
def _figures() -> dict[str, Figure]:
    tables = files.read_toml(Path(hardware.__file__).with_name("wafers.toml"))
    return {
        f"{group}.{name}": entries.read_figure(entry, Key(name), catalog_sources(), Source("wafers.toml"))
        for group, table in tables.items()
        for name, entry in table.items()
    }


def figure(key: str) -> Figure:
    """A manufacturing figure, such as "n2.defects", "n2.price" or "package.bond_yield".

    >>> figure("n2.defects").status
    'assumed'
    """
    return _figures()[names.choose("figure", key, _figures())]


def dies_per_wafer(area: Quantities) -> Real:
    """Square dies on a wafer: its usable area over theirs, less those that its rim cuts.

    >>> float(dies_per_wafer(820))
    58.0
    """
    size = units.as_quantities("area", area, "", 0.01, 1e4)
    diameter = figure("wafer.diameter").value - 2 * figure("wafer.edge").value
    return np.maximum(np.floor(math.pi * diameter**2 / 4 / size - math.pi * diameter / np.sqrt(2 * size)), 0.0)


def flawless(area: Quantities, defects: Quantities | None, clustering: float | None = None) -> Real:
    """The chance that an area has no defect. Defects bunch, so it follows the negative binomial law.

    >>> flawless([100, 800], defects=0.1).round(2).tolist()
    [0.91, 0.46]
    """
    size = units.as_quantities("area", area, "", 0, 1e5)
    density = units.as_quantities("defects", defects, "", 0, 100)
    given = figure("wafer.clustering").value if clustering is None else clustering
    alpha = units.as_quantities("clustering", given, "", 0.01, 1e9)
    return (1 + size / 100 * density / alpha) ** -alpha


@dataclass(frozen=True)
class Die:
    """A die, which works if it has no defect outside its tiles, and no cluster has more bad tiles than spares.

    Attributes:
        tiles: Those built in each cluster, `spares` included.
        tile_share: The share of the area that all the tiles take.
        defects, price: Of its wafers. By default, those of its `process`.
    """

    area: float
    process: str = "n3"
    clusters: int = 1
    tiles: int = 1
    spares: int = 0
    tile_share: float = 0.0
    defects: float | None = None
    price: float | None = None

    def __post_init__(self) -> None:
        process = names.choose("process", self.process, PROCESSES)
        tiles = units.as_whole("tiles", self.tiles, 1, 1000)
        checked = {
            "process": process,
            "tiles": tiles,
            "spares": units.as_whole("spares", self.spares, 0, tiles - 1),
            "clusters": units.as_whole("clusters", self.clusters, 1, 1000),
        }
        for name, least, most in (("area", 0.01, 1e4), ("tile_share", 0, 1), ("defects", 0, 100), ("price", 0, 1e9)):
            given = getattr(self, name)
            checked[name] = units.as_quantity(
                name, figure(f"{process}.{name}").value if given is None else given, "", least, most
            )
        for name, value in checked.items():
            object.__setattr__(self, name, value)

    @property
    def fits_reticle(self) -> bool:
        """Whether it is small enough to be printed at all."""
        return bool(self.area <= figure("wafer.reticle").value)

    @property
    def working(self) -> float:
        """Its yield: the share of such dies that work."""
        if not self.spares:
            return float(flawless(self.area, self.defects))
        # A die's own defect density is gamma-distributed, and given that density its parts fail independently.
        alpha = figure("wafer.clustering").value
        local = np.linspace(0, 1 + 12 / math.sqrt(alpha), 4001)[1:, None]
        weights = np.exp((alpha - 1) * np.log(local) - alpha * local)
        mean = local * self.area / 100 * float(self.defects or 0.0)
        good = np.exp(-mean * self.tile_share / (self.clusters * self.tiles))
        bad = np.arange(self.spares + 1)
        ways = np.array([float(math.comb(self.tiles, int(count))) for count in bad])
        cluster = (ways * (1 - good) ** bad * good ** (self.tiles - bad)).sum(axis=1, keepdims=True)
        return float((weights * np.exp(-mean * (1 - self.tile_share)) * cluster**self.clusters).sum() / weights.sum())

    @property
    def cost(self) -> float:
        """The price of a wafer over the working dies on it."""
        good = float(dies_per_wafer(self.area)) * self.working
        return float(self.price or 0.0) / good if good else math.inf


def package_cost(dies: Sequence[Die], bond_yield: float | None = None) -> float:
    """The silicon in one working package. Dies are tested first, but one bad bond loses all of them.

    >>> from maialab.chip.dies import Die
    >>> round(package_cost([Die(400), Die(400)]))
    435
    """
    if not dies or not all(isinstance(die, Die) for die in dies):
        raise InputError("A package is a list of one or more dies.")
    bonds = units.as_quantities(
        "bond_yield", figure("package.bond_yield").value if bond_yield is None else bond_yield, "", 0.01, 1
    )
    return float(sum(die.cost for die in dies) / bonds ** len(dies))


def chiplets(area: float, count: int, process: str = "n3", defects: float | None = None) -> list[Die]:
    """An area of logic cut into equal dies. Their links take area in proportion to the length of the cuts.

    >>> [round(die.area) for die in chiplets(800, 2)]
    [417, 417]
    """
    count = units.as_whole("count", count, 1, 1000)
    return [
        Die(area / count * (1 + figure("package.link_share").value * (math.sqrt(count) - 1)), process, defects=defects)
    ] * count
