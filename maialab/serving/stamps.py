"""Timestamps as people's files have them: ISO dates, a spreadsheet's dates, times of day, or plain numbers."""

import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

import numpy as np

from maialab import sheets, units
from maialab.arrays import Array
from maialab.errors import InputError, quoted
from maialab.files import naming
from maialab.serving.traffic import MAX_SECONDS

TIME_UNITS: Mapping[str, float] = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
# A Unix time of this century is over these, in these units.
_EPOCHS = {"ns": 9e17, "us": 9e14, "ms": 9e11}
_DATE = re.compile(r"(\d{1,4})([./-])(\d{1,2})\2(\d{1,4})(?:,? +|T|$)(.*)")
_CLOCK = re.compile(r"(\d{1,2}):([0-5]\d)(?::([0-6]\d(?:[.,]\d+)?))? *(?:([AP])M)? *(?:Z|UTC)?", re.IGNORECASE)


def seconds_from_start(cells: Sequence[tuple[str, str]], decimal: str, unit: str | None, notes: list[str]) -> Array:
    """Each timestamp, given with its place, as seconds after the earliest. What had to be assumed goes in `notes`."""
    dated = ":" in cells[0][1] or bool(_DATE.fullmatch(cells[0][1]))
    day_first = _day_first([cell for _, cell in cells]) if dated else False
    times = np.empty(len(cells))
    for index, (place, cell) in enumerate(cells):
        try:
            if not cell:
                raise InputError("it is empty.")
            times[index] = _moment(cell, day_first) if dated else _number(cell, decimal, unit or "s")
        except InputError as error:
            raise InputError(f"{place}: timestamp: {error}") from None
    if not dated and unit is None and (unit := next((u for u, least in _EPOCHS.items() if times.min() > least), None)):
        times *= TIME_UNITS[unit]
        notes.append(f"its timestamps are read as Unix times in {unit}.")
    if not dated and unit is None and np.ptp(times) and not (times % 1).any():
        notes.append("its timestamps are read as seconds. If they are not, give their time unit.")
    if dated and times.max() < units.DAY:
        # With no dates, a step back of half a day is midnight.
        times += units.DAY * np.cumsum(np.diff(times, prepend=times[0]) < -units.DAY / 2)
    if dated and np.ptp(times) and not (times % 60).any():
        notes.append("its timestamps are whole minutes, so requests come in bursts. A spreadsheet may have cut them.")
    with naming("the span of its timestamps"):
        units.check_range(float(np.ptp(times)), 0, MAX_SECONDS, unit="s")
    return times - times.min()


def _number(cell: str, decimal: str, unit: str) -> float:
    if cell.isascii() and cell.isdecimal():
        return float(cell) * TIME_UNITS[unit]
    return sheets.quantity_in(cell, decimal, unit, "s")


def _day_first(cells: Sequence[str]) -> bool:
    """Whether dates such as 03/04/2024 start with the day. An error if it matters and cannot be told."""
    matches = (_DATE.fullmatch(cell) for cell in cells if not cell[:4].isdecimal())
    dates = {(int(match[1]), match[2], int(match[3])) for match in matches if match}
    if any(first > 12 or mark == "." for first, mark, _ in dates):
        return True
    if len(dates) > 1 and all(second <= 12 for _, _, second in dates):
        raise InputError("its dates may start with the day or with the month. Write them as in 2024-03-04 18:15:46.")
    return False


def _moment(cell: str, day_first: bool) -> float:
    """Seconds since 1970, or since midnight if there is no date."""
    date = _DATE.fullmatch(cell)
    try:
        if date and len(date[1]) == 4 and (date[2], len(date[3]), len(date[4])) == ("-", 2, 2):
            try:
                moment = datetime.fromisoformat(cell)
                return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
            except ValueError:
                pass
        midnight = 0.0
        if date:
            first, middle, last = int(date[1]), int(date[3]), int(date[4])
            month, day = (middle, last) if len(date[1]) == 4 else (middle, first) if day_first else (first, middle)
            year = first if len(date[1]) == 4 else last + 2000 * (last < 100)
            midnight = datetime(year, month, day, tzinfo=UTC).timestamp()
        if (clock := _CLOCK.fullmatch((date[5] or "0:00") if date else cell)) and int(clock[1]) < 24:
            hours = int(clock[1]) % 12 + 12 * (clock[4].upper() == "P") if clock[4] else int(clock[1])
            return midnight + 3600 * hours + 60 * int(clock[2]) + float((clock[3] or "0").replace(",", "."))
    except (ValueError, OverflowError):
        pass
    cut = " A spreadsheet has dropped its date and hour." * bool(re.fullmatch(r"\d\d:\d\d[.,]\d", cell))
    raise InputError(f"{quoted(cell)} is not a date and time such as 2023-11-16 18:15:46.68.{cut}")
