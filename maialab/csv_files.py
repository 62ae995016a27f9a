"""CSV files as spreadsheets and scripts save them: finding the header, and the rows under it."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress, islice
from typing import NamedTuple

import numpy as np

from maialab._support import files, names
from maialab._support.errors import InputError, quoted
from maialab.csv_cells import decimal_mark, digit_patterns

MAX_ROWS = 100_000
MAX_LINES = 4_000_000
# From this many lines, pandas saves more time than its import takes.
LONG_FILE_LINES = 100_000
_MOST_FRAME_CELLS = 50_000_000
_HEADER_WITHIN = 100
_LONGEST_HEADER = 20_000
_LABELS_WITHIN = 30  # Columns that are searched for a summary's label, or kept though they are not known.
_PIECE_CHARACTERS = 400_000
_DELIMITERS = ",;\t|"
_BLANKS = {"", "-", "–", "—", "na", "n/a", "#n/a", "nan", "null", "none", "\\n"}
_GIVEN_NAMES = ("Na", "Nan")
# What is left of a table's frame when it is copied from Markdown.
_MARKDOWN_FRAME = re.compile(r"[-:=+`~ ]*")
_SUMMARY = re.compile(
    r"(?:(?:grand |sub-?)?totals?|sum|average|avg\.?|mean|median)(?::.*| \d+)?|\(\d+ rows?\)", re.IGNORECASE
)
# These also label a summary, but may as well be a person's name or a setting.
_STATISTIC = re.compile(r"(?:min|max|minimum|maximum|count|std|st\.? ?d?dev|overall|p\d\d|\d\d%):?", re.IGNORECASE)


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
    """The rows under a header, as columns of text.

    Attributes:
        lines: The line on which each row starts.
        columns: The cells of each known column, with "" for those that hold nothing.
        ignored: The header's other columns. Those near its start have their cells, as they were written.
        faults: Why a row cannot be trusted, by its line.
        decimal: The decimal mark that the file's numbers reveal; "" if they reveal none, or both.
    """

    lines: Sequence[int]
    columns: Mapping[str, Sequence[str]]
    ignored: Mapping[str, Sequence[str]]
    faults: Mapping[int, str]
    decimal: str

    @cached_property
    def rows(self) -> list[SheetRow]:
        """The same cells, row by row."""
        return [
            SheetRow(
                line,
                {name: cells[row] for name, cells in self.columns.items() if cells[row]},
                self.faults.get(line, ""),
            )
            for row, line in enumerate(self.lines)
        ]

    def keeping(self, wanted: Sequence[bool]) -> "Sheet":
        """Some of the rows."""
        lines = list(compress(self.lines, wanted))
        columns = {name: list(compress(cells, wanted)) for name, cells in self.columns.items()}
        ignored = {name: list(compress(cells, wanted)) for name, cells in self.ignored.items()}
        faults = {line: self.faults[line] for line in lines if line in self.faults}
        return Sheet(lines, columns, ignored, faults, self.decimal)


class _Header(NamedTuple):
    line: int
    delimiter: str
    cells: list[str]


class _Body(NamedTuple):
    """The records under a header: their lines, some columns by position, and by line those that need checking."""

    lines: Sequence[int]
    columns: dict[int, list[str]]
    unchecked: dict[int, list[str]]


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
    header = _find_header(head, folded, fewest_columns)
    named = {at: name for at, cell in enumerate(header.cells) if (name := folded.get(names.fold(cell[:100])))}
    if twice := [name for name, count in Counter(named.values()).items() if count > 1]:
        raise InputError(f"the column {twice[0]} appears twice.")
    line_count = text.count("\n")
    if line_count > MAX_LINES:
        raise InputError(f"it has more lines than the limit of {MAX_LINES:,}, empty ones included.")
    body_text = text[sum(map(len, head[: header.line])) + header.line :]
    if line_count > most_rows + header.line:
        _check_row_count(body_text, header.delimiter, most_rows)

    positions = [at for at in range(len(header.cells)) if at in named or at < _LABELS_WITHIN]
    is_long = line_count >= LONG_FILE_LINES and line_count * len(header.cells) <= _MOST_FRAME_CELLS
    body = (is_long and _split_with_pandas(body_text, header, positions)) or _split(body_text, header, positions)
    skipped, faults = _check_records(body.unchecked, header)
    lines = body.lines
    cells = body.columns
    if skipped:
        wanted = [line not in skipped for line in lines]
        lines = list(compress(lines, wanted))
        cells = {at: list(compress(column, wanted)) for at, column in cells.items()}
    if len(lines) > most_rows:
        raise files.too_many_rows(most_rows)

    for row, label in _summary_rows(cells, named).items():
        faults[lines[row]] = f"{quoted(label)} looks like a summary. Remove that row, or give it another label."
        for column in cells.values():
            column[row] = ""
    columns: dict[str, list[str]] = {}
    numbers: set[str] = set()
    for at, name in named.items():
        columns[name] = cells[at]
        if name in labels:
            columns[name] = cell_values(cells[at])
        elif not "".join(cells[at]).isdecimal():
            # Cleaning every cell of a long column takes far longer than seeing that none needs it.
            patterns = list(digit_patterns(cells[at]))
            if (cleaned := cell_values(patterns)) != patterns:
                columns[name] = cell_values(cells[at])
            numbers.update(cleaned)
    ignored = {cell: cells.get(at, []) for at, cell in enumerate(header.cells) if cell and at not in named}
    return Sheet(lines, columns, ignored, faults, decimal_mark(numbers))


def _split(text: str, header: _Header, positions: Sequence[int]) -> _Body:
    records = dict(_records(text.split("\n"), header.delimiter, header.line + 1))
    columns = {at: [cells[at] if at < len(cells) else "" for cells in records.values()] for at in positions}
    return _Body(list(records), columns, records)


def _split_with_pandas(text: str, header: _Header, positions: Sequence[int]) -> _Body | None:
    """The same, but only if each line is one record that is no longer than the header."""
    import pandas

    # pandas takes a table's width from its first line, and so cannot see that the first of one of its own chunks is
    # too long. Each piece gets a first line of the right width.
    width_line = header.delimiter.join("x" * len(header.cells))
    first_title = header.cells[0]
    columns: dict[int, list[str]] = {at: [] for at in positions}
    unchecked = {}
    line = header.line + 1
    for piece in _pieces(text):
        try:
            table = pandas.read_csv(
                io.BytesIO(f"{width_line}\n{piece}".encode()),
                sep=header.delimiter,
                header=None,
                dtype=object,
                na_filter=False,
                skip_blank_lines=False,
                skipinitialspace=True,
                low_memory=False,
            ).to_numpy()[1:]
        except pandas.errors.ParserError:
            return None
        if len(table) != piece.count("\n") + (not piece.endswith("\n")):
            return None
        for at in positions:
            columns[at] += table[:, at].tolist()
        # A row that starts with a letter or a digit is no comment and no frame, though it may repeat the header.
        for row, cell in enumerate(table[:, 0].tolist()):
            if not cell or not cell[0].isalnum() or cell.rstrip() == first_title:
                cells = [cell and _plain(cell) for cell in table[row]]
                unchecked[line + row] = cells if any(cells[1:]) else cells[:1]
        line += len(table)
    return _Body(range(header.line + 1, line), columns, unchecked)


def _pieces(text: str) -> Iterator[str]:
    """Whole lines, few enough at a time to stay in the cache."""
    start = 0
    while start < len(text):
        end = text.find("\n", start + _PIECE_CHARACTERS) + 1 or len(text)
        yield text[start:end]
        start = end


def _check_records(records: Mapping[int, list[str]], header: _Header) -> tuple[set[int], dict[int, str]]:
    """The lines that hold no row, and the fault of each row that has one."""
    width = len(header.cells)
    skipped = set()
    faults = {}
    overlong = []
    may_end_empty = False
    for line, cells in records.items():
        marked = cells[0].startswith("#")
        comment = marked and (cells[0][:2] in ("#", "# ") or len(cells) == 1 < width)
        if comment or cells == header.cells or _MARKDOWN_FRAME.fullmatch("".join(cells)):
            skipped.add(line)
            continue
        may_end_empty |= len(cells) == width and not cells[-1]
        if any(cells[width:]):
            faults[line] = f"it has {len(cells)} cells under a header of {width}. Is a comma in a number unquoted?"
        elif any("\n" in cell and cell.count(header.delimiter) >= width - 1 for cell in cells):
            raise InputError(f"line {line}: a quotation mark is not closed, and swallows the rows after it.")
        elif marked:
            faults[line] = f"{quoted(cells[0])} may be a value or a comment. Take the # away, or put a space after it."
        elif header.delimiter == "," and len(cells) > width and cells[width - 1]:
            overlong.append(line)
    # Where the last column may be empty, one more empty cell can be a number's comma pushing the others along.
    for line in overlong if may_end_empty else ():
        faults[line] = f"it has more cells than the header's {width}. Is a comma in a number unquoted?"
    return skipped, faults


def _summary_rows(columns: Mapping[int, Sequence[str]], read: Collection[int]) -> dict[int, str]:
    """The label of each row that sums up the others, by its position. `read` are the columns that are used."""

    def is_label(cell: str) -> bool:
        return bool(_SUMMARY.fullmatch(cell) or _STATISTIC.fullmatch(cell))

    def first_cell(row: int) -> str:
        return next((cell for column in columns.values() if (cell := _plain(column[row]))), "") if row >= 0 else ""

    # The last rows, if they start with labels such as Total and Max.
    found = {}
    row = len(columns[0]) - 1
    while is_label(label := first_cell(row)) and label != first_cell(row - 1):
        found[row] = label
        row -= 1
    first = min((row for row, label in found.items() if _SUMMARY.fullmatch(label)), default=len(columns[0]))
    sums_up_rows = row >= 0 and not is_label(label)
    found = {row: label for row, label in found.items() if row >= first and sums_up_rows}

    # Any row, if its label stands in a spare column that otherwise holds only numbers or nothing.
    for at, column in columns.items():
        if at in read or not all(is_label(word) for _, word in _words(column)):
            continue
        labels = dict(_words(column))
        has_total = any("total" in label.lower() for label in labels.values())
        labels_rows = at == 0 and (all(column) or any(map(_SUMMARY.fullmatch, labels.values())))
        if len(labels) < len(column) and (has_total or labels_rows):
            found |= labels
    return found


def _words(column: Sequence[str]) -> Iterator[tuple[int, str]]:
    """The filled cells that do not start with a digit, with their positions."""
    return (
        (row, word) for row, cell in enumerate(column) if cell and not cell[0].isdecimal() and (word := _value(cell))
    )


def cell_values(cells: Iterable[str]) -> list[str]:
    """Cells without their padding, and with "" for each way of writing that there is nothing.

    >>> cell_values(["007 ", '="12"', "N/A"])
    ['007', '12', '']
    """
    longest_blank = max(map(len, _BLANKS))
    return [
        cell if len(cell) > longest_blank and cell[0].isalnum() and cell[-1].isalnum() else _value(cell)
        for cell in cells
    ]


def _value(cell: str) -> str:
    cell = _plain(cell)
    return "" if is_blank(cell) else cell


def is_blank(cell: str) -> bool:
    """Whether a cell is empty, or says that it is, as N/A does."""
    return cell.lower() in _BLANKS and cell not in _GIVEN_NAMES


def _check_row_count(text: str, delimiter: str, most_rows: int) -> None:
    """Refuse too many rows that hold something, in far less time than splitting them would take."""
    rows = 0
    quotes = 0
    for piece in _pieces(text):
        codes = np.frombuffer(piece.encode("ascii", "replace"), np.uint8)
        ends = codes == ord("\n")
        marks = codes == ord('"')
        starts = np.append(0, np.flatnonzero(ends[:-1]) + 1)
        quoted_at = np.flatnonzero(marks)
        empty = np.logical_and.reduceat(ends | marks | (codes == ord(delimiter)) | (codes == ord(" ")), starts)
        in_cell = (quotes + np.searchsorted(quoted_at, starts)) % 2 == 1
        if (rows := rows + int(np.count_nonzero(~(empty | in_cell)))) > most_rows:
            raise files.too_many_rows(most_rows)
        quotes += len(quoted_at)


def _records(lines: Sequence[str], delimiter: str, first_line: int) -> Iterator[tuple[int, list[str]]]:
    """Each record that is not empty, with the line that it starts on."""
    reader = csv.reader((text + "\n" for text in lines), delimiter=delimiter, skipinitialspace=True)
    line = first_line
    try:
        for cells in reader:
            if any(cells):
                yield line, [cell and _plain(cell) for cell in cells]
            line = first_line + reader.line_num
    except csv.Error as error:
        raise InputError(f"line {line}: not valid CSV ({error}).") from None


def _plain(cell: str) -> str:
    """A cell without padding, or the marks that keep a spreadsheet from converting it."""
    cell = cell.strip().strip("\ufeff\u200b").strip()
    return cell[2:-1] if cell.startswith('="') and cell.endswith('"') else cell.removeprefix("'")


def _find_header(lines: Sequence[str], folded: Mapping[str, str], fewest_columns: int) -> _Header:
    """The line, and the delimiter, that give the most known columns."""
    best = min(len(set(folded.values())), fewest_columns) - 1
    found = None
    for number, line in enumerate(lines, 1):
        for delimiter in _DELIMITERS if len(line) <= _LONGEST_HEADER else "":
            cells = next(_records([line], delimiter, number), (0, []))[1]
            if (count := sum(names.fold(cell[:100]) in folded for cell in cells)) > best:
                best = count
                found = _Header(number, delimiter, cells)
    if found is None:
        examples = ", ".join(islice(dict.fromkeys(folded.values()), 6))
        tabular = (line for line in lines if any(delimiter in line for delimiter in _DELIMITERS))
        likeliest = next(tabular, None) or next(filter(str.strip, lines), "")
        long = any(len(line) > _LONGEST_HEADER for line in lines)
        raise NoHeaderError(
            f"no header in its first {_HEADER_WITHIN} lines. Expected CSV with columns such as {examples}, "
            f"and found {quoted(likeliest)}." + f" The limit for a header is {_LONGEST_HEADER:,} characters." * long
        )
    return found
