"""The explorers of the chapter on the compiler."""

from typing import Any

import numpy as np

from maialab import units
from maialab.compiler import Compiled, CompileError, Module, compile, kernels, language, triton
from maialab.course.explorer import Explorer, ExplorerView, choice, toggle
from maialab.course.figures import no_bars
from maialab.course.timelines import timeline

TOKENS = 32
OUTPUTS = 6144
TERMS = 4096
# The Triton kernel has half the terms, in twice the bytes.
HALF_TERMS = TERMS // 2
_PLACES = ("cluster 0", "tile 0.0")


tl = triton.language


@triton.jit
def linear_silu(x: Any, w: Any, bias: Any, out: Any, k: Any, n: Any, BN: Any, BK: Any) -> None:
    """The chapter's Triton kernel, for its own batch."""
    rows = tl.arange(0, TOKENS)
    columns = tl.program_id(0) * BN + tl.arange(0, BN)
    inside = columns < n
    sums = tl.zeros((TOKENS, BN), tl.float32)
    for start in range(0, k, BK):
        terms = start + tl.arange(0, BK)
        weights = tl.load(w + columns[None, :] * k + terms[:, None], inside[None, :])
        sums += tl.dot(tl.load(x + rows[:, None] * k + terms[None, :]), weights)
    y = sums + tl.load(bias + columns, inside)[None, :]
    tl.store(out + rows[:, None] * n + columns[None, :], y * tl.sigmoid(y), inside[None, :])


def launched(n: int, k: int) -> Compiled:
    """That kernel with blocks of these sizes, compiled for timing."""
    shapes = {"x": (TOKENS, HALF_TERMS), "w": (OUTPUTS, HALF_TERMS), "bias": (OUTPUTS,), "out": (TOKENS, OUTPUTS)}
    arrays = {name: np.empty(shape, np.float16) for name, shape in shapes.items()}
    sizes = {"k": HALF_TERMS, "n": OUTPUTS, "BN": n, "BK": k}
    return linear_silu.prepare((triton.cdiv(OUTPUTS, n),), arrays | sizes).compiled


def biased_silu(y: language.Block, bias: language.Block) -> language.Block:
    """What follows the example's product."""
    return language.silu(y + bias)


def example(**blocks: int) -> Module:
    """The same line as a module, with weights in MXFP8, and any sizes of its blocks fixed."""
    module = Module()
    x = module.input("x", (TOKENS, TERMS))
    w = module.input("w", (OUTPUTS, TERMS), "mxfp8")
    y = module.temporary("y", (TOKENS, OUTPUTS))
    module.launch(kernels.gemm, y, x, w, blocks=blocks)
    module.apply(biased_silu, module.output("out", y.shape), y, module.input("bias", OUTPUTS))
    return module


def _view(compiled: Compiled, subject: str) -> ExplorerView:
    run = compiled.run()
    readout = {
        "Time†": units.show(run.time, "s"),
        "HBM busy†": f"{run.utilisation['hbm']:.0%}",
        "Programs": f"{next(iter(compiled.tilings.values()))[0].programs:,}",
        "Instructions": f"{len(run.instructions):,}",
    }
    return ExplorerView(timeline(run, _PLACES), readout, f"{subject}, on Maia 300's first cluster and tile.")


def blocks(n: int, k: int) -> ExplorerView:
    """The example with blocks of the reader's choice."""
    try:
        return _view(launched(n, k), "The Triton kernel linear_silu")
    except CompileError as error:
        return ExplorerView(no_bars("Time (µs)", "These blocks", "refused"), {"Time†": "refused"}, problem=str(error))


def switches(**on: bool) -> ExplorerView:
    """The example without some optimisations."""
    off = [name for name, used in on.items() if not used]
    return _view(compile(example(n=128, k=1024), "maia300", off=off), "The module of a product in MXFP8 and its SiLU")


EXPLORERS = [
    Explorer(
        "compiler-blocks",
        "A timeline of one cluster and one tile. Loads and products alternate, in as many steps as the blocks make.",
        [
            choice("n", "BN: outputs in a block", {n: f"{n:,}" for n in (64, 96, 128, 256, 1024)}, default=256),
            choice("k", "BK: terms in a step", {k: f"{k:,}" for k in (128, 512, 2048)}, default=2048),
        ],
        blocks,
    ),
    Explorer(
        "compiler-switches",
        "A timeline of one cluster and one tile. Without double buffering, each engine waits for the others in turn.",
        [
            toggle("fusion", "Fusion", default=True),
            toggle("reshaper", "Conversion in the DMA", default=True),
            toggle("numa", "Local placement", default=True),
            toggle("multicast", "Multicast", default=True),
            toggle("double_buffering", "Double buffering", default=True),
        ],
        switches,
    ),
]
