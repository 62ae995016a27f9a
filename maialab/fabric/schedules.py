"""A collective as a schedule: who sends which block to whom, in which round. It can be run on real arrays.

Each rank's buffer is cut into one part for each rank, and each part into `lanes` blocks. A round's messages all read
the buffers as they were when it began. With `chunks`, every block is cut again, and the chunks follow one another
through the stages, one round apart.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import numpy.typing as npt

from maialab._support.arrays import Array
from maialab._support.errors import InputError
from maialab.units import Count, as_whole, count

MAX_CHUNKS = 1024

OPS: Mapping[str, str] = {
    "all-reduce": "every rank ends with the sum of all the buffers",
    "reduce-scatter": "each rank ends with its own part of that sum",
    "all-gather": "each rank starts with one part, and ends with them all",
    "broadcast": "every rank ends with the buffer of rank 0",
    "all-to-all": "part j of rank i becomes part i of rank j",
}


@dataclass(frozen=True, eq=False)
class Stage:
    """Messages that are sent together, as arrays of one shape with an entry for each.

    Attributes:
        source, target: Ranks.
        block, slot: The sender's block, and the receiver's.
        adds: Whether the receiver adds what it gets to its block, or replaces it.
    """

    source: Array
    target: Array
    block: Array
    slot: Array
    adds: bool

    def only(self, kept: Array) -> "Stage":
        """The messages where a mask is true."""
        return Stage(self.source[kept], self.target[kept], self.block[kept], self.slot[kept], self.adds)

    def backwards(self) -> "Stage":
        """The same messages the other way, replacing: a step of a reduce-scatter turned into one of an all-gather."""
        return Stage(self.target, self.source, self.slot, self.block, adds=False)


@dataclass(frozen=True, eq=False, repr=False)
class Schedule:
    """One of `OPS` among some ranks, by one algorithm. A block is `1 / blocks` of a rank's whole buffer."""

    op: str
    algorithm: str
    ranks: int
    stages: tuple[Stage, ...]
    blocks: int
    chunks: int = 1

    def pipelined(self, chunks: Count) -> "Schedule":
        """The same in this many chunks."""
        return replace(self, chunks=as_whole("chunks", chunks, 1, MAX_CHUNKS))

    def rounds(self) -> Iterator[range]:
        """The stages under way in each round. In round t, stage s has chunk t − s."""
        for turn in range(len(self.stages) + self.chunks - 1 if self.stages else 0):
            yield range(max(turn - self.chunks + 1, 0), min(turn + 1, len(self.stages)))

    @property
    def sent(self) -> Array:
        """The bytes that each rank sends, per byte of the buffer."""
        counts = (np.bincount(stage.source.ravel(), minlength=self.ranks) for stage in self.stages)
        return sum(counts, np.zeros(self.ranks)) / self.blocks

    def run(self, buffers: npt.ArrayLike) -> Array:
        """Carry out every message on real numbers, with a row for each rank in and out.

        The rows of a reduce-scatter or an all-to-all must have a length that the ranks divide.
        """
        given = self._checked(buffers)
        ranks = self.ranks
        own = np.arange(ranks)
        parts = 1 if self.blocks == 1 else ranks
        part = given.shape[1] if self.op == "all-gather" else -(-given.shape[1] // parts)
        pieces = self.blocks // parts * self.chunks
        state = np.zeros((ranks, parts, -(-part // pieces) * pieces), given.dtype)
        if self.op == "all-gather":
            state[own, own, :part] = given
        else:
            state[:, :, :part] = np.pad(given, ((0, 0), (0, parts * part - given.shape[1]))).reshape(ranks, parts, part)
        blocks = state.reshape(ranks, self.blocks, self.chunks, -1)
        for turn, active in enumerate(self.rounds()):
            # No two stages of a round have the same chunk, so they cannot disturb each other.
            for number in active:
                stage = self.stages[number]
                chunk = turn - number
                payloads = blocks[stage.source, stage.block, chunk]
                places = (stage.target, stage.slot)
                if stage.adds:
                    np.add.at(blocks[:, :, chunk], places, payloads)
                else:
                    blocks[:, :, chunk][places] = payloads
        if self.op == "reduce-scatter":
            return state[own, own, :part]
        result = state[:, :, :part].reshape(ranks, -1)
        return result if self.op == "all-gather" else result[:, : given.shape[1]]

    def _checked(self, buffers: npt.ArrayLike) -> Array:
        try:
            given = np.asarray(buffers)
        except ValueError:
            raise InputError("The ranks' buffers must all have one length.") from None
        if given.dtype.kind not in "iufc" or given.ndim != 2 or len(given) != self.ranks or not given.size:
            raise InputError(f"Expected {self.ranks} rows of numbers, not {given.dtype} of shape {given.shape}.")
        if self.op in ("reduce-scatter", "all-to-all") and given.shape[1] % self.ranks:
            raise InputError(f"{self.ranks} ranks do not divide a buffer of {given.shape[1]:,} values.")
        return given

    def __repr__(self) -> str:
        rounds = count(sum(1 for _ in self.rounds()), "round")
        return f"<Schedule: {self.algorithm} {self.op} among {count(self.ranks, 'rank')}, in {rounds}>"
