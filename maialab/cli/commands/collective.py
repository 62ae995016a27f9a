"""`maialab collective`."""

import math
from typing import Annotated, Any

import numpy as np
from typer import Argument, Option

import maialab
from maialab import fabric
from maialab._support import names
from maialab._support.errors import InputError
from maialab.cli import output
from maialab.cli.options import SOFTWARE_HELP, Json, Overrides, changed_system
from maialab.fabric.algorithms import ALGORITHMS, MAX_RANKS
from maialab.fabric.collectives import CLOSED_FORMS
from maialab.fabric.schedules import OPS
from maialab.fabric.timing import least_sent, one_size
from maialab.hardware import Software, System
from maialab.units import as_whole, count, show


def collective(
    op: Annotated[str, Argument(help=f"One of: {', '.join(OPS)}.", show_default=False)],
    system: Annotated[str, Option(metavar="NAME|PATH", help="A name from `maialab systems`, or a TOML file.")],
    chips: Annotated[str, Option(metavar="N", help="Chips that take part.")],
    size: Annotated[str, Option("--bytes", metavar="SIZE", help="Each chip's whole buffer, as in 1GB or 512KiB.")],
    algorithm: Annotated[
        str | None, Option(metavar="NAME", help=f"{', '.join(ALGORITHMS)}. Default: the fastest.")
    ] = None,
    chunks: Annotated[str | None, Option(metavar="N", help="Pieces to pipeline. Default: the best number.")] = None,
    racks: Annotated[str | None, Option(metavar="N", help="Racks to spread over. Default: the fewest.")] = None,
    software: Annotated[str, Option(metavar="NAME|PATH", help=SOFTWARE_HELP)] = "ideal",
    overrides: Overrides = None,
    as_json: Json = False,
) -> None:
    """Time one collective on an otherwise idle fabric, and compare the algorithms."""
    op = names.choose("collective", op, OPS)
    nbytes = one_size(size)
    profile = maialab.load_software(software)
    machine = changed_system(system, overrides)
    ranks = as_whole("chips", chips, 1, 10**9)
    domain = int(machine["fabric.domain"])
    if not fabric.Links.of(machine.values).reaches(float(ranks)):
        most = f" It joins at most {int(machine['fabric.max_chips']):,}." * (ranks > machine["fabric.max_chips"])
        raise InputError(f"The fabric of {machine.title} cannot join {ranks:,} chips.{most}")
    fewest = math.ceil(ranks / domain)
    built = math.ceil(machine["fabric.max_chips"] / domain)
    spread = fewest if racks is None else as_whole("racks", racks, 1, min(ranks, built))
    if spread < fewest:
        raise InputError(f"A rack or server holds {domain:,} chips, so {ranks:,} need at least {fewest:,}.")
    start = profile.kernel_latency * (ranks > 1)
    closed = _closed_form(op, machine, ranks, nbytes, profile) + start if spread == fewest else math.nan
    record: dict[str, Any] = {"op": op, "system": machine.name, "software": profile.name, "chips": ranks}
    record |= {"racks": spread, "bytes": nbytes, "closed_form_time": None if math.isnan(closed) else closed}
    rows = []
    chosen = {"algorithm": "closed form", "time": closed}
    if (
        unbuilt := "a torus"
        if machine["fabric.torus_dimensions"]
        else f"over {MAX_RANKS:,} chips" * (ranks > MAX_RANKS)
    ):
        if algorithm or chunks or math.isnan(closed):
            raise InputError(f"No schedule is built for {unbuilt}, and the closed form cannot give this.")
    else:
        topology = fabric.Topology(machine, min(spread * domain, machine["fabric.max_chips"]))
        members = fabric.Placement.evenly(topology, ranks, spread).chips
        with output.progress("Timing the schedules"):
            asked = fabric.timings(op, topology, members, algorithm=algorithm, chunks=chunks)
            ways = fabric.timings(op, topology, members, chunks=chunks) if algorithm else asked

        def best(among: list[fabric.Timed]) -> dict[str, Any]:
            way = fabric.choose(among, nbytes, profile.bulk_latency)
            time = float(way.time(nbytes, profile.bulk_latency)) + start
            return {
                "algorithm": way.algorithm,
                "time": time,
                "chunks": way.chunks,
                "rounds": way.rounds,
                "sent": way.sent * nbytes,
            }

        rows = [best(own) for name in ALGORITHMS if (own := [way for way in ways if way.algorithm == name])]
        chosen = best(asked)
    for row in (*rows, chosen):
        row["bus_bandwidth"] = nbytes * least_sent(op, ranks) / row["time"] if row["time"] else None
    record |= chosen | {"algorithms": rows}
    print(output.as_json(record)) if as_json else _report(record, machine, unbuilt)


def _closed_form(op: str, machine: System, ranks: int, nbytes: float, profile: Software) -> float:
    """For a job that has the uplinks of its racks to itself; NaN for a collective that a step never uses."""
    if op not in CLOSED_FORMS:
        return math.nan
    share = ranks / math.ceil(ranks / machine["fabric.domain"]) / machine["fabric.domain"]
    links = fabric.Links.of(machine.values | {"fabric.cross_share": share}, profile.bulk_latency)
    return float(np.asarray(CLOSED_FORMS[op](links, float(ranks), 1.0).time(nbytes)))


def _report(record: dict[str, Any], machine: System, unbuilt: str) -> None:
    op = record["op"]
    ranks = record["chips"]
    where = f"{count(ranks, 'chip')} of {machine.title}" + f" in {record['racks']:,} racks or servers" * (
        record["racks"] > 1
    )
    output.say(f"{op} of {show(record['bytes'], 'B')} on {where}, {record['software']} software", "bold")
    if ranks == 1:
        output.say("One chip has nothing to send, so it takes no time.")
        return
    closed = record["closed_form_time"]
    beside = f"; the closed form for the best gives {show(closed, 's')}" if closed and not unbuilt else ""
    counted = f"at least {show(record['bytes'] * least_sent(op, ranks), 'B')} must leave a chip; counted one way"
    summary = [
        ["Time", show(record["time"], "s"), record["algorithm"] + beside],
        ["Bus bandwidth", show(record["bus_bandwidth"], "B/s"), counted],
    ]
    output.table(["", "", ""], summary)
    if rows := record["algorithms"]:
        cells = [
            [
                *(row["algorithm"], show(row["time"], "s"), show(row["bus_bandwidth"], "B/s")),
                *(f"{row['rounds']:,}", f"{row['chunks']:,}", show(row["sent"], "B")),
            ]
            for row in rows
        ]
        output.table(["Algorithm", "Time", "Bus bandwidth", "Rounds", "Chunks", "Sent"], cells, numbers=range(1, 6))
    output.say()
    if unbuilt:
        output.say(f"No schedule is built for {unbuilt}, so the algorithms are not compared.", "dim")
    floor = machine["fabric.collective_floor"]
    if floor and any(math.isclose(row["time"], floor) for row in rows):
        output.say(f"No collective through a switch takes under {show(floor, 's')} (fabric.collective_floor).", "dim")
    output.say("A model, with no packet headers. The latencies are assumed (see `maialab systems`).", "dim")
