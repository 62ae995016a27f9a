"""The few combinations of whole numbers that many points share, such as their layouts and batches."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from maialab._support.arrays import Array

_MOST_KEYS = 2**20


class Lookup(NamedTuple):
    """Each combination's value in some `columns`, and each point's `row` among the combinations."""

    columns: dict[str, Array]
    rows: Array


def combinations(columns: Mapping[str, Array], points: int, most: int) -> Lookup:
    """Those of as many columns, taken in order, as make no more than `most` combinations."""
    found = Lookup({}, np.zeros(points, np.intp))
    count = 1
    for name, column in columns.items():
        least = column.min()
        span = int(column.max() - least) + 1
        if span * count > _MOST_KEYS:
            continue
        keys = column.astype(np.intp)
        keys -= int(least)
        if count > 1:
            keys += found.rows * span
        present = np.bincount(keys) > 0
        if len(distinct := np.flatnonzero(present)) > most:
            continue
        known = {other: values[distinct // span] for other, values in found.columns.items()}
        found = Lookup(known | {name: least + distinct % span}, (np.cumsum(present) - 1).take(keys))
        count = len(distinct)
    return found
