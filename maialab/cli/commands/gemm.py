"""`maialab gemm`."""

from typing import Annotated

from typer import Argument

from maialab import chip
from maialab.chip.isa.buffers import PLACEMENTS
from maialab.chip.simulation.timeline import timeline
from maialab.cli import printing
from maialab.cli.declaring import Text, command, option
from maialab.cli.options import Activations, SystemOptions
from maialab.cli.output import PlotOutput, SaveTrace


@command()
def gemm(
    *,
    m: Annotated[str, Argument(help="Rows of the activations, and of the result.")],
    n: Annotated[str, Argument(help="Columns of the result.")],
    k: Annotated[str, Argument(help="Terms in each sum. 8k is 8,192.")],
    system: SystemOptions,
    format: Annotated[str, option("Formats", "FORMAT", "Of the weights.", "--format")] = "bf16",
    activations: Activations = None,
    placement: Annotated[
        str, option("Schedule", "POLICY", f"Of the input that the clusters divide: {', '.join(PLACEMENTS)}.")
    ] = "local",
    buffers: Annotated[str, option("Schedule", "N", "For each operand in a tile. 1 allows no overlap.")] = "2",
    block: Annotated[
        Text, option("Schedule", "N", "Most rows and columns of sums in a tile, in whole tensor units.")
    ] = None,
    multicast: Annotated[bool, option("Schedule", "", "Read the shared operand from HBM only once.")] = True,
    save_trace: SaveTrace = None,
    output: PlotOutput,
) -> None:
    """Simulate and profile one matrix product on a chip with tiles, with its operands and its result in HBM."""
    machine = system.load()
    output.check(machine.files, save_trace, ".json")
    output.check_plot(machine.files)
    schedule = {"activations": activations, "placement": placement, "buffers": buffers, "block": block}
    with printing.progress("Writing and simulating the program"):
        profile = chip.profile_gemm(machine, m, n, k, format, multicast=multicast, **schedule)
    with printing.progress("Saving"):
        if save_trace:
            profile.run.save_trace(save_trace, force=output.force)
        output.draw(lambda: timeline(profile.run))
    output.print(profile, wrote=[save_trace, output.plot])
