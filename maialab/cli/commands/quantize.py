"""`maialab quantize`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from maialab import units
from maialab._support import files, names
from maialab._support.arrays import plain
from maialab.cli import output
from maialab.cli.options import Json, one_format
from maialab.formats import SCALE_RULES, get_format
from maialab.reference import Quality, load_network, measure_quality
from maialab.reference.quality import MAX_TOKENS
from maialab.units import number, show


def _format(of: str) -> Any:
    return Option(metavar="FORMAT", help=f"Format of {of}. Default: unquantized.")


def quantize(
    model: Annotated[str, Argument(help="A checkpoint's folder, or a Hugging Face name to download.")],
    weights: Annotated[str | None, _format("the layers' matrices")] = None,
    activations: Annotated[str | None, _format("those matrices' inputs")] = None,
    kv: Annotated[str | None, _format("the KV cache")] = None,
    scale_rule: Annotated[str, Option(metavar="RULE", help=f"One of {', '.join(SCALE_RULES)}.")] = "floor",
    text: Annotated[Path | None, Option(help="A text file to score. Default: a short sample.")] = None,
    tokens: Annotated[str, Option(metavar="N", help="The most tokens of the text to use.")] = "2k",
    as_json: Json = False,
) -> None:
    """What narrow formats do to a real model's size and predictions."""
    # Everything that can be checked is checked before anything is downloaded.
    one_format(weights, "The embedding and the head are not quantized.")
    asked = {"weights": weights, "activations": activations, "kv": kv}
    formats = {part: None if name is None else get_format(name) for part, name in asked.items()}
    rule = names.choose("scale rule", scale_rule, SCALE_RULES)
    units.as_count("tokens", tokens, 2, MAX_TOKENS)
    with files.naming(text):
        passage = files.read_text(text) if text else None
    with output.progress("Loading the model"):
        network = load_network(model)
    with output.progress("Quantizing and scoring") as progress:
        quality = measure_quality(
            network,
            passage,
            **formats,
            scale_rule=rule,
            tokens=tokens,
            progress=lambda done: progress(round(100 * done), 100),
        )
    chosen = {part: format and format.name for part, format in formats.items()}
    if as_json:
        results = {name: plain(value) for name, value in asdict(quality).items()}
        print(output.as_json({"model": network.model.name, **chosen, "scale_rule": rule, **results}))
        return
    output.say(network.model.name, "bold")
    output.say(", ".join(f"{part} {name or 'unquantized'}" for part, name in chosen.items()) + f"; scale rule {rule}")
    _report(quality)
    output.say()
    output.say(f"Scored on {quality.tokens:,} tokens of {text or 'the sample text'}, with no calibration.", "dim")
    output.say("The embedding and the head are not quantized. Small models tend to suffer more than large ones.", "dim")
    for name in sorted({format.name for format in formats.values() if format and format.candidate}):
        output.say(f"{name} is a candidate: Maia 300's own encodings are undisclosed.", "dim")


def _report(quality: Quality) -> None:
    rows = [
        ["Size", show(quality.original_nbytes, "B"), show(quality.nbytes, "B")],
        ["Bits per matrix weight", "", number(quality.bits_per_weight, 4)],
        ["Perplexity", number(quality.original_perplexity, 4), number(quality.perplexity, 4)],
        ["KL divergence (nats)", "", f"{number(quality.kl_divergence)} ± {number(quality.kl_standard_error, 1)}"],
        ["Top-1 agreement", "", f"{quality.top1_agreement:.1%}"],
    ]
    output.table(["", "Original", "Quantized"], rows, numbers=(1, 2))
    errors = enumerate(zip(quality.weight_error, quality.output_error, strict=True))
    rows = [[str(layer), f"{weight:.1%}", f"{vector:.1%}"] for layer, (weight, vector) in errors]
    output.table(["Layer", "Error in its weights", "Error in its output"], rows, numbers=range(3))
