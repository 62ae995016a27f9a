"""An instructor's two files: the students, and the secret."""

import unicodedata
from collections import Counter
from pathlib import Path

from maialab import files, sheets
from maialab.errors import InputError, quoted

MOST_STUDENTS, SHORTEST_SECRET = 5000, 16


def identity(student: str) -> str:
    """An identifier without the differences of case, spacing and accents' encoding that retyping it brings."""
    return unicodedata.normalize("NFC", " ".join(student.split()).casefold())


def read_roster(path: Path) -> list[str]:
    """The `student` column of a CSV file."""
    with files.naming(path):
        rows = sheets.read_sheet(files.read_text(path), {"student": "student"}, ["student"], MOST_STUDENTS).rows
        for row in rows:
            if row.fault or "student" not in row.cells:
                raise InputError(f"line {row.line}: {row.fault or 'it names no student.'}")
        if not (students := [row.cells["student"] for row in rows]):
            raise InputError("it has no students.")
        if twice := [name for name, count in Counter(map(identity, students)).items() if count > 1]:
            raise InputError(f"{quoted(twice[0])} appears twice.")
    return students


def read_secret(path: Path) -> str:
    """The text of a file. It must be long, since a student who has a notebook can test guesses at it."""
    with files.naming(path):
        if len(secret := files.read_text(path).strip()) < SHORTEST_SECRET:
            raise InputError(f"a secret needs at least {SHORTEST_SECRET} characters.")
    return secret
