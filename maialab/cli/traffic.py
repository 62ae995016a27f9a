"""The options that `serve`, `fleet` and `compare` share: the model, the traffic, the scheduler and the target."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from maialab._support.errors import InputError
from maialab.cli.options import MEMORY_HELP, SOFTWARE_HELP, WEIGHTS_HELP, changed_system, option, per_token
from maialab.serving import Service, Speculation, Target, Traffic, Workload, load_trace
from maialab.serving.traffic.workloads import load_workload

Text = str | None
_FIGURES = ("prompt", "output", "turns", "added", "pause", "shared", "spread")


@dataclass(frozen=True, kw_only=True)
class LoadOptions:
    """The traffic and its target. Numbers stay text here, for the library to read and check."""

    trace: Annotated[Path | None, option("Traffic", "FILE", "Requests, as CSV or JSON Lines.")] = None
    traffic: Annotated[Text, option("Traffic", "NAME", "chat, summarisation, reasoning or agents.")] = None
    ttft: Annotated[str, option("Target", "TIME", "Longest time to the first token.")] = "2s"
    tpot: Annotated[str, option("Target", "TIME", "Longest mean time per later token.")] = "30ms"
    prompt: Annotated[Text, option("Traffic by its figures", "N", "Mean tokens in a first prompt.")] = None
    output: Annotated[Text, option("Traffic by its figures", "N", "Mean tokens in a reply.")] = None
    turns: Annotated[Text, option("Traffic by its figures", "X", "Mean turns in a session.")] = None
    added: Annotated[Text, option("Traffic by its figures", "N", "Mean tokens added before a later turn.")] = None
    pause: Annotated[Text, option("Traffic by its figures", "TIME", "Mean pause before a later turn.")] = None
    shared: Annotated[Text, option("Traffic by its figures", "N", "Tokens that all first prompts share.")] = None
    spread: Annotated[Text, option("Traffic by its figures", "X", "Of the lengths' logarithms. Default: 0.6.")] = None
    time_unit: Annotated[Text, option("Traffic", "UNIT", "Of a trace's plain timestamps: s, ms, us, ns, days.")] = None
    only_model: Annotated[Text, option("Traffic", "NAME", "Keep only a trace's rows for this model.")] = None

    @property
    def is_given(self) -> bool:
        """Whether any traffic is described."""
        return any(getattr(self, name) is not None for name in ("trace", "traffic", *_FIGURES))

    def target(self) -> Target:
        """The latency target."""
        if self.ttft.strip().isdecimal() and int(self.ttft) >= 100:
            raise InputError(f"--ttft {self.ttft} would be in seconds. Give its unit, as in {self.ttft}ms.")
        return Target(self.ttft, per_token(self.tpot))  # type: ignore[arg-type]

    def source(self) -> Traffic | Workload:
        """The trace, or else the kind of traffic with any figures changed, or else the figures alone."""
        figures = {name: value for name in _FIGURES if (value := getattr(self, name)) is not None}
        if self.trace is not None:
            if given := [*figures, *["traffic"] * (self.traffic is not None)]:
                raise InputError(f"--{given[0]} describes traffic to make up, and --trace gives it. Choose one.")
            return load_trace(self.trace, time_unit=self.time_unit, model=self.only_model)
        if self.time_unit or self.only_model:
            raise InputError("--time-unit and --only-model are for a --trace.")
        if self.traffic is None and not {"prompt", "output"} <= figures.keys():
            raise InputError("Say what to serve: --trace FILE, --traffic chat, or --prompt N with --output N.")
        workload = Workload(**figures) if self.traffic is None else load_workload(self.traffic).replace(**figures)
        if workload.turns == 1 and (between := [name for name in ("added", "pause") if name in figures]):
            raise InputError(f"--{between[0]} is for what happens between turns. Give --turns too.")
        return workload


@dataclass(frozen=True)
class TrafficOptions(LoadOptions):
    """Those, and the service."""

    model: Annotated[str, option("Service", "NAME|PATH", "A name from `maialab models`, or a config.json.")]
    system: Annotated[str, option("Service", "NAME|PATH", "A name from `maialab systems`, or a TOML file.")]
    weights: Annotated[Text, option("Service", "FORMAT", WEIGHTS_HELP)] = None
    activations: Annotated[Text, option("Service", "FORMAT", "Default: as the weights, or else bf16.")] = None
    kv: Annotated[str, option("Service", "FORMAT", "Format of the KV cache.")] = "bf16"
    software: Annotated[str, option("Service", "NAME|PATH", SOFTWARE_HELP)] = "typical"
    routing_skew: Annotated[str, option("Service", "X", "Zipf exponent of the experts' popularity.")] = "0"
    redundant_experts: Annotated[str, option("Service", "N", "Extra copies of the busiest experts.")] = "0"
    overrides: Annotated[list[str] | None, option("Service", "KEY=VALUE", "Change a figure or a price.", "--set")] = (
        None
    )
    max_batch: Annotated[Text, option("Scheduler", "N", "Requests at once. Default: all that fit.")] = None
    chunk: Annotated[str, option("Scheduler", "N", "Prompt tokens in a step; 0 for whole prompts.")] = "2048"
    page: Annotated[str, option("Scheduler", "N", "Tokens in a page of the KV cache.")] = "16"
    memory: Annotated[Text, option("Scheduler", "SHARE", MEMORY_HELP)] = None
    prefix_caching: Annotated[bool, option("Scheduler", "", "Use a prefix's cache again.")] = True
    paused_cache: Annotated[str, option("Scheduler", "WAY", "Between turns: keep, host or recompute.")] = "keep"
    guesses: Annotated[Text, option("Scheduler", "N", "Speculative decoding: tokens guessed for a step.")] = None
    acceptance: Annotated[Text, option("Scheduler", "SHARE", "Chance that a guess is right. Default: 70%.")] = None

    def settings(self) -> dict[str, Any]:
        """The keyword arguments of a `Service`, but for its pools."""
        named = ("weights", "activations", "kv", "software", "routing_skew", "redundant_experts", "max_batch", "chunk")
        settings = {name: getattr(self, name) for name in (*named, "page", "memory", "prefix_caching")}
        if self.acceptance is not None and self.guesses is None:
            raise InputError("--acceptance is for speculative decoding. Give --guesses too.")
        guessing: dict[str, Any] = {"tokens": self.guesses} | (
            {"acceptance": self.acceptance} if self.acceptance else {}
        )
        return settings | {"pause": self.paused_cache, "speculation": self.guesses and Speculation(**guessing)}

    def service(self, **pools: Any) -> Service:
        """The service, on one chip unless pools are given."""
        return Service(self.model, changed_system(self.system, self.overrides), **pools, **self.settings())
