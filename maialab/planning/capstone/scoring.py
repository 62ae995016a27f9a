"""Scoring blueprints on a mix of traffic, and searching thousands of them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from maialab import units
from maialab._support import names
from maialab._support.arrays import Array, Real
from maialab._support.errors import InputError, quoted
from maialab.hardware import Software, System
from maialab.inference import decode_step
from maialab.inference.formats import Formats
from maialab.planning.capstone.blueprints import CHOICES, Blueprint
from maialab.planning.capstone.prices import BASE
from maialab.planning.contest import JOBS, MIX, PROFILE
from maialab.serving import Pool, Service, Shape
from maialab.serving.batch_search import best_batch
from maialab.serving.closed_form import steady_by_batch
from maialab.units import Quantity

GRID: Mapping[str, Array] = {
    "stacks": np.arange(4, 13, 2),
    "tiles": np.array([8, 12, 16, 20, 24, 32]),
    "sram": 2**20 * np.array([30, 60, 120, 240]),
    "noc": np.array([1024, 2048, 4096]),
    "ports": np.array([8, 16, 32, 48, 64]),
    "direct_eighths": np.array([2, 4, 6]),
    "fp4": np.array([True]),
}
# The candidates for the requests in each attention group, evenly spaced in their logarithm.
_BATCHES = np.round(1024 ** (np.arange(1024) / 1024))


@cache
def _service(kind: str, pool: Pool, fp4: bool) -> tuple[Service, Shape]:
    formats = {"weights": "mxfp4", "activations": "mxfp4" if fp4 else "mxfp8", "kv": "fp8"}
    service = Service(JOBS[kind].model, BASE, pool, software=PROFILE, pause="host", **formats)  # type: ignore[arg-type]
    return service, Shape.of(kind, service)


def _regimes(shape: Shape) -> list[Shape]:
    """Shapes in each of which the largest batch that meets the target is the best.

    The rate drops at the batch whose paused caches outgrow the host's memory, so each side of that is searched alone.
    """
    if shape.missed is None:
        return [shape]
    # An endless prompt misses any target, which rules out the batches that lose their caches.
    return [shape._replace(missed=shape.missed._replace(long=math.inf)), shape.missed]


def formats_of(blueprint: Blueprint, kind: str) -> Formats:
    """The formats in which a design runs one of `JOBS`."""
    kind = names.choose("kind of traffic", kind, JOBS)
    service, _ = _service(kind, JOBS[kind].pools[0], bool(blueprint.fp4))
    return decode_step(service.model, blueprint.system(), 1, 0, **service.options).formats


def rates(
    blueprint: Blueprint,
    kind: str,
    base: System | None = None,
    software: Software | None = None,
    slowdown: Real = 1.0,
    *,
    pools: Sequence[Pool] = (),
) -> Array:
    """A rack's output tokens a second on one of `JOBS`, at its best batch: one for each design, or each draw.

    `pools` are layouts to try in place of the job's own. A rack over the silicon budget is priced all the same. One
    that is not `possible` is an error alone, and NaN in an array.

    >>> from maialab.planning import Blueprint
    >>> few, many = rates(Blueprint(stacks=[4, 8]), "chat")
    >>> bool(0 < few < many)
    True
    """
    if not isinstance(blueprint, Blueprint):
        raise InputError(f"Expected a Blueprint, and got {quoted(blueprint)}. Blueprint.of(system) makes one.")
    kind = names.choose("kind of traffic", kind, JOBS)
    job = JOBS[kind]
    if not np.ndim(blueprint.problem):
        blueprint.refuse_impossible()
    shape_of_all = np.shape(blueprint.problem)
    count = max(np.size(slowdown), math.prod(shape_of_all))

    if not np.any(blueprint.possible):
        return np.full(count, np.nan)

    def column(value: Real) -> Real:
        return np.broadcast_to(value, shape_of_all).reshape(-1, 1) if np.ndim(value) else value

    own = {name: column(getattr(blueprint, name)) for name in CHOICES}
    prices = {key: column(value) for key, value in blueprint.prices.changes.items()}
    system = Blueprint(**own, fp4=blueprint.fp4, prices=prices).system(base, stand_ins=True)
    best = np.zeros(count)
    # A few designs are quicker in two wide rounds, and many in ten narrow ones.
    fan_out = 32 if count < 50 else 4 if count < 500 else 2
    for pool in pools or job.pools:
        service, whole = _service(kind, pool, bool(blueprint.fp4))
        for shape in _regimes(whole):
            evaluate = steady_by_batch(service, shape, system=system, software=software)
            found = best_batch(evaluate, job.target, pool.attention_dp * _BATCHES, slowdown=slowdown, fan_out=fan_out)
            best = np.maximum(best, found.rate)
    return np.where(np.ravel(blueprint.possible), best * np.ravel(own["chips"]), np.nan)


def shares(mix: Mapping[str, Quantity]) -> dict[str, float]:
    """A mix as fractions that add up to one, without the kinds that it has none of."""
    given: dict[str, float] = {}
    for name, share in mix.items():
        kind = names.choose("kind of traffic", name, JOBS)
        given[kind] = given.get(kind, 0) + units.as_quantity(f"the share of {kind}", share, "", 0, 1e9)
    if not (total := sum(given.values())):
        raise InputError("A mix needs some traffic.")
    return {kind: share / total for kind, share in given.items() if share}


def mixed(parts: Mapping[str, float], by_kind: Mapping[str, Real]) -> Array:
    """The rate on a mix: the harmonic mean of the rates on its kinds, weighted by their `shares`."""
    with np.errstate(divide="ignore"):
        return np.divide(1, sum(np.divide(share, by_kind[kind]) for kind, share in parts.items()))


def score(
    blueprint: Blueprint,
    mix: Mapping[str, Quantity] = MIX,
    base: System | None = None,
    software: Software | None = None,
    slowdown: Real = 1.0,
) -> Array:
    """A rack's output tokens a second when each kind of traffic has its share of them. 0 if any misses its target.

    >>> from maialab.planning import Blueprint, rates
    >>> np.allclose(score(Blueprint(), {"chat": 1}), rates(Blueprint(), "chat"))
    True
    """
    parts = shares(mix)
    return mixed(parts, {kind: rates(blueprint, kind, base, software, slowdown) for kind in parts})


@cache
def benchmark() -> Mapping[str, float]:
    """Maia 300's own rate on each of `JOBS`."""
    return {kind: float(rates(Blueprint(), kind)[0]) for kind in JOBS}


@dataclass(frozen=True, repr=False)
class DesignSearch:
    """What a search found.

    Attributes:
        costed: The designs that it looked at.
        choices, rates: For each that it priced, its choices by name, and its rate on each of `JOBS` over Maia 300's.
    """

    costed: int
    choices: Mapping[str, Array]
    rates: Mapping[str, Array]

    def scores(self, mix: Mapping[str, Quantity] = MIX) -> Array:
        """Each priced design's score on a mix, over Maia 300's."""
        parts = shares(mix)
        return mixed(parts, {kind: self.rates[kind] * benchmark()[kind] for kind in parts}) / mixed(parts, benchmark())

    def best(self, mix: Mapping[str, Quantity] = MIX) -> Blueprint:
        """The winner for a mix."""
        index = self.scores(mix).argmax()
        return Blueprint(**{name: column[index].item() for name, column in self.choices.items()})

    def __repr__(self) -> str:
        return f"<DesignSearch of {self.costed:,} designs, of which {len(self.choices['fp4']):,} were priced>"


def search_designs(grid: Mapping[str, Array] = GRID, *, unspent: Quantity = 0.02) -> DesignSearch:
    """Cost every design of a grid, and price the traffic on those that can be built.

    Each rack is filled, unless the grid has "chips". Then one that leaves more than a share of the silicon budget
    `unspent` is not priced, since it could buy more. A grid with no "fp4" is tried with and without it.

    >>> grid = {"stacks": [6, 8], "tiles": [12], "sram": [60 * 2**20], "chips": [96]}
    >>> grid |= {"ports": [32], "direct_eighths": [4]}  # four ports in eight are wired directly
    >>> int(search_designs(grid, unspent=1).best({"chat": 1}).stacks)
    8
    """
    slack = units.as_quantity("unspent", unspent, "", 0, 1)
    formats = [bool(fp4) for fp4 in grid.get("fp4", (True, False))]
    grid = {name: values for name, values in grid.items() if name != "fp4"}
    mesh = np.meshgrid(*grid.values(), indexing="ij")
    every = {name: column.ravel().astype(float) for name, column in zip(grid, mesh, strict=True)}
    every["direct_ports"] = np.floor(every["ports"] * every.pop("direct_eighths") / 8)
    kept = []
    for fp4 in formats:
        racks = Blueprint(**every, fp4=fp4) if "chips" in grid else Blueprint(**every, fp4=fp4).filled()
        near = (racks.silicon <= 1 + 1e-9) & ((racks.silicon >= 1 - slack - 1e-9) | ("chips" not in grid))
        some = {name: column[near] for name, column in (every | {"chips": racks.chips}).items()}
        if np.any(near) and (possible := Blueprint(**some, fp4=fp4).problem == "").any():
            kept.append(Blueprint(**{name: column[possible] for name, column in some.items()}, fp4=fp4))
    if not kept:
        raise InputError("No design of that grid can be built within the budgets.")
    choices = {
        name: np.concatenate([np.broadcast_to(each.choices[name], each.chips.shape) for each in kept])
        for name in kept[0].choices
    }
    priced = {kind: np.concatenate([rates(each, kind) for each in kept]) / benchmark()[kind] for kind in JOBS}
    return DesignSearch(len(formats) * mesh[0].size, choices, priced)
