"""A blueprint against Maia 300, with an interval from paired draws."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from maialab.errors import InputError
from maialab.evidence.draws import Draws, Influence
from maialab.evidence.ratios import paired
from maialab.hardware import System, load_system
from maialab.hardware.catalog import completed
from maialab.inference.step import Name
from maialab.planning import Blueprint, contest
from maialab.planning.blueprints import BASE, PROBLEMS

# The assumptions that are drawn: those that no choice stands in for.
_DRAWN = ("energy.", "power.idle_share", "numa.", "tensor.", "compute.softmax", "fabric.collective", "host.memory")


@dataclass(frozen=True)
class Judgement:
    """A design's tokens over Maia 300's, from racks of the same power.

    Attributes:
        low, high: The 80% interval. Both designs share every draw, the model's error included.
        wins: The share of the draws in which it makes more.
        by_kind: The ratio on each kind of traffic alone.
        deciding: The assumption that moves the ratio most, if any does.
        misses: The share of the draws in which either misses a target, and so makes nothing.
    """

    blueprint: Blueprint
    ratio: float
    low: float
    high: float
    wins: float
    by_kind: Mapping[str, float]
    deciding: Influence | None
    misses: float


def _fault(design: Blueprint) -> str:
    details = {
        "silicon": f", by {design.silicon - 1:.1%}. The budget buys {design.affordable:.0f} of these chips",
        "ports": f". Make fabric.direct_ports, now {design.direct_ports:.0f}, less than fabric.ports",
    }
    return PROBLEMS[str(design.problem)] + details.get(str(design.problem), "")


def judge(
    design: Blueprint | System | Name, mix: Mapping[str, object] = contest.MIX, *, draws: object = 300
) -> Judgement:
    """Score one blueprint, or a TOML file that makes its choices. An error if it breaks a budget.

    Areas and prices are not drawn, so the interval is for a design that can be built.

    >>> from maialab.planning import Blueprint
    >>> judge(Blueprint(), {"chat": 1}, draws=100).ratio
    1.0
    """
    ours, theirs = design if isinstance(design, Blueprint) else Blueprint.of(design), Blueprint()
    if np.ndim(ours.problem):
        raise InputError("judge takes one design. For many, use contest.score.")
    if ours.problem:
        raise InputError(f"It cannot be built: {_fault(ours)}.")
    shares = contest.shares(mix)
    worlds = Draws.of(BASE, "typical", draws, axes=1)
    base = completed(load_system(BASE)).replace(
        {key: value for key, value in worlds.inputs.items() if key.startswith(_DRAWN)}
    )
    scores = [contest.score(each, mix, base, worlds.software, worlds.slowdown) for each in (ours, theirs)]
    drawn = paired(*scores)
    misses = float(np.mean(np.minimum(*scores) == 0))
    low, _, high = (float(end[0]) for end in worlds.interval(drawn[:, None], worst=None))
    stated = {kind: contest.rates(ours, kind)[0] for kind in shares}
    by_kind = {kind: float(rate / contest.benchmark()[kind]) for kind, rate in stated.items()}
    ratio = float(contest.mixed(shares, stated) / contest.mixed(shares, contest.benchmark()))
    deciding = next(iter(worlds.ranking(np.where(np.isfinite(drawn), drawn, 0))), None)
    return Judgement(ours, ratio, low, high, float(np.mean(drawn > 1)), by_kind, deciding, misses)
