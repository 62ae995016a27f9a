"""The kernel lab's judge: it runs a student's programs on one cluster of a Maia 200 with small memories."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from maialab._support.arrays import Array
from maialab.chip import DeadlockError, OverflowedError, Program, ProgramError, RaceError, Run
from maialab.course.labs.stages import LabScore, LabSpec, LabStage, StageFailedError, StudentCode, require
from maialab.hardware import System, load_system
from maialab.units import show

HEAD_SIZE = 128
GROUP = 16
# Shares of the roofline. Engines that take turns cannot reach the first, nor tiles that do the others.
ONE_TILE = 0.55
ALL_TILES = 0.5
ATTENTION = 0.55
_SELDOM_WAITS = 0.7
_RINGS = "If you do, and the cluster's load still waits for space, deepen the rings in CSRAM."

_ADVICE: dict[type[ProgramError], str] = {
    OverflowedError: "Cut the operands into pieces that fit, reuse the buffers, and mind the last, short piece.",
    RaceError: "A buffer needs a handover each way: full before it is used, and free before it is filled again.",
    DeadlockError: "Each queue runs in order, so write an instruction after those that it waits for.",
}


class JudgedKernel(NamedTuple):
    """A run, and the seconds that its operands' bytes and its FLOPs need at the least."""

    case: str
    run: Run
    nbytes: float
    roofline: float

    @property
    def share(self) -> float:
        """The roofline's time over the run's."""
        return self.roofline / self.run.time

    def __str__(self) -> str:
        return f"{self.case} takes {show(self.run.time, 's')}, for {self.share:.0%} of the roofline"


@cache
def system() -> System:
    """The lab's chip. Its SRAM is cut so that operands small enough to simulate quickly still do not fit."""
    return load_system("maia200").replace({"tile.sram": "256 KiB", "cluster.sram": "2 MiB"})


def _draw(generator: Generator, *shape: int) -> Array:
    """Values that BF16 holds exactly."""
    return generator.integers(-32, 33, shape, np.int8).astype(np.float32) / 16


def _run(
    code: StudentCode,
    name: str,
    case: str,
    inputs: dict[str, Array],
    wanted: Array,
    flops: float,
    tiles: int,
    hint: str,
) -> JudgedKernel:
    program = Program(system())
    cluster = program.clusters[0]
    buffers = [program.input(key, array.shape, "bf16") for key, array in inputs.items()]
    out = program.output("out", wanted.shape, "fp32")
    try:
        code.call(name, program, cluster, cluster.tiles[:tiles], *buffers, out)
        given = {unit.place for unit in (cluster, *cluster.tiles[:tiles])}
        require(
            all(each.queue and each.queue.place in given for each in program.instructions),
            f"{case} uses a cluster or a tile that it was not given.",
        )
        run = program.run(True, **inputs)
        result = run["out"]
    except ProgramError as error:
        advice = next((text for kind, text in _ADVICE.items() if isinstance(error, kind)), "")
        raise StageFailedError(f"{case}: {error}\n{advice}".strip()) from error
    require(np.isfinite(result).all(), f"{case} gives NaN or infinity. {hint}")
    wrong = np.argwhere(abs(result - wanted) > 0.02 * abs(wanted).max())
    require(not len(wrong), f"{case} has wrong values, first at out{wrong[:1].ravel().tolist()}. {hint}")
    values = system().values
    nbytes = 2 * sum(array.size for array in inputs.values())
    bandwidth = values["chip.clock"] * min(values["cluster.dma_width"], tiles * values["tile.dma_width"])
    peak = tiles * float(system().peak("bf16")) / values["chip.tiles"]
    return JudgedKernel(case, run, nbytes + 4 * wanted.size, max(nbytes / bandwidth, flops / peak))


def run_gemm(code: StudentCode, generator: Generator, m: int, n: int, k: int, tiles: int = 9) -> JudgedKernel:
    """The student's `x @ w.T`, once it has been found right."""
    x = _draw(generator, m, k)
    w = _draw(generator, n, k)
    hint = "The first piece of the summed axis starts the sums, and the others accumulate. The last may be short."
    case = f"gemm with m={m}, n={n}, k={k} on {tiles} of the tiles"
    return _run(code, "gemm", case, {"x": x, "w": w}, x @ w.T, 2 * m * n * k, tiles, hint)


def run_attention(code: StudentCode, generator: Generator, heads: int, tokens: int, spread: float = 1) -> JudgedKernel:
    """The student's decode attention, once it has been found right."""
    q = spread * _draw(generator, heads, GROUP, HEAD_SIZE)
    k, v = _draw(generator, 2, heads, tokens, HEAD_SIZE)
    scores = q @ k.swapaxes(1, 2) / math.sqrt(HEAD_SIZE)
    wanted = np.exp(scores - np.logaddexp.reduce(scores, axis=-1, keepdims=True)) @ v
    hint = (
        "When the running maximum rises, shrink the sums so far. Each head starts afresh, and ends with a division. "
        "If you split a context, weight each part's output and sum by exp(its largest score - the largest of all)."
    )
    if spread > 1:
        hint = "These scores are in the hundreds: subtract the running maximum before the exponential."
    elif tokens <= 64:
        hint = "Scale the scores by 1 / √128, and divide by the sum of the shares."
    case = f"attention with {heads} heads of {tokens} tokens"
    return _run(code, "attention", case, {"q": q, "k": k, "v": v}, wanted, 4 * scores.size * HEAD_SIZE, 9, hint)


def _require_share(result: JudgedKernel, least: float, hint: str) -> None:
    rereads = result.run.bytes["hbm"] / result.nbytes
    if rereads > 1.3:
        hint = f"It moves {rereads:.1f} times the operands' bytes through HBM. Keep what is reused in SRAM."
    require(result.share >= least, f"{result}, and this stage needs {least:.0%}. {hint}\n{result.run.table()}")


def tiling(code: StudentCode, generator: Generator) -> None:
    """A right product, of operands that do not fit."""
    run_gemm(code, generator, 16, 32, 64, 1)
    run_gemm(code, generator, 64, int(generator.integers(130, 190)), 32 * int(generator.integers(65, 72)), 1)
    run_gemm(code, generator, int(generator.integers(130, 250)), int(generator.integers(260, 380)), 288, 2)


def double_buffering(code: StudentCode, generator: Generator) -> None:
    """One tile whose tensor unit seldom waits."""
    result = run_gemm(code, generator, 64, 128 * int(generator.integers(7, 10)), 1024, 1)
    hint = "Small pieces pay mostly latency. With one buffer, a copy and a product take turns: use a ring."
    if (busy := result.run.stalls["tile tensor"]["busy"]) > _SELDOM_WAITS:
        hint = f"The tensor unit is {busy:.0%} busy, but each product pays to fill the array. Use larger blocks."
    _require_share(result, ONE_TILE, hint)


def all_tiles(code: StudentCode, generator: Generator) -> None:
    """Nine tiles that share the cluster's DMA."""
    result = run_gemm(code, generator, 32, 2304 - 32 * int(generator.integers(4)), 1024)
    hint = "Use every tile. The cluster's queue runs in order, so deal its copies to them in turn, not tile after tile."
    _require_share(result, ALL_TILES, f"{hint} {_RINGS}")


def online_softmax(code: StudentCode, generator: Generator) -> None:
    """Right attention, over a cache that does not fit."""
    run_attention(code, generator, 1, 64)
    run_attention(code, generator, 2, int(generator.integers(1100, 1250)))
    run_attention(code, generator, 10, int(generator.integers(270, 380)))
    run_attention(code, generator, 1, 600, spread=64)


def streaming(code: StudentCode, generator: Generator) -> None:
    """Attention at the pace of the cache's bytes."""
    result = run_attention(code, generator, 9, int(generator.integers(1000, 1100)))
    _require_share(result, ATTENTION, f"Run the heads side by side, and fetch the next piece meanwhile. {_RINGS}")


def roofline_share(code: StudentCode, generator: Generator) -> tuple[float, list[str]]:
    """The geometric mean of four kernels' shares of the roofline, in percent."""
    less = [32 * int(each) for each in generator.integers(3, size=4)]
    results = [
        run_gemm(code, generator, 16, 2304 - less[0], 1024),
        run_gemm(code, generator, 256, 1152 - less[1], 1024),
        run_attention(code, generator, 9, 1024 - less[2]),
        run_attention(code, generator, 2, 4096 - less[3]),
    ]
    return 100 * math.prod(result.share for result in results) ** 0.25, list(map(str, results))


LAB = LabSpec(
    "kernels",
    "A double-buffered GEMM, then attention, on the simulated chip",
    "7, 8, 10",
    8,
    (
        LabStage(tiling, 15),
        LabStage(double_buffering, 15),
        LabStage(all_tiles, 10),
        LabStage(online_softmax, 20),
        LabStage(streaming, 10),
    ),
    LabScore(roofline_share, "Share of the roofline (%)", budget=50, ours=60.7),
    allowed=("maialab.chip.Ring", "maialab.chip.handover"),
)
