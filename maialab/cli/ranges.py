"""Lists and ranges of numbers as typed on the command line."""

import math
import re
from collections.abc import Callable

import numpy as np

from maialab._support.arrays import Array
from maialab._support.errors import InputError, quoted
from maialab.units import parse

MAX_ROWS = 1_000_000


def values_of(text: str, read: Callable[[str], float]) -> Array:
    """The numbers in a comma-separated list of values and ranges. Ranges include their end.

    >>> values_of("1,4:6,8:32:8,100:400:x2", float).tolist()
    [1.0, 4.0, 5.0, 6.0, 8.0, 16.0, 24.0, 32.0, 100.0, 200.0, 400.0]
    """
    if re.search(r"\d,0\d", text):
        raise InputError(f"in {quoted(text)}, commas separate values. Write numbers without them.")
    parts: list[Array] = []
    count = 0
    for item in text.split(","):
        parts.append(_range(item, read) if ":" in item else np.array([read(item)]))
        if (count := count + len(parts[-1])) > MAX_ROWS:
            raise InputError(f"this is more than the limit of {MAX_ROWS:,} values.")
    return np.concatenate(parts)


def _range(text: str, read: Callable[[str], float]) -> Array:
    first, last, *rest = (part.strip() for part in text.split(":"))
    malformed = InputError(f"{quoted(text)} is not a rising range such as 1:64, 8:64:8 or 1:64:x2.")
    start = read(first)
    stop = read(last)
    step = rest[0] if rest else "1"
    if len(rest) > 1 or not start <= stop < math.inf:
        raise malformed
    doubling = step[:1].lower() == "x"
    size = parse(step[1:], "") if doubling else read(step)
    if size <= doubling or (doubling and start <= 0):
        raise malformed
    steps = math.log(stop / start, size) if doubling else (stop - start) / size
    if steps >= MAX_ROWS:
        raise InputError(f"{quoted(text)} has more than the limit of {MAX_ROWS:,} values. Give a larger step.")
    index = np.arange(math.floor(steps + 1e-9) + 1.0)
    return np.minimum(start * size**index if doubling else start + size * index, stop)
