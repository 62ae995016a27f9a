"""CSV files as spreadsheets and scripts save them: finding the header, and reading numbers in the file's own style."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from maialab import units
from maialab._support import files, names
from maialab._support.errors import InputError, quoted

MAX_ROWS = 100_000
MAX_LINES = 4_000_000
_HEADER_WITHIN = 100
_LONGEST_HEADER = 20_000
_PIECE = 200_000  # Characters that are counted at a time, so that they stay in the cache.
_DELIMITERS = ",;\t|"
_BLANKS = {"", "-", "–", "—", "na", "n/a", "#n/a", "nan", "null", "none", "\\n"}
_GIVEN_NAMES = ("Na", "Nan")
# What is left of a table's frame when it is copied from Markdown.
_FRAME = re.compile(r"[-:=+`~ ]*")
_SUMMARY = re.compile(r"(?:(?:grand )?totals?|sum|average)(?::.*| \d+)?|\(\d+ rows?\)", re.IGNORECASE)
_NUMBER = re.compile(r"([-+]?[\d.,]*\d[.,]?)((?:[eE][-+]?\d+)?)\s*(.*)")
_SPACER = re.compile(r"(?<=\d)[ '’_](?=\d{3}(?!\d))")
_EITHER = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")


class NoHeaderError(InputError):
    """A table in which no line names the columns that were expected."""


@dataclass(frozen=True)
class SheetRow:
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
    rows: Sequence[SheetRow]
    decimal: str


def read_sheet(
    text: str, known: Mapping[str, str], labels: Collection[str], most_rows: int = MAX_ROWS, fewest_columns: int = 2
) -> Sheet:
    """The rows in a file's text.

    Args:
        known: The name of each spelling of a column, in any case and with any separators.
        labels: The columns of text, in which a version such as 0.6.3 says nothing about the decimal mark.
        fewest_columns: How many known columns make a line a header.
    """
    head = [line[0] for line in islice(re.finditer("^.*", text, re.MULTILINE), _HEADER_WITHIN)]
    folded = {names.fold(spelling): name for spelling, name in known.items()}
    start, delimiter, header = _header(head, folded, fewest_columns)
    columns = [folded.get(names.fold(cell[:100]), "") for cell in header]
    if twice := [name for name, count in Counter(filter(None, columns)).items() if count > 1]:
        raise InputError(f"the column {twice[0]} appears twice.")
    _check_length(text, head[:start], delimiter, most_rows)
    rows: list[SheetRow] = []
    before = last = ""
    overlong: list[int] = []
    may_end_empty = False
    for line, cells in _records(text.split("\n"), delimiter, start):
        marked = cells[0].startswith("#")
        comment = marked and (cells[0][:2] in ("#", "# ") or len(cells) == 1 < len(header))
        if comment or cells == header or _FRAME.fullmatch("".join(cells)):
            continue
        fault = ""
        if any(cells[len(header) :]):
            fault = f"it has {len(cells)} cells under a header of {len(header)}. Is a comma in a number unquoted?"
        elif any("\n" in cell and cell.count(delimiter) >= len(header) - 1 for cell in cells):
            raise InputError(f"line {line}: a quotation mark is not closed, and swallows the rows after it.")
        elif marked:
            fault = f"{quoted(cells[0])} may be a value or a comment. Take the # away, or put a space after it."
        may_end_empty |= len(cells) == len(header) and not cells[-1]
        if delimiter == "," and len(cells) > len(header) and cells[len(header) - 1] and not fault:
            overlong.append(len(rows))
        rows.append(SheetRow(line, filled(dict(zip(columns, cells, strict=False))), fault))
        if len(rows) > most_rows:
            raise files.too_many_rows(most_rows)
        before = last
        last = next(filter(None, cells))
    # Where the last column may be empty, one more empty cell can be a number's comma pushing the others along.
    for index in overlong if may_end_empty else ():
        fault = f"it has more cells than the header's {len(header)}. Is a comma in a number unquoted?"
        rows[index] = SheetRow(rows[index].line, rows[index].cells, fault)
    if rows and last != before and _SUMMARY.fullmatch(last):
        rows[-1] = SheetRow(
            rows[-1].line, {}, f"{quoted(last)} looks like a summary. Remove it, or move it from the end."
        )
    ignored = [cell for cell, column in zip(header, columns, strict=True) if cell and not column]
    numbers = (cell for row in rows for name, cell in row.cells.items() if name not in labels and not cell.isdecimal())
    return Sheet(list(filter(None, columns)), ignored, rows, _decimal(numbers))


def filled(cells: Mapping[str, str]) -> dict[str, str]:
    """The named cells that hold something."""
    return {name: c for name, c in cells.items() if name and (c.lower() not in _BLANKS or c in _GIVEN_NAMES)}


def _check_length(text: str, above: Sequence[str], delimiter: str, most_rows: int) -> None:
    """Refuse too many lines, or too many rows that hold something, in far less time than splitting them would take."""
    position = sum(map(len, above)) + len(above)
    lines = len(above)
    rows = 0
    quotes = 0
    while position < len(text):
        piece = text[position : text.find("\n", position + _PIECE) + 1 or None]
        codes = np.frombuffer(piece.encode("ascii", "replace"), np.uint8)
        ends = codes == ord("\n")
        marks = codes == ord('"')
        starts = np.append(0, np.flatnonzero(ends[:-1]) + 1)
        quoted_at = np.flatnonzero(marks)
        empty = np.logical_and.reduceat(ends | marks | (codes == ord(delimiter)) | (codes == ord(" ")), starts)
        in_cell = (quotes + np.searchsorted(quoted_at, starts)) % 2 == 1
        if (rows := rows + int(np.count_nonzero(~(empty | in_cell)))) > most_rows:
            raise files.too_many_rows(most_rows)
        if (lines := lines + len(starts)) > MAX_LINES:
            raise InputError(f"it has more lines than the limit of {MAX_LINES:,}, empty ones included.")
        position = position + len(piece)
        quotes = quotes + len(quoted_at)


def _records(lines: Sequence[str], delimiter: str, after: int = 0) -> Iterator[tuple[int, list[str]]]:
    """Each record past a line that is not empty, with the line that it starts on."""
    reader = csv.reader((text + "\n" for text in lines[after:]), delimiter=delimiter, skipinitialspace=True)
    line = after + 1
    try:
        for cells in reader:
            if any(cells):
                yield line, [cell and _plain(cell) for cell in cells]
            line = after + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"line {line}: not valid CSV ({error}).") from None


def _plain(cell: str) -> str:
    """A cell without padding, or the marks that keep a spreadsheet from converting it."""
    cell = cell.strip().strip("\ufeff\u200b").strip()
    return cell[2:-1] if cell.startswith('="') and cell.endswith('"') else cell.removeprefix("'")


def _header(lines: Sequence[str], folded: Mapping[str, str], fewest_columns: int) -> tuple[int, str, list[str]]:
    """The line that names the most known columns: its number, its delimiter and its cells."""
    best = min(len(set(folded.values())), fewest_columns) - 1
    found = None
    for number, line in enumerate(lines, 1):
        for delimiter in _DELIMITERS if len(line) <= _LONGEST_HEADER else "":
            cells = next(_records([line], delimiter), (0, []))[1]
            if (count := sum(names.fold(cell[:100]) in folded for cell in cells)) > best:
                best = count
                found = (number, delimiter, cells)
    if found is None:
        examples = ", ".join(islice(dict.fromkeys(folded.values()), 6))
        long = any(len(line) > _LONGEST_HEADER for line in lines)
        raise NoHeaderError(
            f"no header in its first {_HEADER_WITHIN} lines. Expected CSV with columns such as {examples}."
            + f" The limit for a header is {_LONGEST_HEADER:,} characters." * long
        )
    return found


def _digits(cell: str) -> re.Match[str] | None:
    # Normalising would turn 10³ into 103.
    if len(cell) > 100 or (not cell.isascii() and any(c.isdigit() and not c.isdecimal() for c in cell)):
        return None
    return _NUMBER.fullmatch(_SPACER.sub("", unicodedata.normalize("NFKC", cell).replace("−", "-")))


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


def number_in(text: str) -> tuple[float, str]:
    """The number at the start of a text, with either decimal mark, and the words after it.

    >>> number_in("1,234.5 ms"), number_in("12,5")
    ((1234.5, 'ms'), (12.5, ''))
    """
    number, rest = _normal(text, "", count=False)
    return float(number), rest


def count_in(cell: str, decimal: str = "") -> float:
    """A count in a cell, where k is 1,024. It may be a mean, and so have a fraction.

    >>> count_in("1,024"), count_in("1.024", decimal=","), count_in("8k"), count_in("32.0")
    (1024.0, 1024.0, 8192.0, 32.0)
    """
    if cell.isascii() and cell.isdecimal() and len(cell) < 16:
        return float(cell)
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
