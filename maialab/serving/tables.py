"""A replica's step times, tabulated by array calls so that a simulation can look up a million of them.

A table is exact in the batch or the prompt, since padding makes stairs there, and interpolates along the context.
"""

from bisect import bisect_right
from collections.abc import Callable
from functools import partial

import numpy as np

from maialab import units
from maialab.arrays import Array
from maialab.errors import InputError
from maialab.hardware.catalog import completed
from maialab.inference import REASONS, Step, decode_step, prefill
from maialab.serving.service import Pool, Service, roomy
from maialab.workloads.model import MAX_TOKENS

_ROWS = 128
_KNOTS_PER_DOUBLING = 12
# Longer prompts are looked up by their first nine bits, and scaled.
_EXACT = 8192


class _Grid:
    """Seconds and joules by row and context. Each block of rows is one array call, made when it is first needed."""

    def __init__(self, evaluate: Callable[[Array, Array], tuple[Array, Array]], knots: list[float]) -> None:
        self._evaluate, self._knots = evaluate, knots
        self._blocks: dict[tuple[int, int], tuple[Array, Array]] = {}

    def at(self, row: int, context: float) -> tuple[float, float]:
        shift = row.bit_length() - 9 if row > _EXACT else 0
        block, line = divmod((row >> shift) - 1, _ROWS)
        if (found := self._blocks.get((shift, block))) is None:
            rows = (block * _ROWS + np.arange(1.0, _ROWS + 1)) * 2.0**shift
            found = self._blocks[shift, block] = self._evaluate(rows[:, None], np.array(self._knots))
        knots, (seconds, joules) = self._knots, found
        right = bisect_right(knots, context, 1, len(knots) - 1)
        far = (context - knots[right - 1]) / (knots[right] - knots[right - 1])
        scale = row / (row >> shift << shift)
        near, far = scale * (1 - far), scale * far
        return (
            near * seconds.item(line, right - 1) + far * seconds.item(line, right),
            near * joules.item(line, right - 1) + far * joules.item(line, right),
        )


class StepTable:
    """One layout's steps, with no limit on memory, which the scheduler watches. Energies leave idle power out.

    Attributes:
        room: Bytes for caches on each chip.
        longest: The longest context that fits in it, up to the one that was asked for.
        sizes: The bytes on a chip for a context of 0, 1, 2, … pages.
    """

    def __init__(self, service: Service, pool: Pool, longest: float) -> None:
        self.service, self.pool, self.values = service, pool, completed(service.machine).values
        self._roomy = roomy(service.machine)
        self._options = service.options | pool.degrees
        self.idle_power = float(service.machine.idle_power) * pool.width
        empty = prefill(service.model, self._roomy, 1, max(service.chunk, 1), **self._options)
        if not empty.fits:
            raise InputError(f"{pool} is impossible ({empty.reason}): {REASONS[empty.reason]}.")
        taken = float(empty.memory_per_chip - empty.kv_bytes_per_chip)
        self.room: float = self.values["hbm.capacity"] * service.memory - taken
        if self.room <= 0:
            need, has = (units.show(size, "B") for size in (taken, taken + self.room))
            raise InputError(f"With {pool}, a chip needs {need} before any cache, and has {has}. Use more chips.")
        contexts = np.unique(np.ceil(np.geomspace(1, min(max(longest, 2), MAX_TOKENS // 2), 400)))
        reach = contexts[min(np.searchsorted(self._bytes(contexts), self.room, "right"), len(contexts) - 1)]
        sizes = self._bytes(np.arange(np.ceil(reach / service.page) + 1) * service.page)
        self.sizes: list[float] = sizes[sizes <= self.room].tolist()
        self.longest = max(len(self.sizes) - 1, 0) * service.page
        doublings = np.log2(max(self.longest, 2))
        knots = [
            0.0,
            *np.unique(np.ceil(2 ** np.linspace(0, doublings, int(doublings * _KNOTS_PER_DOUBLING) + 2))).tolist(),
        ]
        self.decode = _Grid(self._decoding, knots).at
        self._knots = knots
        self._prefills: dict[int, _Grid] = {}
        self.bare = tuple(map(float, self._priced(self._step(1, 0))))

    def _step(self, batch: object, context: object, draft: int = 0) -> Step:
        return decode_step(self.service.model, self._roomy, batch, context, draft=draft, **self._options)

    def _bytes(self, contexts: Array) -> Array:
        # With this many requests the fullest stage is the one with the most cache.
        many = 4096
        return self._step(many * self.pool.attention_dp, contexts).kv_bytes_per_chip / many

    def _priced(self, step: Step) -> tuple[Array, Array]:
        return step.time * self.service.slowdown, step.energy - self.idle_power * step.time

    def _decoding(self, batches: Array, contexts: Array) -> tuple[Array, Array]:
        seconds, joules = self._priced(self._step(batches, contexts))
        if (guess := self.service.speculation) is None:
            return seconds, joules
        checking = self._priced(self._step(batches, contexts, guess.tokens))
        return checking[0] + guess.tokens * guess.cost * seconds, checking[1] + guess.tokens * guess.cost * joules

    def _reading(self, count: int, prompts: Array, contexts: Array) -> tuple[Array, Array]:
        return self._priced(prefill(self.service.model, self._roomy, count, prompts, context=contexts, **self._options))

    def prefill(self, count: int, tokens: int, context: float) -> tuple[float, float]:
        """Seconds and joules to read this many new tokens of each of some prompts."""
        if count not in self._prefills:
            self._prefills[count] = _Grid(partial(self._reading, count), self._knots)
        return self._prefills[count].at(tokens, context)

    def size(self, tokens: int) -> float:
        """The bytes on a chip for a context, in whole pages."""
        return self.sizes[-(-tokens // self.service.page)]
