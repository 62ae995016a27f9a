"""`maialab run`."""

import math
from typing import Annotated

from maialab._support import files
from maialab._support.errors import InputError
from maialab._support.names import choose
from maialab.chip import Machine
from maialab.chip.simulation.timeline import timeline
from maialab.cli import printing
from maialab.cli.declaring import command, option
from maialab.cli.options import (
    Checkpoint,
    FormatOptions,
    ScaleRule,
    SystemOptions,
)
from maialab.cli.output import PlotOutput, SaveTrace
from maialab.compiler import Decoder
from maialab.compiler.models.decoder import MAX_CONTEXT
from maialab.compiler.pipeline import OPTIMISATIONS
from maialab.compiler.quantization import Quantization
from maialab.reference import chat_prompt, load_network, stop_tokens
from maialab.units import as_whole


@command(activations="bf16; fp32 is for checks", kv="bf16, or fp32 in a check")
def run(
    *,
    model: Checkpoint,
    prompt: Annotated[str, option("Work", "TEXT", "The text to continue.")],
    tokens: Annotated[str, option("Work", "N", "Most tokens to make.")] = "16",
    chat: Annotated[bool, option("Work", "", "Put the prompt in the model's chat template.", "--chat")] = False,
    off: Annotated[list[str] | None, option("Work", "NAME", f"Leave out one of: {', '.join(OPTIMISATIONS)}.")] = None,
    system: SystemOptions,
    formats: FormatOptions,
    scale_rule: ScaleRule = "floor",
    save_trace: SaveTrace = None,
    output: PlotOutput,
) -> None:
    """Make text with a real checkpoint, through compiled programs on the simulated chip."""
    # Whatever can be refused is, before anything is downloaded.
    machine = Machine(system.load()).system
    wanted = as_whole("tokens", tokens, 1, MAX_CONTEXT)
    named = formats.for_layers()
    rule = Quantization.on(machine, formats.weights or "bf16", formats.activations, formats.kv, scale_rule).scale_rule
    unused = [choose("optimisation", name, OPTIMISATIONS) for name in off or ()]
    folder = files.existing(model)
    own = [*machine.files, *((folder if folder.is_dir() else folder.parent).iterdir() if folder else ())]
    output.check(own, save_trace, ".json")
    output.check_plot(own)
    with printing.progress("Loading the model"):
        network = load_network(model)
        ids = network.tokenize(chat_prompt(network, prompt), special=False) if chat else network.tokenize(prompt)
    if not len(ids):
        raise InputError("The prompt has no tokens. Give some text to continue.")
    context = 32 * math.ceil((len(ids) + wanted) / 32)
    made = list[int]()
    with printing.progress("Packing the weights, and compiling"):
        decoder = Decoder(network, machine, context, **named, scale_rule=rule, off=unused)
    with printing.progress("Reading the prompt, and making tokens") as progress:

        def advance(token: int) -> None:
            made.append(token)
            progress(len(made), wanted)

        result = decoder.generate(ids, wanted, stop_tokens(network), advance)
    step = result.step
    if save_trace:
        step.save_trace(save_trace, force=output.force)
    output.draw(lambda: timeline(step, until=step.time * min(2.5 / len(network.model.layers), 1)))
    output.print(result, wrote=[save_trace, output.plot], before="" if chat else prompt)
