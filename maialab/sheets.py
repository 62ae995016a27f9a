"""CSV files as spreadsheets and scripts save them: finding the header, and reading numbers in the file's own style."""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from maialab import files, names, units
from maialab.errors import InputError, quoted

MAX_ROWS = 100_000
_HEADER_WITHIN = 100
_DELIMITERS = ",;\t|"
_BLANKS = {"", "-", "–", "—", "na", "n/a", "#n/a", "nan", "null", "none", "\\n"}
_NUMBER = re.compile(r"([-+]?[\d.,]*\d[.,]?)((?:[eE][-+]?\d+)?)\s*(.*)")
_SPACER = re.compile(r"(?<=\d)[ '’_](?=\d{3}(?!\d))")
_EITHER = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")


@dataclass(frozen=True)
class Row:
    """The filled cells of one row, by column. `fault` says why they cannot be trusted, if they cannot."""

    line: int
    cells: Mapping[str, str]
    fault: str = ""


@dataclass(frozen=True)
class Sheet:
    """The rows under a header.

    Attributes:
        columns, ignored: The header's known columns, and its others.
        decimal: The decimal mark that the file's numbers reveal; "" if they reveal none, or both.
    """

    columns: Sequence[str]
    ignored: Sequence[str]
    rows: Sequence[Row]
    decimal: str


def read_sheet(
    path: Path, known: Mapping[str, str], most_rows: int | None = None, most_bytes: int | None = None
) -> Sheet:
    """A file's rows. `known` maps each spelling of a column to its name, in any case and with any separators."""
    text, most_rows = files.read_text(path, most_bytes), most_rows or MAX_ROWS
    folded = {names.fold(spelling): name for spelling, name in known.items()}
    start, delimiter, header = _header(text, folded)
    columns = [folded.get(names.fold(cell), "") for cell in header]
    if twice := [name for name, count in Counter(filter(None, columns)).items() if count > 1]:
        raise InputError(f"the column {twice[0]} appears twice.")
    rows: list[Row] = []
    for line, cells in _records(text, delimiter, start):
        if not any(cells) or cells[0].startswith("#") or cells == header:
            continue
        fault = ""
        if any(cells[len(header) :]):
            fault = f"it has {len(cells)} cells under a header of {len(header)}. Is a comma in a number unquoted?"
        elif any("\n" in cell and cell.count(delimiter) >= len(header) - 1 for cell in cells):
            raise InputError(f"line {line}: a quotation mark is not closed, and swallows the rows after it.")
        rows.append(Row(line, filled(dict(zip(columns, cells, strict=False))), fault))
        if len(rows) > most_rows:
            raise InputError(f"it has more rows than the limit of {most_rows:,}.")
    ignored = [cell for cell, column in zip(header, columns, strict=True) if cell and not column]
    return Sheet(
        list(filter(None, columns)),
        ignored,
        rows,
        _decimal(c for row in rows for c in row.cells.values() if not c.isdecimal()),
    )


def filled(cells: Mapping[str, str]) -> dict[str, str]:
    """The named cells that hold something."""
    return {name: cell for name, cell in cells.items() if name and cell.lower() not in _BLANKS}


def _records(text: str, delimiter: str, after: int = 0) -> Iterator[tuple[int, list[str]]]:
    """Each record past a line, with the line that it starts on."""
    reader = csv.reader(islice(io.StringIO(text), after, None), delimiter=delimiter, skipinitialspace=True)
    line = after + 1
    try:
        for cells in reader:
            yield line, [_plain(cell) for cell in cells]
            line = after + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"line {line}: not valid CSV ({error}).") from None


def _plain(cell: str) -> str:
    """A cell without padding, or the marks that keep a spreadsheet from converting it."""
    cell = cell.strip().strip("\ufeff\u200b").strip()
    return cell[2:-1] if cell.startswith('="') and cell.endswith('"') else cell.removeprefix("'")


def _header(text: str, folded: Mapping[str, str]) -> tuple[int, str, list[str]]:
    """The line that names the most known columns: its number, its delimiter and its cells."""
    best, found = min(len(set(folded.values())) - 1, 1), None
    for number, line in enumerate(islice(io.StringIO(text), _HEADER_WITHIN), 1):
        for delimiter in _DELIMITERS:
            cells = next(_records(line, delimiter), (0, []))[1]
            if (count := sum(names.fold(cell[:100]) in folded for cell in cells)) > best:
                best, found = count, (number, delimiter, cells)
    if found is None:
        examples = ", ".join(islice(dict.fromkeys(folded.values()), 6))
        raise InputError(
            f"no header in its first {_HEADER_WITHIN} lines. Expected CSV with columns such as {examples}."
        )
    return found


def _digits(cell: str) -> re.Match[str] | None:
    return _NUMBER.fullmatch(_SPACER.sub("", unicodedata.normalize("NFKC", cell[:100]).replace("−", "-")))


def _own_mark(digits: str) -> str:
    """The decimal mark that a number reveals by itself; "" for one such as 1,024."""
    marks = [character for character in digits if character in ".,"]
    if not marks or _EITHER.fullmatch(digits):
        return ""
    if marks.count(marks[-1]) == 1:
        return marks[-1]
    return "." if marks[-1] == "," else ","


def _decimal(cells: Iterable[str]) -> str:
    marks = {_own_mark(match[1]) for match in map(_digits, cells) if match and not match[3]} - {""}
    return marks.pop() if len(marks) == 1 else ""


def _normal(cell: str, decimal: str, *, count: bool) -> tuple[str, str]:
    """A cell's number as Python writes it, and the text after it."""
    if not (match := _digits(cell)):
        raise InputError(f"{quoted(cell)} is not a number.")
    digits, exponent, rest = match.groups()
    mark = _own_mark(digits) or decimal
    if _EITHER.fullmatch(digits):
        written = "," if "," in digits else "."
        if exponent or (count and rest):
            mark = written
        elif count and written == "," and decimal != ",":
            mark = "."
        elif (count and mark in ("", written)) or (not mark and written == ","):
            plain = digits.replace(written, "")
            advice = f"Write {plain}." if count else f"Write {plain} or {digits.replace(',', '.')}."
            raise InputError(f"{quoted(cell)} is ambiguous: the mark may be for thousands or decimals. {advice}")
    mark = mark or "."
    whole, _, fraction = digits.partition(mark)
    grouping = "," if mark == "." else "."
    if grouping in whole and not re.fullmatch(rf"[-+]?\d{{1,3}}(\{grouping}\d{{2,3}})*\{grouping}\d{{3}}", whole):
        raise InputError(f"{quoted(cell)} is not a number.")
    # The last zero keeps a number such as 1.024 from looking ambiguous again.
    return f"{whole.replace(grouping, '') or 0}.{fraction}0000{exponent}", rest


def count_in(cell: str, decimal: str = "") -> float:
    """A count in a cell, where k is 1,024. It may be a mean, and so have a fraction.

    >>> count_in("1,024"), count_in("1.024", decimal=","), count_in("8k"), count_in("32.0")
    (1024.0, 1024.0, 8192.0, 32.0)
    """
    try:
        return units.parse_count("".join(_normal(cell, decimal, count=True)))
    except InputError as error:
        raise error if "ambiguous" in str(error) else InputError(f"{quoted(cell)} is not a count.") from None


def quantity_in(cell: str, decimal: str, spelling: str, unit: str) -> float:
    """A cell's quantity in the base `unit`. Unless it names its own, it is in the column's `spelling`.

    >>> quantity_in("12,5", "", "ms", "s"), quantity_in("1.372", ",", "ms", "s"), quantity_in("2 s", "", "ms", "s")
    (0.0125, 1.372, 2.0)
    """
    number, own = _normal(cell, decimal, count=False)
    return units.parse(f"{number} {own or spelling}", unit)
