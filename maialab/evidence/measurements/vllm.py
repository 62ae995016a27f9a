"""The result files of `vllm bench serve` and `vllm bench latency`, as rows of cells.

They record the load and the times, but not the machine, the formats or the layout. The reader gives those.
"""

import math
from collections.abc import Collection, Mapping
from typing import Any

from maialab._support.errors import InputError, quoted

# Below this share of the stated concurrency, the requests were mostly waiting and not decoding.
_FULL_ENOUGH = 0.6


def _number(result: Mapping[str, Any], key: str, *, needed: bool = True) -> float:
    """A number that is not negative; zero for one that is absent and not needed."""
    value = result.get(key)
    if value is None and not needed:
        return 0.0
    try:
        number = math.nan if isinstance(value, bool) else float(value)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if number != 0 and not 1e-9 <= number <= (math.inf if key == "request_rate" else 1e15):
        raise InputError(f"it has no {key}." if value is None else f"{key}: {quoted(value)} is not a usable number.")
    return number


def cells_of(result: Mapping[str, Any], given: Collection[str]) -> tuple[dict[str, str], list[str]]:
    """One result as a row of a serving table, and notes on what was inferred."""
    notes: list[str] = []
    if "completed" in result:
        numbers, mode = _served(result, given, notes)
    elif "avg_latency" in result:
        numbers = {"e2e_latency_s": _number(result, "avg_latency")}
        mode = "static_batch"
    elif "elapsed_time" in result:
        raise InputError("`vllm bench throughput` does not record its batch. Use `vllm bench serve` or `latency`.")
    else:
        raise InputError("it is not a result of `vllm bench serve` or `vllm bench latency`.")
    # Six decimals cannot be taken for a group of thousands.
    cells = {name: f"{number:.6f}" for name, number in numbers.items() if number} | {"mode": mode}
    cells["engine"] = str(result.get("backend") or "vllm").strip()
    if "completed" in result and (replaced := [name for name in cells if name in given]):
        notes.append(f"What was given for {', '.join(replaced)} replaces what the result records.")
    # What the reader says about the load is better than what is inferred here.
    return {name: cell for name, cell in cells.items() if name not in given}, notes


def _served(result: Mapping[str, Any], given: Collection[str], notes: list[str]) -> tuple[dict[str, float], str]:
    if not (completed := _number(result, "completed")):
        raise InputError("no request completed.")
    if any(key.startswith("spec_decode") and value for key, value in result.items()):
        raise InputError("it used speculative decoding, which this prediction leaves out.")
    if result.get("ramp_up_strategy"):
        raise InputError("its request rate was ramped up, so it has no one load.")
    if (lost := _number(result, "num_prompts", needed=False) - completed) > 0:
        notes.append(f"{lost:,.0f} requests failed, so the load was lighter than was asked for.")
    row = {name: _number(result, f"total_{name}") / completed for name in ("input_tokens", "output_tokens")}
    keys = {"tpot_ms": "mean_tpot_ms", "ttft_ms": "mean_ttft_ms", "itl_p50_ms": "median_itl_ms"}
    times = {column: _number(result, key, needed=False) for column, key in keys.items()}
    limit = _number(result, "max_concurrency", needed=False)
    duration = _number(result, "duration", needed=False)
    paced = 0 < _number(result, "request_rate", needed=False) < math.inf
    at_once = completed > 1 and not paced and not 0 < limit < completed
    if (paced or at_once) and not duration and "batch" not in given:
        raise InputError("it has no duration, from which its load would follow.")
    if at_once and "batch" not in given:
        # Its mean first-token and per-token times depend on the order in which the prompts were read.
        notes.append("All its requests were sent at once, so it is scored as one static batch, on its duration.")
        return row | {"batch": completed, "e2e_latency_s": duration, "itl_p50_ms": times["itl_p50_ms"]}, "static_batch"
    # Little's law: the mean number of requests in a phase is their rate times the time that each spends there.
    decoding = times["tpot_ms"] * (row["output_tokens"] - 1) / 1e3
    rate = completed / duration if duration else 0.0
    batch = min(limit or completed, completed)
    if "batch" not in given and paced:
        # A request that arrives at random finds the mean number of others, and makes one more.
        batch = min(round(rate * (decoding + times["ttft_ms"] / 1e3)) + 1, batch)
        notes.append(f"Requests came at a set rate. It is scored as a closed loop as busy as that, of {batch:,.0f}.")
    elif "batch" not in given and batch > 1 and 0 < rate * decoding < _FULL_ENOUGH * batch:
        notes.append(
            f"On average only {rate * decoding:,.1f} of its {batch:,.0f} requests were decoding. "
            "If the server capped the batch, give that cap as the batch."
        )
    latency = _number(result, "mean_e2el_ms", needed=False) / 1e3
    return row | times | {"batch": batch, "e2e_latency_s": latency}, "fixed_concurrency"
