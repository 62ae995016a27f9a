"""Agents that call many models in one fabric: how the size of the domain changes their packing and their latency.

This is a closed form, with no queues. Each model has one decoding replica and one prefill replica of the same layout.
A call reads its prompt, hands the cache over, and decodes. Only text passes from one model to the next, which is free.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from maialab import units
from maialab._support.errors import InputError
from maialab.fabric import Links
from maialab.fabric.handoff import Channel
from maialab.inference import REASONS, decode_step, prefill
from maialab.serving.service import Service
from maialab.units import Count
from maialab.workloads.model import MAX_TOKENS

MAX_MODELS = 10_000


@dataclass(frozen=True)
class Workflow:
    """One call to each model in turn. Times are in seconds.

    Attributes:
        chips, domains: What the replicas need, and the domains that they were packed into.
        stranded: The share of those domains' chips that were left in gaps, not counting the end of the last one.
        spanning: The share of the replicas that are larger than a domain.
        apart: The share of the models whose two replicas are not in one domain.
        prefill, handoff, decode: The three parts of the `time`.
    """

    chips: int
    domains: int
    stranded: float
    spanning: float
    apart: float
    prefill: float
    handoff: float
    decode: float

    @property
    def time(self) -> float:
        """Of the whole chain of calls."""
        return self.prefill + self.handoff + self.decode


def workflow(
    services: Sequence[Service], prompt: Count, output: Count, *, batch: Count = 1, domain: Count | None = None
) -> Workflow:
    """Place some models, and call each once.

    A model's two replicas go together into the first domain with room. Those that no domain can hold together come
    last, and are placed apart. A packer that parted more of them would leave fewer gaps.

    Args:
        services: A model, a system and a layout for each call. They share the first one's system.
        batch: The requests that each decoding replica is running.
        domain: Chips in a domain, in place of the system's own. Its links stay as they are.

    >>> from maialab import serving
    >>> calls = [serving.Service(model, "maia300", weights="fp8") for model in ("llama-3.1-8b", "llama-3.1-70b")]
    >>> workflow(calls, prompt=8000, output=100).chips
    4
    """
    if not 0 < len(services) <= MAX_MODELS:
        raise InputError(f"A workflow has from 1 to {MAX_MODELS:,} models.")
    if any(service.prefill or service.speculation for service in services):
        raise InputError("A workflow gives each model one layout for both pools, and does not model speculation.")
    prompt = units.as_whole("prompt", prompt, 1, MAX_TOKENS)
    output = units.as_whole("output", output, 1, MAX_TOKENS)
    batch = units.as_whole("batch", batch, 1, 2**20)
    system = services[0].machine
    if domain is not None:
        system = system.replace({"fabric.domain": units.as_whole("domain", domain, 1, 10**9)})
    size = int(system["fabric.domain"])
    links = Links.of(system.values)
    widths = [service.pool.width for service in services]
    if not links.reaches(2.0 * sum(widths)):
        raise InputError(f"The fabric of {system.title} cannot join {2 * sum(widths):,} chips.")
    free: list[int] = []
    together = [_place(free, size, 2 * width) if 2 * width <= size else None for width in widths]
    for width, home in zip(widths, together, strict=True):
        for _ in range(2 * (home is None)):
            _place(free, size, width)
    priced: dict[Service, tuple[float, float, float]] = {}
    for service in dict.fromkeys(services):
        options = service.options | service.pool.degrees
        slow = service.slowdown
        reading = prefill(service.model, system, 1, prompt, **options)
        step = decode_step(service.model, system, batch, prompt + output // 2, **options)
        if not (reading.fits and step.fits):
            raise InputError(
                f"{step.model.name} on {service.pool} does not fit: {REASONS[step.reason or reading.reason]}."
            )
        priced[service] = (reading.time * slow, reading.kv_bytes_per_chip, step.time * slow * (output - 1))
    reading, cache, decoding = np.array([priced[service] for service in services]).T
    apart = np.array([home is None for home in together])
    channels = [Channel.of(system.values, same_domain=home is not None) for home in together]
    return Workflow(
        chips=2 * sum(widths),
        domains=len(free),
        stranded=sum(free[:-1]) / (size * len(free)),
        spanning=float(np.mean(np.array(widths) > size)),
        apart=float(apart.mean()),
        prefill=float(reading.sum()),
        handoff=float(sum(map(Channel.time, channels, cache))),
        decode=float(decoding.sum()),
    )


def _place(free: list[int], size: int, chips: int) -> int:
    """Take some chips, evenly from as few domains as hold them, and return the last of those."""
    parts = math.ceil(chips / size)
    used = -1
    for part in range(parts):
        share = (chips + part) // parts
        used = next((n for n in range(used + 1, len(free)) if free[n] >= share), len(free))
        if used == len(free):
            free.append(size)
        free[used] -= share
    return used
