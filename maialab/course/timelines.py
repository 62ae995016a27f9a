"""Charts of a run on the simulated chip."""

from collections.abc import Iterable, Mapping

from maialab import names, units
from maialab.chip import Run
from maialab.chip.profile import STATES
from maialab.course.charts import Axis, Bars, Timeline

ENGINE_COLORS = {
    "load": "blue",
    "receive": "pink",
    "tensor": "green",
    "vector": "orange",
    "store": "sky",
    "send": "pink",
}
_STATE_COLORS = dict(zip(STATES, ("green", "red", "blue", "orange", "pink", "grey"), strict=True))
_WAITS = {state: f"waiting for {state}" for state in ("data", "space", "control")}
_ENERGY_PARTS = {
    "HBM": ("blue", ("hbm",)),
    "Wires": ("pink", ("die link", "mesh", "line", "network")),
    "SRAM": ("orange", ("csram", "tsram")),
    "Arithmetic": ("green", ("tensor", "vector")),
    "Idle": ("grey", ("idle",)),
}
# Spans that are closer than this share of the axis are drawn as one, if a lane has more than can be told apart.
_FINEST = 1 / 400


def timeline(run: Run, places: Iterable[str] | None = None, *, until: float | None = None) -> Timeline:
    """A lane for each engine of some places, such as "cluster 0" and "tile 0.3".

    By default it shows the network, and the first cluster and tile that do anything. `until` ends the axis, in
    seconds.
    """
    used = list(dict.fromkeys(queue.place for queue in run.queues))
    if places is None:
        chosen = [place.name for place in {place.level: place for place in reversed(used)}.values()]
    else:
        typed = [places] if isinstance(places, str) else places
        known = [place.name for place in used]
        chosen = [name if name in known else names.choose("place", name, known) for name in typed]
    end = until or run.time or 1e-9
    unit = units.show(end, "s").split()[-1]
    size = units.size_of(unit, "s")
    lanes: dict[str, list[tuple[float, float, str]]] = {}
    for queue, spans in run.queues.items():
        shown = [span for span in spans if span.end > span.start < end]
        if queue.place.name not in chosen or not shown:
            continue
        lane = lanes[queue.name if run.chips > 1 else queue.name.replace("chip", "network")] = []
        for _, start, stop, _ in shown:
            if len(shown) > 150 and lane and start - lane[-1][1] * size < end * _FINEST:
                start = lane.pop()[0] * size
            lane.append((start / size, min(stop, end) / size, queue.engine))
    return Timeline(Axis(f"Time ({unit})", limits=(0, end / size)), lanes, ENGINE_COLORS)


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
