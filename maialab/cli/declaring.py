"""Declaring a group of options once, as a dataclass, and giving it to any command."""

import copy
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Annotated, Any, TypeAlias, get_args

from typer import Option

from maialab._support.errors import InputError, quoted

# Numbers stay text on the command line, for the library to read and check. None leaves the library its default.
Text: TypeAlias = str | None
Command: TypeAlias = Callable[..., None]


def option(panel: str, metavar: str, help: str, *names: str, default: str | None = None) -> Any:
    """An option in one of the help page's panels. `default` says what leaving it out means."""
    return Option(*names, help=help, metavar=metavar, rich_help_panel=panel, show_default=default or True)


@dataclass(frozen=True)
class Options:
    """A group of options. Each field is one."""

    def keywords(self) -> dict[str, Any]:
        """Those that were given, as keyword arguments for the library."""
        return {name: value for name, value in vars(self).items() if value is not None}


def keywords(*groups: Options, **more: Any) -> dict[str, Any]:
    """Those of several groups, with some `more`."""
    return {name: value for group in groups for name, value in group.keywords().items()} | more


def command(**defaults: str) -> Callable[[Command], Command]:
    """Spread each parameter that is a group of `Options` into separate ones.

    Args:
        defaults: What leaving an option out means, where this command differs from the rest.
    """

    def described(parameter: inspect.Parameter) -> inspect.Parameter:
        if parameter.name in defaults:
            kind, info = get_args(parameter.annotation)
            info = copy.copy(info)
            info.show_default = defaults[parameter.name]
            parameter = parameter.replace(annotation=Annotated[kind, info])
        return parameter.replace(kind=parameter.KEYWORD_ONLY)

    def decorate(function: Command) -> Command:
        own = inspect.signature(function).parameters
        groups = {
            n: p.annotation
            for n, p in own.items()
            if isinstance(p.annotation, type) and issubclass(p.annotation, Options)
        }
        members = {name: inspect.signature(group).parameters for name, group in groups.items()}

        @wraps(function)
        def spread(**given: Any) -> None:
            built = {name: groups[name](**{key: given.pop(key) for key in keys}) for name, keys in members.items()}
            function(**built, **given)

        parameters = [described(each) for name in own for each in members.get(name, {name: own[name]}).values()]
        spread.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        spread.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return spread

    return decorate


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
