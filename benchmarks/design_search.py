"""The speed of chapter 15's search, beside pricing its designs one at a time, and of the judge.

python benchmarks/design_search.py
"""

import time

import numpy as np

from maialab.evidence import judge
from maialab.planning import Blueprint, contest

SAMPLE = 20


def main() -> None:
    """Search the whole grid, and check a sample of its scores against single calls."""
    start = time.process_time()
    field = contest.search()
    scores = field.scores()
    print(f"{field}: {(searched := time.process_time() - start):.1f} CPU-s")

    rows, start = np.random.default_rng(0).choice(len(scores), SAMPLE), time.process_time()
    designs = [Blueprint(**{name: column[row].item() for name, column in field.choices.items()}) for row in rows]
    singly = np.concatenate([contest.score(design) for design in designs])
    each = (time.process_time() - start) / SAMPLE
    np.testing.assert_allclose(singly / contest.score(Blueprint()), scores[rows], rtol=0.01)
    print(f"For each design priced: {1e3 * searched / len(scores):.2f} ms, and one at a time {1e3 * each:.0f} ms")

    start = time.process_time()
    found = judge(field.best())
    print(
        f"The winner, {found.ratio:.2f} ({found.low:.2f} to {found.high:.2f}): {time.process_time() - start:.1f} CPU-s"
    )


if __name__ == "__main__":
    main()
