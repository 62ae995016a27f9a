"""The options that `decode`, `prefill` and `sweep` share."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Annotated, Any

from typer import Option

from maialab.errors import InputError, quoted
from maialab.hardware.schema import KEYS, key_named

Json = Annotated[bool, Option("--json", help="Print one JSON object, in base units.")]


def _option(panel: str, metavar: str, help: str, *names: str) -> Any:
    return Option(*names, help=help, metavar=metavar, rich_help_panel=panel)


@dataclass(frozen=True)
class StepOptions:
    """What a step runs, and on what. Counts stay text here, for the library to read and check."""

    model: Annotated[str, _option("Work", "NAME|PATH", "A name from `maialab models`, a config.json or its folder.")]
    system: Annotated[str, _option("Machine", "NAME|PATH", "A name from `maialab systems`, or a TOML file.")]
    batch: Annotated[str, _option("Work", "N", "Requests in the whole replica.")] = "1"
    tp: Annotated[str, _option("Layout", "N", "Chips that share each layer; all of them, unless --pp is set.")] = "1"
    pp: Annotated[str, _option("Layout", "N", "Pipeline stages.")] = "1"
    ep: Annotated[str, _option("Layout", "N", "Groups of a stage's chips that experts spread over.")] = "1"
    attention_dp: Annotated[str, _option("Layout", "N", "Groups of a stage's chips that requests spread over.")] = "1"
    cp: Annotated[str, _option("Layout", "N", "Parts that each context is cut into.")] = "1"
    redundant_experts: Annotated[str, _option("Layout", "N", "Extra copies of the busiest experts.")] = "0"
    routing_skew: Annotated[str, _option("Work", "X", "Zipf exponent of the experts' popularity.")] = "0"
    weights: Annotated[str | None, _option("Formats", "FORMAT", "Such as fp8 or mxfp4. Default: the checkpoint's.")] = (
        None
    )
    activations: Annotated[str | None, _option("Formats", "FORMAT", "Default: as the weights, or else bf16.")] = None
    kv: Annotated[str, _option("Formats", "FORMAT", "Format of the KV cache.")] = "bf16"
    software: Annotated[str, _option("Machine", "NAME|PATH", "typical, ideal, or a profile's TOML file.")] = "typical"
    overrides: Annotated[
        list[str] | None,
        _option("Machine", "KEY=VALUE", "Change a figure, as in hbm.bandwidth=20TB/s.", "--set"),
    ] = None

    def changes(self) -> dict[str, str]:
        """The `--set` options, by key."""
        changes: dict[str, str] = {}
        for override in self.overrides or ():
            name, equals, value = override.partition("=")
            if not equals:
                raise InputError(f"--set {quoted(override)}: expected KEY=VALUE, as in hbm.bandwidth=20TB/s.")
            if (key := key_named(name)) in changes:
                raise InputError(f"--set gives {key} twice.")
            changes[key] = value.strip()
        return changes

    def keywords(self) -> dict[str, Any]:
        """The arguments of `decode_step` and `prefill`, but for the model, the system and the tokens."""
        return {name: value for name, value in vars(self).items() if name not in ("model", "system", "overrides")}


def with_step_options(command: Callable[..., None]) -> Callable[..., None]:
    """Spread a command's first parameter, a `StepOptions`, into separate command-line options."""
    shared = list(inspect.signature(StepOptions).parameters.values())
    own = list(inspect.signature(command).parameters.values())[1:]

    @wraps(command)
    def spread(**arguments: Any) -> None:
        command(
            StepOptions(**{parameter.name: arguments.pop(parameter.name) for parameter in shared}),
            **arguments,
        )

    parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in (*shared[:3], *own, *shared[3:])]
    spread.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    spread.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return spread


def tokens(help: str) -> Any:
    """An option that counts tokens."""
    return _option("Work", "N", f"{help} 8k is 8,192.")


def figure_value(key: str, text: str) -> object:
    """A `--set` value for a key that holds a flag or a list; anything else stays text."""
    kind = KEYS[key].kind
    if kind == "flag":
        return {"true": True, "false": False}.get(text.lower(), text)
    return text.split(",") if kind == "formats" else text
