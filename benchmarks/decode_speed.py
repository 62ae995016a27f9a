"""The speed and memory of `decode_step`, beside aiconfigurator's measured-kernel engine in the same run.

    python benchmarks/decode_speed.py [--peer-python PATH | --no-peer]

The peer runs in an environment of its own, made under .cache/ on first use (Linux x86-64, Python 3.11 to
3.13). Both sides get the same unrelated points, inside the peer's tables: outside them it extrapolates,
much more slowly. Its engines are built before the clock starts. Rounds alternate, and medians are reported.
"""

import argparse
import json
import platform
import statistics
import subprocess
import sys
import time
import tracemalloc
import venv
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import maialab
from maialab import evidence
from maialab._support.arrays import Array

HERE = Path(__file__).parent
PEER = "aiconfigurator-core==0.12.0"
POINTS = 1_000_000
PEER_POINTS = 100_000
ROUNDS = 5


def unrelated_points(count: int) -> dict[str, Array]:
    """Batches, contexts and tensor-parallel degrees, each drawn on its own."""
    generator = np.random.default_rng(0)
    return {
        "batch": generator.integers(1, 128, count, endpoint=True),
        "context": generator.integers(128, 8190, count, endpoint=True),
        "tp": generator.choice([2, 4, 8], count),
    }


def step(model: str, system: str | maialab.System, batch: object, context: object, **layout: object) -> object:
    """The public call with the default profile, reading time, fits and energy."""
    result = maialab.decode_step(model, system, batch, context, weights="fp8", kv="fp8", **layout)  # type: ignore[arg-type]
    return result.time, result.fits, result.energy


def cpu_seconds(work: Callable[[], object]) -> float:
    """Processor time for one call."""
    start = time.process_time()
    work()
    return time.process_time() - start


def peer_python() -> Path:
    """The interpreter of the peer's environment."""
    home = HERE.parent / ".cache" / "peer"
    if not (home / "installed").exists():
        venv.create(home, with_pip=True)
        subprocess.run([home / "bin" / "python", "-m", "pip", "install", "--quiet", PEER], check=True)
        (home / "installed").touch()
    return home / "bin" / "python"


def peer_rate(python: Path, points: dict[str, Array]) -> float:
    """The peer's points per CPU-second on the first of these points."""
    rows = np.stack([points[name][:PEER_POINTS] for name in ("batch", "context", "tp")], axis=1).tolist()
    command = [str(python), str(HERE / "peer_aiconfigurator.py")]
    done = subprocess.run(command, input=json.dumps(rows), capture_output=True, encoding="utf-8")
    if done.returncode:
        raise SystemExit(f"The peer failed:\n{done.stderr}")
    return len(rows) / float(done.stdout.split()[-1])


def throughput(python: Path | None) -> None:
    """Points per CPU-second, for the target case and for harder ones."""
    points = unrelated_points(POINTS)
    batch, context, tp = points.values()
    drawn = maialab.load_system("maia300").draw(POINTS, seed=0)
    cases = {
        "Llama-3.1-70B on H100": partial(step, "llama-3.1-70b", "h100", batch, context, tp=tp),
        "The same, batches up to 2^20 so that few points share one": partial(
            step, "llama-3.1-70b", "h100", batch * context, 1 + batch % 2, tp=tp
        ),
        "DeepSeek-V3 on H100, 16 to 64 chips, EP and DP": partial(
            step, "deepseek-v3", "h100", 8 * batch, context, tp=8 * tp, ep=8 * tp, attention_dp=8 * tp
        ),
        "Llama-3.1-70B on Maia 300, every assumption drawn too": partial(
            step, "llama-3.1-70b", drawn, batch, context, tp=tp
        ),
    }
    rates: dict[str, list[float]] = {name: [] for name in cases}
    peer = []
    for _ in range(ROUNDS):
        for name, case in cases.items():
            rates[name].append(POINTS / cpu_seconds(case))
        if python:
            peer.append(peer_rate(python, points))
    print("Points per CPU-second")
    if peer:
        print(f"  {'aiconfigurator, Llama-3.1-70B on H100':<60}{statistics.median(peer):>12,.0f}")
    for name, measured in rates.items():
        ratio = f"{statistics.median(measured) / statistics.median(peer):>8.0f} x the peer" if peer else ""
        print(f"  {name:<60}{statistics.median(measured):>12,.0f}{ratio}")


def latency() -> None:
    """One scalar call. A layout that was used lately is not worked out again, so both cases are timed."""
    maia = maialab.load_system("maia300")
    print("One scalar call, ms (target: under 1)")
    for model, layout in (
        ("llama-3.1-70b", {"tp": 8}),
        ("deepseek-v3", {"tp": 32, "ep": 32, "attention_dp": 32}),
    ):
        fresh = [maia.replace({"hbm.bandwidth": 18e12 + i}) for i in range(1000)]
        for label, systems in (("new system each call", fresh), ("new load each call", [maia] * 1000)):
            times = [cpu_seconds(partial(step, model, s, 1 + i, 1024, **layout)) for i, s in enumerate(systems)]
            print(f"  {model + ', ' + label:<60}{statistics.median(times) * 1e3:>12.2f}")


def intervals() -> None:
    """Ten thousand draws of one step, with an interval for each field and three rankings."""
    print("Ten thousand draws with intervals and rankings, ms (target: under 1,000)")
    for model, layout in (("llama-3.1-70b", {"tp": 8}), ("deepseek-v3", {"tp": 32, "ep": 32, "attention_dp": 32})):
        point = maialab.decode_step(model, "maia300", 64, 8192, weights="fp8", kv="fp8", **layout)  # type: ignore[arg-type]
        times = [cpu_seconds(lambda point=point: evidence.uncertainty(point).to_dict()) for _ in range(ROUNDS)]  # type: ignore[misc]
        print(f"  {model + ' on Maia 300':<60}{statistics.median(times) * 1e3:>12.0f}")


def memory() -> None:
    """The most memory allocated for ten million points, the caller's own arrays included."""
    print("Ten million points, peak GB (target: under 3)")
    tracemalloc.start()
    batch, context, tp = unrelated_points(10 * POINTS).values()
    result = maialab.decode_step("llama-3.1-70b", "h100", batch, context, tp=tp, weights="fp8", kv="fp8")
    print(f"  {'time, fits and energy':<60}{tracemalloc.get_traced_memory()[1] / 1e9:>12.2f}")
    for name in ("tokens_per_s", "reason", "bottleneck", "breakdown", "weight_bytes_per_chip"):
        getattr(result, name)
    print(
        f"  {'also rate, reason, bottleneck, breakdown and bytes':<60}{tracemalloc.get_traced_memory()[1] / 1e9:>12.2f}"
    )
    tracemalloc.stop()


def main() -> None:
    """Run every measurement."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peer-python", type=Path, help=f"an interpreter that has {PEER}")
    parser.add_argument("--no-peer", action="store_true", help="measure maialab alone")
    arguments = parser.parse_args()
    print(f"Python {sys.version.split()[0]}, numpy {np.__version__}, {platform.system()} {platform.machine()}")
    throughput(None if arguments.no_peer else arguments.peer_python or peer_python())
    latency()
    intervals()
    memory()


if __name__ == "__main__":
    main()
