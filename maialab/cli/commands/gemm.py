"""`maialab gemm`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import maialab
from maialab import chip
from maialab.charts.timelines import timeline
from maialab.chip.architecture.noc import LEVELS
from maialab.chip.isa.buffers import PLACEMENTS
from maialab.chip.patterns.matmul import divides_rows
from maialab.cli import output
from maialab.cli.options import Force, Json, Overrides, changed_system
from maialab.formats import get_format
from maialab.hardware import System
from maialab.hardware.system import OVERRIDE
from maialab.inference.kernels import gemm_time
from maialab.inference.overrides import owner_of
from maialab.units import as_whole, show

_OFF_CHIP = ("fabric.", "rack.", "energy.link")


def gemm(
    m: Annotated[str, Argument(help="Rows of the activations, and of the result.")],
    n: Annotated[str, Argument(help="Columns of the result.")],
    k: Annotated[str, Argument(help="Terms in each sum. 8k is 8,192.")],
    system: Annotated[str, Option(metavar="NAME|PATH", help="A Maia, or a TOML file that describes tiles.")],
    format: Annotated[str, Option("--format", metavar="FORMAT", help="Of the weights.")] = "bf16",
    activations: Annotated[str | None, Option(metavar="FORMAT", help="Default: as the weights, or else bf16.")] = None,
    placement: Annotated[
        str, Option(metavar="POLICY", help=f"Of the input that the clusters divide: {', '.join(PLACEMENTS)}.")
    ] = "local",
    buffers: Annotated[str, Option(metavar="N", help="For each operand in a tile. 1 allows no overlap.")] = "2",
    block: Annotated[
        str | None, Option(metavar="N", help="Most rows and columns of sums in a tile, in whole tensor units.")
    ] = None,
    multicast: Annotated[bool, Option(help="Read the shared operand from HBM only once.")] = True,
    overrides: Overrides = None,
    save_trace: Annotated[Path | None, Option(help="Write a .json trace, for Perfetto.")] = None,
    plot: Annotated[Path | None, Option(help="Draw a timeline, as .png, .svg or .pdf.")] = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Simulate and profile one matrix product, with its operands and its result in HBM."""
    machine = changed_system(system, overrides)
    output.check_target(save_trace, (".json",), machine.files, force=force)
    output.check_target(plot, output.PICTURES, machine.files, force=force)
    sizes = {name: as_whole(name.upper(), text, 1, 2**24) for name, text in zip("mnk", (m, n, k), strict=True)}
    rows, columns, terms = sizes.values()
    options = {"buffers": buffers, "block": block, "multicast": multicast}
    with output.progress("Writing and simulating the program"):
        program = chip.patterns.gemm(
            machine,
            rows,
            columns,
            terms,
            format,
            activations=activations,
            output="bf16",
            placement=placement,
            **options,
        )
        run = program.run()
        inputs = program.named["x"].format
        weights = get_format(format)
    swapped = divides_rows(machine, rows, columns, weights, inputs)
    placed = program.named["x" if swapped else "w"].placement
    regions = program.machine.regions
    notes = _idle_overrides(machine)
    ideal = maialab.load_software("ideal")
    local_share = {"local": 1, "replicated": 1, "remote": 0}.get(str(placed), 1 / regions)
    machine = machine.replace(
        {"numa.local_share": local_share, "noc.multicast": multicast and machine["noc.multicast"]}
    )
    # The closed form keeps its activations in SRAM, so it is given the smaller operand for those.
    if swapped:
        limit = gemm_time(machine, ideal, inputs, columns, rows, terms, activations=weights).time
    else:
        limit = gemm_time(machine, ideal, weights, rows, columns, terms, activations=inputs).time
    execution = ideal.execution_on(machine)
    with output.progress("Saving"):
        if save_trace:
            run.save_trace(save_trace, force=force)
        if plot:
            from maialab.charts.plots import save  # matplotlib is slow to import

            save(timeline(run), plot, force=force)
    formats = {"format": weights.name, "activations": inputs.name}
    if as_json:
        closed = {"closed_form_time": float(limit), "software": ideal.name, "execution": execution, "notes": notes}
        print(output.as_json(sizes | formats | run.to_dict() | closed))
        return
    shape = " × ".join(f"{size:,}" for size in sizes.values())
    output.say(f"{shape} on {machine.title}, {inputs.name} by {formats['format']}", "bold")
    output.say(f"weights {weights.name}, activations {inputs.name}, result bf16")
    if regions == 1 and placed != "local":
        output.say("Its memory is uniform, so the placement changes nothing.")
    _report(run, f"the closed form gives {show(float(limit), 's')}, with {ideal.name} software, {execution}")
    output.say()
    for note in notes:
        output.say(note, "dim")
    output.say(
        "A simulation of our own schedule, with no software overhead. The widths, delays and energies inside a Maia "
        "are assumed (see `maialab systems`).",
        "dim",
    )
    for path in filter(None, (save_trace, plot)):
        output.say(f"Wrote {path}")


def _idle_overrides(machine: System) -> list[str]:
    """A sentence for each overridden figure of something that one product on one chip does not involve."""
    overridden = (key for key, figure in machine.figures.items() if figure.source is OVERRIDE)
    return [
        f"{key} does not change a product on one chip."
        for key in overridden
        if key.startswith(_OFF_CHIP) or owner_of(key) not in ("", owner_of("control.semaphores"))
    ]


def _report(run: chip.Run, closed_form: str) -> None:
    busy = run.utilisation
    joules = sum(run.energy.values())
    hot = f"over the TDP: if repeated, each takes {show(run.sustained_time, 's')}" * (run.sustained_time > run.time)
    rows = [
        ["Time", show(run.time, "s"), closed_form],
        [
            "Arithmetic",
            show(run.ops["useful"] / run.time, "op/s"),
            f"tensor units busy {busy['tensor']:.0%}, padding included",
        ],
        ["HBM", show(run.bytes["hbm"] / run.time, "B/s"), f"{busy['hbm']:.0%} of its bandwidth"],
        ["Energy", show(joules, "J"), f"{show(joules / run.time, 'W')}{', ' * bool(hot)}{hot}"],
        ["Instructions", f"{len(run.instructions):,}", ""],
    ]
    output.table(["", "", ""], rows)
    stalls = run.table()
    output.table(stalls.header, stalls.rows, numbers=range(1, len(stalls.header)))
    output.aside("An engine waits for data that another writes, for space that another reads, or for its controller.")
    busiest = {
        level: max((run.link_load(link) for link in run.link_bytes if link.level == level), default=0.0)
        for level in LEVELS
    }
    rows = [
        [level, show(run.bytes[level], "B"), f"{busiest[level]:.0%}", show(run.energy.get(level, 0.0), "J"), meaning]
        for level, meaning in LEVELS.items()
        if run.bytes[level]
    ]
    output.table(["Level", "Bytes", "Busiest link", "Energy", ""], rows, numbers=(1, 2, 3))
    rows = [[name, show(t, "s"), f"{t / run.time:.0%}"] for name, t in run.critical_times.items() if t > run.time / 200]
    output.table(["Critical path", "Time", "Share"], rows, numbers=(1, 2))
