"""The answers in a notebook that was handed in instead of the file that it saves. Its code is parsed, and never run."""

import ast
import math
import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from maialab._support.errors import InputError
from maialab.course.homework.answers import Unreadable
from maialab.course.homework.problems import LABELS

_LONGEST_CELL = 100_000
_MAGIC = re.compile(r"^([ \t]*)[%!].*", re.MULTILINE)
_SAVED = re.compile(r"^Saved\. (\{.*\})$", re.MULTILINE)
_NUMBER_TYPE = re.compile(r"(?:float|u?int)\d*|array|tensor|Decimal")
_COMPUTED = object()


class _CodeCell(NamedTuple):
    """A code cell. `tree` is None if it is not valid Python, and `run` is its place in the order of running."""

    source: str
    tree: ast.Module | None
    run: int | None
    printed: str


def read_notebook(notebook: Mapping[str, Any]) -> dict[str, Any]:
    """What the notebook's last cell would save, with an `Unreadable` for each answer that cannot be told.

    An answer comes from what that cell printed, or from a plain value in the source. Where there are both, they must
    agree.
    """
    cells = [_cell(cell) for cell in _objects(notebook["cells"]) if cell.get("cell_type") == "code"]
    for saving in reversed(cells):
        sheet = _assigned("sheet", saving)
        if isinstance(sheet, dict) and "seal" in sheet:
            saved = _saved_answers(saving.printed)
            answers = {label: _answer(label, cells, saving, saved) for label in LABELS}
            return sheet | {"answers": answers}
    raise InputError("this notebook has no saving cell, or it was changed.")


def _objects(value: object) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _text(value: object) -> str:
    """A notebook stores a text whole, or as a list of its lines."""
    return "".join(line for line in (value if isinstance(value, list) else [value]) if isinstance(line, str))


def _parse(source: str) -> ast.Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source) if len(source) <= _LONGEST_CELL else None
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def _cell(cell: Mapping[str, Any]) -> _CodeCell:
    source = _text(cell.get("source")).lstrip()
    tree = _parse(source) or _parse(source := _MAGIC.sub(r"\1pass", source))
    count = cell.get("execution_count")
    printed = "".join(_text(output.get("text")) for output in _objects(cell.get("outputs")))
    return _CodeCell(source, tree, count if isinstance(count, int) else None, printed)


def _literal(node: ast.expr) -> object:
    """The value that is written out, plainly or as in `np.float64(1.5)`; `_COMPUTED` if there is none."""
    if isinstance(node, ast.Call) and len(node.args) == 1:
        function = getattr(node.func, "attr", getattr(node.func, "id", ""))
        # int(1.5) is a calculation, and np.int64(1) is not.
        if _NUMBER_TYPE.fullmatch(function) and function != "int":
            node = node.args[0]
    try:
        value = ast.literal_eval(node)
        repr(value)  # Raises for a hexadecimal number too long to quote in a note.
    except (ValueError, TypeError, RecursionError, MemoryError, OverflowError):
        return _COMPUTED
    return value


def _assigned(name: str, cell: _CodeCell) -> object:
    """What a cell leaves in a variable: a value, `_COMPUTED`, or None if it does not set it."""
    for statement in reversed(cell.tree.body if cell.tree else []):
        stores = [node for node in ast.walk(statement) if isinstance(node, ast.Name) and node.id == name]
        if not any(isinstance(node.ctx, ast.Store) for node in stores):
            continue
        match statement:
            case ast.Assign(targets=[ast.Name()], value=value) | ast.AnnAssign(value=ast.expr() as value):
                return _literal(value)
        return _COMPUTED
    return None


def _saved_answers(printed: str) -> dict[object, object] | None:
    """The answers that the saving cell printed when it last ran."""
    line = _SAVED.search(printed)
    match (tree := line and _parse(line[1])) and tree.body:
        case [ast.Expr(value=ast.Dict(keys=keys, values=values))]:
            pairs = zip(keys, values, strict=True)
            return {key.value: _literal(value) for key, value in pairs if isinstance(key, ast.Constant)}
    return None


def _answer(label: str, cells: Sequence[_CodeCell], saving: _CodeCell, saved: Mapping[object, object] | None) -> object:
    name = f"answer_{label}"
    typed: object = None
    changed_later = False
    for cell in cells:
        if cell.tree is None and re.search(rf"\b{name}\s*=", cell.source):
            return Unreadable(f"the cell that sets {name} is not valid Python.")
        if (value := _assigned(name, cell)) is not None:
            typed = value
            changed_later |= bool(cell.run and saving.run and cell.run > saving.run)
    printed = _COMPUTED if saved is None else saved.get(label, _COMPUTED)
    if printed is _COMPUTED:
        if typed is _COMPUTED:
            return Unreadable(f"{name} is calculated, and the notebook does not hold the number that it came to.")
        if typed is None and not re.search(rf"\b{name}\b", saving.source):
            return Unreadable(f"the saving cell was changed, and does not save {name}.")
        return typed
    is_current = (printed is not None and not changed_later) if typed is _COMPUTED else _agree(typed, printed)
    return printed if is_current else Unreadable(f"{name} is not as it was when the saving cell last ran.")


def _agree(typed: Any, printed: Any) -> bool:
    try:
        return math.isclose(float(typed), float(printed), rel_tol=1e-6)
    except (TypeError, ValueError, OverflowError):
        return bool(typed == printed)
