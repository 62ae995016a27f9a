"""The options that several commands share."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Annotated, Any

from typer import Option

from maialab._support.errors import InputError, quoted
from maialab.hardware import System, load_system, software_names
from maialab.hardware.schema import KEYS, key_named
from maialab.inference.execution.evaluation import ENGINE_MEMORY_SHARE
from maialab.units import Quantities

Json = Annotated[bool, Option("--json", help="Print one JSON object, in base units.")]
Force = Annotated[bool, Option("--force", help="Replace a file even if someone may have edited it.")]
WithInterval = Annotated[
    bool, Option("--interval", help="Add 80% intervals, from the doubtful figures and the model's own error.")
]
DrawCount = Annotated[str, Option("--draws", metavar="N", help="Draws behind each interval.")]
Overrides = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a figure.")]
Command = Callable[..., None]

SOFTWARE_HELP = f"{', '.join(software_names())}, or a TOML file."
WEIGHTS_HELP = "Such as fp8, or by part: mxfp4,head=fp8. Default: the checkpoint's."
MEMORY_HELP = f"Share of the memory that the engine may use. Default: {ENGINE_MEMORY_SHARE:.0%}, or all under ideal."
_FLAGS = {"true": True, "on": True, "yes": True, "false": False, "off": False, "no": False}


def option(panel: str, metavar: str, help: str, *names: str) -> Any:
    """An option in one of the help page's panels."""
    return Option(*names, help=help, metavar=metavar, rich_help_panel=panel)


@dataclass(frozen=True)
class StepOptions:
    """What a step runs, and on what. Counts stay text here, for the library to read and check."""

    model: Annotated[str, option("Work", "NAME|PATH", "A name from `maialab models`, a config.json or its folder.")]
    system: Annotated[str, option("Machine", "NAME|PATH", "A name from `maialab systems`, or a TOML file.")]
    batch: Annotated[str, option("Work", "N", "Requests in the whole replica.")] = "1"
    tp: Annotated[str, option("Layout", "N", "Chips that share each layer; all of them, unless --pp is set.")] = "1"
    pp: Annotated[str, option("Layout", "N", "Pipeline stages.")] = "1"
    ep: Annotated[str, option("Layout", "N", "Groups of a stage's chips that experts spread over.")] = "1"
    attention_dp: Annotated[str, option("Layout", "N", "Groups of a stage's chips that requests spread over.")] = "1"
    cp: Annotated[str, option("Layout", "N", "Parts that each context is cut into.")] = "1"
    redundant_experts: Annotated[str, option("Layout", "N", "Extra copies of the busiest experts.")] = "0"
    routing_skew: Annotated[str, option("Work", "X", "Zipf exponent of the experts' popularity.")] = "0"
    weights: Annotated[str | None, option("Formats", "FORMAT", WEIGHTS_HELP)] = None
    activations: Annotated[str | None, option("Formats", "FORMAT", "Default: as the weights, or else bf16.")] = None
    kv: Annotated[str, option("Formats", "FORMAT", "Format of the KV cache.")] = "bf16"
    software: Annotated[str, option("Machine", "NAME|PATH", SOFTWARE_HELP)] = "typical"
    memory: Annotated[str | None, option("Machine", "SHARE", MEMORY_HELP)] = None
    overrides: Annotated[
        list[str] | None,
        option("Machine", "KEY=VALUE", "Change a figure, as in hbm.bandwidth=20TB/s.", "--set"),
    ] = None

    def changes(self) -> dict[str, str]:
        """The `--set` options, by key."""
        return pairs("--set", self.overrides, "hbm.bandwidth=20TB/s", key_named)

    def keywords(self) -> dict[str, Any]:
        """The arguments of `decode_step` and `prefill`, but for the model, the system and the tokens."""
        return {name: value for name, value in vars(self).items() if name not in ("model", "system", "overrides")}


def pairs(flag: str, typed: list[str] | None, example: str, key_of: Callable[[str], str]) -> dict[str, str]:
    """The values of an option that is repeated as KEY=VALUE, by key."""
    found: dict[str, str] = {}
    for pair in typed or ():
        name, equals, value = pair.partition("=")
        if not equals:
            raise InputError(f"{flag} {quoted(pair)}: expected KEY=VALUE, as in {example}.")
        if (key := key_of(name)) in found:
            raise InputError(f"{flag} gives {key} twice.")
        found[key] = value.strip()
    return found


def with_options(group: Callable[..., object], leading: int = 0) -> Callable[[Command], Command]:
    """Spread a command's first parameter, a dataclass of options, into separate command-line options.

    The first `leading` of them are listed before the command's own.
    """
    shared = list(inspect.signature(group).parameters.values())

    def decorate(command: Command) -> Command:
        own = list(inspect.signature(command).parameters.values())[1:]

        @wraps(command)
        def spread(**arguments: Any) -> None:
            command(group(**{parameter.name: arguments.pop(parameter.name) for parameter in shared}), **arguments)

        parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in (*shared[:leading], *own, *shared[leading:])]
        spread.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        spread.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return spread

    return decorate


with_step_options = with_options(StepOptions, leading=3)


def tokens(help: str) -> Any:
    """An option that counts tokens."""
    return option("Work", "N", f"{help} 8k is 8,192.")


def per_token(text: str | None) -> str | None:
    """A time per token as typed. A bare number is in seconds, which nobody means by 25."""
    if text is not None and text.strip().replace(".", "", 1).isdecimal() and float(text) >= 1:
        raise InputError(f"--tpot {text.strip()} would be in seconds. Give its unit, as in {text.strip()}ms.")
    return text


def one_format(weights: str | None, why: str) -> str | None:
    """A `--weights` for a command that cannot give parts formats of their own."""
    if weights is not None and "=" in weights:
        raise InputError(f"--weights {quoted(weights)}: give one format here, for the layers. {why}")
    return weights


def changed_system(name: str, overrides: list[str] | None) -> System:
    """A system with its `--set` options applied."""
    changes = pairs("--set", overrides, "hbm.bandwidth=20TB/s", key_named)
    return load_system(name).replace({key: figure_value(key, text) for key, text in changes.items()})


def figure_value(key: str, text: str) -> Quantities:
    """A `--set` value for a key that holds a flag or a list; anything else stays text."""
    kind = KEYS[key].kind
    if kind == "flag":
        return _FLAGS.get(text.lower(), text)
    return text.split(",") if kind == "formats" else text
