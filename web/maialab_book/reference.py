"""The API reference, made from the package each time the book is built."""

import importlib
import inspect
import re
from collections.abc import Mapping
from functools import cached_property
from types import FunctionType
from typing import Any

MARKER = "<!-- api reference -->"
# The public interface is what these packages and modules list in `__all__`.
PACKAGES = (
    "",
    ".formats",
    ".reference",
    ".fabric",
    ".fabric.flows",
    ".fabric.packets",
    ".chip",
    ".chip.patterns",
    ".chip.caches",
    ".chip.dies",
    ".compiler",
    ".compiler.language",
    ".compiler.kernels",
    ".serving",
    ".rack",
    ".planning",
    ".evidence",
)


def api() -> str:
    """Markdown for every function and class that a package exports, with its docstring and examples."""
    parts = []
    for package in (importlib.import_module(f"maialab{name}") for name in PACKAGES):
        parts += [f"## {package.__name__}", _markdown(package)]
        for name in sorted(package.__all__, key=str.lower):
            if callable(item := getattr(package, name, None)):
                parts += [f"### `{name}`", _described(name, item)]
    return "\n\n".join(parts)


def _markdown(item: object) -> str:
    """A docstring, with its examples as code and its arguments as a list."""
    parts = []
    home = inspect.getmodule(getattr(item, "fget", None) or getattr(item, "func", None) or item)
    for paragraph in (inspect.getdoc(item) or "").split("\n\n"):
        if paragraph.startswith((">>>", " ")):
            parts.append(f"```{'pycon' if paragraph[0] == '>' else 'text'}\n{paragraph}\n```")
            continue
        text = re.sub(r"`[^`]*`|[<$*_{|]", lambda found: found[0] if found[0][0] == "`" else f"\\{found[0]}", paragraph)
        text = re.sub(r"`([A-Z_]{3,})`", lambda found: _spelled_out(found[0], getattr(home, found[1], None)), text)
        if re.match(r"\w+:\n", text):
            text = re.sub(r"(?m)^ {4}(\S[^:\n]*):", r"- **\1**:", text)
        parts.append(re.sub(r"\n +", " ", text))
    return "\n\n".join(parts)


def _spelled_out(name: str, constant: object) -> str:
    """A constant that lists some choices, as those choices."""
    if not isinstance(constant, Mapping | tuple):
        return name
    return f"{name} ({', '.join(f'`{choice}`' for choice in constant if choice != '')})"


def _call(name: str, item: Any) -> str:
    """A signature without its types, which are in the source for editors to show."""
    try:
        signature = inspect.signature(item)
    except ValueError:  # A class that is built as a built-in one is.
        return name
    bare = [each.replace(annotation=each.empty) for each in signature.parameters.values() if each.name != "self"]
    return name + re.sub(r"<[^<>]*>", "...", str(inspect.Signature(bare)))


def _described(name: str, item: Any) -> str:
    lines = [f"```text\n{_call(name, item)}\n```", _markdown(item)]
    for key, member in vars(item).items() if inspect.isclass(item) else ():
        if key.startswith("_") or not isinstance(member, FunctionType | classmethod | property | cached_property):
            continue
        shown = _call(key, bound) if callable(bound := getattr(item, key)) else key
        lines += [f"**`.{shown}`** {_markdown(bound)}"]
    return "\n\n".join(lines)
