"""`maialab compare` and `maialab claims`."""

import math
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from maialab._support.errors import InputError
from maialab.cli import output
from maialab.cli.options import (
    MEMORY_HELP,
    SOFTWARE_HELP,
    DrawCount,
    Force,
    Json,
    changed_system,
    option,
    per_token,
    with_options,
)
from maialab.cli.traffic import LoadOptions, Text
from maialab.evidence import Bench, Claim, audit, save_page
from maialab.evidence.comparisons import claims as audited
from maialab.evidence.comparisons.comparison import DRAWS
from maialab.serving import Traffic
from maialab.uncertainty.intervals import show_ratio
from maialab.units import number

Changes = list[str] | None


@with_options(LoadOptions)
def compare(
    load: LoadOptions,
    a: Annotated[str, Argument(metavar="A", help="A name from `maialab systems`, or a TOML file.")],
    b: Annotated[str, Argument(metavar="B", help="The system to compare it with.")],
    model: Annotated[str, option("Work", "NAME|PATH", "A name from `maialab models`, or a config.json.")],
    context: Annotated[Text, option("Work", "N", "Count decode alone, at this context. Or give traffic.")] = None,
    weights: Annotated[
        Text, option("Work", "FORMAT", "For both, as in fp8 or mxfp4,head=fp8. Default: each one's narrowest.")
    ] = None,
    kv: Annotated[Text, option("Work", "FORMAT", "For both. Default: fp8, where it is native.")] = None,
    paused_cache: Annotated[str, option("Work", "WAY", "Between turns: keep, host or recompute.")] = "keep",
    software: Annotated[str, option("Machines", "NAME|PATH", f"For both: {SOFTWARE_HELP}")] = "typical",
    memory: Annotated[Text, option("Machines", "SHARE", MEMORY_HELP)] = None,
    chips: Annotated[str, option("Machines", "N", "Most chips in a replica.")] = "96",
    set_a: Annotated[Changes, option("Machines", "KEY=VALUE", "Change a figure or a price of A.")] = None,
    set_b: Annotated[Changes, option("Machines", "KEY=VALUE", "Or of B.")] = None,
    html: Annotated[Path | None, Option(metavar="FILE", help="Write the report as one .html page.")] = None,
    draws: DrawCount = str(DRAWS),
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Compare two systems on your work, each at its best, in tokens per megawatt."""
    first = changed_system(a, set_a)
    second = changed_system(b, set_b)
    output.check_target(
        html, (".html", ".htm"), [*first.files, *second.files, *filter(None, [load.trace])], force=force
    )
    if (context is not None) == load.is_given:
        raise InputError("Give one kind of work: --context N, --traffic NAME, --trace FILE, or --prompt with --output.")
    with output.progress("Reading"):
        traffic = load.source() if load.is_given else None
    formats: dict[str, Any] = {"weights": weights, "kv": kv}
    bench = Bench(
        model,
        context=context,
        traffic=traffic,
        target=load.target(),
        software=software,
        chips=chips,
        draws=draws,
        pause=paused_cache,
        memory=memory,
        **formats,
    )
    with output.progress("Searching and drawing"):
        comparison = bench.compare(first, second)
        record = comparison.to_dict()
    record["notes"] += traffic.notes if isinstance(traffic, Traffic) else ()
    if html:
        save_page(comparison, html, force=force)
    if as_json:
        print(output.as_json(record))
        return
    output.say(str(bench), "bold")
    for line in comparison.formats():
        output.say(line)
    verdicts = comparison.verdicts()
    output.table(verdicts.header, verdicts.rows, gap=2)
    output.say()
    for line in (comparison.executions, *comparison.findings()):
        output.say(line)
    for table in map(comparison.table, comparison.bases):
        output.table(table.header, table.rows, gap=2)
    output.say()
    for note in record["notes"]:
        output.say(note, "dim")
    if html:
        output.say(f"Wrote {html}")


def claims(
    names: Annotated[list[str] | None, Argument(metavar="[NAME]...", help="Some claims. Default: all.")] = None,
    model: Annotated[str, Option(metavar="NAME|PATH", help="For the intervals and the rivals.")] = audited.MODEL,
    context: Annotated[str, Option(metavar="N", help="Likewise.")] = str(audited.CONTEXT),
    tpot: Annotated[str, Option(metavar="TIME", help="Likewise.")] = f"{audited.TPOT * 1e3:g}ms",
    draws: DrawCount = str(DRAWS),
    as_json: Json = False,
) -> None:
    """Test the public claims about Maia, and say what would have to be true."""
    bench = audited.reference_bench(model, context, per_token(tpot), draws=draws)
    results = list[Claim]()
    with output.progress("Claims tested") as progress:
        for claim in audit(names or None, bench):
            results.append(claim)
            progress(len(results), len(names or audited.entries()))
    if as_json:
        print(output.as_json({"work": str(bench), "claims": [claim.to_dict() for claim in results]}))
        return
    for claim in results:
        output.say(f"{claim.name}: {claim.text}", "bold")
        output.aside(f"{claim.verdict.capitalize()}.{_found(claim)}", "")
        for line in (*claim.findings, *_conditions(claim), f"Source: {claim.source}."):
            output.aside(line)
        output.say()
    output.say(f"Intervals hold 80% of the draws. Those of ratios are for {bench}.", "dim")
    if any(len({each.execution for each in claim.conditions.values()}) > 1 for claim in results):
        output.say(
            "As the machines run, each has the profile's constants for its own execution. "
            "Run alike, both go kernel by kernel with the same constants, and only the hardware differs.",
            "dim",
        )
    output.say("This is a model built from public information, much of it second-hand, and not a measurement.", "dim")


def _conditions(claim: Claim) -> list[str]:
    """How each system's steps were run, with those that were run the same way on one line."""
    titles: dict[str, list[str]] = {}
    for title, each in claim.conditions.items():
        titles.setdefault(str(each), []).append(title)
    return [f"{', '.join(sharing)}: {how}." for how, sharing in titles.items()]


def _found(claim: Claim) -> str:
    if math.isnan(claim.value):
        return ""
    text = show_ratio if claim.is_ratio else partial(number, digits=4 if claim.low == claim.high else 3)

    def shown(found: Claim | audited.Alike, basis: str = "") -> str:
        interval = f" ({text(found.low)} to {text(found.high)})" * (found.low != found.high)
        unresolved = " The difference from the claim is unresolved." * found.unresolved
        return f"{text(found.value)}{interval}{basis}.{unresolved}"

    if claim.alike is None:
        return f" We find {shown(claim, claim.basis)}"
    if claim.alike.already:
        return f" We find {shown(claim, claim.basis)} The two run alike already."
    return f" As the machines run, we find {shown(claim, claim.basis)} Run alike, it is {shown(claim.alike)}"
