"""Timestamps as people's files have them: ISO dates, a spreadsheet's dates, times of day, or plain numbers."""

import re
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from maialab import csv_cells, units
from maialab._support.arrays import Array
from maialab._support.errors import InputError, quoted
from maialab._support.files import error_context
from maialab.csv_cells import Column
from maialab.serving.traffic.requests import MAX_SECONDS

TIME_UNITS: Mapping[str, float] = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9, "days": units.DAY}
# A Unix time of this century is from one to five times these, in these units.
_EPOCHS = {"ns": 9e17, "us": 9e14, "ms": 9e11}
# The years 2009 to 2036, as a spreadsheet counts days.
_SPREADSHEET_DAYS = (40_000, 50_000)

_DATE = re.compile(
    r"(?:[a-z]{3,9},? )??(\d{1,4}|[a-z]{3,9}\.?)([-./ ])(\d\d?|[a-z]{3,9})[.,]?[-./ ](\d{1,4})", re.IGNORECASE
)
_DATE_AND_TIME = re.compile(
    r"(.{0,40}?)(?:,? +|[T:]|^)(\d\d?:\d\d)(?::([0-6]\d(?:[.,]\d+)?))? *([AP]M)? *(?:Z|UTC|GMT)?([-+]\d\d:?(?:\d\d)?)?",
    re.IGNORECASE,
)
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_ZONE = re.compile(r":.*(?:Z|UTC|GMT|[-+]\d\d(?::?\d\d)?)$", re.IGNORECASE)


def is_date(cell: str) -> bool:
    """Whether a cell looks like a date with no time of day."""
    return bool(_DATE.fullmatch(cell))


def is_time_of_day(cell: str) -> bool:
    """Whether a cell looks like a time with no date."""
    return bool(re.match(r"\d\d?:\d\d", cell))


def seconds_from_start(column: Column, unit: str | None, time_format: str | None, notes: list[str]) -> Array:
    """Each timestamp as seconds after the earliest. What had to be assumed goes in `notes`."""
    column.check_filled()
    first = column.cells[0]
    is_number = time_format is None and ":" not in first and not is_date(first) and not _ISO_DATE.match(first)
    if is_number:
        times = _numbers(column, unit, notes)
    else:
        times = _moments(column) if time_format is None else _formatted(column, time_format)
        has_dates = times.max() >= units.DAY if time_format is None else re.search("%[djcx]", time_format)
        if not has_dates:
            # With no dates, a step back of half a day is midnight.
            midnights = np.cumsum(np.diff(times, prepend=times[0]) < -units.DAY / 2)
            times = times + units.DAY * midnights
            if midnights[-1]:
                notes.append("it has no dates, so a step back of over twelve hours is taken for the next day.")
    if len(times) > 1 and not np.ptp(times):
        notes.append("its timestamps are all the same. A spreadsheet may have rounded them.")
    if not is_number and np.ptp(times) and not (times % 60).any():
        notes.append("its timestamps are whole minutes, so requests come in bursts. A spreadsheet may have cut them.")
    with error_context("the span of its timestamps"):
        units.check_range(float(np.ptp(times)), 0, MAX_SECONDS, unit="s")
    return times - times.min()


def _numbers(column: Column, unit: str | None, notes: list[str]) -> Array:
    """Timestamps that are numbers, in seconds."""
    times = column.quantities(unit or "s", "s", hint=f" {_ask_for_format()}")
    column.refuse_where(abs(times) > 1e20, "is too large for a time.")
    if unit is None and (unit := _unix_unit(times)):
        times *= TIME_UNITS[unit]
        notes.append(f"its timestamps are read as Unix times in {unit}.")
    if unit is None and np.ptp(times) and not (times % 1).any():
        notes.append("its timestamps are read as seconds. If they are not, give their time unit.")
    return times


def _unix_unit(times: Array) -> str | None:
    """The unit of Unix times, or None for seconds. An error if the numbers may well be something else."""
    first = times.min()
    last = times.max()
    if _SPREADSHEET_DAYS[0] < first < last < min(first + 366, _SPREADSHEET_DAYS[1]):
        raise InputError("its timestamps may be seconds, or a spreadsheet's dates. Give their time unit: s or days.")
    unit = next((unit for unit, least in _EPOCHS.items() if first > least), None)
    if unit and first > 5 * _EPOCHS[unit]:
        raise InputError(
            "its timestamps are not Unix times. If they are numbers, give their time unit. "
            + _ask_for_format("%Y%m%d%H%M%S")
        )
    return unit


def _ask_for_format(example: str = "%d/%m/%Y %H:%M:%S") -> str:
    return f'Say how dates are written with --time-format (in Python, time_format), such as "{example}".'


def _to_seconds(cells: Iterable[str], time_format: str) -> Array:
    """Seconds since 1970, to the microsecond; NaN for a cell that is not in the format. With no zone it is UTC."""
    import pandas

    moments = pandas.to_datetime(
        np.array(list(cells), object), format=time_format, utc=True, errors="coerce", cache=False
    )
    microseconds = moments.tz_localize(None).to_numpy().astype("datetime64[us]")
    return np.where(np.isnat(microseconds), np.nan, microseconds.astype(np.int64) / 1e6)


def _formatted(column: Column, time_format: str) -> Array:
    """Timestamps in a `strptime` format, in seconds."""
    try:
        if "%" not in time_format:
            raise ValueError("it has no field such as %H")
        times = _to_seconds(column.cells, time_format)
    except (ValueError, re.error) as error:
        raise InputError(f"the time format {quoted(time_format)} cannot be used: {error}.") from None
    # pandas reads these two words in any format.
    is_word = np.isin(np.array(column.cells, object), ["now", "today"])
    column.refuse_where(np.isnan(times) | is_word, f"is not in the time format {quoted(time_format)}.")
    return times


def _moments(column: Column) -> Array:
    """Dates and times as seconds since 1970, or since midnight if there are no dates."""
    patterns = csv_cells.digit_patterns(column.cells)
    if len({bool(_ZONE.search(pattern[-40:])) for pattern in patterns}) > 1:
        zoned = np.array([bool(_ZONE.search(cell[-40:])) for cell in column.cells])
        cause = f"and {quoted(column.cells[0])} differ: only one has a time zone. Give it for all, or for none."
        column.refuse_where(zoned != zoned[0], cause)
    if all(map(_ISO_DATE.match, patterns)) and not np.isnan(times := _to_seconds(column.cells, "ISO8601")).any():
        return times

    # pandas would guess the order of a date's fields, so dates and times are read apart. Few of either are distinct.
    dates = []
    minutes = []
    seconds = []
    for cell in column.cells:
        parts = _DATE_AND_TIME.fullmatch(cell)
        date, minute, second, half_day, offset = parts.groups("") if parts else (cell, "0:00", "", "", "")
        dates.append(date)
        minutes.append((minute, half_day, offset))
        seconds.append(float(second.replace(",", ".") or 0))
    distinct = list(dict.fromkeys(minutes))
    clocks = _to_seconds((f"1970-01-01 {_on_24_hours(m, half)}{offset}" for m, half, offset in distinct), "ISO8601")
    since_midnight = dict(zip(distinct, clocks.tolist(), strict=True))
    times = np.array([since_midnight[minute] for minute in minutes])
    if any(dates):
        midnights = _midnights(list(dict.fromkeys(dates)))
        times += [midnights[date] for date in dates]
    if (unread := np.isnan(times)).any():
        cell = column.cells[int(unread.argmax())]
        cut = " A spreadsheet has dropped its date and hour." * bool(re.fullmatch(r"\d\d:\d\d[.,]\d", cell))
        column.refuse_where(unread, f"is not a date and time such as 2023-11-16 18:15:46.68.{cut} {_ask_for_format()}")
    return times + seconds


def _on_24_hours(hour_and_minute: str, half_day: str) -> str:
    hour, minute = hour_and_minute.split(":")
    if half_day and int(hour) < 24:
        hour = str(int(hour) % 12 + 12 * (half_day.upper() == "PM"))
    return f"{hour:0>2}:{minute}"


def _midnights(dates: Sequence[str]) -> dict[str, float]:
    """When each of some distinct dates starts; NaN if it is no date. An error if the order of their fields is open."""
    day_first, month_first, year_first = (_in_order(dates, order) for order in ("dmy", "mdy", "ymd"))
    # Of the orders that read the most dates, the first.
    best = min(day_first, month_first, year_first, key=lambda days: np.isnan(days).sum())
    if np.ptp(best) > 0:
        among = f"its dates, such as {quoted(dates[0])} and {quoted(dates[1])},"
        # 23-11-30 and 23-12-01 are a day apart, and not 29 years.
        if len({date[-2:] for date in dates}) > 1 and np.ptp(year_first) < np.ptp(best):
            raise InputError(f"{among} may start or end with the year. {_ask_for_format('%y-%m-%d %H:%M:%S')}")
        in_figures = any(re.fullmatch(r"\d\d?[-/ ]\d\d?[-/ ]\d+", date) for date in dates)
        if in_figures and not np.isnan([day_first, month_first]).any():
            raise InputError(f"{among} may start with the day or with the month. {_ask_for_format()}")
    return dict(zip(dates, best.tolist(), strict=True))


def _in_order(dates: Sequence[str], order: str) -> Array:
    """Dates as seconds since 1970, with day, month and year in an `order` such as "dmy" unless a date shows its own."""

    def year_month_day(date: str) -> str:
        if not (match := _DATE.fullmatch(date)):
            return ""
        first, separator, middle, last = match.groups()
        own = order
        if not first.isdecimal():
            own = "mdy"
        elif len(first) == 4:
            own = "ymd"
        elif order == "mdy" and (separator == "." or not middle.isdecimal()):
            own = "dmy"
        field = dict(zip(own, (first, middle, last), strict=True))
        century = "20" * (len(field["y"]) == 2)
        return f"{century}{field['y']} {field['m'][:3]} {field['d']}"

    spelled = [year_month_day(date) for date in dates]
    return np.fmin(_to_seconds(spelled, "%Y %m %d"), _to_seconds(spelled, "%Y %b %d"))
