"""The ideal closed form beside the event-level simulator, on products and attention of random shapes.

    python benchmarks/closed_form.py [--cases N] [--seed S]

Each case is Maia 200 or 300 with one or two inner figures changed by a factor of up to eight, either way.
"""

import argparse
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

import maialab
from maialab.chip import patterns
from maialab.formats import get_format
from maialab.inference.kernels import attention_time, gemm_time

FIGURES = (
    "tile.sram",
    "cluster.sram",
    "cluster.sram_width",
    "cluster.dma_width",
    "tile.dma_width",
    "noc.tile_width",
    "noc.mesh_width",
    "tile.banks",
    "tile.bank_width",
    "package.link_bandwidth",
    "hbm.latency",
    "sram.latency",
    "control.issue_cycles",
)
# Larger cases only take longer to simulate.
MOST_WEIGHTS = 2**27
MOST_PRODUCT_TERMS = 2**38
MOST_CACHED_TOKENS = 2**20


class Case(NamedTuple):
    """One shape on one machine, and its seconds in both models."""

    label: str
    closed_form: float
    simulated: float

    @property
    def error(self) -> float:
        """Of the closed form, with its sign."""
        return self.closed_form / self.simulated - 1


def _log_uniform(generator: np.random.Generator, low: int, high: int, unit: int = 1) -> int:
    return max(round(np.exp(generator.uniform(np.log(low), np.log(high))) / unit), 1) * unit


def _machine(generator: np.random.Generator) -> tuple[maialab.System, str]:
    system = maialab.load_system(str(generator.choice(["maia200", "maia300"])))
    keys = generator.choice([key for key in FIGURES if key in system], generator.integers(1, 3), replace=False)
    # Most changes are for the worse, since more of a resource that is not the limit changes nothing.
    factors = {str(key): float(generator.choice([2, 4, 8, 8, 1 / 2, 1 / 8])) for key in keys}
    factors = {key: f if key.endswith(("latency", "cycles")) else 1 / f for key, f in factors.items()}
    changes = {key: system[key] * factor for key, factor in factors.items()}
    changes = {key: round(value) if key.endswith("cycles") else value for key, value in changes.items()}
    return system.replace(changes), f"{system.name}, " + ", ".join(f"{key} × {f:g}" for key, f in factors.items())


def _product(generator: np.random.Generator, system: maialab.System, label: str) -> Case:
    format = get_format(str(generator.choice(["bf16", "fp8", "mxfp4"])))
    m = MOST_PRODUCT_TERMS
    n = 2
    k = 2
    while n * k > MOST_WEIGHTS or m * n * k > MOST_PRODUCT_TERMS:
        m = _log_uniform(generator, 1, 8192)
        n, k = (_log_uniform(generator, 1024, 32768, 128) for _ in "nk")
    closed = gemm_time(system, maialab.load_software("ideal"), format, m, n, k).time
    run = patterns.gemm(system, m, n, k, format).run()
    return Case(f"{label}: {format.name} [{m}, {k}] by [{n}, {k}]", float(closed), run.sustained_time)


def _attention(generator: np.random.Generator, system: maialab.System, label: str) -> Case:
    kv = get_format(str(generator.choice(["bf16", "fp8"])))
    requests = MOST_CACHED_TOKENS
    kv_heads = 2
    context = 2
    while requests * kv_heads * context > MOST_CACHED_TOKENS:
        requests = _log_uniform(generator, 1, 256)
        context = _log_uniform(generator, 512, 131_072, 64)
        kv_heads = int(generator.choice([1, 2, 4, 8]))
    heads = kv_heads * int(generator.choice([1, 4, 8, 16, 32]))
    size = int(generator.choice([64, 128, 128]))
    closed = attention_time(system, maialab.load_software("ideal"), kv, requests, context, heads, kv_heads, size).time
    run = patterns.attention(system, requests, context, heads, kv_heads, size, kv).run()
    shape = f"{requests} requests of {context}, {heads} and {kv_heads} heads of {size}"
    return Case(f"{label}: {kv.name} attention, {shape}", float(closed), run.sustained_time)


def cases(count: int, seed: int) -> Iterator[Case]:
    """Products and attention in turn."""
    generator = np.random.default_rng(seed)
    for number in range(count):
        yield (_product, _attention)[number % 2](generator, *_machine(generator))


def main() -> None:
    """Print the errors, and the worst cases."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cases", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    found = list(cases(arguments.cases, arguments.seed))
    print("| Shapes | Cases | Median | 95th percentile | Worst | Bias |")
    for name, some in (("Products", found[::2]), ("Attention", found[1::2]), ("All", found)):
        errors = np.array([case.error for case in some])
        figures = " | ".join(f"{error:.1%}" for error in np.percentile(np.abs(errors), [50, 95, 100]))
        print(f"| {name} | {len(some)} | {figures} | {np.median(errors):+.1%} |")
    for case in sorted(found, key=lambda case: -abs(case.error))[:10]:
        print(f"{case.error:+.0%} of {case.simulated * 1e6:.1f} µs: {case.label}")


if __name__ == "__main__":
    main()
