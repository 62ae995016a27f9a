"""The explorers of the chapter on tiles and the memory hierarchy."""

from collections.abc import Hashable
from functools import cache

import numpy as np

from maialab import units
from maialab.charts.data import Axis, Lines, Series
from maialab.chip import Run, caches, patterns
from maialab.course.explorer import Explorer, ExplorerView, choice, linear, slider
from maialab.course.timelines import energy_bars
from maialab.hardware import System, load_system

SIDE = 1024
BLOCKS = (32, 64, 128, 256, 512)
WEIGHT_BLOCKS = 100
STREAMS = {
    "decode": "Decode: the weights in a loop",
    "product": "A product, one sum at a time",
    "unplanned": "Random, with favourites",
}


@cache
def one_tile() -> System:
    """One tile of Maia 200, with its share of the HBM's bandwidth and of the power."""
    maia = load_system("maia200")
    shares = {key: maia[key] / maia["chip.tiles"] for key in ("hbm.bandwidth", "power.tdp")}
    return maia.replace({"chip.clusters": 1, "cluster.tiles": 1, "cluster.spare_tiles": 0, "hbm.stacks": 1, **shares})


@cache
def blocked_gemm(batch: int, block: int) -> Run:
    """A product with square FP8 weights on that tile, in blocks of some side."""
    return patterns.gemm(one_tile(), batch, SIDE, SIDE, "fp8", block=block).run()


def block_size(block: int, batch: int) -> ExplorerView:
    """The energy of one product at a size of block, beside that at the smallest."""
    run = blocked_gemm(batch, block)
    readout = {
        "Time†": units.show(run.time, "s"),
        "Tensor unit busy†": f"{run.utilisation['tensor']:.0%}",
        "Moved to and from HBM": units.show(run.bytes["hbm"], "B"),
    }
    chart = energy_bars({f"Blocks of {BLOCKS[0]}": blocked_gemm(batch, BLOCKS[0]), "Your blocks": run})
    return ExplorerView(
        chart, readout, f"{SIDE:,} by {SIDE:,} weights in FP8, on one tile of Maia 200 with its share of HBM."
    )


@cache
def stream_of(name: str) -> tuple[Hashable, ...]:
    """One of `STREAMS`. Each touches about a hundred blocks."""
    if name == "decode":
        return tuple(range(WEIGHT_BLOCKS)) * 10
    if name == "product":
        return tuple(caches.product_stream(6, 6, 6))
    popularity = 1 / np.arange(1, WEIGHT_BLOCKS + 1)
    return tuple(
        np.searchsorted(np.cumsum(popularity) / popularity.sum(), np.random.default_rng(0).random(1000)).tolist()
    )


def policies(stream: str, capacity: int) -> ExplorerView:
    """The misses of an LRU cache and of the best possible policy, against capacity."""
    accesses = stream_of(stream)
    sizes = list(range(5, 116, 5))
    rates = {
        name: [100 * sum(policy(accesses, size)) / len(accesses) for size in sizes]
        for name, policy in (("LRU cache", caches.lru), ("Knowing the future", caches.optimal))
    }
    here = {name: missed[sizes.index(capacity)] for name, missed in rates.items()}
    series = [
        Series(name, sizes, missed, color=color)
        for (name, missed), color in zip(rates.items(), ("orange", "blue"), strict=True)
    ]
    series.append(Series("Your capacity", capacity, list(here.values()), "points", "red"))
    chart = Lines(Axis("Capacity (blocks)", limits=(0, 120)), Axis("Accesses that miss (%)", limits=(0, 105)), series)
    note = f"{len(accesses):,} accesses to {len(set(accesses))} blocks. The first use of a block always misses."
    return ExplorerView(chart, {f"{name} misses": f"{missed:.0f}%" for name, missed in here.items()}, note)


EXPLORERS = [
    Explorer(
        "block-size",
        "Stacked bars of the energy of one product: in HBM, on wires, in SRAM, in arithmetic and idle.",
        [
            slider("block", "Side of a block", BLOCKS, BLOCKS[0]),
            choice("batch", "Batch", {1: "1", 32: "32", 128: "128", 512: "512"}, default=512),
        ],
        block_size,
    ),
    Explorer(
        "cache-policies",
        "The share of accesses that miss, against capacity, for an LRU cache and for the best possible policy.",
        [
            choice("stream", "Accesses", STREAMS, default="decode"),
            linear("capacity", "Capacity", 5, 115, 5, default=50),
        ],
        policies,
    ),
]
