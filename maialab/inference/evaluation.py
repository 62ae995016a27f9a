"""One step of a replica under a load: the blocks added up, down the pipeline and under the power limit."""

from collections.abc import Callable, Iterable, Mapping
from functools import reduce
from typing import Literal

import numpy as np

from maialab.arrays import Real, anywhere, maximum, times, total, where
from maialab.inference.footprint import Footprint
from maialab.inference.layout import REASON_CODES
from maialab.inference.replica import Replica
from maialab.inference.tally import Item, Tally
from maialab.inference.work import Load, Transfer

BREAKDOWN: Mapping[str, str] = {
    "weights": "reading weights from HBM",
    "kv": "reading and writing the KV cache and recurrent state",
    "activations": "moving activations to and from HBM",
    "tensor": "matrix arithmetic that memory traffic does not hide",
    "vector": "softmax, norms and widening that memory traffic does not hide",
    "network": "collectives and hops between stages, on the wire",
    "launch": "starting and draining kernels and collectives",
    "host": "the host's scheduling and sampling",
    "pipeline": "waiting for the slowest stage and for other microbatches",
    "power": "slowing down to stay under the TDP",
}

# The group with the most time is the bottleneck, but a throttled step is always limited by power.
BOTTLENECKS: Mapping[str, tuple[str, ...]] = {
    "memory": ("weights", "kv", "activations"),
    "compute": ("tensor", "vector"),
    "network": ("network",),
    "overhead": ("launch", "host"),
    "pipeline": ("pipeline",),
    "power": ("power",),
}

OPERATIONS: Mapping[str, str] = {
    "embedding": "looking up each token's vector",
    "projections": "attention's weight matrices",
    "attention": "scores and weighted sums over the cache, or the recurrent state",
    "ffn": "dense feed-forward networks, routers and shared experts",
    "experts": "routed experts",
    "elementwise": "norms, activations, routing, and writing the new cache entries",
    "head": "scoring the vocabulary",
    "collectives": "everything sent between chips",
}
_PER_UNIT = ("weight_bytes", "kv_bytes", "activation_bytes", "tensor_ops", "useful_ops", "vector_ops")
COUNTS = (*_PER_UNIT, "link_bytes", "kernels", "time")


class Evaluation:
    """A step at some points. Each public method returns a group of results that are computed together."""

    def __init__(self, replica: Replica, load: Load) -> None:
        self._replica = replica
        setting, rates = replica.setting, replica.rates
        values, software, layout = setting.values, setting.software, setting.layout
        tally = self._tally = Tally(replica, load)

        # One microbatch's way through every stage.
        self._trip = tally.over(replica.counts, "time")
        energy = tally.over(replica.counts, "energy")
        self._device, self._hops = self._trip, None
        if replica.pipelined:
            self._hops, slowest_hop = replica.hops(load)
            hops = rates.price(self._hops)
            self._trip = self._trip + hops.time + rates.fixed(self._hops)
            energy = energy + hops.energy
            slowest = maximum(self._fullest("time"), slowest_hop)
            if load.decoding:
                # A request's next token starts when its last has come round and the slowest stage is free.
                self._device = maximum(self._trip, load.microbatches * slowest)
            else:
                self._device = self._trip + (load.microbatches - 1) * slowest
            heat = load.microbatches * (self._fullest("heat") + hops.heat / layout.pp)
        else:
            heat = energy if tally.even else self._fullest("heat")

        self._host = total((software.step_overhead, times(load.batch, software.request_overhead)))
        self._unthrottled = total((self._device, self._host))
        idle = values["power.tdp"] * values["power.idle_share"]
        self._time = maximum(self._unthrottled, rates.coolest(heat))
        self._energy = times(energy, load.microbatches * layout.tp) + self._time * (idle * layout.chips)

        self._footprint = Footprint(replica, load)
        overfull = (self._footprint.bytes > values["hbm.capacity"]) * REASON_CODES["memory"]
        self._reason = where(replica.reason > 0, replica.reason, overfull)
        self._impossible = self._reason > 0

    def _fullest(self, field: Literal["time", "heat"]) -> Real:
        return reduce(maximum, (self._tally.over(stage, field) for stage in self._replica.stages))

    def _if_possible(self, results: dict[str, Real]) -> dict[str, Real]:
        if not anywhere(self._impossible):
            return results
        return {name: where(self._impossible, np.nan, value) for name, value in results.items()}

    def _summed(self, names: Iterable[str], measure: Callable[[Item], dict[str, Real]]) -> dict[str, Real]:
        """Named amounts, summed over everything on a microbatch's way through the model."""
        parts: dict[str, list[Real]] = {name: [] for name in names}
        hops = measure(self._hops).items() if self._hops else ()
        for name, amount in (*self._tally.itemized(self._replica.counts, measure), *hops):
            parts[name].append(amount)
        return {name: total(terms) for name, terms in parts.items()}

    def headline(self) -> dict[str, Real]:
        """Time, energy, and the code of the reason."""
        return self._if_possible({"time": self._time, "energy": self._energy}) | {"reason": self._reason}

    def memory(self) -> dict[str, Real]:
        """The footprint of the fullest chip, wherever the model can be cut."""
        footprint = self._footprint
        results = {
            "weights": footprint.weight_bytes,
            "kv": footprint.kv_bytes,
            "total": footprint.bytes,
            "max_batch": footprint.max_batch(),
        }
        return {name: where(self._replica.uncuttable, np.nan, value) for name, value in results.items()}

    def breakdown(self) -> dict[str, Real]:
        """The times of `BREAKDOWN`."""
        rates = self._replica.rates
        parts = self._summed(BREAKDOWN, lambda item: rates.shares(item) | {"launch": rates.fixed(item)})
        waits = {
            "host": self._host,
            "pipeline": self._device - self._trip,
            "power": self._time - self._unthrottled,
        }
        return self._if_possible(parts | waits)

    def bottleneck(self) -> dict[str, Real]:
        """The position of the bottleneck in `BOTTLENECKS`, counted from 1; 0 where the step is impossible."""
        parts = self.breakdown()
        groups = np.broadcast_arrays(*(total(parts[name] for name in names) for names in BOTTLENECKS.values()))
        largest = where(parts["power"] > 0, len(BOTTLENECKS), np.argmax(groups, axis=0) + 1)
        return {"bottleneck": where(self._impossible, 0, largest)}

    def operations(self) -> dict[str, Real]:
        """The `COUNTS` of each kind in `OPERATIONS`, under keys such as "attention.kv_bytes"."""
        rates = self._replica.rates

        def measure(item: Item) -> dict[str, Real]:
            if isinstance(item, Transfer):
                kind, counts = "collectives", {"link_bytes": item.sent, "kernels": item.launches}
            else:
                kind, counts = item.kind, {name: times(getattr(item, name), item.units) for name in _PER_UNIT}
                counts["kernels"] = item.kernels
            counts["time"] = rates.price(item).time + rates.fixed(item)
            return {f"{kind}.{name}": amount for name, amount in counts.items()}

        sums = self._summed((f"{kind}.{name}" for kind in OPERATIONS for name in COUNTS), measure)
        sums = {key: where(self._replica.uncuttable, np.nan, amount) for key, amount in sums.items()}
        return sums | self._if_possible({key: value for key, value in sums.items() if key.endswith(".time")})
