"""Reading text as people save it, and writing files whole or not at all."""

import codecs
import json
import os
import re
import tomllib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from maialab.errors import InputError, quoted

MAX_FILE_BYTES = 16_000_000
MAX_NESTING = 32
_NOT_SPACE = re.compile(r"\S")

# UTF-32's marks come first: one of them starts with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


@contextmanager
def naming(place: object) -> Iterator[None]:
    """Put a file or key in front of any input error raised inside."""
    try:
        yield
    except InputError as error:
        raise type(error)(f"{place}: {error}") from None


def existing(name: object, folder: Path = Path()) -> Path | None:
    """The file or folder that `name` points to from `folder`, if there is one."""
    if not isinstance(name, str | os.PathLike) or not str(name).strip():
        return None
    path = folder / os.path.expanduser(name)
    return path if os.path.exists(path) else None


def looks_like_path(name: object) -> bool:
    """Whether a name that matches nothing was meant as a file."""
    return isinstance(name, os.PathLike) or str(name).lower().endswith((".json", ".toml"))


def read_text(path: Path, limit: int | None = None) -> str:
    """A file's text, from UTF-8, UTF-16, UTF-32 or Windows-1252, with plain line ends."""
    limit = limit or MAX_FILE_BYTES
    if path.is_dir():
        raise InputError("this is a folder, not a file.")
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise InputError(f"cannot be read ({error.strerror}).") from None
    if len(data) > limit:
        raise InputError(f"the file is larger than the limit of {limit // 10**6} MB.")
    for encoding in _encodings(data):
        try:
            text = data.decode(encoding)
        except UnicodeDecodeError:
            continue
        if not text.strip():
            raise InputError("the file is empty.")
        if "\0" not in text:
            return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    raise InputError("this is not a text file.")


def _encodings(data: bytes) -> tuple[str, ...]:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return (encoding,)
    if b"\0" in data[:2]:
        return ("utf-16-be" if data[0] == 0 else "utf-16-le",)
    return ("utf-8", "cp1252")


def read_toml(path: Path) -> dict[str, Any]:
    """The tables of a TOML file."""
    return _parse(path, "TOML", tomllib.loads)


def read_json(path: Path) -> dict[str, Any]:
    """The object in a JSON file. A key given twice with different values is an error."""
    return _parse(path, "JSON", lambda text: json.loads(text, object_pairs_hook=_without_conflicts))


def read_json_objects(path: Path, limit: int | None = None) -> list[dict[str, Any]]:
    """The objects in a file that holds one, a list of them, or several one after another."""

    def loads(text: str) -> dict[str, Any]:
        decoder, found, position = json.JSONDecoder(object_pairs_hook=_without_conflicts), [], 0
        while start := _NOT_SPACE.search(text, position):
            value, position = decoder.raw_decode(text, start.start())
            found += value if isinstance(value, list) else [value]
        return {"objects": found}

    objects = _parse(path, "JSON", loads, limit)["objects"]
    if not objects or not all(isinstance(item, dict) for item in objects):
        raise InputError("expected one or more JSON objects.")
    return objects


def _without_conflicts(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    table: dict[str, Any] = {}
    for key, value in pairs:
        if key in table and table[key] != value:
            raise InputError(f"{quoted(key)} is given twice, as {quoted(table[key])} and {quoted(value)}")
        table[key] = value
    return table


def _parse(path: Path, language: str, loads: Callable[[str], Any], limit: int | None = None) -> dict[str, Any]:
    text = read_text(path, limit)
    too_deep = InputError(f"nested deeper than the limit of {MAX_NESTING} levels.")
    try:
        table = loads(text)
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise InputError(f"not valid {language}: {error}.") from None
    if not isinstance(table, dict):
        raise InputError(f"expected a {language} object at the top, found a {type(table).__name__}.")
    level: list[Any] = [table]
    for _ in range(MAX_NESTING):
        children = (child for node in level for child in (node.values() if isinstance(node, dict) else node))
        level = [child for child in children if isinstance(child, dict | list)]
    if level:
        raise too_deep
    return table


@contextmanager
def whole_file(path: Path) -> Iterator[IO[bytes]]:
    """Open a scratch file that takes the place of `path` only once it is complete."""
    scratch = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        try:
            with scratch.open("wb") as file:
                yield file
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"{path}: cannot be written ({error.strerror}).") from None
