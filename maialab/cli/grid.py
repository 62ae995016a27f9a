"""A sweep's options as a grid of points, and its results as columns."""

import math
from collections.abc import Sized
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

import maialab
from maialab import files, units
from maialab.arrays import Array
from maialab.cli.options import StepOptions, figure_value
from maialab.cli.ranges import MAX_ROWS, values_of
from maialab.errors import InputError
from maialab.evidence.uncertainty import FIELDS, uncertainty
from maialab.formats import get_format
from maialab.hardware.schema import KEYS
from maialab.inference import Step
from maialab.workloads.layout import DEGREES

_NAMED = ("model", "system", "weights", "activations", "kv", "software")


@dataclass(frozen=True)
class Grid:
    """Every combination of some named choices and some numeric axes.

    Attributes:
        choices: Loaded models, systems, formats and profiles, by option.
        axes: Counts by option, and hardware figures by key.
        options: The options that are the same everywhere.
        fixed: The overrides that are not numbers.
    """

    choices: dict[str, list[Any]]
    axes: dict[str, Array]
    options: StepOptions
    fixed: dict[str, object]
    files: list[Path]

    @classmethod
    def of(cls, options: StepOptions, context: str) -> "Grid":
        """The grid that some options describe."""
        loaders = (
            maialab.load_model,
            maialab.load_system,
            get_format,
            get_format,
            get_format,
            maialab.load_software,
        )
        typed = {name: _names(getattr(options, name)) for name in _NAMED}
        choices: dict[str, list[Any]] = {
            name: [None if text is None else load(text) for text in typed[name]]
            for name, load in zip(_NAMED, loaders, strict=True)
        }
        axes, fixed = {}, {}
        counts = {"batch": options.batch, "context": context} | {name: getattr(options, name) for name in DEGREES}
        for name, text in counts.items():
            with files.naming(name):
                axes[name] = values_of(text, units.parse_count)
        for key, text in options.changes().items():
            with files.naming(key):
                if KEYS[key].numeric:
                    whole = KEYS[key].kind == "count"
                    axes[key] = values_of(
                        text, units.parse_count if whole else partial(units.parse, unit=KEYS[key].unit)
                    )
                else:
                    fixed[key] = figure_value(key, text)
        read = [path for loaded in (*choices["model"], *choices["system"]) for path in loaded.files]
        grid = cls(choices, axes, options, fixed, read + [p for p in map(files.existing, typed["software"]) if p])
        if (rows := math.prod(grid.lengths.values())) > MAX_ROWS:
            raise InputError(
                f"This sweep has {rows:,} rows, and the limit is {MAX_ROWS:,}. From Python it is far higher."
            )
        return grid

    @property
    def lengths(self) -> dict[str, int]:
        """The values along each dimension. Rows run through the last one fastest."""
        dimensions: dict[str, Sized] = {**self.choices, **self.axes}
        return {name: len(values) for name, values in dimensions.items()}

    def evaluate(self, draws: str | None = None) -> dict[str, Array]:
        """A column for each input and result, with a row for each point. With `draws`, intervals too."""
        mesh = dict(zip(self.axes, np.meshgrid(*self.axes.values(), indexing="ij", sparse=True), strict=True))
        figures = {key: values for key, values in mesh.items() if key in KEYS}
        counts = {name: values for name, values in mesh.items() if name not in KEYS}
        parts = []
        for combination in product(*self.choices.values()):
            chosen = dict(zip(self.choices, combination, strict=True))
            chosen["system"] = chosen["system"].replace(self.fixed | figures)
            arguments: dict[str, Any] = self.options.keywords() | chosen | counts
            step = maialab.decode_step(**arguments)
            columns: dict[str, Any] = {name: value.name if value else "default" for name, value in chosen.items()}
            columns |= {name: values.astype(np.int64) for name, values in counts.items()} | figures
            columns |= {name: getattr(step, name) for name in Step.FIELDS}
            columns |= {f"breakdown.{name}": seconds for name, seconds in step.breakdown.items()}
            if draws is not None:
                doubt = uncertainty(step, draws=draws)
                columns |= {f"{name}.{end}": x for name in FIELDS for end, x in doubt.interval(name)._asdict().items()}
            parts.append({name: np.broadcast_to(values, step.shape).ravel() for name, values in columns.items()})
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _names(text: str | None) -> list[str | None]:
    """A comma-separated list, unless the whole of it is one path."""
    if text is None or files.existing(text):
        return [text]
    return [name.strip() for name in text.split(",")]
