"""`maialab fleet`."""

import math
from typing import Annotated

from maialab import planning
from maialab.cli import output
from maialab.cli.options import DrawCount, Json, changed_system, option, with_options
from maialab.cli.traffic import Text, TrafficOptions
from maialab.evidence import FleetUncertainty, fleet_uncertainty
from maialab.hardware.catalog import common_figures, completed
from maialab.planning import Fleet
from maialab.planning.fleet_intervals import DRAWS
from maialab.serving import Traffic
from maialab.uncertainty.intervals import show_bound
from maialab.units import HOUR, as_quantity, number, show


@with_options(TrafficOptions, leading=2)
def fleet(
    options: TrafficOptions,
    demand: Annotated[Text, option("Traffic", "X", "Output tokens a second at the peak, as in 2M.")] = None,
    rate: Annotated[Text, option("Traffic", "X", "Or sessions that start in a second.")] = None,
    utilisation: Annotated[Text, option("Traffic", "SHARE", "Mean demand over peak. Default: 1, or a trace's.")] = None,
    share: Annotated[str, option("Target", "SHARE", "Requests that must meet the target.")] = "90%",
    availability: Annotated[str, option("Target", "SHARE", "Of a replica; 0 for no spares.")] = "99.9%",
    chips: Annotated[Text, option("Service", "N", "Most chips in a replica. Default: 32 to 96.")] = None,
    plant: Annotated[str, option("Service", "KIND", "Where liquid cooling ends: water or exchanger.")] = "water",
    draws: DrawCount = str(DRAWS),
    as_json: Json = False,
) -> None:
    """Size a deployment for a demand and a latency target: chips, racks, megawatts and dollars."""
    system = changed_system(options.system, options.overrides)
    with output.progress("Requests of the current trial") as progress:
        source = options.source()
        found = planning.fleet(
            *(options.model, system, source, demand, options.target()),
            rate=rate,
            share=as_quantity("share", share, "", 0.01, 1),
            chips=chips,
            availability=availability,
            utilisation=utilisation,
            plant=plant,
            progress=progress,
            **options.settings(),
        )
        doubt = fleet_uncertainty(found, draws=draws)
    record = found.to_dict()
    prices = {key: figure for key, figure in completed(system).figures.items() if key.startswith("price.")}
    notes = [
        *(source.notes if isinstance(source, Traffic) else ()),
        *record["notes"],
        *doubt.notes,
        f"A model of {system.title}, not a measurement. The intervals come from {doubt.draws.basis}",
    ]
    if as_json:
        listed = {key: {"value": figure.value, "default": key not in system} for key, figure in prices.items()}
        print(output.as_json(record | {"interval": doubt.to_dict(), "prices": listed, "notes": notes}))
        return
    _print(found, doubt)
    ours = common_figures()
    rows = [
        [key, figure.text(), "our placeholder" if figure is ours[key] else "yours"] for key, figure in prices.items()
    ]
    output.table(["Price", "Value", "Whose"], rows, numbers=(1,))
    output.aside("No vendor publishes these. Give your own, as in --set price.accelerator=30000.")
    output.say()
    for note in notes:
        output.say(note, "dim")


def _print(found: Fleet, doubt: FleetUncertainty) -> None:
    record = found.to_dict()
    target = found.target
    load = found.workload
    output.heading(f"{record['model']} on {found.system.title}", found.conditions)
    output.say(
        f"{number(found.demand)} output tokens/s, in replies of {load.output:,} to first prompts of {load.prompt:,}"
    )
    output.say(f"In simulation, {record['attainment']:.0%} of the requests are within {target}.")
    table = found.table()
    output.table(table.header, table.rows)
    titles = {"chips": "Chips", "tokens_per_s_per_mw": "Tokens/s per megawatt", "cost_per_million": "Cost per million"}
    rows = [
        [
            title,
            *(show_bound(end, "USD" * ("cost" in name), 2) for end in doubt.interval(name)),
            next((influence.name for influence in doubt.ranking(name)), ""),
        ]
        for name, title in titles.items()
    ]
    output.table(["80% interval", "Low", "Median", "High", "Depends most on"], rows, numbers=(1, 2, 3))
    if 1.1 * found.chips < doubt.interval("chips").median < math.inf:
        output.aside("The ranges lie mostly on the slow side of the central figures. Budget on the median or above.")
    if doubt.interval("chips").high == math.inf:
        output.aside(f"This layout misses the target in {1 - doubt.meets:.0%} of the draws. Loosen it, to be safe.")
    parts = found.cost.parts
    total = float(found.cost.per_hour)
    rows = [[name.capitalize(), show(float(d * HOUR), "USD"), f"{d * HOUR / total:.0%}"] for name, d in parts.items()]
    output.table(["Cost", "An hour", "Share"], rows, numbers=(1, 2))
