"""`maialab serve`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from maialab import serving
from maialab._support.errors import InputError
from maialab._support.names import choose
from maialab.charts.serving import report_charts
from maialab.cli import output
from maialab.cli.options import Force, Json, option, pairs, with_options
from maialab.cli.traffic import Text, TrafficOptions
from maialab.serving import Pool, Report, Split, Target, Traffic, Workload
from maialab.serving.load_tests.intervals import slowdowns
from maialab.serving.load_tests.steady_state import requests_to_settle
from maialab.serving.service import MAX_REPLICAS
from maialab.units import as_whole, count, number, rate_of, show
from maialab.workloads.layout import DEGREES

_USERS = 32


@with_options(TrafficOptions, leading=2)
def serve(
    options: TrafficOptions,
    rate: Annotated[Text, option("Traffic", "X", "Sessions that start in a second: an open loop.")] = None,
    users: Annotated[Text, option("Traffic", "N", f"Sessions at once: a closed loop. Default: {_USERS}.")] = None,
    requests: Annotated[Text, option("Traffic", "N", "Requests to make up. Default: until it settles.")] = None,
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
    service = options.service(**pools)
    target = options.target()
    output.check_target(plot, output.PICTURES, [*service.machine.files, *filter(None, [options.trace])], force=force)
    if rate is not None and users is not None:
        raise InputError("Give --rate for an open loop or --users for a closed one, and not both.")
    ways: list[Split] = []
    with output.progress("Runs" if split else "Requests") as progress:
        source = options.source()
        loop: dict[str, Any] = {"rate": rate, "users": None if rate else users or _USERS}
        if isinstance(source, Workload):
            source = source.within(service.model)
        if isinstance(source, Workload) and requests is None and split is None:
            report = serving.steady_state(service, source, target, **loop, seed=seed, progress=progress)
        else:
            if isinstance(source, Traffic):
                traffic = _paced(source, rate, users, requests)
            else:
                length = requests or requests_to_settle(_undivided(service, split), source, **loop)
                traffic = source.traffic(length, **loop, seed=seed)
            ways = (
                [] if split is None else serving.splits(service, traffic, target, split, seed=seed, progress=progress)
            )
            report = ways[0].report if ways else serving.serve(service, traffic, seed=seed, progress=progress)
        traffic = report.traffic
        service = report.services[0]
        factors = slowdowns(report) if interval else ()
        ends = [serving.serve(service.replace(slowdown=f), traffic, seed=seed, progress=progress) for f in factors]
    if plot:
        from maialab.charts.plots import save  # matplotlib is slow to import

        save(report_charts(report), plot, force=force)
    record = report.to_dict(target)
    record["notes"] += source.notes if isinstance(source, Workload) else []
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
        output.say(note, "bold red" if note.startswith(("Overloaded", "Rejected", "Short", "Unstable")) else "dim")
    if plot:
        output.say(f"Wrote {plot}")


def _degree(name: str) -> str:
    return choose("degree", name, DEGREES)


def _undivided(service: serving.Service, chips: Text) -> serving.Service:
    """One pool on all the chips that are to be split."""
    replicas = min(max(as_whole("chips", chips, 1, 10**9) // service.pool.width, 1), MAX_REPLICAS)
    return service.replace(pool=replace(service.pool, replicas=replicas), prefill=None)


def _paced(source: Traffic, rate: Text, users: Text, requests: Text) -> Traffic:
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
    return [title + " (overloaded)" * report.overloads(target), *times, number(report.goodput(target))]


def _print(report: Report, record: dict[str, Any], target: Target) -> None:
    service = report.services[0]
    traffic = report.traffic
    seen = report.occupancy
    output.heading(f"{record['model']} on {service.machine.title}", report.conditions)
    output.say(_pools(service))
    pace = f"{number(traffic.rate)} new sessions a second" if traffic.rate < float("inf") else "all at once"
    output.say(
        f"{count(len(traffic), 'request')}, {f'from {traffic.users:,} users at once' if traffic.users else pace}"
    )
    rows = [["Completed", f"{report.completed:,}", f"in {show(report.duration, 's')}; {report.rejected:,} rejected"]]
    if report.completed:
        begin, end = (show(time, "s") for time in report.window)
        stretch = f"from {begin} to {end}" if report.window[0] else "over the whole run"
        rows += [
            ["Output tokens", f"{report.output_tokens:,}", f"for {record['input_tokens']:,} in prompts"],
            [
                "Throughput",
                number(report.sustained),
                f"output tokens/s {stretch}; {number(report.tokens_per_s)} until the last request ends",
            ],
            ["Goodput", number(report.goodput(target)), f"{report.attainment(target):.1%} of requests within {target}"],
            ["Per megawatt", number(report.tokens_per_s_per_mw), f"tokens/s, counting {count(report.chips, 'chip')}"],
            ["Energy per token", show(report.energy_per_token, "J"), "in the packages, with the prompt's share"],
            ["Prefix hits", f"{report.hit_rate:.1%}", "of the prompt tokens"],
            ["Pre-emptions", f"{record['preemptions']:,}", ""],
        ]
    if len(seen.time) and report.completed:
        most = f"on average; at most {number(seen.running.max())}, holding {seen.held.max():.0%} of the room for caches"
        inside = (seen.time >= report.window[0]) & (seen.time <= report.window[1])
        rows.append(["In a batch", number(seen.running[inside | ~inside.any()].mean()), most])
    output.table(["", "", ""], rows, numbers=(1,))
    if report.completed:
        table = report.table()
        output.table(table.header, table.rows, numbers=(1, 2, 3))
