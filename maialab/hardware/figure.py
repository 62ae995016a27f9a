"""One figure of a machine, with where it came from."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from maialab import units

STATUSES = ("published", "derived", "estimated", "assumed")


@dataclass(frozen=True)
class Source:
    """A document behind a figure. `via` names the reports that carried it, if it was not read first-hand."""

    title: str
    publisher: str = ""
    url: str = ""
    via: str = ""

    def __str__(self) -> str:
        text = f"{self.publisher}, “{self.title}”" if self.publisher else self.title
        return f"{text}, as reported by {self.via}" if self.via else text


@dataclass(frozen=True, eq=False)
class Figure:
    """A value in its base unit, and its provenance.

    Attributes:
        value: A float or an array; for a few keys text, a list of names or a flag.
        unit: The base unit, or "" for a count or a ratio.
        status: `published` by the vendor, `derived` by arithmetic, `estimated` by a third party,
            or `assumed` by whoever wrote the file.
        source: Where it came from.
        low, high: The plausible range of an estimated or assumed figure.
        reason: Why this value and range, or how to read it.
        rests_on: For a derived figure, the estimated and assumed figures that went into it.
        sets: For a published total, the input that is solved to meet it.
        stated: For a published total, the source's own rounded number. `value` is the sum of the parts.
    """

    value: Any
    unit: str
    status: str
    source: Source
    low: float | None = None
    high: float | None = None
    reason: str = ""
    rests_on: tuple[str, ...] = ()
    sets: str = ""
    stated: float | None = None

    @property
    def uncertain(self) -> bool:
        """Whether this is an estimate or an assumption, or follows from one."""
        return self.status in ("estimated", "assumed") or bool(self.rests_on)

    @property
    def standing(self) -> str:
        """The status in words that do not let a computed assumption pass for a fact."""
        return "derived from assumptions" if self.rests_on else self.status

    @property
    def span(self) -> str:
        """The range as text, or "" if there is none."""
        if self.low is None or self.high is None or self.low == self.high:
            return ""
        return " to ".join(replace(self, value=end).text() for end in (self.low, self.high))

    def __str__(self) -> str:
        return self.text(3 if self.uncertain else 5)

    def text(self, digits: int = 3) -> str:
        """The value with its unit, as its source states it."""
        if isinstance(self.value, bool):
            return "yes" if self.value else "no"
        if isinstance(self.value, tuple):
            return ", ".join(self.value)
        if isinstance(self.value, np.ndarray):
            return f"an array of shape {self.value.shape}"
        if isinstance(self.value, str):
            return self.value
        value = self.value if self.stated is None else self.stated
        if not self.unit and value >= 1e9:
            return f"{units.number(value / 1e9, digits)} billion"
        return units.show(value, self.unit, digits)
