"""The speed and memory of MXFP4 `fake_quantize`, beside numpy scaling and an ml_dtypes cast in the same run.

    python benchmarks/quantize_speed.py

Both take the same four million float32 values, and must give the same result. Rounds alternate, and medians are
reported.
"""

import statistics
import time
import tracemalloc
from collections.abc import Callable

import ml_dtypes
import numpy as np

from maialab._support.arrays import Array
from maialab.formats import fake_quantize

SHAPE = (1024, 4096)
ROUNDS = 15


def peer(x: Array) -> Array:
    """MXFP4 under the floor rule, for ordinary finite blocks."""
    blocks = x.reshape(-1, 32)
    scales = np.ldexp(np.float32(1), np.frexp(np.abs(blocks).max(axis=1, keepdims=True))[1] - 3)
    return ((blocks / scales).astype(ml_dtypes.float4_e2m1fn).astype(np.float32) * scales).reshape(x.shape)


def main() -> None:
    """Time both, and measure the most that each allocates, its result included."""
    x = np.random.default_rng(0).standard_normal(SHAPE, np.float32)
    if not np.array_equal(fake_quantize(x, "mxfp4"), peer(x)):
        raise SystemExit("The two disagree.")
    wide = x.astype(np.float64)
    cases: dict[str, Callable[[], Array]] = {
        "numpy and ml_dtypes": lambda: peer(x),
        "fake_quantize": lambda: fake_quantize(x, "mxfp4"),
        "fake_quantize, axis=0": lambda: fake_quantize(x, "mxfp4", axis=0),
        "fake_quantize, from float64": lambda: fake_quantize(wide, "mxfp4"),
    }
    seconds: dict[str, list[float]] = {name: [] for name in cases}
    for _ in range(ROUNDS):
        for name, case in cases.items():
            start = time.process_time()
            case()
            seconds[name].append(time.process_time() - start)
    baseline = statistics.median(seconds["numpy and ml_dtypes"])
    print(f"{'':<30}{'million values/s':>18}{'times the peer':>16}{'memory / float32 input':>24}")
    for name, case in cases.items():
        tracemalloc.start()
        case()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        median = statistics.median(seconds[name])
        print(f"{name:<30}{x.size / median / 1e6:>18.0f}{baseline / median:>16.1f}{peak / x.nbytes:>24.2f}")


if __name__ == "__main__":
    main()
