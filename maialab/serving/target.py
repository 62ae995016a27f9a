"""A latency target, which the field also calls a service-level objective (SLO)."""

from dataclasses import dataclass

from maialab import units

# Seconds that stand for no limit.
UNLIMITED = 1e9


@dataclass(frozen=True)
class Target:
    """The longest time to the first token, and the longest mean time per later token, that a user accepts.

    >>> Target(ttft="500 ms", tpot="20 ms").tpot
    0.02
    """

    ttft: float = 2.0
    tpot: float = 0.03

    def __post_init__(self) -> None:
        for name in ("ttft", "tpot"):
            object.__setattr__(self, name, units.as_quantity(name, getattr(self, name), "s", 1e-9, UNLIMITED))

    def __str__(self) -> str:
        return f"{units.show(self.ttft, 's')} to the first token and {units.show(self.tpot, 's')} per token"
