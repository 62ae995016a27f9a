"""The time to import the package, beyond numpy, and to start its command.

python benchmarks/import_time.py
"""

import statistics
import subprocess
import sys
import tempfile
import time

ROUNDS = 15
CASES = {
    "import numpy": ["-c", "import numpy"],
    "import maialab (target: 0.3 s more)": ["-c", "import maialab"],
    "maialab decode": ["-m", "maialab", "decode", "--model", "llama-3.1-70b", "--system", "maia300", "--context", "8k"],
}


def seconds(arguments: list[str], cache: str) -> float:
    """The time that a new interpreter takes, by the clock, with modules compiled as pip leaves them."""
    start = time.perf_counter()
    subprocess.run([sys.executable, "-E", "-X", f"pycache_prefix={cache}", *arguments], check=True, capture_output=True)
    return time.perf_counter() - start


def main() -> None:
    """Print the medians of alternating rounds, after one that compiles."""
    with tempfile.TemporaryDirectory() as cache:
        _, *rounds = ([seconds(arguments, cache) for arguments in CASES.values()] for _ in range(1 + ROUNDS))
    medians = [statistics.median(times) for times in zip(*rounds, strict=True)]
    for title, median in zip(CASES, medians, strict=True):
        print(f"{title:38}{median:6.3f} s{median - medians[0]:+8.3f} s")


if __name__ == "__main__":
    main()
