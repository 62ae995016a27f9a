"""`maialab serve`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from maialab import serving
from maialab.cli import output
from maialab.cli.options import Force, Json, option, pairs, with_options
from maialab.cli.traffic import Text, TrafficOptions
from maialab.course.loads import report_charts
from maialab.errors import InputError
from maialab.evidence.fleets import slowdowns
from maialab.inference.layout import DEGREES
from maialab.names import choose
from maialab.serving import Pool, Report, Split, Target, Traffic, Workload
from maialab.units import count, number, rate_of, show

_USERS = 32


@with_options(TrafficOptions, leading=2)
def serve(
    options: TrafficOptions,
    rate: Annotated[Text, option("Traffic", "X", "Sessions that start in a second: an open loop.")] = None,
    users: Annotated[Text, option("Traffic", "N", f"Sessions at once: a closed loop. Default: {_USERS}.")] = None,
    requests: Annotated[Text, option("Traffic", "N", "Requests to make up. Default: 2,000 to 20,000.")] = None,
    seed: Annotated[str, option("Traffic", "N", "For the random choices.")] = "0",
    replicas: Annotated[str, option("Layout", "N", "Copies of the model.")] = "1",
    tp: Annotated[str, option("Layout", "N", "Chips that share each layer.")] = "1",
    pp: Annotated[str, option("Layout", "N", "Pipeline stages.")] = "1",
    ep: Annotated[str, option("Layout", "N", "Groups of a stage's chips that experts spread over.")] = "1",
    attention_dp: Annotated[str, option("Layout", "N", "Groups of a stage's chips that requests spread over.")] = "1",
    cp: Annotated[str, option("Layout", "N", "Parts that each context is cut into.")] = "1",
    prefill_replicas: Annotated[Text, option("Layout", "N", "Further replicas that only read prompts.")] = None,
    prefill_layout: Annotated[Text, option("Layout", "tp=N,…", "Their layout. Default: the same.")] = None,
    split: Annotated[Text, option("Layout", "CHIPS", "Find the best division of these chips between pools.")] = None,
    plot: Annotated[Path | None, Option(help="Draw latencies and occupancy, as .png, .svg or .pdf.")] = None,
    interval: Annotated[bool, Option("--interval", help="Run again with steps at the ends of their interval.")] = False,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Play traffic against some replicas, and report what users and operators would see."""
    layout: dict[str, Any] = dict(zip(DEGREES, (tp, pp, ep, attention_dp, cp), strict=True))
    pools = {"pool": Pool(replicas, **layout)}  # type: ignore[arg-type]
    if prefill_replicas is not None or prefill_layout is not None:
        own = prefill_layout and pairs("--prefill-layout", prefill_layout.split(","), "tp=4,ep=4", _degree)
        pools["prefill"] = Pool(prefill_replicas or 1, **(own or layout))  # type: ignore[arg-type]
    service, target = options.service(**pools), options.target()
    output.check_target(plot, output.PICTURES, [*service.machine.files, *filter(None, [options.trace])], force=force)
    traffic, ways = _traffic(options.source(), rate, users, requests, seed), list[Split]()
    with output.progress("Runs" if split else "Requests") as progress:
        if split is not None:
            ways = serving.splits(service, traffic, target, split, seed=seed, progress=progress)
        report = ways[0].report if ways else serving.serve(service, traffic, seed=seed, progress=progress)
        service = report.services[0]
        factors = slowdowns(report) if interval else ()
        ends = [serving.serve(service.replace(slowdown=f), traffic, seed=seed, progress=progress) for f in factors]
    if plot:
        from maialab.views import save  # matplotlib is slow to import

        save(report_charts(report), plot, force=force)
    record = report.to_dict(target)
    record["notes"].append(
        f"A model of {service.machine.title}, not a measurement. Its queues are checked against theory only."
    )
    if as_json:
        tried = [{"pools": _pools(way.service), "goodput": way.goodput} for way in ways]
        again = [{"slowdown": f} | end.to_dict(target) for f, end in zip(factors, ends, strict=True)]
        print(output.as_json(record | ({"splits": tried} if ways else {}) | ({"interval": again} if ends else {})))
        return
    _print(report, record, target)
    if ways:
        rows = [[_pools(way.service), number(way.goodput), f"{way.report.attainment(target):.1%}"] for way in ways[:8]]
        output.table(["Divisions of the chips", "Goodput", "On target"], rows, numbers=(1, 2))
    if ends:
        rows = [
            _brief(f"Steps take {factor:.2f} times as long", end, target)
            for factor, end in zip(factors, ends, strict=True)
        ]
        output.table(["80% interval", "First token, 90%", "Per token, 90%", "Goodput"], rows, numbers=(1, 2, 3))
    output.say()
    for note in record["notes"]:
        output.say(note, "bold red" if note.startswith(("Overloaded", "Rejected", "Short")) else "dim")
    if plot:
        output.say(f"Wrote {plot}")


def _degree(name: str) -> str:
    return choose("degree", name, DEGREES)


def _traffic(source: Traffic | Workload, rate: Text, users: Text, requests: Text, seed: str) -> Traffic:
    if rate is not None and users is not None:
        raise InputError("Give --rate for an open loop or --users for a closed one, and not both.")
    if isinstance(source, Workload):
        # Long enough for about six sessions to end one after another, so that the service fills.
        lifetime = source.turns * (source.pause + source.output * Target().tpot)
        enough = round(6 * source.turns * (rate_of("rate", rate) * lifetime if rate else 1), -3)
        return source.traffic(
            requests or min(max(enough, 2000), 20_000), rate=rate, users=None if rate else users or _USERS, seed=seed
        )
    if requests is not None:
        raise InputError("--requests is for traffic that is made up. A trace is played whole.")
    if rate is None:
        return source if users is None else source.closed(users)
    if source.rate == float("inf"):
        raise InputError("All of this trace's requests arrive at once, so it has no rate to change. Try --users.")
    return source.faster(rate_of("rate", rate) / source.rate)


def _pools(service: serving.Service) -> str:
    return f"{service.pool}" + (f" for decode, {service.prefill} for prefill" if service.prefill else "")


def _brief(title: str, report: Report, target: Target) -> list[str]:
    times = (show(report.percentile(time, 90), "s") for time in ("ttft", "tpot"))
    return [title + " (overloaded)" * report.overloaded, *times, number(report.goodput(target))]


def _print(report: Report, record: dict[str, Any], target: Target) -> None:
    service, traffic, seen = report.services[0], report.traffic, report.occupancy
    output.say(f"{record['model']} on {service.machine.title}, {record['software']} software", "bold")
    output.say(_pools(service))
    pace = f"{number(traffic.rate)} new sessions a second" if traffic.rate < float("inf") else "all at once"
    output.say(
        f"{count(len(traffic), 'request')}, {f'from {traffic.users:,} users at once' if traffic.users else pace}"
    )
    rows = [["Completed", f"{report.completed:,}", f"in {show(report.duration, 's')}; {report.rejected:,} rejected"]]
    if report.completed:
        whole = number(report.tokens_per_s)
        rows += [
            ["Output tokens", f"{report.output_tokens:,}", f"for {record['input_tokens']:,} in prompts"],
            ["Throughput", number(report.sustained), f"output tokens/s sustained; {whole} with the start and the tail"],
            ["Goodput", number(report.goodput(target)), f"{report.attainment(target):.1%} of requests within {target}"],
            ["Per megawatt", number(report.tokens_per_s_per_mw), f"tokens/s, counting {count(report.chips, 'chip')}"],
            ["Energy per token", show(report.energy_per_token, "J"), "in the packages, with the prompt's share"],
            ["Prefix hits", f"{report.hit_rate:.1%}", "of the prompt tokens"],
            ["Pre-emptions", f"{record['preemptions']:,}", ""],
        ]
    if len(seen.time) and report.completed:
        most = f"on average; at most {number(seen.running.max())}, holding {seen.held.max():.0%} of the room for caches"
        rows.append(["In a batch", number(seen.running.mean()), most])
    output.table(["", "", ""], rows, numbers=(1,))
    if report.completed:
        table = report.table()
        output.table(table.header, table.rows, numbers=(1, 2, 3))
