"""The checkers of chapter 15."""

from collections.abc import Callable
from os import PathLike

from maialab._support.errors import InputError
from maialab.course.exercises.verdict import Verdict, judge_function, judge_number
from maialab.evidence import judge
from maialab.hardware import System
from maialab.planning import Blueprint, contest
from maialab.planning.capstone import scoring

# The briefs.
PACKAGE = 9000
HBM = 5400
CHIPS = 96
FAST = 900_000
SLOW = 100_000
SPEED_UP = 3
SPARE = 0.75
LEAN = 0.9
GAIN = 1.1
SURE = 0.75
KEPT = 0.95


def halved(answer: object) -> Verdict:
    """The rack's stacks over the old rack's, with half as many on a chip."""
    chips = CHIPS * PACKAGE // (PACKAGE - HBM // 2)
    slips = {
        "That is for one chip. The cheaper package also buys more of them.": 0.5,
        "That is the gain in chips. Each has half the stacks.": chips / CHIPS,
        "The rest of the package did not get cheaper.": 1.0,
    }
    return judge_number(answer, chips / CHIPS / 2, 0.02, slips, "Less memory in all, and more arithmetic.")


def _mixed(shares: list[float], rates: list[float]) -> float:
    return sum(shares) / sum(share / rate for share, rate in zip(shares, rates, strict=True))


def wrong_half(answer: object) -> Verdict:
    """The gain on an even mix when only its faster traffic is sped up."""
    slips = {
        "That averages the rates. It is the times that add.": (SPEED_UP * FAST + SLOW) / (FAST + SLOW),
        "That averages the gains. Weigh each by the time that its traffic takes.": (SPEED_UP + 1) / 2,
        "Half of the tokens are not half of the time.": 2 / (1 + 1 / SPEED_UP),
    }
    gain = _mixed([1, 1], [SPEED_UP * FAST, SLOW]) / _mixed([1, 1], [FAST, SLOW])
    return judge_number(answer, gain, 0.01, slips, "Speed up what takes the time.")


def mixed_rate(answer: object) -> Verdict:
    """The rate of a rack that serves a mix."""
    cases = [
        ({"shares": [0.5, 0.5], "rates": [100.0, 300.0]}, "Add the times, and divide the tokens by that."),
        ({"shares": [3.0, 1.0], "rates": [100.0, 300.0]}, "The shares need not add up to one."),
    ]
    return judge_function(answer, _mixed, cases, "The slowest traffic has the most weight.")


def own_design(answer: object) -> Verdict:
    """A design that beats Maia 300 on summarisation, and loses little on the rest."""
    if not isinstance(answer, Blueprint | System | str | PathLike):
        raise InputError("Expected a Blueprint, or the path of a TOML file.")
    found = judge(answer, {"summarisation": 1}, draws=200)
    ours = found.blueprint
    said = f"It makes {found.ratio:.2f} times the tokens, and wins {found.wins:.0%} of draws."
    if found.ratio < GAIN or found.wins < SURE:
        unspent = f"It spends only {ours.silicon:.0%} of the budget, and `.filled()` would buy more chips."
        hint = unspent if ours.silicon < 0.95 else "Prompts need arithmetic, and enough memory and power to feed it."
        return Verdict(False, f"{said} That is too few. {hint}")
    others = {kind: scoring.rates(ours, kind)[0] / scoring.benchmark()[kind] for kind in contest.JOBS}
    if others[worst := min(others, key=others.__getitem__)] < KEPT:
        return Verdict(False, f"{said} But it is a specialist: on {worst} it makes {others[worst]:.2f} times.")
    return Verdict(True, f"{said} Now say what it gives up.")


def fair_share(answer: object) -> Verdict:
    """Tokens for each dollar of silicon, of a rack that spends less and makes less."""
    slips = {"That is its tokens. It also costs less.": LEAN, "Turn it over.": SPARE / LEAN}
    return judge_number(answer, LEAN / SPARE, 0.01, slips, "It loses by the watt, and wins by the dollar.")


CHECKERS: dict[str, Callable[[object], Verdict]] = {
    "15.1": halved,
    "15.2": wrong_half,
    "15.3": mixed_rate,
    "15.4": fair_share,
    "15.5": own_design,
}
