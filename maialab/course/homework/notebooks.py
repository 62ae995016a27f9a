"""A notebook of problems for each student and week. It holds neither the secret nor the answers."""

import hashlib
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from maialab import files
from maialab.course.homework.posing import pose, seal
from maialab.course.homework.roster import identity
from maialab.errors import InputError

_KERNEL = {"kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"}}


def stem(student: str, week: int) -> str:
    """A file's name, safe on any system. The digits keep apart identifiers that differ only in other characters."""
    plain = re.sub(r"[^a-z0-9]+", "-", identity(student)).strip("-")[:40]
    return f"week-{week:02}-{plain}-{hashlib.sha256(identity(student).encode()).hexdigest()[:8]}"


def notebook(secret: str, student: str, week: int) -> dict[str, Any]:
    """The notebook, as JSON. The student's identifier appears only as a string in its last cell."""
    posed, saved = pose(secret, student, week), f"{stem(student, week)}.json"
    cells = [("markdown", f"# Week {week}\n\nThese numbers are yours alone. Give each answer to four digits or more.")]
    for each in posed:
        cells += [("markdown", f"**Problem {week}{each.label}.** {each.text}"), ("code", f"answer_{each.label} = None")]
    answers = ", ".join(f'"{each.label}": answer_{each.label}' for each in posed)
    saving = f"""import json
from pathlib import Path

sheet = {{"student": {student!r}, "week": {week}, "seal": "{seal(secret, student, week)}"}}
sheet["answers"] = {{{answers}}}
Path("{saved}").write_text(json.dumps(sheet, default=float), encoding="utf-8")
print("Saved.", sheet["answers"])"""
    cells += [("markdown", f"Run every cell, and hand in the file that this one saves: `{saved}`."), ("code", saving)]
    unrun: dict[str, Any] = {"execution_count": None, "outputs": []}
    listed = [
        {"cell_type": kind, "id": f"cell-{index}", "metadata": {}, "source": source} | (unrun if kind == "code" else {})
        for index, (kind, source) in enumerate(cells)
    ]
    return {"cells": listed, "metadata": _KERNEL, "nbformat": 4, "nbformat_minor": 5}


def write_notebooks(secret: str, students: Sequence[str], weeks: Sequence[int], folder: Path) -> list[Path]:
    """Write them into a folder. If one is already there and differs, none is written."""
    wanted = {
        folder / f"{stem(student, week)}.ipynb": json.dumps(notebook(secret, student, week), indent=1).encode() + b"\n"
        for week in weeks
        for student in students
    }
    try:
        for path, data in wanted.items():
            if path.exists() and path.read_bytes() != data:
                raise InputError(f"{path} is already there and differs, so nothing was written. Use another folder.")
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{folder}: cannot be written ({error.strerror}).") from None
    for path, data in wanted.items():
        with files.whole_file(path) as file:
            file.write(data)
    return list(wanted)
