"""`plan`: the layouts and batches on the frontier of one user's speed against throughput."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, fields, replace
from functools import cached_property
from html import escape
from typing import Any

import numpy as np

from maialab import units
from maialab._support.arrays import refuse_arrays
from maialab._support.errors import InputError
from maialab._support.files import NameOrPath
from maialab._support.names import printable
from maialab._support.tables import Table, data_frame
from maialab.formats import get_format
from maialab.hardware import Software, System, load_software, load_system
from maialab.inference import Step
from maialab.inference.conditions import Conditions
from maialab.planning.search import Choice, Search
from maialab.units import Count, Quantity
from maialab.workloads import Model, load_model
from maialab.workloads.layout import DEGREES
from maialab.workloads.model import MAX_TOKENS
from maialab.workloads.precision import part_formats

MAX_CHIPS = 1024
MAX_BATCH = 2**24


@dataclass(frozen=True, repr=False)
class Plan:
    """The outcome of a search. Rates count decode alone: chips for prompts come on top.

    Attributes:
        frontier: The choices that no other beats in both speed and throughput, fastest first. Tokens per chip and per
            megawatt are proportional, so they share it. It is empty if nothing fits within the limit.
        problem, remedies: If it is empty, why, and changes that were each tried and would work.
        layouts: How many were tried.
    """

    frontier: Sequence[Choice]
    problem: str
    remedies: Sequence[str]
    layouts: int
    _search: Search

    @property
    def best(self) -> Choice | None:
        """The most throughput within the limit."""
        return self.frontier[-1] if self.frontier else None

    @property
    def chips(self) -> int:
        """The most chips that a replica was allowed."""
        return self._search.chips

    @cached_property
    def conditions(self) -> Conditions:
        """The profile, the execution and the formats of its steps."""
        return Conditions.of_any_layout(self._search.model, self._search.system, self._search.options)

    def step(self, choice: Choice) -> Step:
        """A choice's whole step, for its breakdown or its interval."""
        return self._search.evaluate(np.array(choice.batch), np.array(list(choice.degrees.values())))

    def spaced(self, count: int = 12) -> list[Choice]:
        """At most this many choices, spread along the frontier, with both its ends."""
        if len(self.frontier) <= count:
            return list(self.frontier)
        logs = np.log([(choice.time, choice.tokens_per_s_per_chip) for choice in self.frontier])
        along = ((logs - logs[0]) / (logs[-1] - logs[0])).sum(axis=1)
        nearest = np.abs(along - np.linspace(0, 2, count)[:, None]).argmin(axis=1)
        return [self.frontier[index] for index in np.unique(nearest)]

    def table(self, count: int = 12) -> Table:
        """Some of the frontier as text, or the problem and its remedies."""
        if not self.frontier:
            return Table([self.problem], [[remedy] for remedy in self.remedies])
        header = ["Per token", "Per user", "Per chip", "Per MW", "Batch", "Chips", "Layout", "Bottleneck"]
        rows = [
            [
                units.show(c.time, "s"),
                *map(units.number, (c.tokens_per_s_per_user, c.tokens_per_s_per_chip, c.tokens_per_s_per_mw)),
                *(f"{c.batch:,}", f"{c.chips:,}", c.layout, c.bottleneck),
            ]
            for c in self.spaced(count)
        ]
        return Table(header, rows)

    def to_pandas(self) -> Any:
        """A row for each choice on the frontier."""
        return data_frame([asdict(choice) for choice in self.frontier], [field.name for field in fields(Choice)])

    def to_dict(self) -> dict[str, Any]:
        """The plan for JSON, in base units."""
        search = self._search
        return {
            "model": search.model.name,
            "system": search.system.name,
            **self.conditions.to_dict(),
            "context": search.context,
            "tpot": search.limit if search.limit < math.inf else None,
            "max_chips": search.chips,
            "layouts": self.layouts,
            "best": self.best and asdict(self.best),
            "frontier": [asdict(choice) for choice in self.frontier],
            "problem": self.problem,
            "remedies": list(self.remedies),
            "notes": list(self.conditions.notes),
        }

    def _footer(self) -> list[str]:
        return [printable(line) for line in (str(self.conditions), *self.conditions.notes)]

    def __repr__(self) -> str:
        return "\n".join([repr(self.table()), *self._footer()])

    def _repr_html_(self) -> str:
        lines = (f'<p class="tex2jax_ignore mathjax_ignore">{escape(line)}</p>' for line in self._footer())
        return self.table()._repr_html_() + "".join(lines)


def plan(
    model: Model | NameOrPath,
    system: System | NameOrPath,
    context: Count,
    tpot: Quantity | None = None,
    *,
    chips: Count | None = None,
    software: Software | NameOrPath = "typical",
    **options: Any,
) -> Plan:
    """Search the layouts and batches of one replica for the best trade of one user's speed against throughput.

    >>> best = plan("llama-3.1-70b", "maia300", "8k", tpot="20 ms", weights="fp8", kv="fp8").best
    >>> best.time <= 0.02 and best.batch > 1
    True

    Args:
        tpot: The longest time per output token. Without it only memory limits the batch.
        chips: The most chips in a replica. By default two domains, but from 64 to 256.
        options: The formats, routing, `memory` and `draft` tokens, as `decode_step` takes them.
    """
    model = load_model(model)
    system = load_system(system)
    software = load_software(software)
    if searched := [name for name in (*DEGREES, "batch", "placement") if name in options]:
        raise InputError(f"plan chooses {searched[0]} itself. To price one layout, use decode_step.")
    refuse_arrays({**system.values, **software.arrays}, "plan searches one machine")
    usual = min(max(2 * int(system["fabric.domain"]), 64), 256)
    search = Search(
        model,
        system,
        units.as_whole("context", context, 0, MAX_TOKENS),
        math.inf if tpot is None else units.as_quantity("tpot", tpot, "s", 1e-9, 1e4),
        min(usual if chips is None else units.as_whole("chips", chips, 1, MAX_CHIPS), int(system["fabric.max_chips"])),
        options | {"software": software},
    )
    table, alone = search.alone()
    if (usable := alone.tpot <= search.limit).any():
        return Plan(
            search.run(table[usable], np.clip(alone.max_batch[usable], 1, MAX_BATCH)), "", [], len(table), search
        )
    return Plan([], _problem(search, alone), list(_remedies(search, alone)), len(table), search)


def _problem(search: Search, alone: Step) -> str:
    where = f"on up to {units.count(search.chips, 'chip')}"
    if alone.fits.any():
        return f"No layout {where} makes a token within {units.show(search.limit, 's')}, even for a single request."
    least, room = (units.show(size, "B") for size in (np.nanmin(alone.memory_per_chip), np.max(alone.memory_limit)))
    return f"No layout {where} fits: the least that a chip must hold is {least}, and it may use {room}."


def _remedies(search: Search, alone: Step) -> Iterator[str]:
    """Single changes after which some layout works. If there is none, the smallest replica with them all."""
    found = []
    if alone.fits.any():
        fastest = float(np.nanmin(alone.tpot))
        scale = 10 ** (math.floor(math.log10(fastest)) - 2)
        found.append(f"A limit of {units.show(math.ceil(fastest / scale) * scale, 's')} per token.")
    largest = replace(search, chips=max(min(MAX_CHIPS // 2, int(search.system["fabric.max_chips"])), search.chips))
    if fewest := largest.chips > search.chips and _fewest_chips(largest):
        found.append(f"A replica of {fewest:,} chips.")
    for name, title in (("weights", "Weights"), ("kv", "A KV cache")):
        parts = dict(part_formats(search.options.get(name)))
        bits = get_format(parts.get("layers", "bf16")).bits_per_value
        for format in ("fp8", "mxfp4"):
            narrower = {**parts, "layers": format} if name == "weights" else format
            trial = replace(search, options={**search.options, name: narrower})
            if get_format(format).bits_per_value < bits and trial.works():
                found.append(f"{title} in {format}.")
                break
    if replace(search, context=0).works():
        context = search.context // 2
        while not replace(search, context=context).works():
            context //= 2
        found.append(f"A context of {context:,} tokens.")
    if alone.software != "ideal" and replace(search, options={**search.options, "software": "ideal"}).works():
        found.append("Software that reaches the hardware's limit (the profile ideal), as no real software does.")
    yield from found
    if not found:
        narrow = replace(largest, limit=math.inf, options={**search.options, "weights": "mxfp4", "kv": "fp8"})
        if fewest := _fewest_chips(narrow):
            yield f"Weights in mxfp4 and a KV cache in fp8 on {fewest:,} chips, with no limit on the time."


def _fewest_chips(search: Search) -> int:
    step = search.alone()[1]
    return int(step.chips[step.tpot <= search.limit].min()) if (step.tpot <= search.limit).any() else 0
