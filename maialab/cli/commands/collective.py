"""`maialab collective`."""

from typing import Annotated

from typer import Argument

from maialab import fabric
from maialab.cli import printing
from maialab.cli.declaring import Text, command, option
from maialab.cli.options import SoftwareName, SystemOptions
from maialab.cli.output import Output
from maialab.fabric.algorithms import ALGORITHMS
from maialab.fabric.schedules import OPS


@command()
def collective(
    *,
    op: Annotated[str, Argument(help=f"One of: {', '.join(OPS)}.", show_default=False)],
    chips: Annotated[str, option("Work", "N", "Chips that take part.")],
    size: Annotated[str, option("Work", "SIZE", "Each chip's whole buffer, as in 1GB or 512KiB.", "--bytes")],
    algorithm: Annotated[Text, option("Work", "NAME", f"{', '.join(ALGORITHMS)}.", default="the fastest")] = None,
    chunks: Annotated[Text, option("Work", "N", "Pieces to pipeline.", default="the best number")] = None,
    racks: Annotated[Text, option("Work", "N", "Racks to spread over.", default="the fewest")] = None,
    system: SystemOptions,
    software: SoftwareName = "ideal",
    output: Output,
) -> None:
    """Time one collective on an otherwise idle fabric, and compare the algorithms."""
    with printing.progress("Timing the schedules"):
        profile = fabric.profile_collective(
            op, system.load(), chips, size, algorithm=algorithm, chunks=chunks, racks=racks, software=software
        )
    output.print(profile)
