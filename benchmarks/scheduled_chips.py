"""The error on machines that are scheduled ahead: published decode runs on TPUs and Trainium.

    python benchmarks/scheduled_chips.py FOLDER

The folder holds the tables that `SOURCES` cites, which are not ours to ship: tpu-jax.csv, tpu-vllm.csv and neuron.csv,
in the columns of docs/files.md. The chips are described in other_chips/.
"""

import argparse
import csv
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

import maialab
from maialab import evidence
from maialab.evidence.measurements.benchmarks import ServingBenchmark
from maialab.evidence.measurements.measurement import Measurement, Measurements

CHIPS = Path(__file__).with_name("other_chips")
SOURCES = {
    "tpu-jax": "Google, github.com/jax-ml/jax-llm-examples at commit 8b4b246 (Apache-2.0)",
    "tpu-vllm": "Google, github.com/AI-Hypercomputer/tpu-recipes at commit c8cfe2f (Apache-2.0), and "
    "github.com/yangwhale/gpu-tpu-pedia at commit 3fa9ce1",
    "neuron": "AWS, the Neuron documentation, github.com/aws-neuron/aws-neuron-sdk at commit 81ce03a (CC-BY-SA-4.0)",
}
_QWEN3_CODER = {
    "model_type": "qwen3_moe",
    "torch_dtype": "bfloat16",
    "hidden_size": 6144,
    "num_hidden_layers": 62,
    "num_attention_heads": 96,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "num_experts": 160,
    "num_experts_per_tok": 8,
    "moe_intermediate_size": 2560,
    "intermediate_size": 8192,
    "vocab_size": 151936,
}
_COLUMNS = (
    "engine",
    "weights",
    "kv",
    "tp",
    "ep",
    "mode",
    "batch",
    "input_tokens",
    "output_tokens",
    "tpot_ms",
    "ttft_ms",
)


@cache
def _system(name: str) -> maialab.System | None:
    path = CHIPS / f"{name}.toml"
    return maialab.load_system(path if path.exists() else name) if path.exists() or name == "tpu-v7" else None


@cache
def _model(name: str) -> maialab.Model | None:
    if "Qwen3-Coder-480B" in name:
        return maialab.load_model(_QWEN3_CODER)
    if "Llama-2-70B" in name:
        return maialab.load_model(Path(evidence.__file__).with_name("data") / "llama-2-70b.json")
    name = name.replace("Mistral-7B-Instruct-v0.2", "mistral-7b-v0.2")
    if name == "mistral-7b-v0.2":
        # The shapes of Llama-3.1-8B, with a smaller vocabulary.
        shape = {"hidden_size": 4096, "num_hidden_layers": 32, "num_attention_heads": 32, "num_key_value_heads": 8}
        return maialab.load_model({"model_type": "llama", "intermediate_size": 14336, "vocab_size": 32000} | shape)
    return maialab.load_model(name) if name in maialab.model_names() else None


def runs(folder: Path) -> Measurements:
    """The rows with a time per token, whose layout is stated and is one that a step can have."""
    rows: list[dict[str, Any]] = []
    for source in SOURCES:
        with (folder / f"{source}.csv").open(encoding="utf-8", newline="") as file:
            for row in csv.DictReader(file):
                system = _system(row["chip"])
                model = _model(row["model"])
                if not (system and model and row["tp"] and row["tpot_ms"]):
                    continue
                if row["mode"] == "decode_step":
                    # A bare step, of which only the cache's size is known. We take it to be half full.
                    row |= {"mode": "static_batch", "input_tokens": "1", "output_tokens": row["context"]}
                cells = {name: row[name] for name in _COLUMNS if row.get(name)}
                rows.append(cells | {"chip": system, "model": model, "source": source})
    return evidence.load_measurements(rows)


def within_interval(row: Measurement) -> bool:
    """Whether the default profile's 80% interval holds a run. A closed loop's stalls are added as predicted."""
    setup = row.setup
    counts = dict(row.counts)
    assert isinstance(setup, ServingBenchmark)
    run = maialab.request_times(
        setup.model, setup.system, mode=setup.mode, weights=setup.weights, kv=setup.kv, **counts
    )
    low, _, high = evidence.uncertainty(run.decode, draws=2000).interval("time")
    return bool(low <= row.seconds * run.decode.time / run.tpot <= high)


def report(measured: Measurements) -> Iterator[str]:
    """The table of docs/accuracy.md."""
    own = evidence.validate(measured)
    vendors = measured.values("vendor")
    others = dict(zip(vendors, reversed(vendors), strict=True))
    for vendor in vendors:
        rows = measured.where(vendor=vendor)
        for title, software in (("Its own", None), ("`typical`", "typical"), ("The other's", others[vendor].lower())):
            yield f"| {vendor} | {title} | {' | '.join(evidence.validate(rows, software=software).errors.cells())} |"
    yield f"| Both | Their own | {' | '.join(own.errors.cells())} |"
    for chip, errors in own.by("chip").items():
        held = np.mean([within_interval(row) for row in measured.where(chip=chip)])
        yield f"| `{chip}` | {' | '.join(errors.cells())} | {held:.0%} |"
    yield f"It holds {np.mean([within_interval(row) for row in measured]):.0%} of these runs."


def main() -> None:
    """Print the table."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    print(*report(runs(parser.parse_args().folder)), sep="\n")


if __name__ == "__main__":
    main()
