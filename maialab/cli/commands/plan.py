"""`maialab plan`."""

from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Option

import maialab
from maialab.charts.frontiers import frontier_chart
from maialab.cli import output
from maialab.cli.commands.step import intervals
from maialab.cli.options import (
    MEMORY_HELP,
    SOFTWARE_HELP,
    WEIGHTS_HELP,
    DrawCount,
    Force,
    Json,
    Overrides,
    WithInterval,
    changed_system,
    per_token,
    tokens,
)
from maialab.evidence import uncertainty
from maialab.planning import plan as search
from maialab.uncertainty.draws import DRAWS
from maialab.uncertainty.intervals import show_share
from maialab.units import as_whole, count, number, show


def plan(
    model: Annotated[str, Option(metavar="NAME|PATH", help="A name from `maialab models`, or a config.json.")],
    system: Annotated[str, Option(metavar="NAME|PATH", help="A name from `maialab systems`, or a TOML file.")],
    context: Annotated[str, tokens("Tokens cached per request.")],
    tpot: Annotated[str | None, Option(metavar="TIME", help="Longest time per output token, as in 20ms.")] = None,
    chips: Annotated[str | None, Option(metavar="N", help="Most chips in a replica. Default: about two racks.")] = None,
    weights: Annotated[str | None, Option(metavar="FORMAT", help=WEIGHTS_HELP)] = None,
    activations: Annotated[str | None, Option(metavar="FORMAT", help="Default: as the weights, or else bf16.")] = None,
    kv: Annotated[str, Option(metavar="FORMAT", help="Format of the KV cache.")] = "bf16",
    routing_skew: Annotated[str, Option(metavar="X", help="Zipf exponent of the experts' popularity.")] = "0",
    redundant_experts: Annotated[str, Option(metavar="N", help="Extra copies of the busiest experts.")] = "0",
    software: Annotated[str, Option(metavar="NAME|PATH", help=SOFTWARE_HELP)] = "typical",
    memory: Annotated[str | None, Option(metavar="SHARE", help=MEMORY_HELP)] = None,
    overrides: Overrides = None,
    rows: Annotated[str, Option(metavar="N", help="Most rows of the frontier to print.")] = "12",
    plot: Annotated[Path | None, Option(help="Draw the frontier, as .png, .svg or .pdf.")] = None,
    interval: WithInterval = False,
    draws: DrawCount = str(DRAWS),
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Find the layouts and batches that trade one user's speed best against throughput."""
    machine = changed_system(system, overrides)
    work = maialab.load_model(model)
    most = as_whole("rows", rows, 2, 10**6)
    output.check_target(plot, output.PICTURES, machine.files, force=force)
    options = {"weights": weights, "activations": activations, "kv": kv, "memory": memory}
    routing = {"routing_skew": routing_skew, "redundant_experts": redundant_experts}
    with output.progress("Searching"):
        found = search(work, machine, context, per_token(tpot), chips=chips, software=software, **options, **routing)
        record = found.to_dict()
        best = found.best
        doubt = uncertainty(found.step(best), draws=draws) if best and interval else None
    warning = found.step(best).warning if best else ""
    notes = [*filter(None, [warning]), *(note for note in record["notes"] if note not in warning)]
    notes += doubt.notes if doubt else []
    if doubt and tpot and (late := np.mean(~(doubt.drawn.tpot <= record["tpot"]))):
        notes.append(f"At this batch, {show_share(late)} of the draws miss the limit on the time per token.")
    notes += work.context_notes(record["context"])
    notes.append(f"Decode only: chips for prompts come on top. A model of {machine.title}, not a measurement.")
    if plot and best:
        from maialab.charts.plots import save  # matplotlib is slow to import

        save(frontier_chart({machine.title: found}), plot, force=force)
    if as_json:
        print(output.as_json(record | ({"interval": doubt.to_dict()} if doubt else {}) | {"notes": notes}))
        return
    output.heading(f"{work.name} on {machine.title}", found.conditions)
    limit = f", at most {show(record['tpot'], 's')} per token" if record["tpot"] else ""
    output.say(f"context {record['context']:,}{limit}")
    output.say(f"Tried {count(found.layouts, 'layout')} on up to {count(found.chips, 'chip')}.")
    if best is None:
        output.say()
        output.say(found.problem, "bold red")
        output.say("Any one of these would work:" if found.remedies else "No change that was tried would work.")
        for remedy in found.remedies:
            output.say(f"  {remedy}")
        for note in record["notes"]:
            output.say(note, "dim")
        return
    table = found.table(most)
    output.table(table.header, table.rows, numbers=range(6))
    output.aside(f"Rates are output tokens per second. {len(table.rows)} of {len(found.frontier):,} points are shown.")
    flags = "".join(f" --{name.replace('_', '-')} {n}" for name, n in best.degrees.items() if n > 1)
    output.say()
    output.say(
        f"Most throughput: {number(best.tokens_per_s_per_chip)} tokens/s per chip, with --batch {best.batch}{flags}"
    )
    if doubt and doubt.fits:
        intervals(doubt, "Time per step")
    output.say()
    for note in notes:
        output.say(note, "dim")
    if plot:
        output.say(f"Wrote {plot}")
