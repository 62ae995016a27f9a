"""`maialab decode` and `maialab prefill`."""

import shlex
from collections.abc import Callable, Iterator
from functools import partial
from typing import Annotated, Any

import numpy as np

import maialab
from maialab.cli import output
from maialab.cli.options import DrawCount, Json, StepOptions, WithInterval, changed_system, tokens, with_step_options
from maialab.evidence import Uncertainty, uncertainty
from maialab.hardware.resolve import DEFAULT
from maialab.inference import BREAKDOWN, REASONS, RESOURCES, Step
from maialab.inference.conditions import Conditions
from maialab.uncertainty.draws import DRAWS
from maialab.uncertainty.intervals import show_bound
from maialab.units import number, parse_count, show
from maialab.workloads.layout import DEGREES

_BUSIEST = 6


@with_step_options
def decode(
    options: StepOptions,
    context: Annotated[str, tokens("Tokens cached per request.")],
    interval: WithInterval = False,
    draws: DrawCount = str(DRAWS),
    as_json: Json = False,
) -> None:
    """The time, throughput, energy and memory of one decode step."""
    _report(maialab.decode_step, options, {"context": context}, draws if interval else None, as_json)


@with_step_options
def prefill(
    options: StepOptions,
    prompt: Annotated[str, tokens("New tokens per request.")],
    context: Annotated[str, tokens("Tokens of a prefix that is cached already.")] = "0",
    interval: WithInterval = False,
    draws: DrawCount = str(DRAWS),
    as_json: Json = False,
) -> None:
    """The same for reading a batch of prompts, up to their first tokens."""
    _report(maialab.prefill, options, {"prompt": prompt, "context": context}, draws if interval else None, as_json)


def _report(
    function: Callable[..., Step], options: StepOptions, lengths: dict[str, str], draws: str | None, as_json: bool
) -> None:
    model = maialab.load_model(options.model)
    system = changed_system(options.system, options.overrides)
    run = partial(function, model, system, **options.keywords(), **lengths)
    step = run()
    typed = {"batch": options.batch, **lengths, **{name: getattr(options, name) for name in DEGREES}}
    counts = {name: int(parse_count(text)) for name, text in typed.items()}
    notes = list(_notes(step, options, sum(counts[name] for name in lengths)))
    with output.progress("Drawing"):
        doubt = None if draws is None else uncertainty(step, draws=draws)
    notes += doubt.notes if doubt else []
    if as_json:
        extra = {"interval": doubt.to_dict()} if doubt else {}
        print(output.as_json(step.to_dict() | counts | extra | {"notes": notes}))
        return
    layout = [f"{name} {counts[name]}" for name in DEGREES if counts[name] > 1]
    chips = f"{step.chips:,} chips ({', '.join(layout)})" if step.chips > 1 else "1 chip"
    output.heading(f"{model.name} on {system.title}, {chips}", Conditions.of(step))
    output.say(", ".join(f"{name} {counts[name]:,}" for name in ("batch", *lengths)))
    if step.fits:
        _results(step, decoding="prompt" not in lengths, ideal=run(software="ideal"))
        _resources(step, min(counts["batch"] / counts["pp"], 1.0))
    else:
        _misfit(step, run, counts)
    if doubt and doubt.fits:
        intervals(doubt, "Time per step" if "prompt" not in lengths else "Time to first token")
    output.say()
    for note in notes:
        output.say(note, "dim")


def _memory_rows(step: Step) -> list[list[str]]:
    parts = {"weights": step.weight_bytes_per_chip, "KV cache": step.kv_bytes_per_chip}
    parts["workspace"] = step.workspace_per_chip
    capacity = float(step.system.memory_capacity)
    kind = "HBM" if step.system["hbm.capacity"] else "SRAM"
    held = ", ".join(f"{name} {show(size, 'B')}" for name, size in parts.items())
    share = f"{100 * step.memory_limit / capacity:.3g}% of {show(capacity, 'B')} of {kind}"
    return [
        ["Memory per chip", show(step.memory_per_chip, "B"), held],
        ["Memory limit", show(step.memory_limit, "B"), share],
        ["Largest batch", number(step.max_batch), "that memory allows"],
    ]


def _results(step: Step, *, decoding: bool, ideal: Step) -> None:
    limit = f"the hardware's limit is {show(ideal.time, 's')}" if ideal.time != step.time else ""
    counted = "" if decoding else "in prompts; "
    rows = [
        ["Time per step" if decoding else "Time to first token", show(step.time, "s"), limit],
        *([["Per user", f"{number(1 / step.time)} tokens/s", ""]] if decoding else []),
        [
            "Throughput",
            f"{number(step.tokens_per_s)} tokens/s",
            f"{counted}{number(step.tokens_per_s_per_chip)} per chip",
        ],
        ["Per megawatt", f"{number(step.tokens_per_s_per_mw)} tokens/s", "of provisioned rack power"],
        ["Energy per token", show(step.energy_per_token, "J"), f"{show(step.power_per_chip, 'W')} per chip"],
        *_memory_rows(step),
        ["Bottleneck", str(step.bottleneck), ""],
    ]
    output.table(["", "", ""], rows)
    parts = sorted(step.breakdown.items(), key=lambda part: -part[1])
    rows = [[name, show(t, "s"), f"{t / step.time:.1%}", BREAKDOWN[name]] for name, t in parts if t > step.time * 5e-4]
    output.table(["Breakdown", "Time", "Share", ""], rows, numbers=(1, 2))


def _resources(step: Step, filled: float) -> None:
    """Print the busiest resources. A pipeline's stages share a microbatch's work, and this share of them has one."""
    uses = step.resources
    idle = step.system.idle_power / step.power_per_chip
    joules = sum(use.energy for use in uses.values()) or 1.0
    busiest = sorted((name for name in uses if uses[name].busy > 0), key=lambda name: -uses[name].busy)[:_BUSIEST]
    energy = {name: (1 - idle) * use.energy / joules for name, use in uses.items()}
    rows = [
        [name, f"{filled * uses[name].busy / step.time:.1%}", f"{energy[name]:.1%}", RESOURCES[name]]
        for name in busiest
    ]
    if (rest := sum(energy[name] for name in uses if name not in busiest)) > 0:
        rows.append(["the rest", "", f"{rest:.1%}", ""])
    rows.append(["idle", "", f"{idle:.1%}", "drawn whatever the work"])
    output.table(["Resource", "Busy", "Energy", ""], rows, numbers=(1, 2))
    output.aside("They work side by side, each at the rate that this software gets from it.")


def intervals(doubt: Uncertainty, timed: str) -> None:
    """Print a step's intervals, and the doubts that widen them most."""
    fields = {
        timed: ("time", "s"),
        "Tokens/s": ("tokens_per_s", ""),
        "Tokens/s per megawatt": ("tokens_per_s_per_mw", ""),
        "Energy per token": ("energy_per_token", "J"),
    }
    rows = []
    for title, (field, unit) in fields.items():
        # Two figures are all that an interval this wide deserves.
        ends = [show_bound(value, unit, 2) for value in doubt.interval(field)]
        rows.append([title, *ends, next((influence.name for influence in doubt.ranking(field)), "")])
    output.table(["80% interval", "Low", "Median", "High", "Depends most on"], rows, numbers=(1, 2, 3))
    rows = [
        [name, f"{share:.1%}" if share >= 1e-3 else "under 0.1%", show(at_low, "s"), show(at_high, "s")]
        for name, share, at_low, at_high in doubt.ranking()[:6]
    ]
    if rows:
        output.table(["Doubt in the time", "Share", "At its lowest tenth", "At its highest"], rows, numbers=(1, 2, 3))


def _misfit(step: Step, run: Callable[..., Step], counts: dict[str, int]) -> None:
    output.say()
    output.say(f"Does not fit ({step.reason}): {REASONS[step.reason]}.", "bold red")
    if step.reason == "memory":
        output.table(["", "", ""], _memory_rows(step))
    # The smallest replica that would do, among those that change only tp, and then only tp and pp.
    sizes = np.arange(1, 257)
    for others in ({}, {"pp": np.arange(1, 33)[:, None]}):
        trial: Any = run(tp=sizes, **others)
        if trial.fits.any():
            best = np.unravel_index(np.where(trial.fits, trial.chips, np.inf).argmin(), trial.shape)
            pp = best[0] + 1 if others else counts["pp"]
            output.say()
            output.say(f"It fits with --tp {sizes[best[-1]]}{f' --pp {pp}' if others else ''}.")
            return
    output.say()
    output.say("No other --tp and --pp would fit. `maialab plan` tries every layout, and narrower formats.")


def _notes(step: Step, options: StepOptions, length: int) -> Iterator[str]:
    model = step.model
    system = step.system
    yield from model.context_notes(length)
    if step.warning:
        yield step.warning
    yield from model.notes
    stated = [figure for figure in system.figures.values() if figure.source != DEFAULT]
    doubtful = sum(figure.status in ("estimated", "assumed") for figure in stated)
    yield (
        f"A model, not a measurement: {doubtful} figures of {system.title} are assumed or estimated "
        f"(see `maialab systems {shlex.quote(options.system) if system.files else system.name}`)."
    )
    if description := step.profile.description:
        yield f"Software profile {step.software}: {description}"
