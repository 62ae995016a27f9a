"""A replica under an even load, in closed form.

It has no queue, so it is a limit for the simulator. Prompts come at random, and those that meet share a step.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from maialab import units
from maialab._support.arrays import Array, Real, scalar_cache
from maialab.hardware import Software, System
from maialab.hardware.catalog import completed
from maialab.inference import Step, decode_step, prefill
from maialab.inference.mixed import prefill_stall
from maialab.serving.service import Service
from maialab.serving.shapes import Shape
from maialab.serving.target import Target
from maialab.units import Counts

# Standard deviations of the count of live sessions that their caches must have room for.
_DEVIATIONS = 3
# Without chunks a step has no limit on its prompts, for which this many times their mean stands.
_MANY = 1000


@dataclass(frozen=True)
class Steady:
    """One decoding replica and the prefill chips that feed it. Each field is NaN where the batch is impossible.

    Attributes:
        tpot: Seconds between a request's tokens, with the prefilling of other prompts.
        ttft: Seconds to read a `long` prompt, with no queue.
        chips: Of both kinds. Prefill chips count by the share of their time that this replica takes.
        watts: In all their packages.
    """

    tpot: Array
    ttft: Array
    tokens_per_s: Array
    chips: Array
    watts: Array

    @property
    def tokens_per_s_per_chip(self) -> Array:
        """Output tokens."""
        return self.tokens_per_s / self.chips

    def meets(self, target: Target, slowdown: Real = 1.0) -> Array:
        """Where both times are within a target, if every step takes so many times as long."""
        return (self.tpot * slowdown <= target.tpot) & (self.ttft * slowdown <= target.ttft)

    def on_target(self, target: Target, slowdown: Real = 1.0) -> Array:
        """Output tokens a second for each chip where it `meets` a target, and 0 elsewhere."""
        return np.where(self.meets(target, slowdown), self.tokens_per_s_per_chip / slowdown, 0.0)


def steady(
    service: Service,
    shape: Shape,
    batch: Counts,
    *,
    degrees: Mapping[str, Any] | None = None,
    prefill_degrees: Mapping[str, Any] | None = None,
    system: System | None = None,
    prefill_system: System | None = None,
    software: Software | None = None,
) -> Steady:
    """A service with this many requests always decoding in each replica.

    Where the paused sessions' caches do not fit, none of them is taken to be found, or where a miss is
    cheap, only those of the shorter pauses. A prefill pool grows to hold
    them, if that takes fewer chips.
    The keyword arguments stand in for the service's own, and may hold arrays as `batch` may.

    >>> from maialab.serving import Service, Shape
    >>> service = Service("llama-3.1-8b", "maia300")
    >>> rates = steady(service, Shape.of("chat", service), [1, 64]).tokens_per_s
    >>> bool(rates[1] > 20 * rates[0])
    True
    """
    return steady_by_batch(service, shape, degrees, prefill_degrees, system, prefill_system, software)(batch)


def steady_by_batch(
    service: Service,
    shape: Shape,
    degrees: Mapping[str, Any] | None = None,
    prefill_degrees: Mapping[str, Any] | None = None,
    system: System | None = None,
    prefill_system: System | None = None,
    software: Software | None = None,
) -> Callable[[Counts], Steady]:
    """`steady` for a search in several rounds. It prices only once the steps that do not depend on the batch."""
    options: dict[str, Any] = service.options | {"software": software or service.software}
    decoder = reader = _PoolModel(service, shape, system or service.machine, degrees or service.pool.degrees, options)
    if service.prefill:
        machine = (prefill_system or service.prefill_machine) if service.prefill_system else decoder.machine
        reader = _PoolModel(service, shape, machine, prefill_degrees or service.prefill.degrees, options)

    def at(batch: Counts) -> Steady:
        load = _EvenLoad(service, shape, units.as_count("batch", batch, 1, 2**24), decoder, reader)
        return load.of(shape) if shape.fresh else load.decode_alone()

    return at


@dataclass(frozen=True)
class _PoolModel:
    """One replica's steps, each as seconds and joules above idle along a new last axis, and its memory."""

    service: Service
    shape: Shape
    machine: System
    layout: Mapping[str, Any]
    options: Mapping[str, Any]

    @property
    def width(self) -> Real:
        return self.layout["tp"] * self.layout["pp"]

    @property
    def groups(self) -> Real:
        return self.layout["attention_dp"]

    @property
    def own(self) -> float:
        """The tokens of a running request that it shares with no other."""
        return max(self.shape.context - self.shape.shared, 1.0)

    def _step(self, batch: Real, context: float, **changes: Any) -> Step:
        options = {**self.options, "draft": self.service.speculation, **changes}
        return decode_step(self.service.model, self.machine, batch, round(context), **self.layout, **options)

    def _priced(self, step: Step) -> Array:
        return np.stack(self.service.cost_of(step), axis=-1)

    @cached_property
    def one(self) -> Step:
        """The step of a single request, with only its `own` tokens."""
        return self._step(1, self.own)

    @property
    def room(self) -> Array:
        """For so many such requests, beside each attention group's copy of what they share."""
        return self.one.max_batch - self.groups * self.shape.shared / self.own

    def bytes_of(self, tokens: Real) -> Array:
        """On a chip."""
        return self.one.kv_bytes_per_chip * (tokens / self.own)

    @cached_property
    def empty(self) -> Array:
        return self._priced(self._step(1, 0, memory=math.inf, draft=None))

    def decoding(self, requests: Real) -> Array:
        allowed = requests <= (self.service.max_batch or np.inf)
        if not self.shape.shared:
            step = self._step(requests, self.shape.context)
        else:
            step = self._step(requests, self.shape.context, memory=math.inf)
            allowed = allowed & (requests <= self.room)
        return np.where(np.asarray(allowed)[..., None], self._priced(step), np.nan)

    @cached_property
    def prefilling(self) -> Callable[[Real, Real, float], Array]:
        """From a count of prompts, their tokens, and the tokens behind those."""
        return scalar_cache(self._prefilling)

    def _prefilling(self, count: Real, tokens: Real, behind: float) -> Array:
        service = self.service
        context = np.maximum(np.round(behind - tokens / 2), 0)
        options = {**self.options, "memory": math.inf, "chunk": service.chunk, "draft": service.speculation}
        return self._priced(
            prefill(service.model, self.machine, count, tokens, context=context, **self.layout, **options)
        )

    def side_by_side(self, count: Array, lanes: Real, tokens: Real, behind: float) -> Array:
        """`prefilling` for a mean count. Up to one for each of the `lanes`, they take little longer than the first."""
        count = np.maximum(count, 1.0)
        whole = np.where(count > lanes, np.ceil(count / lanes - 1e-9) * lanes, np.ceil(count - 1e-9))
        first, last = (self.prefilling(each, tokens, behind) for each in (1, whole))
        between = first + (last - first) * ((count - 1) / np.maximum(whole - 1, 1))[..., None]
        return np.where(((count > lanes) & (lanes > 1))[..., None], last * (count / whole)[..., None], between)


class _EvenLoad:
    """A decoding replica with so many requests, and the `reader` of their prompts, which may be the same."""

    def __init__(self, service: Service, shape: Shape, requests: Real, decoder: _PoolModel, reader: _PoolModel) -> None:
        self._service = service
        self._shape = shape
        self._requests = requests
        self._decoder = decoder
        self._reader = reader
        self._step = decoder.decoding(requests)
        self._gain = service.speculation.gain if service.speculation else 1.0

    def of(self, shape: Shape) -> Steady:
        """With a shape's prompts where its idle caches fit, and elsewhere with those that it then has."""
        found = self.with_prompts((self._service.prefill and shape.apart) or shape)
        if shape.missed is None:
            return found
        found, fits = self.with_paused_caches(found, shape)
        missed = self.of(shape.missed)
        if self._service.prefill:
            fits = ~(missed.chips < found.chips)
        return Steady(**{name: np.where(fits, value, getattr(missed, name)) for name, value in vars(found).items()})

    def decode_alone(self) -> Steady:
        """If the requests never end."""
        seconds, joules = np.moveaxis(self._step, -1, 0)
        chips = self._decoder.width + 0 * seconds
        watts = joules / seconds + self._decoder.machine.idle_power * chips
        return Steady(seconds / self._gain, 0 * seconds, self._requests * self._gain / seconds, chips, watts)

    def with_prompts(self, shape: Shape) -> Steady:
        """If each request brings a prompt of this shape."""
        decoder = self._decoder
        reader = self._reader
        step = self._step
        chunk = self._service.chunk or np.inf
        stages = reader.layout["pp"]
        piece = max(round(shape.fresh / max(np.ceil(shape.fresh / chunk), 1)), 1)
        pieces = np.asarray(self._requests * self._gain * shape.fresh / (shape.output * piece))
        longest = np.maximum(np.round(np.minimum(shape.long, chunk * stages)), 1)
        alone = reader.prefilling(1, longest, shape.behind)[..., 0]
        waiting: Real = 0.0
        lanes = stages * reader.groups
        most = lanes * max((self._service.chunk or piece) // piece, 1)
        if reader is not decoder:
            cost = reader.prefilling(most, piece, shape.behind) * (pieces / most)[..., None]
            sending, receiving, waiting = self._handoff
            seconds = np.where(receiving <= 1, step[..., 0], np.nan)
            readers = reader.width * np.maximum(cost[..., 0] / seconds, sending)
        else:
            slots = most if self._service.chunk else np.maximum(most, pieces) * _MANY
            # Each place for a piece is taken at random, and a step is mixed unless they are all free.
            mixed = -np.expm1(slots * np.log1p(-np.minimum(pieces / np.maximum(slots, pieces), 1 - 1e-12)))
            reading = reader.side_by_side(pieces / np.maximum(mixed, 1e-300), lanes, piece, shape.behind)
            cost = prefill_stall(reading, decoder.empty) * mixed[..., None]
            seconds = np.where(pieces * piece <= lanes * chunk, step[..., 0] + cost[..., 0], np.nan)
            readers = 0 * seconds
            alone = step[..., 0] + prefill_stall(alone, decoder.empty[..., 0])
        idle = decoder.machine.idle_power * decoder.width + reader.machine.idle_power * readers
        return Steady(
            tpot=seconds / self._gain + waiting / shape.output,
            ttft=alone * shape.long / longest + 0 * seconds,
            tokens_per_s=self._requests * self._gain / seconds,
            chips=decoder.width + readers,
            watts=(step[..., 1] + cost[..., 1]) / seconds + idle,
        )

    @cached_property
    def _handoff(self) -> tuple[Array, Array, Array]:
        """The replicas' worth of links that sending the caches and receiving them take, and the seconds for one."""
        decoder = self._decoder
        reader = self._reader
        channel = self._service.channel(decoder.machine, reader.machine)
        tokens = max(self._shape.prompt - self._shape.shared, 0.0)
        received = decoder.bytes_of(tokens) / channel.bandwidth
        sent = np.maximum(reader.bytes_of(tokens) / channel.bandwidth, received)
        arrivals = self._requests * self._gain / self._step[..., 0] / self._shape.output
        return arrivals * sent / reader.groups, arrivals * received / decoder.groups, sent + channel.latency

    def with_paused_caches(self, found: Steady, shape: Shape) -> tuple[Steady, Array]:
        """A load with the chips and the time that keeping its idle caches takes, and where a replica has room."""
        service = self._service
        reader = self._reader
        arrivals = found.tokens_per_s / shape.output
        # By Little's law, the paused caches amount to this many of a running request's size.
        paused = arrivals * shape.kept / reader.own
        running = self._requests * (service.prefill is None)
        # A prefill pool, or a host, keeps its copy while the request decodes too.
        copies = paused + self._requests * shape.outlasting
        replicas = (copies if service.prefill else paused + running) / _with_margin(reader.room)
        if service.pause != "keep":
            values = completed(reader.machine)
            size = reader.bytes_of(reader.own) / reader.groups
            room = values["host.memory"] / size
            stored = copies / _with_margin(room)
            if service.pause == "fabric":
                helping = self._decoder.width / reader.width * (reader is not self._decoder)
                stored = (copies + _DEVIATIONS * np.sqrt(copies)) / room - helping
            readers = (found.chips - self._decoder.width) / reader.width if service.prefill else 1.0
            evicted = np.clip(1 - (readers * reader.room - running) / np.maximum(copies - running, 1e-9), 0, 1)
            fetch = reader.bytes_of(max(shape.prompt - shape.fresh - shape.shared, 0.0)) / values["host.bandwidth"]
            write = reader.bytes_of(shape.fresh + shape.output) / values["host.bandwidth"]
            moving = arrivals * np.maximum(evicted * fetch, write) / reader.groups
            replicas = np.maximum(np.minimum(replicas, stored), moving)
            found = replace(found, ttft=found.ttft + fetch * (evicted > 0))
        if service.prefill:
            chips = np.maximum(found.chips, self._decoder.width + replicas * reader.width)
            found = replace(found, chips=chips, watts=found.watts + reader.machine.idle_power * (chips - found.chips))
        return found, replicas <= 1


def _with_margin(room: Array) -> Array:
    """The mean sessions that a replica with room for so many can keep.

    Once caches are evicted, prefilling them again evicts more. So there must be room for a bad minute too.
    """
    return np.maximum((np.sqrt(np.maximum(room, 0) + _DEVIATIONS**2 / 4) - _DEVIATIONS / 2) ** 2, 1e-9)
