"""Whether `fleet`'s answers hold: each is played for far longer than it was sized on, with other seeds.

python benchmarks/fleet_stability.py [CASES]

A fleet has whole replicas, and so some room to spare. Here its cell is played at exactly the certified rate, which is
the hardest case. It is then played faster, to see how much the certificate gave away.
"""

import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from maialab import InputError, planning
from maialab.serving import WORKLOADS, Target, Workload, serve
from maialab.serving.load_tests.steady_state import requests_to_settle

SHARE = 0.9
SEEDS = (11, 12)
FASTER = (1.1, 1.2, 1.4)
FEWEST = 60_000
MOST = 300_000
MACHINES = [
    ("llama-3.1-8b", "h100", 2),
    ("llama-3.1-8b", "maia300", 2),
    ("llama-3.1-70b", "maia300", 4),
    ("llama-3.1-70b", "h200", 8),
    ("qwen3-32b", "b200", 4),
    ("gpt-oss-120b", "gb300-nvl72", 4),
]


class Case(NamedTuple):
    """Something to size."""

    kind: str
    machine: tuple[str, str, int]
    workload: Workload
    target: Target
    demand: float


def cases(count: int) -> Iterator[Case]:
    """Each kind of traffic in turn, with its lengths, its target and its machine drawn."""
    generator = np.random.default_rng(0)
    for number in range(count):
        kind, usual = list(WORKLOADS.items())[number % len(WORKLOADS)]
        longer, more = 2 ** generator.uniform(-1, 1, 2)
        workload = usual.replace(prompt=round(usual.prompt * longer) + 1, output=round(usual.output * more))
        target = Target(generator.choice([2.0, 5.0]), generator.choice([0.015, 0.03, 0.05]))
        machine = MACHINES[generator.integers(len(MACHINES))]
        yield Case(kind, machine, workload, target, 10 ** generator.uniform(3.5, 6))


def played(case: Case) -> dict[str, Any] | None:
    """The time to size a case, the shares on target afterwards, and the first faster rate that fails."""
    model, system, chips = case.machine
    start = time.process_time()
    try:
        found = planning.fleet(
            model, system, case.workload, case.demand, case.target, chips=chips, weights="fp8", kv="fp8"
        )
    except InputError:
        return None
    seconds = time.process_time() - start
    workload = found.workload
    rate = found.rate / (workload.turns_played * workload.output)
    settled = requests_to_settle(found.cell, workload, rate=rate)
    count = int(np.clip(max(10 * len(found.report.traffic), settled), FEWEST, MOST))

    def share(factor: float, seed: int) -> float:
        report = serve(found.cell, workload.traffic(count, rate=factor * rate, seed=seed))
        return report.attainment(case.target)

    shares = [share(1, seed) for seed in SEEDS]
    fails = next((factor for factor in FASTER if share(factor, SEEDS[0]) < SHARE), None)
    return {"seconds": seconds, "cell": found.cell.chips, "requests": count, "shares": shares, "fails": fails}


def main() -> None:
    """Print a line for each case, and the totals."""
    listed = list(cases(int(sys.argv[1]) if len(sys.argv) > 1 else 40))
    results = []
    print(f"{'Traffic':14}{'Machine':28}{'CPU-s':>6}{'Cell':>5}{'Requests':>9}{'On target':>15}  Fails at")
    with ProcessPoolExecutor() as pool:
        for case, result in zip(listed, pool.map(played, listed), strict=True):
            if result is None:
                continue
            results.append(result)
            shares = " ".join(f"{share:6.1%}" for share in result["shares"])
            print(
                f"{case.kind:14}{' on '.join(case.machine[:2]):28}{result['seconds']:6.1f}{result['cell']:5}"
                f"{result['requests']:9,}{shares:>15}  {result['fails'] or f'over {FASTER[-1]}'}",
                flush=True,
            )
    shares_seen = np.array([result["shares"] for result in results])
    print(f"{len(results)} of {len(listed)} cases have a fleet. {(shares_seen >= SHARE).sum()} of {shares_seen.size}")
    print(f"runs hold, with {shares_seen.min():.1%} to {shares_seen.max():.1%} on target.")
    for factor in FASTER:
        print(f"At {factor} times the rate, {sum((r['fails'] or 9) <= factor for r in results)} fail.")


if __name__ == "__main__":
    main()
