"""The API reference and the bibliography, made from the package and the chapters each time the book is built."""

import importlib
import inspect
import json
import re
from functools import cached_property
from pathlib import Path
from types import FunctionType
from typing import Any

PACKAGES = ("", ".formats", ".chip", ".compiler", ".fabric", ".serving", ".rack", ".planning", ".evidence")


def api() -> str:
    """Markdown for every function and class that a package exports, with its docstring and examples."""
    parts = []
    for package in (importlib.import_module(f"maialab{name}") for name in PACKAGES):
        parts += [f"## {package.__name__}", _markdown(package)]
        for name in sorted(package.__all__, key=str.lower):
            if inspect.isclass(item := getattr(package, name)) or inspect.isfunction(item):
                parts += [f"### `{name}`", _described(name, item)]
    return "\n\n".join(parts)


def _markdown(item: object) -> str:
    """A docstring, with its examples as code and its arguments as a list."""
    parts = []
    for paragraph in (inspect.getdoc(item) or "").split("\n\n"):
        if paragraph.startswith((">>>", " ")):
            parts.append(f"```text\n{paragraph}\n```")
            continue
        text = re.sub(r"`[^`]*`|[<$*_{|]", lambda found: found[0] if found[0][0] == "`" else f"\\{found[0]}", paragraph)
        if re.match(r"\w+:\n", text):
            text = re.sub(r"(?m)^ {4}(\S[^:\n]*):", r"- **\1**:", text)
        parts.append(re.sub(r"\n +", " ", text))
    return "\n\n".join(parts)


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


def bibliography(chapters: Path) -> str:
    """Markdown of each chapter's sources, under its title."""
    parts = []
    for path in sorted(chapters.glob("[0-9]*.ipynb")):
        texts = ["".join(cell["source"]) for cell in json.loads(path.read_bytes())["cells"]]
        title = texts[0].splitlines()[0].removeprefix("# ")
        sources = next(text for text in texts if text.startswith("## Sources")).removeprefix("## Sources")
        parts += [f"## {title}", sources.strip()]
    return "\n\n".join(parts)
