"""What users and operators saw in one run."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from maialab import names, units
from maialab.arrays import Array, plain
from maialab.hardware import load_software
from maialab.serving.service import Service
from maialab.serving.traffic import Traffic
from maialab.tables import Table, data_frame
from maialab.workloads import load_model

TIMES: Mapping[str, str] = {
    "ttft": "Time to first token",
    "tpot": "Time per later token",
    "latency": "Whole request",
    "task": "Whole session",
}
PERCENTILES = (50, 90, 99)
# Overload is a wait that grows by more than this for each second that passes.
_GROWTH = 0.05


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
            object.__setattr__(self, name, units.as_quantity(name, getattr(self, name), "s", 1e-9, 1e9))

    def __str__(self) -> str:
        return f"{units.show(self.ttft, 's')} to the first token and {units.show(self.tpot, 's')} per token"


class Occupancy(NamedTuple):
    """Samples at even times: requests in a batch and out of one, and shares of the room for caches."""

    time: Array
    running: Array
    waiting: Array
    held: Array
    cached: Array


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """Times are in seconds. Columns have an entry for each request of the `traffic`, and NaN for a rejected one.

    Attributes:
        arrival, first, finish: When each came, had its first token, and ended.
        waited, hit, preemptions: Its time in queues, its prompt tokens found in a cache, and how often it lost its own.
        refusal: Its position in `reasons`; 0 if it was served.
        duration: From the first arrival until the last end. Rates are over this, unless they say otherwise.
        energy: Joules in the accelerator packages of all pools, idle ones included.
        steps, made, read: The replicas' own counts of steps, output tokens, and prompt tokens read or read again.
        busy: The share of the time that each replica was in a step, a service's decoding ones first.
    """

    services: tuple[Service, ...]
    traffic: Traffic
    arrival: Array
    first: Array
    finish: Array
    waited: Array
    hit: Array
    preemptions: Array
    refusal: Array
    reasons: tuple[str, ...]
    duration: float
    energy: float
    steps: int
    made: int
    read: int
    busy: tuple[float, ...]
    occupancy: Occupancy

    @cached_property
    def served(self) -> Array:
        """Which requests were."""
        return np.isfinite(self.finish)

    @property
    def completed(self) -> int:
        """Requests that were served."""
        return int(self.served.sum())

    @property
    def rejected(self) -> int:
        """Requests that could never be."""
        return int(np.count_nonzero(self.refusal))

    @property
    def rejections(self) -> dict[str, int]:
        """How many were rejected, by reason."""
        return dict(list(zip(self.reasons, np.bincount(self.refusal).tolist(), strict=False))[1:])

    @property
    def output_tokens(self) -> int:
        """Of the completed requests."""
        return int(self.traffic.output[self.served].sum())

    @property
    def ttft(self) -> Array:
        """Each request's time to its first token."""
        return self.first - self.arrival

    @property
    def tpot(self) -> Array:
        """Each request's mean time per later token; NaN if it has none."""
        return (self.finish - self.first) / np.where(self.traffic.output > 1, self.traffic.output - 1, np.nan)

    @property
    def latency(self) -> Array:
        """Each request's whole time."""
        return self.finish - self.arrival

    @cached_property
    def task(self) -> Array:
        """Each session's time from its first arrival to its last end, pauses included; NaN if a turn was rejected."""
        sessions = self.traffic.session
        own = np.where(sessions < 0, sessions.max() + np.cumsum(sessions < 0), sessions)
        starts, ends = np.full(own.max() + 1, np.inf), np.zeros(own.max() + 1)
        np.minimum.at(starts, own, self.arrival)
        np.maximum.at(ends, own, np.nan_to_num(self.finish, nan=np.inf))
        return np.where(np.isfinite(ends), ends - starts, np.nan)

    def percentile(self, time: str, rank: float) -> float:
        """A percentile of one of `TIMES`; NaN if no request has that time."""
        values = getattr(self, names.choose("time", time, TIMES))
        known, rank = values[np.isfinite(values)], units.as_quantity("rank", rank, "", 0, 100)
        return float(np.percentile(known, rank)) if known.size else math.nan

    @property
    def chips(self) -> int:
        """In all pools."""
        return sum(service.chips for service in self.services)

    @property
    def tokens_per_s(self) -> float:
        """Output tokens. Prompt tokens never count."""
        return _over(self.output_tokens, self.duration)

    @property
    def sustained(self) -> float:
        """The same, without the start and the tail: over the time in which the second half of the sessions start.

        With under 20 sessions, or if those all start at once, it is `tokens_per_s`.
        """
        return self._sustained(self.served)

    def _sustained(self, counted: Array) -> float:
        starts = self.arrival[self.traffic.starts]
        first, finish, tokens = (column[counted] for column in (self.first, self.finish, self.traffic.output))
        if len(starts) < 20 or (end := starts.max()) == (middle := np.median(starts)):
            return _over(tokens.sum(), self.duration)
        before, after = (((time - first) / (finish - first).clip(1e-12)).clip(0, 1) @ tokens for time in (middle, end))
        return float((after - before) / (end - middle))

    @property
    def tokens_per_s_per_mw(self) -> float:
        """The `sustained` rate, per megawatt of rack power provisioned for the chips of all pools."""
        return self.sustained * 1e6 / sum(s.chips * s.machine["rack.power_per_chip"] for s in self.services)

    @property
    def energy_per_token(self) -> float:
        """Joules in the packages for each output token, its prompt's share included."""
        return _over(self.energy, self.output_tokens)

    @property
    def hit_rate(self) -> float:
        """The share of the prompt tokens that were found in a cache."""
        return _over(self.hit.sum(dtype=float), self.traffic.prompt[self.served].sum())

    def meets(self, target: Target) -> Array:
        """Which requests were served within a target."""
        return (self.ttft <= target.ttft) & ~(self.tpot > target.tpot)

    def attainment(self, target: Target) -> float:
        """Their share of all the requests."""
        return float(self.meets(target).mean())

    def goodput(self, target: Target) -> float:
        """Their part of the `sustained` output tokens per second."""
        return self._sustained(self.meets(target))

    @cached_property
    def overload(self) -> float:
        """Seconds by which the wait in the queue grew for each second of arrivals; 0 unless it kept growing.

        The requests are cut into quarters by arrival, up to the start of the last session, and the median wait must
        rise from each to the next, to more than a request takes to serve. A closed loop cannot be overloaded.
        """
        counted = np.flatnonzero(self.served & (self.arrival <= self.arrival[self.traffic.starts].max()))
        if self.traffic.users or len(counted) < 20:
            return 0.0
        quarters = np.array_split(counted[np.argsort(self.arrival[counted], kind="stable")], 4)
        times, waits = (np.array([np.median(column[q]) for q in quarters]) for column in (self.arrival, self.waited))
        rising = waits[3] > waits[2] > waits[1] >= waits[0] and times[3] > times[1]
        if not rising or waits[3] < 3 * np.median((self.ttft - self.waited)[counted].clip(0)):
            return 0.0
        growth = float((waits[3] - waits[1]) / (times[3] - times[1]))
        return growth if growth > _GROWTH else 0.0

    @property
    def overloaded(self) -> bool:
        """Whether requests came faster than they could be served."""
        return self.overload > 0

    def keeps_up(self, target: Target, share: float) -> bool:
        """Whether this share of the requests was on target, with no overload."""
        return self.attainment(target) >= share and not self.overloaded

    @property
    def notes(self) -> list[str]:
        """What a reader of the results should know."""
        notes = [f"Rejected {units.count(count, 'request')}: {reason}." for reason, count in self.rejections.items()]
        if self.overloaded:
            notes.append(
                f"Overloaded: the wait in the queue grows by {units.show(self.overload, 's', 2)} for every second of "
                "traffic, so the percentiles only reflect the length of the run. Add replicas, or lower the rate."
            )
        starting, lasting = np.ptp(self.arrival[self.traffic.starts]), self.percentile("task", 90)
        if not self.overloaded and len(self.traffic.starts) >= 20 and 0 < starting < 3 * lasting:
            notes.append(
                f"Short run: sessions started for {units.show(starting, 's', 2)}, and one in ten lasts over "
                f"{units.show(lasting, 's', 2)}. The service may not have filled, so longer traffic may fare worse."
            )
        if len(self.services) == 1:
            model, lengths = (
                load_model(self.services[0].model),
                (self.traffic.prompt + self.traffic.output)[self.served],
            )
            if len(self.traffic.models) > 1:
                notes.append(
                    f"The traffic names {len(self.traffic.models):,} models, and {model.name} serves them all."
                )
            if model.max_context and (long := int((lengths > model.max_context).sum())):
                notes.append(
                    f"Served {units.count(long, 'request')} beyond the model's declared {model.max_context:,} tokens."
                )
        return [*notes, *self.traffic.notes]

    def table(self) -> Table:
        """The percentiles as text."""
        shown = [time for time in TIMES if time != "task" or self.traffic.following.max() >= 0]
        rows = [[TIMES[time], *(units.show(self.percentile(time, p), "s") for p in PERCENTILES)] for time in shown]
        return Table(["", "Median", "90%", "99%"], rows)

    def to_pandas(self) -> Any:
        """A row for each request, with its `refusal` in words."""
        columns = {name: getattr(self.traffic, name) for name in ("prompt", "output")}
        columns |= {
            name: getattr(self, name) for name in ("arrival", "first", "finish", "waited", "hit", "preemptions")
        }
        return data_frame(columns | {"refusal": np.array(self.reasons)[self.refusal]})

    def to_dict(self, target: Target | None = None) -> dict[str, Any]:
        """The results for JSON, in base units, with None for NaN."""
        target, service = target or Target(), self.services[0]
        counts = (
            "completed",
            "rejected",
            "output_tokens",
            "duration",
            "chips",
            "tokens_per_s",
            "sustained",
            "tokens_per_s_per_mw",
        )
        return {
            "model": load_model(service.model).name,
            "system": service.machine.name,
            "software": load_software(service.software).name,
            "requests": len(self.traffic),
            **{
                name: plain(getattr(self, name))
                for name in (*counts, "energy", "energy_per_token", "hit_rate", "overloaded")
            },
            "input_tokens": int(self.traffic.prompt[self.served].sum()),
            "preemptions": int(self.preemptions.sum()),
            "rejections": self.rejections,
            **{time: {f"p{p}": plain(self.percentile(time, p)) for p in PERCENTILES} for time in TIMES},
            "target": vars(target),
            "attainment": self.attainment(target),
            "goodput": plain(self.goodput(target)),
            "busy": list(self.busy),
            "occupancy": {
                name: plain(column[:: max(len(column) // 100, 1)]) for name, column in self.occupancy._asdict().items()
            },
            "notes": self.notes,
        }

    def __repr__(self) -> str:
        counts = f"{self.completed:,} completed and {self.rejected:,} rejected in {units.show(self.duration, 's')}"
        heading = f"{counts}: {units.number(self.tokens_per_s)} tokens/s"
        return "\n".join([heading, repr(self.table()), *map(names.printable, self.notes)])


def _over(amount: float, per: float) -> float:
    return float(amount / per) if per else math.nan
