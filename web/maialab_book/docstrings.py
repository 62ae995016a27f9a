"""Three habits of our docstrings for which autodoc has no setting."""

import inspect
import re
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from sphinx.application import Sphinx


def _spell_out_choices(app: Sphinx, kind: str, name: str, item: Any, options: Any, lines: list[str]) -> None:
    """Follow the name of a constant that lists choices with those choices, which a reader cannot look up."""
    home = inspect.getmodule(getattr(item, "fget", None) or getattr(item, "func", None) or item)

    def with_choices(found: re.Match[str]) -> str:
        constant = getattr(home, found[1], None)
        if not isinstance(constant, Mapping | tuple):
            return found[0]
        return f"{found[0]} ({', '.join(f'`{choice}`' for choice in constant if choice != '')})"

    lines[:] = [re.sub(r"`([A-Z_]{3,})`", with_choices, line) for line in lines]


def _keep_colons(app: Sphinx, kind: str, name: str, item: Any, options: Any, lines: list[str]) -> None:
    """Start a property with an empty comment: napoleon takes what precedes a colon on its first line for a type."""
    if kind == "property":
        lines[:0] = ["..", ""]


def _skip_fields(app: Sphinx, kind: str, name: str, item: Any, skip: bool, options: Any) -> bool:
    """Leave out fields, which their class's signature and docstring give."""
    return skip or not (callable(item) or isinstance(item, property | cached_property | classmethod))


def connect(app: Sphinx) -> None:
    """Adjust what autodoc reads, before napoleon sees it."""
    app.setup_extension("sphinx.ext.autodoc")
    app.connect("autodoc-process-docstring", _spell_out_choices, priority=400)
    app.connect("autodoc-process-docstring", _keep_colons, priority=400)
    app.connect("autodoc-skip-member", _skip_fields)
