"""The counts that a step is made of, and the setting that they are counted in."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from maialab.arrays import Real, is_exactly, minimum, round_up, share, times
from maialab.fabric import Links, Placement
from maialab.fabric.collectives import Cost
from maialab.fabric.network import Network
from maialab.hardware import Software
from maialab.inference.layout import Layout
from maialab.inference.precision import Datapath, Precision
from maialab.inference.routing import Routing
from maialab.workloads import Model


@dataclass(frozen=True)
class Setting:
    """Everything about a step but its load. `values` are the system's figures and the degrees."""

    model: Model
    values: Mapping[str, Any]
    software: Software
    precision: Precision
    routing: Routing
    layout: Layout
    placement: Placement | None = None

    @cached_property
    def has_arrays(self) -> bool:
        """Whether it differs from point to point."""
        return np.ndarray in map(type, self.values.values())

    @cached_property
    def links(self) -> Links:
        """A chip's links, as fast as this software drives them."""
        return Links.of(self.values, self.software.bulk_latency)

    @cached_property
    def network(self) -> Network:
        """What collectives cost on those links."""
        return Network(self.links, self.placement)


class Load:
    """One microbatch, as the fullest group of chips sees it.

    Attributes:
        batch, cached, new: The replica's requests, and each one's tokens already cached and now added.
        microbatches: Parts that the batch passes down the pipeline in.
        requests, tokens: In the fullest attention group of the largest microbatch.
        rows: Those tokens, padded to the tensor unit's shape.
        stage_tokens: In that whole microbatch; they all meet at the experts.
        busy: Share of the attention groups that have a request.
        fill, stage_fill: The mean group's and the mean microbatch's requests, relative to the fullest one's.
    """

    def __init__(self, setting: Setting, batch: Real, cached: Real, new: Real, *, decoding: bool) -> None:
        stages, groups = setting.layout.pp, setting.layout.attention_dp
        self.batch, self.cached, self.new, self.decoding = batch, cached, new, decoding
        self.microbatches = 1.0 if is_exactly(stages, 1) else minimum(stages, batch)
        largest = share(batch, self.microbatches)
        self.requests = share(largest, groups)
        self.tokens = times(self.requests, new)
        self.stage_tokens = times(largest, new)
        self.rows = round_up(self.tokens, setting.values["tensor.rows"])
        self.stage_fill = 1.0 if is_exactly(stages, 1) else batch / (self.microbatches * largest)
        self.busy: Real = 1.0
        self.fill = self.stage_fill
        if not is_exactly(groups, 1):
            self.busy = minimum(batch / (self.microbatches * groups), 1.0)
            self.fill = batch / (self.microbatches * groups * self.requests)


@dataclass(slots=True)
class Work:
    """What the fullest chip does in one kind of operation: the counts for one unit, and how many units.

    Attributes:
        weight_bytes, kv_bytes, activation_bytes: Bytes that cross the HBM interface.
        tensor_ops: Operations that the tensor unit is busy for, padding included.
        useful_ops: Those without the padding.
        kernels: Kernels started, for all the units together.
        latency: Any further fixed time.
        busy, fill: The mean chip's weight bytes, and its other counts, relative to these.
    """

    kind: str
    units: Real = 1.0
    weight_bytes: Real = 0.0
    kv_bytes: Real = 0.0
    activation_bytes: Real = 0.0
    tensor_ops: Real = 0.0
    useful_ops: Real = 0.0
    vector_ops: Real = 0.0
    datapath: Datapath | None = None
    kernels: float = 0.0
    latency: Real = 0.0
    busy: Real = 1.0
    fill: Real = 1.0


@dataclass(slots=True)
class Transfer:
    """Collectives, as the fullest chip sees them.

    Attributes:
        time: Seconds on the wire.
        sent: Bytes that the chip sends.
        launches: Collectives started.
        fill: The mean chip's bytes, relative to these.
    """

    time: Real
    sent: Real
    launches: Real
    fill: Real = 1.0


def transfers(cost: Cost, size: Real, load: Load) -> list[Transfer]:
    """The transfer for one collective of `size` bytes; none if its group is a single chip."""
    if is_exactly(cost.launches, 0):
        return []
    return [Transfer(cost.time(size), size * cost.sent, cost.launches, load.fill)]
