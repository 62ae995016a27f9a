"""The entries of hardware TOML files: sources, and figures in their short and long forms."""

from collections.abc import Iterable, Mapping
from typing import Any

from maialab import units
from maialab._support import names
from maialab._support.errors import InputError, quoted
from maialab._support.files import error_context
from maialab.hardware.figure import STATUSES, Figure, Source
from maialab.hardware.schema import FigureValue, Key, key_named

FILE_VERSION = 1

_FIGURE_FIELDS = ("value", "unit", "status", "source", "low", "high", "reason", "sets")


def check_fields(table: Mapping[str, Any], allowed: Iterable[str]) -> None:
    """Raise if a table has a key that is not allowed."""
    for field in table:
        if field not in allowed:
            raise names.unknown("key", field, allowed)


def check_version(table: Mapping[str, Any]) -> None:
    """Raise if a file was written for a later release."""
    if (version := table.get("version", FILE_VERSION)) != FILE_VERSION:
        raise InputError(f"version: this release reads version {FILE_VERSION}, not {quoted(version)}.")


def text_of(table: Mapping[str, Any], field: str, default: str = "") -> str:
    """A field that must be text."""
    value = table.get(field, default)
    if not isinstance(value, str):
        raise InputError(f"{field}: expected text, not {quoted(value)}.")
    return value


def read_sources(table: Mapping[str, Any]) -> dict[str, Source]:
    """The `[sources.NAME]` tables of a file."""
    if not isinstance(table, dict) or not all(isinstance(entry, dict) for entry in table.values()):
        raise InputError("sources: expected tables such as [sources.datasheet], each with a title.")
    sources = {}
    for name, entry in table.items():
        with error_context(f"sources.{name}"):
            check_fields(entry, ("title", "publisher", "url", "via"))
            sources[name] = Source(**{"title": name} | {field: text_of(entry, field) for field in entry})
    return sources


def read_figure(entry: FigureValue | dict[str, Any], key: Key, sources: Mapping[str, Source], file: Source) -> Figure:
    """A figure from a bare value, which counts as the file's own assumption, or from a table."""
    table = entry if isinstance(entry, dict) else {"value": entry}
    check_fields(table, _FIGURE_FIELDS)
    if "value" not in table:
        raise InputError("it has no value.")
    status = names.choose("status", table.get("status", "assumed"), STATUSES)
    value, low, high = (_amount(table, field, key) for field in ("value", "low", "high"))
    cited, reason, sets = (text_of(table, field) for field in ("source", "reason", "sets"))
    if status != "assumed" and not cited:
        raise InputError(f"a figure that is {status} needs a source.")
    if status in ("published", "derived") and (low, high) != (None, None):
        raise InputError(f"a figure that is {status} has no range. Call it estimated or assumed.")
    if table.get("status") and status in ("estimated", "assumed"):
        needed = ("low", "high", "reason") if key.numeric else ("reason",)
        if missing := [field for field in needed if field not in table]:
            raise InputError(f"a figure that is {status} needs {', '.join(missing)}.")
    if (low, high) != (None, None):
        if not key.numeric or low is None or high is None:
            raise InputError("a range needs a number with both low and high.")
        if not low <= value <= high:
            raise InputError("the value lies outside its own range, low to high.")
    source = sources.get(cited, Source(cited)) if cited else file
    return Figure(value, key.unit, status, source, low, high, reason, sets=sets and key_named(sets))


def _amount(table: Mapping[str, Any], field: str, key: Key) -> Any:
    if field not in table:
        return None
    value = table[field]
    spelling = text_of(table, "unit")
    if key.numeric and isinstance(value, list):
        raise InputError("a file holds one value per figure. To vary it, use `sweep --set` or `replace`.")
    if spelling:
        if not key.numeric or type(value) not in (int, float):
            raise InputError(f"with a unit, {field} must be a plain number, not {quoted(value)}.")
        value = units.scaled(value, spelling, key.unit)
    return key.read(value)
