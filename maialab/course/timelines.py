"""The chapters' pictures of a run on the simulated chip: its timeline, and where its time and energy went."""

from collections.abc import Mapping

from maialab import units
from maialab.charts.data import Axis, Bars
from maialab.chip import Run
from maialab.chip.simulation.profile import STATES
from maialab.chip.simulation.timeline import timeline

__all__ = ["energy_bars", "stall_bars", "timeline"]

_STATE_COLORS = dict(zip(STATES, ("green", "red", "blue", "orange", "pink", "grey"), strict=True))
_WAITS = {state: f"waiting for {state}" for state in ("data", "space", "control")}
_ENERGY_PARTS = {
    "HBM": ("blue", ("hbm",)),
    "Wires": ("pink", ("die link", "mesh", "line", "network")),
    "SRAM": ("orange", ("csram", "tsram")),
    "Arithmetic": ("green", ("tensor", "vector")),
    "Idle": ("grey", ("idle",)),
}


def stall_bars(run: Run) -> Bars:
    """How each kind of engine spent the time."""
    parts = {state: [100 * shares[state] for shares in run.stalls.values()] for state in STATES}
    return Bars(
        Axis("Share of the time (%)", limits=(0, 118)),
        list(run.stalls),
        {_WAITS.get(state, state): shares for state, shares in parts.items() if max(shares) > 0.3},
        [f"{busy:.0f}% busy" for busy in parts["busy"]],
        {_WAITS.get(state, state): color for state, color in _STATE_COLORS.items()},
    )


def energy_bars(runs: Mapping[str, Run]) -> Bars:
    """Where the energy of some runs went."""
    unit = units.show(max(sum(run.energy.values()) for run in runs.values()), "J").split()[-1]
    size = units.size_of(unit, "J")
    parts = {
        name: [sum(run.energy.get(key, 0.0) for key in keys) / size for run in runs.values()]
        for name, (_, keys) in _ENERGY_PARTS.items()
    }
    labels = [units.show(sum(run.energy.values()), "J") for run in runs.values()]
    return Bars(
        Axis(f"Energy ({unit})"), list(runs), parts, labels, {n: color for n, (color, _) in _ENERGY_PARTS.items()}
    )
