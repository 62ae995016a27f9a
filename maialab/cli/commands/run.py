"""`maialab run`."""

import math
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from maialab._support import files
from maialab._support.errors import InputError
from maialab._support.names import choose
from maialab.charts.timelines import timeline
from maialab.chip import Machine
from maialab.cli import output
from maialab.cli.options import Force, Json, Overrides, changed_system, one_format
from maialab.compiler import Decoder
from maialab.compiler.models.decoder import MAX_CONTEXT
from maialab.compiler.pipeline import OPTIMISATIONS
from maialab.compiler.quantization import Quantization
from maialab.formats import SCALE_RULES
from maialab.inference import decode_step
from maialab.reference import chat_prompt, load_network, stop_tokens
from maialab.units import as_whole, count, number, show

Format = str | None


def run(
    model: Annotated[str, Argument(metavar="MODEL", help="A checkpoint's folder, or a Hugging Face name to download.")],
    system: Annotated[str, Option(metavar="NAME|PATH", help="A Maia, or a TOML file that describes its tiles.")],
    prompt: Annotated[str, Option(metavar="TEXT", help="The text to continue.")],
    tokens: Annotated[str, Option(metavar="N", help="Most tokens to make.")] = "16",
    chat: Annotated[bool, Option("--chat", help="Put the prompt in the model's chat template.")] = False,
    weights: Annotated[Format, Option(metavar="FORMAT", help="Of the layers. Default: the checkpoint's.")] = None,
    activations: Annotated[
        Format, Option(metavar="FORMAT", help="Of the layers' inputs. Default: bf16. fp32 is for checks.")
    ] = None,
    kv: Annotated[Format, Option(metavar="FORMAT", help="Of the cache. Default: bf16, or fp32 in a check.")] = None,
    scale_rule: Annotated[str, Option(metavar="RULE", help=f"One of {', '.join(SCALE_RULES)}.")] = "floor",
    off: Annotated[
        list[str] | None, Option(metavar="NAME", help=f"Leave out one of: {', '.join(OPTIMISATIONS)}.")
    ] = None,
    overrides: Overrides = None,
    save_trace: Annotated[Path | None, Option(help="Write one token's timeline as .json, for Perfetto.")] = None,
    plot: Annotated[Path | None, Option(help="Draw its first layers, as .png, .svg or .pdf.")] = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Make text with a real checkpoint, through compiled programs on the simulated chip."""
    # Whatever can be refused is, before anything is downloaded.
    machine = Machine(changed_system(system, overrides)).system
    wanted = as_whole("tokens", tokens, 1, MAX_CONTEXT)
    one_format(weights, "The compiler leaves the embedding and the head as they are.")
    formats = {"weights": weights, "activations": activations, "kv": kv}
    rule = Quantization.on(machine, weights or "bf16", activations, kv, scale_rule).scale_rule
    unused = [choose("optimisation", name, OPTIMISATIONS) for name in off or ()]
    folder = files.existing(model)
    own = [*machine.files, *((folder if folder.is_dir() else folder.parent).iterdir() if folder else ())]
    output.check_target(save_trace, (".json",), own, force=force)
    output.check_target(plot, output.PICTURES, own, force=force)
    with output.progress("Loading the model"):
        network = load_network(model)
        ids = network.tokenize(chat_prompt(network, prompt), special=False) if chat else network.tokenize(prompt)
    if not len(ids):
        raise InputError("The prompt has no tokens. Give some text to continue.")
    context = 32 * math.ceil((len(ids) + wanted) / 32)
    made = list[int]()
    with output.progress("Packing the weights, and compiling"):
        decoder = Decoder(network, machine, context, **formats, scale_rule=rule, off=unused)
    with output.progress("Reading the prompt, and making tokens") as progress:

        def advance(token: int) -> None:
            made.append(token)
            progress(len(made), wanted)

        result = decoder.generate(ids, wanted, stop_tokens(network), advance)
    step = decoder.step
    text = network.detokenize(result.tokens, after=ids.tolist())
    named = {part: getattr(decoder, part).name for part in formats}
    closed = decode_step(network.model, decoder.system, 1, context, **named, software="ideal").time
    notes = [f"A simulation of {machine.title}, with assumed widths and energies and no software overhead."]
    if decoder.is_checking:
        notes.append("No Maia's tensor unit takes FP32. In this checking mode the times describe no real chip.")
    if save_trace:
        step.save_trace(save_trace, force=force)
    if plot:
        from maialab.charts.plots import save  # matplotlib is slow to import

        save(timeline(step, until=step.time * min(2.5 / len(network.model.layers), 1)), plot, force=force)
    if as_json:
        record = {
            "text": text,
            "tokens": result.tokens,
            "prompt_tokens": len(ids),
            "model": network.model.name,
            **named,
            "scale_rule": rule,
        }
        times = {
            "first_token_time": result.first_token_time,
            "closed_form_time": closed if math.isfinite(closed) else None,
        }
        print(output.as_json(record | step.to_dict() | times | {"context": context, "notes": notes}))
        return
    output.say(f"{network.model.name} on a simulated {machine.title}", "bold")
    output.say(
        f"weights {named['weights']}, activations {named['activations']}, KV cache {named['kv']}; scale rule {rule}"
    )
    output.say()
    for line in (text if chat else prompt + text).split("\n"):
        output.say(line)
    kernels = count(len(decoder.compiled.tilings), "kernel")
    rows = [
        [
            "Time per token",
            show(step.time, "s"),
            f"{number(1 / step.time)} tokens/s; the closed form's limit is {show(closed, 's')}",
        ],
        ["First token", show(result.first_token_time, "s"), f"after a prompt of {count(len(ids), 'token')}"],
        [
            "Energy per token",
            show(sum(step.energy.values()), "J"),
            f"of which {show(step.energy['idle'], 'J')} is idle power",
        ],
        *([f"Busy: {name}", f"{share:.1%}", ""] for name, share in step.utilisation.items()),
        [
            "Instructions",
            f"{len(step.instructions):,}",
            f"in {kernels}, for each of {count(len(result.tokens), 'token')}",
        ],
    ]
    output.table(["", "", ""], rows, numbers=(1,))
    output.say()
    for note in [*notes, *(f"Wrote {path}" for path in (save_trace, plot) if path)]:
        output.say(note, "dim")
