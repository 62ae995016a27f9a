"""`maialab quantize`."""

from pathlib import Path
from typing import Annotated

from maialab import units
from maialab._support import files, names
from maialab.cli import printing
from maialab.cli.declaring import command, option
from maialab.cli.options import Checkpoint, FormatOptions, ScaleRule
from maialab.cli.output import Output
from maialab.formats import SCALE_RULES, get_format
from maialab.reference import load_network, measure_quality
from maialab.reference.quality import MAX_TOKENS


@command(weights="unquantized", activations="unquantized", kv="unquantized")
def quantize(
    *,
    model: Checkpoint,
    formats: FormatOptions,
    scale_rule: ScaleRule = "floor",
    text: Annotated[Path | None, option("Work", "FILE", "A text to score.", default="a short sample")] = None,
    tokens: Annotated[str, option("Work", "N", "The most tokens of the text to use.")] = "2k",
    output: Output,
) -> None:
    """What narrow formats do to a real model's size and predictions."""
    # Everything that can be checked is checked before anything is downloaded.
    chosen = {part: None if name is None else get_format(name) for part, name in formats.for_layers().items()}
    rule = names.choose("scale rule", scale_rule, SCALE_RULES)
    units.as_count("tokens", tokens, 2, MAX_TOKENS)
    with files.error_context(text):
        passage = files.read_text(text) if text else None
    with printing.progress("Loading the model"):
        network = load_network(model)
    with printing.progress("Quantizing and scoring") as progress:
        quality = measure_quality(
            network,
            passage,
            **chosen,
            scale_rule=rule,
            tokens=tokens,
            progress=lambda done: progress(round(100 * done), 100),
        )
    output.print(quality, text=str(text or "the sample text"))
