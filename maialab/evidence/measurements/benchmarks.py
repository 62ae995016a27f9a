"""What was run in a measurement, and what the model says that it takes.

Rows that share a set-up differ only in counts, so one call on arrays predicts them all.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, NamedTuple, TypeAlias

import numpy as np

from maialab._support.arrays import Array, Real
from maialab.formats import Format
from maialab.hardware import Software, System
from maialab.inference import kernels, request_times
from maialab.workloads import Model
from maialab.workloads.precision import PartFormats, weights_name

Counts: TypeAlias = Mapping[str, Array]


class Prediction(NamedTuple):
    """Seconds by metric; the reason why each row is impossible, if it is; and its regime in a metric."""

    times: Mapping[str, Real]
    reason: Callable[[], Array]
    regime: Callable[[str], Array]


@dataclass(frozen=True)
class Benchmark:
    """The part of a measurement that is not a count."""

    kind: ClassVar[str]
    system: System

    @property
    def labels(self) -> dict[str, str]:
        """What rows can be grouped by."""
        return {"kind": self.kind, "chip": self.system.name, "vendor": self.system.vendor}

    def predict(self, software: Software, counts: Counts) -> Prediction:
        """The model's times for the rows with these counts."""
        raise NotImplementedError


@dataclass(frozen=True)
class ServingBenchmark(Benchmark):
    """A whole model under a benchmark client. Its metrics are `tpot`, `latency`, `ttft`, and the bare `step`."""

    kind = "serving"
    model: Model
    mode: str
    weights: PartFormats
    kv: Format

    @property
    def labels(self) -> dict[str, str]:
        weights = weights_name(self.weights) or str(self.model.checkpoint)
        own = {"model": self.model.name, "family": self.model.family, "mode": self.mode}
        return super().labels | own | {"weights": weights, "kv": self.kv.name}

    def predict(self, software: Software, counts: Counts) -> Prediction:
        # A run that was measured did fit, whatever share of the memory its engine took. Only the hardware rules it out.
        times_under = partial(
            request_times, self.model, self.system, mode=self.mode, weights=self.weights, kv=self.kv, **counts
        )
        run = times_under(software=software, memory=math.inf)

        def regime(metric: str) -> Array:
            """The phase that takes most of the time, and what limits that phase."""
            decoding = {"tpot": 1.0, "latency": counts["output_tokens"] - 1, "ttft": 0.0}[metric] * run.decode.time
            in_decode = 2 * decoding >= getattr(run, metric)
            return np.where(in_decode, "decode, " + run.decode.bottleneck, "prefill, " + run.prefill.bottleneck)

        times = {"tpot": run.tpot, "latency": run.latency, "ttft": run.ttft, "step": run.decode.time}
        return Prediction(times, lambda: times_under(software="ideal").reason, regime)


def _alone(kernel: kernels.KernelTime) -> Prediction:
    return Prediction(
        {"time": kernel.time}, lambda: np.where(np.isnan(kernel.time), "fabric", ""), lambda _: kernel.bottleneck
    )


@dataclass(frozen=True)
class GemmBenchmark(Benchmark):
    """[m, k] activations by [n, k] weights."""

    kind = "gemm"
    format: Format
    n: int
    k: int

    @property
    def labels(self) -> dict[str, str]:
        return super().labels | {"format": self.format.name, "n": str(self.n), "k": str(self.k)}

    def predict(self, software: Software, counts: Counts) -> Prediction:
        return _alone(kernels.gemm_time(self.system, software, self.format, counts["m"], self.n, self.k))


@dataclass(frozen=True)
class AttentionBenchmark(Benchmark):
    """One layer's attention, for one new token of each request."""

    kind = "attention"
    kv: Format
    heads: int
    kv_heads: int
    size: int

    @property
    def labels(self) -> dict[str, str]:
        return super().labels | {"format": self.kv.name, "q_heads": str(self.heads), "kv_heads": str(self.kv_heads)}

    def predict(self, software: Software, counts: Counts) -> Prediction:
        load = (counts["batch"], counts["context"])
        shape = (self.heads, self.kv_heads, self.size)
        return _alone(kernels.attention_time(self.system, software, self.kv, *load, *shape))


@dataclass(frozen=True)
class CollectiveBenchmark(Benchmark):
    """One collective among some chips."""

    kind = "collective"
    op: str

    @property
    def labels(self) -> dict[str, str]:
        return super().labels | {"op": self.op}

    def predict(self, software: Software, counts: Counts) -> Prediction:
        return _alone(kernels.collective_time(self.system, software, self.op, counts["n_chips"], counts["bytes"]))
