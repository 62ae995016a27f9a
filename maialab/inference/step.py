"""`decode_step` and `prefill`: check the arguments, then evaluate the model on them."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import TypeAlias

import numpy as np

from maialab.arrays import Array, common_shape
from maialab.errors import InputError, quoted
from maialab.fabric import Placement
from maialab.files import naming
from maialab.formats import Format, get_format
from maialab.hardware import Software, System, load_software, load_system
from maialab.inference.batching import Inputs, in_pieces
from maialab.inference.evaluation import Evaluation
from maialab.inference.layout import DEGREES, Layout
from maialab.inference.precision import Precision
from maialab.inference.replica import Replica
from maialab.inference.result import Measure, Step
from maialab.inference.routing import Routing
from maialab.inference.speculation import Speculation, as_speculation
from maialab.inference.work import Load, Setting
from maialab.units import as_count
from maialab.workloads import Model, load_model
from maialab.workloads.model import MAX_TOKENS

MAX_POINTS = 100_000_000
MAX_BATCH = 1e9
MAX_DEGREE = 2**24
_SOFTWARE = "software."

Name: TypeAlias = str | os.PathLike[str]
_Choices: TypeAlias = tuple[Software, Precision, Routing, Placement | None]


def decode_step(
    model: Model | Name,
    system: System | Name,
    batch: object,
    context: object,
    *,
    tp: object = 1,
    pp: object = 1,
    ep: object = 1,
    attention_dp: object = 1,
    cp: object = 1,
    weights: str | Format | None = None,
    activations: str | Format | None = None,
    kv: str | Format = "bf16",
    software: Software | Name = "typical",
    routing_skew: float = 0.0,
    redundant_experts: int = 0,
    placement: Placement | None = None,
    draft: Speculation | int | None = 0,
) -> Step:
    """What it costs to make one more token for each of `batch` requests.

    `batch`, `context`, the five parallel degrees and any figure of the system or the profile may be arrays. They
    broadcast together, and so does every field of the result. A point that is impossible has `fits == False` and a
    `reason`; malformed input raises `InputError`.

    >>> step = decode_step("llama-3.1-70b", "maia300", batch=[1, 32], context="8k", weights="fp8", software="ideal")
    >>> (step.time * 1e3).round(1), step.bottleneck.tolist()
    (array([4. , 8.6]), ['memory', 'memory'])

    Args:
        model, system: As loaded, or anything that `load_model` and `load_system` take.
        batch: Requests in the whole replica.
        context: Tokens that each request has cached already.
        tp, pp: The replica is `pp` pipeline stages of `tp` chips.
        ep: Groups of a stage's chips that whole experts are spread over.
        attention_dp: Groups of a stage's chips that requests are spread over.
        cp: Parts that each request's context is cut into.
        weights: The format of every weight that the config does not exclude; None for the checkpoint's own.
        activations: Their format going into a product. None follows the weights where the chip computes in
            that format, and is BF16 otherwise.
        kv: The format of the KV cache.
        software: "typical" (fitted to measured GPUs), "ideal" (the hardware's limit), or a profile's file.
        routing_skew: The i-th most popular expert is chosen in proportion to i^−skew; 0 is uniform.
        redundant_experts: Extra copies of the busiest experts, per layer.
        placement: The chips that the ranks are on. Collectives are then timed there as schedules, on the
            placement's own topology, and not in closed form. The degrees must be plain numbers.
        draft: Draft tokens that the step checks for each request, or a `Speculation` with their acceptance and
            cost too. The result's `tpot` and rates count the accepted ones.
    """
    return _step(
        model,
        system,
        {"batch": batch, "context": context, "tp": tp, "pp": pp, "ep": ep, "attention_dp": attention_dp, "cp": cp},
        _precision(weights, activations, kv),
        load_software(software),
        Routing.checked(routing_skew, redundant_experts),
        placement,
        as_speculation(draft),
    )


def prefill(
    model: Model | Name,
    system: System | Name,
    batch: object,
    prompt: object,
    *,
    context: object = 0,
    tp: object = 1,
    pp: object = 1,
    ep: object = 1,
    attention_dp: object = 1,
    cp: object = 1,
    weights: str | Format | None = None,
    activations: str | Format | None = None,
    kv: str | Format = "bf16",
    software: Software | Name = "typical",
    routing_skew: float = 0.0,
    redundant_experts: int = 0,
    placement: Placement | None = None,
) -> Step:
    """What it costs to read `prompt` new tokens for each of `batch` requests, and make each one's first token.

    `context` counts the tokens of a prefix that is cached already. The other arguments are those of
    `decode_step`. The result's rates count prompt tokens, and its cache includes them.

    >>> step = prefill("llama-3.1-70b", "maia300", batch=1, prompt="8k", weights="fp8", software="ideal")
    >>> bool(step.fits), str(step.bottleneck)
    (True, 'compute')
    """
    degrees = {"tp": tp, "pp": pp, "ep": ep, "attention_dp": attention_dp, "cp": cp}
    return _step(
        model,
        system,
        {"batch": batch, "prompt": prompt, "context": context, **degrees},
        _precision(weights, activations, kv),
        load_software(software),
        Routing.checked(routing_skew, redundant_experts),
        placement,
    )


def _precision(weights: str | Format | None, activations: str | Format | None, kv: str | Format) -> Precision:
    def read(argument: str, name: str | Format) -> Format:
        with naming(argument):
            return get_format(name)

    return Precision(
        None if weights is None else read("weights", weights),
        None if activations is None else read("activations", activations),
        read("kv", kv),
    )


_RANGES = {"batch": (1, MAX_BATCH), "context": (0, MAX_TOKENS), "prompt": (1, MAX_TOKENS)}


def _step(
    model: Model | Name,
    system: System | Name,
    counts: Mapping[str, object],
    precision: Precision,
    software: Software,
    routing: Routing,
    placement: Placement | None,
    speculation: Speculation | None = None,
) -> Step:
    model, system, profile = load_model(model), load_system(system), software
    _check_size({**counts})  # before anything is copied
    inputs = {name: as_count(name, value, *_RANGES.get(name, (1, MAX_DEGREE))) for name, value in counts.items()}
    if placement is not None:
        _check_placement(placement, system, inputs)
    inputs |= system.values
    if software.arrays:
        # They travel with the other arrays, to be cut into pieces with them.
        inputs |= {_SOFTWARE + name: array for name, array in software.arrays.items()}
        software = software.replace(dict.fromkeys(software.arrays, 0.1))
    shape = _check_size(inputs)
    decoding = "prompt" not in inputs
    inputs["new"] = inputs.pop("prompt", 1.0 + (speculation.tokens if speculation else 0))
    sweep = _Sweep(model, (software, precision, routing, placement), decoding, inputs, shape)
    return Step(model, system, profile, inputs, sweep.run, sweep.again, speculation)


def _check_placement(placement: Placement, system: System, inputs: Inputs) -> None:
    if not isinstance(placement, Placement):
        raise InputError(f"placement: expected a fabric.Placement, not {quoted(placement)}.")
    if (built_for := placement.topology.system).name != system.name:
        raise InputError(f"The placement is on a fabric of {built_for.title}, and the step on {system.title}.")
    for key, value in system.values.items():
        if key.startswith("fabric.") and not np.array_equal(value, placement.topology.values.get(key, np.nan)):
            raise InputError(f"The placement's topology has another {key}. Build it from this system.")
    if any(isinstance(inputs[name], np.ndarray) for name in DEGREES):
        raise InputError("With a placement, each parallel degree is one number.")
    if (chips := int(inputs["tp"] * inputs["pp"])) != len(placement.chips):
        raise InputError(f"The placement has {len(placement.chips):,} chips, and tp × pp is {chips:,}.")


def _check_size(inputs: Inputs) -> tuple[int, ...]:
    shape = common_shape(inputs)
    if (points := math.prod(shape)) > MAX_POINTS:
        raise InputError(f"The arguments broadcast to {points:,} points, and the limit is {MAX_POINTS:,}.")
    return shape


@dataclass(frozen=True)
class _Sweep:
    """A step's checked arguments, which can be evaluated again for the fields that are computed on first use."""

    model: Model
    choices: _Choices
    decoding: bool
    inputs: Inputs
    shape: tuple[int, ...]

    def run(self, measure: Measure) -> dict[str, Array]:
        return in_pieces(lambda piece: measure(self._evaluate(piece)), self.inputs, self.shape, DEGREES)

    def again(self, system: System, software: Software, speculation: Speculation | None) -> Step:
        counts = {name: self.inputs[name] for name in ("batch", "context", *DEGREES)}
        prompt = {} if self.decoding else {"prompt": self.inputs["new"]}
        _, precision, routing, placement = self.choices
        return _step(self.model, system, counts | prompt, precision, software, routing, placement, speculation)

    def _evaluate(self, piece: Inputs) -> Evaluation:
        batch, cached, new = (piece.pop(name) for name in ("batch", "context", "new"))
        # Pieces and calls that differ only in their load share a replica. Arrays cannot be cache keys.
        build = _replica.__wrapped__ if np.ndarray in map(type, piece.values()) else _replica
        replica = build(self.model, self.choices, tuple(piece.items()))
        return Evaluation(replica, Load(replica.setting, batch, cached, new, decoding=self.decoding))


@lru_cache(maxsize=64)
def _replica(model: Model, choices: _Choices, inputs: tuple[tuple[str, object], ...]) -> Replica:
    values: Inputs = dict(inputs)
    software, precision, routing, placement = choices
    if varied := {key.removeprefix(_SOFTWARE): value for key, value in inputs if key.startswith(_SOFTWARE)}:
        software = software.replace(varied)
    layout = Layout(*(values[name] for name in DEGREES))
    return Replica(Setting(model, values, software, precision, routing, layout, placement))
