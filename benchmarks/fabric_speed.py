"""The speed of the flow solver on the whole superpod, beside the textbook method, and of the layout search.

python benchmarks/fabric_speed.py
"""

import time
import tracemalloc
from collections.abc import Callable
from functools import partial

import numpy as np

from maialab._support.arrays import Array
from maialab.fabric import Topology, flows
from maialab.planning import plan

ROUNDS = 5


def one_link_at_a_time(paths: Array, capacities: Array) -> Array:
    """The peer: progressive filling, which settles the flows of the one fullest link in each round."""
    rates = np.zeros(len(paths))
    left = capacities.copy()
    waiting = np.arange(len(paths))
    while waiting.size:
        users = np.bincount(paths[waiting].ravel(), minlength=len(left))
        shares = np.where(users > 0, left / np.maximum(users, 1), np.inf)
        settled = (paths[waiting] == shares.argmin()).any(axis=1)
        rates[waiting[settled]] = shares.min()
        left -= shares.min() * np.bincount(paths[waiting[settled]].ravel(), minlength=len(left))
        waiting = waiting[~settled]
    return rates


def measure(title: str, work: Callable[[], object]) -> None:
    """Print the median CPU time of some work, and its peak allocation in a run of its own."""
    seconds = []
    for _ in range(ROUNDS):
        start = time.process_time()
        work()
        seconds.append(time.process_time() - start)
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    print(f"  {title:52}{np.median(seconds):8.3f} s{peak / 1e6:8.0f} MB")


def main() -> None:
    """Solve a random permutation of Maia 300's 12,288 chips, and search DeepSeek-V3's layouts."""
    order = np.random.default_rng(0).permutation(Topology("maia300").chips)

    def solved(solver: Callable[[Array, Array], Array], routing: str = "spray") -> Array:
        paths, capacities = flows.resources(Topology("maia300"), order, np.roll(order, 1), routing)
        if not flows.is_fair(paths, capacities, rates := solver(paths, capacities)):
            raise SystemExit("The rates are not max-min fair.")
        return rates

    np.testing.assert_allclose(rates := solved(flows.fair_rates), solved(one_link_at_a_time))
    print(f"A permutation of {len(order):,} chips: built, solved and checked (target: 5 s and 2,000 MB)")
    print(f"  Rates run from {rates.min() / 1e9:.0f} to {rates.max() / 1e9:.0f} GB/s.")
    measure("Sprayed, filling one link at a time", lambda: solved(one_link_at_a_time))
    measure("Sprayed, maialab", lambda: solved(flows.fair_rates))
    measure("Hashed on to single cables, maialab", lambda: solved(flows.fair_rates, "hash"))
    found = plan("deepseek-v3", "maia300", "8k")
    print(f"DeepSeek-V3 on Maia 300 at 8k: {found.layouts:,} layouts on up to {found.chips} chips (target: 2 s)")
    for tpot in ("20 ms", None, "1 ms"):
        measure(
            f"With a limit of {tpot}" if tpot else "With no limit", partial(plan, "deepseek-v3", "maia300", "8k", tpot)
        )


if __name__ == "__main__":
    main()
