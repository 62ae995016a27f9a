"""`maialab judge`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from maialab import evidence, load_system
from maialab._support.arrays import plain
from maialab._support.errors import InputError, quoted
from maialab.cli import output
from maialab.cli.options import DrawCount, Force, Json
from maialab.planning.contest import JOBS, MIX
from maialab.uncertainty.intervals import show_ratios, show_share


def _shares(given: list[str]) -> dict[str, str]:
    pairs = [(kind.strip(), share if equals else "1") for kind, equals, share in (g.partition("=") for g in given)]
    if len(shares := dict(pairs)) < len(pairs):
        raise InputError(f"--mix names a kind of traffic twice: {quoted(' '.join(given))}.")
    return shares


def judge(
    file: Annotated[str, Argument(metavar="FILE", help='A system\'s TOML file, with base = "maia300".')],
    mix: Annotated[
        list[str] | None,
        Option(metavar="KIND[=SHARE]", help=f"A share of the output tokens; repeat it. Kinds: {', '.join(JOBS)}."),
    ] = None,
    save_system: Annotated[
        Path | None, Option(metavar="FILE", help="Write the machine that follows, as .toml, for other commands.")
    ] = None,
    draws: DrawCount = "300",
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Score your own design against Maia 300, within its rack's power and silicon cost."""
    output.check_target(save_system, (".toml",), load_system(file).files if save_system else (), force=force)
    with output.progress("Scoring and drawing"):
        found = evidence.judge(file, _shares(mix) if mix else MIX, draws=draws)
    ours = found.blueprint
    deciding = found.deciding and found.deciding.name
    if save_system:
        ours.save_system(save_system, force=force)
    if as_json:
        budgets = {"tdp": float(ours.tdp), "silicon": float(ours.silicon), "deciding": deciding}
        interval = {"low": plain(found.low), "high": plain(found.high)}
        formats = {model: each.to_dict() for model, each in found.formats.items()}
        print(output.as_json(vars(found) | {"blueprint": ours.choices, "formats": formats} | interval | budgets))
        return
    output.say(f"{found.ratio:.2f}× Maia 300's tokens at the central figures", "bold")
    output.say(
        f"Four draws in five give {show_ratios(found.low, found.high)}, and it wins {found.wins:.0%} of the draws."
    )
    if found.neither:
        output.say(f"Those figures leave out the {show_share(found.neither)} in which both designs miss a target.")
    if found.misses > found.neither:
        output.say(f"In {show_share(found.misses - found.neither)} of the draws only one misses, and it makes nothing.")
    output.say(f"{ours.chips:.0f} chips of {ours.tdp:,.0f} W, for {ours.silicon:.0%} of the silicon budget.")
    if ours.affordable > ours.chips:
        output.say(f"The budget would buy more: rack.chips = {ours.affordable:.0f}")
    for kind, ratio in found.by_kind.items():
        output.aside(f"{kind}: {ratio:.2f}×", "")
    if found.deciding:
        ends = f"{found.deciding.at_low:.2f}× when it is low, and {found.deciding.at_high:.2f}× when it is high"
        output.say(f"The assumption that moves it most is {deciding}: {ends}.")
    elif found.high > found.low:
        output.say("No one assumption stands out from the noise. More --draws may find one.")
    output.say(f"Both racks have {found.software} software, {found.execution}.", "dim")
    for model, used in found.formats.items():
        output.say(f"{model}: {used}", "dim")
    output.say("Areas and prices are assumptions, and are not drawn. This is a model, not a measurement.", "dim")
