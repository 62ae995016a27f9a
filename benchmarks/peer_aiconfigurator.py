"""The peer's side of decode_speed.py: reads [batch, context, tp] rows as JSON, and prints its CPU-seconds."""

import json
import sys
import time

from aiconfigurator_core.sdk.engine import EngineHandle

# This model's config is bundled with the peer. It would download any other.
MODEL = "nvidia/Llama-3.1-70B-Instruct-FP8"


def main() -> None:
    """Time the peer's lowest-level public call, with its engines built and warm."""
    rows = json.load(sys.stdin)
    predict = {
        tp: EngineHandle.compile(MODEL, "h100_sxm", "trtllm", tp_size=tp).predict_decode_latency
        for tp in {row[2] for row in rows}
    }
    for batch, context, tp in rows[:1000]:
        predict[tp](batch, context, 2)
    start = time.process_time()
    for batch, context, tp in rows:
        predict[tp](batch, context, 2)
    print(time.process_time() - start)


if __name__ == "__main__":
    main()
