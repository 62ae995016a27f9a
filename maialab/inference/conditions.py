"""What every result that rests on steps must say about them: the profile, the execution and the formats."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from fnmatch import fnmatch
from typing import Any

from maialab._support.files import NameOrPath
from maialab.hardware import System
from maialab.inference.formats import Formats
from maialab.inference.result import Step
from maialab.inference.step import decode_step
from maialab.workloads import Model

# The figures that no step reads, but that these models do, as shell patterns.
HOST = ("host.memory", "host.bandwidth", "host.latency")
COST = (
    *("price.*", "hall.*", "host.power", "energy.switch", "energy.optics", "energy.adapter"),
    *("rack.*_share", "rack.*_efficiency", "rack.remainder_drawn"),
)
SPARES = ("rack.tray_chips", "rack.time_to_failure", "rack.*_time")


@dataclass(frozen=True)
class Conditions:
    """How the steps behind a result were run.

    Attributes:
        software: The name of the profile.
        notes: A sentence for each overridden figure that does not change the result.

    >>> print(Conditions.of(decode_step("llama-3.1-8b", "maia300", 1, 0)).how)
    typical software, scheduled ahead
    """

    software: str
    execution: str
    formats: Formats
    notes: tuple[str, ...] = ()

    @classmethod
    def of(cls, step: Step, uses: Iterable[str] = ()) -> "Conditions":
        """Those of a step, in a result that also `uses` the figures that match some patterns."""
        notes = tuple(
            note for key, note in step.unused_overrides.items() if not any(fnmatch(key, pattern) for pattern in uses)
        )
        return cls(step.software, step.execution, step.formats, notes)

    @classmethod
    def of_any_layout(
        cls,
        model: Model | NameOrPath,
        system: System | NameOrPath,
        options: Mapping[str, Any],
        uses: Iterable[str] = (),
    ) -> "Conditions":
        """Those of all the steps with some `options` of `decode_step`."""
        # A step on two chips reads every figure that any other does.
        return cls.of(decode_step(model, system, 1, 0, tp=2, **options), uses)

    @property
    def how(self) -> str:
        """The profile and the execution, for a heading."""
        return f"{self.software} software, {self.execution}"

    def to_dict(self) -> dict[str, Any]:
        """For JSON. The `notes` belong with a result's others."""
        return {"software": self.software, "execution": self.execution, "formats": self.formats.to_dict()}

    def __str__(self) -> str:
        return f"{self.how}; {self.formats}"
