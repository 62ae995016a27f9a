"""Fit the `typical` software profile to measured gaps between tokens, and report how well it does.

    python tools/fit_typical.py MEASUREMENTS.csv [--write]

The CSV needs the columns chip, model (a catalog name, or a path from the file), weights, kv, tp, batch,
input_tokens, output_tokens and itl_p50_ms. Rows without the last are not used. The median gap between tokens
leaves out stalls for other requests' prefills, so it is the nearest measurement to a pure decode step.
"""

import argparse
import csv
import io
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import least_squares

import maialab
from maialab import files
from maialab.arrays import Array
from maialab.hardware.software import CONSTANTS

PROFILE = Path(maialab.__file__).parent / "hardware" / "profiles" / "typical.toml"
DEGREES = ("tp", "pp", "ep", "attention_dp")

# Decode steps say little about large products or large messages, so these two come from kernel measurements.
PINNED = {
    # The median of ten best measured GEMMs in Stas Bekman's Machine Learning Engineering: 51% to 87% of peak.
    "compute_efficiency": 0.73,
    # The median time above the wire's, over twelve 64 MiB all-reduces by engines on 2 to 8 NVIDIA GPUs, in the
    # tables of aiconfigurator-core 0.12.0: 56 to 214 microseconds.
    "bulk_latency": 103e-6,
}

# What each other constant can plausibly be. Without bounds the fit drifts to values that explain nothing.
BOUNDS = {
    "memory_efficiency": (0.6, 0.95),
    "knee": (0.0, 0.5),
    "kernel_latency": (1e-6, 8e-6),
    "latent_latency": (0.0, 200e-6),
    "step_overhead": (0.1e-3, 2e-3),
    "request_overhead": (0.0, 40e-6),
    # From fully fused norms to separate add, norm, cast and copy kernels, twice a layer.
    "activation_passes": (4.0, 20.0),
    "widening_ops": (1.0, 12.0),
}

HEADER = """\
# Written by tools/fit_typical.py.
#
# Data: {rows} median gaps between tokens from SemiAnalysis's InferenceMAX, October 2025 (Apache-2.0), taken
# from the unofficial copy at github.com/denosys/InferenceMAX, commit f429381. They cover vLLM and SGLang
# on five NVIDIA and AMD GPUs, at most 8 chips, batch 64 and about 8,000 tokens of context.
# compute_efficiency and bulk_latency are pinned to published kernel measurements, which the tool cites.
# No independent measurement of Maia exists: applying this profile to it is an assumption.

version = 1
description = "Fitted to measured decode steps on NVIDIA and AMD GPUs, and the same for every system."
"""


@dataclass(frozen=True)
class Group:
    """Measurements that one call can predict."""

    chip: str
    model: maialab.Model
    weights: str
    kv: str
    columns: dict[str, Array]

    def log_errors(self, software: maialab.Software) -> Array:
        """The log of predicted over measured, for each row."""
        c = self.columns
        step = maialab.decode_step(
            self.model,
            self.chip,
            c["batch"],
            c["input_tokens"] + c["output_tokens"] // 2,
            weights=self.weights,
            kv=self.kv,
            software=software,
            tp=c["tp"],
            pp=c["pp"],
            ep=c["ep"],
            attention_dp=c["attention_dp"],
        )
        if not step.fits.all():
            raise SystemExit(f"A measured row of {self.model.name} on {self.chip} does not fit: {step.reason}")
        return np.log(step.time * 1e3 / c["itl_p50_ms"])


def read_groups(path: Path) -> list[Group]:
    """The rows that have a median gap between tokens."""
    rows = defaultdict(list)
    for row in csv.DictReader(io.StringIO(files.read_text(path))):
        if row["itl_p50_ms"]:
            rows[row["chip"], row["model"], row["weights"], row["kv"]].append(row)
    numbers = (*DEGREES, "batch", "input_tokens", "output_tokens", "itl_p50_ms")
    return [
        Group(
            chip,
            maialab.load_model(files.existing(model, path.parent) or model),
            weights,
            kv,
            {name: np.array([float(row.get(name) or 1) for row in alike]) for name in numbers},
        )
        for (chip, model, weights, kv), alike in rows.items()
    ]


def log_errors(groups: list[Group], software: maialab.Software) -> Array:
    """The log of predicted over measured, for all rows."""
    return np.concatenate([group.log_errors(software) for group in groups])


def fit(groups: list[Group]) -> maialab.Software:
    """The profile within `BOUNDS` that has the least robust error on these rows, rounded to three digits."""
    low, high = np.array(list(BOUNDS.values())).T

    def profile(values: Array) -> maialab.Software:
        constants: dict[str, Any] = PINNED | dict(zip(BOUNDS, values.tolist(), strict=True))
        return maialab.Software("typical", **constants)

    best = least_squares(
        lambda x: log_errors(groups, profile(low + x * (high - low))),
        np.full(len(BOUNDS), 0.5),
        bounds=(0, 1),
        loss="soft_l1",
        f_scale=0.1,
    )
    values = low + best.x.round(4) * (high - low)
    return profile(np.array([float(f"{value:.3g}") for value in values]))


def report(label: str, logs: Array) -> float:
    """Print one line of errors, as |predicted / measured - 1|, and return their median."""
    errors = np.abs(np.expm1(logs))
    print(
        f"{label:<34}{len(logs):>5} rows   median {np.median(errors):6.1%}   90th percentile "
        f"{np.quantile(errors, 0.9):6.1%}   bias {np.expm1(np.median(logs)):+6.1%}"
    )
    return round(float(np.median(errors)), 3)


def main() -> None:
    """Fit, report, and write the profile if asked."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measurements", type=Path)
    parser.add_argument("--write", action="store_true", help="replace the package's typical profile")
    arguments = parser.parse_args()
    groups = read_groups(arguments.measurements)
    typical = fit(groups)
    for name, bounds in BOUNDS.items():
        print(f"{name:<20}{getattr(typical, name):<10g}{'at a bound' * (getattr(typical, name) in bounds)}")
    fitted = log_errors(groups, typical)
    evidence = {
        "rows": len(fitted),
        "ideal_error": report("ideal", log_errors(groups, maialab.load_software("ideal"))),
        "at_bounds": sum(getattr(typical, name) in bounds for name, bounds in BOUNDS.items()),
        "largest_batch": int(max(group.columns["batch"].max() for group in groups)),
        "most_chips": int(max(group.columns["tp"].max() for group in groups)),
        "fitted_error": report("typical, on the rows it was fit to", fitted),
    }
    for name in sorted({group.model.name for group in groups}):
        report(f"  {name}", log_errors([group for group in groups if group.model.name == name], typical))
    chips = [group.chip for group in groups]
    for kind, labels in (("chip", chips), ("vendor", [maialab.load_system(chip).vendor for chip in chips])):
        held_out = []
        for label in sorted(set(labels)):
            kept, left = ([g for g, own in zip(groups, labels, strict=True) if (own == label) == x] for x in (0, 1))
            held_out.append(log_errors(left, fit(kept)))
        logs = np.concatenate(held_out)
        evidence[f"{kind}_left_out_error"] = report(f"each {kind} left out in turn", logs)
        evidence[f"{kind}_left_out_p90"] = round(float(np.quantile(np.abs(np.expm1(logs)), 0.9)), 3)
    if arguments.write:
        lines = [f"\n# {key.meaning}\n{name} = {getattr(typical, name)!r}\n" for name, key in CONSTANTS.items()]
        lines += ["\n# Errors are |predicted / measured - 1|: the median, or the 90th percentile.\n[evidence]\n"]
        lines += [f"{name} = {value}\n" for name, value in evidence.items()]
        with files.whole_file(PROFILE) as file:
            file.write((HEADER.format(rows=len(fitted)) + "".join(lines)).encode())


if __name__ == "__main__":
    main()
