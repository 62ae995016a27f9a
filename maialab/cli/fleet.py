"""`maialab fleet`."""

from typing import Annotated

from maialab import planning, units
from maialab.cli import output
from maialab.cli.options import DrawCount, Json, changed_system, option, with_options
from maialab.cli.traffic import Text, TrafficOptions
from maialab.errors import InputError
from maialab.evidence import FleetUncertainty, fleet_uncertainty
from maialab.evidence.fleets import DRAWS
from maialab.hardware.catalog import common_figures, completed
from maialab.planning import Fleet
from maialab.serving import Traffic, Workload
from maialab.units import HOUR, as_quantity, number, rate_of, show


@with_options(TrafficOptions, leading=2)
def fleet(
    options: TrafficOptions,
    demand: Annotated[Text, option("Traffic", "X", "Output tokens a second at the peak, as in 2M.")] = None,
    rate: Annotated[Text, option("Traffic", "X", "Or sessions that start in a second.")] = None,
    utilisation: Annotated[str, option("Traffic", "SHARE", "The mean demand over the peak, for the cost.")] = "1",
    share: Annotated[str, option("Target", "SHARE", "Requests that must meet the target.")] = "90%",
    availability: Annotated[str, option("Target", "SHARE", "Of a replica; 0 for no spares.")] = "99.9%",
    chips: Annotated[Text, option("Service", "N", "Most chips in a replica. Default: 32 to 96.")] = None,
    plant: Annotated[str, option("Service", "KIND", "Where liquid cooling ends: water or exchanger.")] = "water",
    draws: DrawCount = str(DRAWS),
    as_json: Json = False,
) -> None:
    """Size a deployment for a demand and a latency target: chips, racks, megawatts and dollars."""
    system, source, notes = changed_system(options.system, options.overrides), options.source(), list[str]()
    workload = Workload.like(source) if isinstance(source, Traffic) else source
    if demand is not None and rate is not None:
        raise InputError("Give --demand or --rate, and not both.")
    if isinstance(source, Traffic):
        notes += [*source.notes, "The trace was reduced to its summary figures. `maialab serve` replays its bursts."]
        rate = str(source.rate) if rate is None and source.rate < float("inf") else rate
    if demand is None and rate is None:
        raise InputError("Say how much traffic there is: --demand in output tokens a second, or --rate in sessions.")
    tokens = rate_of("demand", demand) if demand else rate_of("rate", rate) * workload.turns * workload.output
    with output.progress("Layouts simulated") as progress:
        found = planning.fleet(
            *(options.model, system, workload, tokens, options.target()),
            share=as_quantity("share", share, "", 0.01, 1),
            chips=chips,
            availability=availability,
            utilisation=utilisation,
            plant=plant,
            progress=progress,
            **options.settings(),
        )
    doubt, record = fleet_uncertainty(found, draws=draws), found.to_dict()
    prices = {key: figure for key, figure in completed(system).figures.items() if key.startswith("price.")}
    notes += [
        *found.notes,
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
    record, target, load = found.to_dict(), found.target, found.workload
    output.say(f"{record['model']} on {found.system.title}, {record['software']} software", "bold")
    output.say(
        f"{number(found.demand)} output tokens/s, in replies of {load.output:,} to first prompts of {load.prompt:,}"
    )
    output.say(f"In simulation, {record['attainment']:.0%} of the requests are within {target}.")
    table = found.table()
    output.table(table.header, table.rows)
    shown = {"chips": "Chips", "tokens_per_s_per_mw": "Tokens/s per megawatt", "cost_per_million": "Cost per million"}
    rows = [
        [
            title,
            *(show(units.rounded(end, 2), "USD" * ("cost" in name)) for end in doubt.interval(name)),
            next((influence.name for influence in doubt.ranking(name)), ""),
        ]
        for name, title in shown.items()
    ]
    output.table(["80% interval", "Low", "Median", "High", "Depends most on"], rows, numbers=(1, 2, 3))
    if doubt.interval("chips").median > 1.1 * found.chips:
        output.aside("The ranges lie mostly on the slow side of the central figures. Budget on the median or above.")
    if doubt.meets < 0.995:
        output.aside(f"In {1 - doubt.meets:.0%} of the draws this layout misses the target. They are left out.")
    parts, total = found.cost.parts, float(found.cost.per_hour)
    rows = [[name.capitalize(), show(float(d * HOUR), "USD"), f"{d * HOUR / total:.0%}"] for name, d in parts.items()]
    output.table(["Cost", "An hour", "Share"], rows, numbers=(1, 2))
