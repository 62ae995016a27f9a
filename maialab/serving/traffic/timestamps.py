"""Timestamps as people's files have them: ISO dates, a spreadsheet's dates, times of day, or plain numbers."""

import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

import numpy as np

from maialab import csv_files, units
from maialab._support.arrays import Array
from maialab._support.errors import InputError, quoted
from maialab._support.files import naming
from maialab.serving.traffic.requests import MAX_SECONDS

TIME_UNITS: Mapping[str, float] = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9, "days": units.DAY}
# A Unix time of this century is from one to five times these, in these units.
_EPOCHS = {"ns": 9e17, "us": 9e14, "ms": 9e11}
# The years 2009 to 2036, as a spreadsheet counts days.
_SERIALS = (40_000, 50_000)
_MONTHS = "January February March April May June July August September October November December".lower().split()
_WORDED = re.compile(
    r"(?:[a-z]{3,9},? )?(?:(\d\d?)[-/ ]([a-z]{3,9})\.?|([a-z]{3,9})\.?[-/ ](\d\d?))"
    r",?[-/ ](\d{4}|\d\d(?!:))(?:,? +|:|$)",
    re.IGNORECASE,
)
_DATE = re.compile(r"(\d{1,4})([./-])(\d{1,2})\2(\d{1,4})(?:,? +|T|$)(.*)")
_ZONE = re.compile(r"(?:Z|UTC|GMT|[-+]\d\d(?::?\d\d)?)$", re.IGNORECASE)
_CLOCK = re.compile(r"(\d{1,2}):([0-5]\d)(?::([0-6]\d(?:[.,]\d+)?))? *(?:([AP])M)? *(?:Z|UTC|GMT)?", re.IGNORECASE)


def seconds_from_start(cells: Sequence[tuple[str, str]], decimal: str, unit: str | None, notes: list[str]) -> Array:
    """Each timestamp, given with its place, as seconds after the earliest. What had to be assumed goes in `notes`."""
    if _WORDED.match(cells[0][1]):
        cells = [(place, _in_figures(cell)) for place, cell in cells]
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
    if dated:
        _check_zones(cells)
    if not dated and unit is None and (unit := _unix_unit(times)):
        times *= TIME_UNITS[unit]
        notes.append(f"its timestamps are read as Unix times in {unit}.")
    if not dated and unit is None and np.ptp(times) and not (times % 1).any():
        notes.append("its timestamps are read as seconds. If they are not, give their time unit.")
    if dated and times.max() < units.DAY:
        # With no dates, a step back of half a day is midnight.
        midnights = np.cumsum(np.diff(times, prepend=times[0]) < -units.DAY / 2)
        times += units.DAY * midnights
        if midnights[-1]:
            notes.append("it has no dates, so a step back of over twelve hours is taken for the next day.")
    if len(times) > 1 and not np.ptp(times):
        notes.append("its timestamps are all the same. A spreadsheet may have rounded them.")
    if dated and np.ptp(times) and not (times % 60).any():
        notes.append("its timestamps are whole minutes, so requests come in bursts. A spreadsheet may have cut them.")
    with naming("the span of its timestamps"):
        units.check_range(float(np.ptp(times)), 0, MAX_SECONDS, unit="s")
    return times - times.min()


def _check_zones(cells: Sequence[tuple[str, str]]) -> None:
    """Raise if only some timestamps name their zone, since the others could be in any."""
    zoned = bool(_ZONE.search(cells[0][1][-8:]) and ":" in cells[0][1])
    for place, cell in cells:
        if zoned != bool(_ZONE.search(cell[-8:]) and ":" in cell):
            raise InputError(
                f"{place}: timestamp: of {quoted(cells[0][1])} and {quoted(cell)}, only one has a time zone. "
                "Give it for all, or for none."
            )


def _number(cell: str, decimal: str, unit: str) -> float:
    plain = cell.isascii() and cell.isdecimal()
    seconds = float(cell) * TIME_UNITS[unit] if plain else csv_files.quantity_in(cell, decimal, unit, "s")
    if abs(seconds) > 1e20:
        raise InputError(f"{quoted(cell)} is too large for a time.")
    return seconds


def _unix_unit(times: Array) -> str | None:
    """The unit of Unix times, or None for seconds. An error if the numbers may well be something else."""
    first = times.min()
    last = times.max()
    if _SERIALS[0] < first < last < min(first + 366, _SERIALS[1]):
        raise InputError("its timestamps may be seconds, or a spreadsheet's dates. Give their time unit: s or days.")
    unit = next((unit for unit, least in _EPOCHS.items() if first > least), None)
    if unit and first > 5 * _EPOCHS[unit]:
        raise InputError(
            "its timestamps are not Unix times. Give their time unit, or write them as in 2024-03-04 18:15:46."
        )
    return unit


def _in_figures(cell: str) -> str:
    """A date with an English month's name as one in figures, with the day first."""
    if date := _WORDED.match(cell):
        name = (date[2] or date[3]).lower()
        if month := next((number for number, full in enumerate(_MONTHS, 1) if full.startswith(name)), 0):
            return f"{date[1] or date[4]}.{month}.{date[5]} {cell[date.end() :]}".strip()
    return cell


def _day_first(cells: Sequence[str]) -> bool:
    """Whether dates such as 03/04/2024 start with the day. An error if it matters and cannot be told."""
    matches = (_DATE.fullmatch(cell) for cell in cells if not cell[:4].isdecimal())
    whole = {(int(match[1]), match[2], int(match[3]), int(match[4])) for match in matches if match}
    dates = {date[:3] for date in whole}
    # 23-11-16 and 23-11-17 are a day apart, and not a year.
    if len(dates) < len(whole) and all(date[3] < 100 for date in whole):
        raise InputError("its dates may start or end with the year. Write them as in 2024-03-04 18:15:46.")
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
            first = int(date[1])
            middle = int(date[3])
            last = int(date[4])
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
