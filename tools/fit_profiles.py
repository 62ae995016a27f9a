"""Fit the profiles that come with maialab, with `maialab calibrate`.

    python tools/fit_profiles.py serving.csv

The file holds the published runs that `SOURCES` cites, in the layout of docs/files.md. Run this after any change to
what a step counts or how it is priced, and then `make refresh`.
"""

import argparse
from pathlib import Path

from maialab import cli, hardware

PROFILES = Path(hardware.__file__).parent / "profiles"

SOURCES = {
    "inferencemax-2025-10": "SemiAnalysis, InferenceMAX, October 2025 (Apache-2.0), from the unofficial copy at "
    "github.com/denosys/InferenceMAX, commit f429381",
    "trtllm-0.9-docs": "NVIDIA, the performance page of TensorRT-LLM 0.9 (Apache-2.0)",
    "rocm-vllm-docs": "AMD, github.com/ROCm/vllm, docs/dev-docker at commit 68af055 (Apache-2.0)",
    "argonne-bench": "Argonne National Laboratory, LLM-Inference-Bench at commit 4211f5d (BSD-3-Clause)",
}
DESCRIPTIONS = {
    "typical": "Fitted to measured NVIDIA and AMD GPUs, and the same for every system.",
    "nvidia": "Fitted to measured NVIDIA GPUs, under several engines of 2024 and 2025.",
    "amd": "Fitted to measured AMD GPUs, under engines of 2025. No kernel table pins any of its constants.",
}


def main() -> None:
    """Write the three profiles."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs")
    runs = parser.parse_args().runs
    for name, description in DESCRIPTIONS.items():
        arguments = ["calibrate", runs, "--from-scratch", "--leave-out=chip", "--leave-out=family"]
        arguments += ["--leave-out=vendor" if name == "typical" else f"--vendor={name}"]
        arguments += [f"--cite={label}={text}" for label, text in SOURCES.items()]
        cli.app([*arguments, f"--description={description}", f"--output={PROFILES / name}.toml"], standalone_mode=False)


if __name__ == "__main__":
    main()
