"""Each checker accepts an answer worked out by hand, and names the slip behind a plausible wrong one."""

import importlib
import math
from types import SimpleNamespace

import numpy as np
import pytest

from maialab import chip
from maialab.compiler import triton
from maialab.compiler.triton import language as tl
from maialab.course.exercises import check
from maialab.course.exercises.dataflow import broadcast_setup, double_buffering_setup, exchange_setup
from maialab.course.exercises.fabric import expected_fullest
from maialab.course.solutions import all_solutions, run_script
from tests.compiler import triton_kernels
from tests.course import (
    accuracy_answers,
    capstone_answers,
    chip_answers,
    fabric_answers,
    long_context_answers,
    machine_answers,
    number_answers,
    serving_answers,
)


def batch_rule(*, arithmetic=True, room=True, rounding=math.floor, least=0):
    def rule(limit, weights, cache, ops, bandwidth, peak, capacity):
        ceilings = [(limit * bandwidth - weights) / cache]
        ceilings += [limit * peak / ops] * arithmetic + [(capacity - weights) / cache] * room
        return max(least, rounding(min(ceilings)))

    return rule


def ticking(reads, multiplies, buffers):
    """The overlap, one tick at a time."""
    unread = list(reads)
    unmultiplied = list(multiplies)
    finished = []
    for tick in range(1, sum(reads) + sum(multiplies) + 1):
        arrived = unread.count(0)
        done = len(finished)
        if arrived < min(len(reads), done + buffers):
            unread[arrived] -= 1
        if done < arrived:
            unmultiplied[done] -= 1
            finished += [tick] * (unmultiplied[done] == 0)
    return finished


def attention_rule(*, scaled=True, neighbours=True, shifted=True):
    def rule(queries, keys, values):
        outputs = []
        for head, query in enumerate(queries):
            own = head // (len(queries) // keys.shape[1]) if neighbours else head % keys.shape[1]
            scores = keys[:, own] @ query / len(query) ** (scaled / 2)
            shares = np.exp(scores - shifted * scores.max())
            outputs.append(shares @ values[:, own] / shares.sum())
        return outputs

    return rule


def step_rule(*, head_bytes=2, head_peak="bf16_peak", combine=sum, windows=True, overlap=True, exchanges=2, least_kv=1):
    def rule(model, chip, batch, context, chips):
        m = SimpleNamespace(**model)
        own_kv = max(m.H_kv / chips, least_kv)
        touched = m.E - m.E * (1 - m.k / m.E) ** batch if overlap else min(m.E, m.k * batch)
        expert = 3 * m.d * m.d_ff / chips
        projections = m.d * m.h * 2 * (m.H / chips + own_kv)
        head = m.d * m.vocabulary / chips
        work = [(head_bytes * head, 2 * batch * head / chip[head_peak])]
        for window in m.windows:
            work.append((projections, 2 * batch * projections / chip["fp8_peak"]))
            work.append((touched * expert, 2 * batch * m.k * expert / chip["fp8_peak"]))
            work.append((batch * min(context, (windows and window) or context) * 2 * own_kv * m.h, 0))
        times = [max(nbytes / chip["bandwidth"], seconds) for nbytes, seconds in work]
        return combine(times) + exchanges * m.L * chip["all_reduce"]

    return rule


def layout(ep, attention_dp, cp):
    return {"ep": ep, "attention_dp": attention_dp, "cp": cp}


def floor_rule(exponent, *, least=-127):
    return lambda largest, emax: max(exponent(largest) - emax, least)


def kl(p, q, log=math.log):
    return sum(a * log(a / b) for a, b in zip(p, q, strict=True) if a)


def swapped(copy_waits=False, add_waits=True, op="add"):
    program, tiles, own, sums = exchange_setup()
    inbox, arrived = [tile.alloc("inbox", 4096) for tile in tiles], [program.semaphore("arrived") for _ in tiles]
    for me, you in ((0, 1), (1, 0)):
        tiles[me].copy(inbox[you], own[me], wait=arrived[me] * copy_waits, signal=arrived[you])
        tiles[me].vector(op, sums[me], own[me], inbox[me], wait=arrived[me] * add_waits)
    return program


def streamed(piece, depth, outputs=2048):
    program, tile, x, w, y = double_buffering_setup()
    ring = chip.Ring(tile, "piece", (piece, 1024), "mxfp8", depth)
    for rows in chip.split(outputs, outputs // piece):
        tile.copy(buffer := ring.next(), w[rows], **chip.handover(program, buffer))
        tile.matmul(y[:, rows], x, buffer, **chip.handover(program, uses=buffer))
    return program


def spread(*groups):
    program, table, copies = broadcast_setup()
    for group in groups:
        program.clusters[group[0]].copy([copies[n] for n in group], table)
    return program


NEAR = {"A": 0, "B": 0, "C": 1, "D": 1, "E": 2, "F": 3}


def doubling(rounds):
    return [[(rank, rank ^ 1 << step) for rank in range(8)] for step in rounds]


def water(capacity, wants, passes=9):
    level = capacity / len(wants)
    for _ in range(passes):
        modest = [want for want in wants if want <= level]
        level = (capacity - sum(modest)) / max(len(wants) - len(modest), 1e-9)
    return min(level, max(wants))


@triton.jit
def _softmax(x, out, width, SHIFT: tl.constexpr, OTHER: tl.constexpr):
    at = tl.arange(0, 1024)
    own = tl.program_id(0) * width + at
    scores = tl.load(x + own, at < width, OTHER)
    shares = tl.exp(scores - SHIFT * tl.max(scores))
    tl.store(out + own, shares / tl.sum(shares), at < width)


def row_softmax(x, out, shift=1, other=-1e30, width=781):
    return _softmax[(len(x),)](x, out, width, shift, other)


def row_norm(rows, missing=0):
    def launch(x, gains, out):
        return triton_kernels.rms_norm[(-(-len(x) // rows) - missing,)](x, gains, out, *x.shape, 0.0, rows, 128)

    return launch


RIGHT = {
    **long_context_answers.RIGHT,
    **fabric_answers.RIGHT,
    **chip_answers.RIGHT,
    **number_answers.RIGHT,
    **serving_answers.RIGHT,
    **machine_answers.RIGHT,
    **accuracy_answers.RIGHT,
    "two-tier-size": 3072,
    "full-rate-senders": 25,
    "fair-share-level": water,
    "rack-network": {"switched": 15, "oversubscription": 3},
    "bisection-bandwidth": 1.64,
    "ring-all-reduce-time": 210,
    "all-to-all-bandwidth": 500,
    "all-reduce-schedule": doubling([2, 0, 1]),
    "leftover-chips": [4, 5, 6, 7, 20, 21, 22, 23, 52, 53, 54, 55],
    "faster-ports": 9.1,
    "tsram-bytes": 354_304,
    "wave-occupancy": 67,
    "softmax-kernel": row_softmax,
    "tuned-norm": row_norm(32),
    "instruction-budget": {"n": 384, "k": 512},
    "kernel-headroom": 1.9,
    "like-for-like": 2.1,
    "energy-per-token": 37.5,
    "benchmark-per-megawatt": lambda tokens, seconds, chips, rack_chips, rack_watts: (
        1e6 * tokens / seconds / chips * rack_chips / rack_watts
    ),
    "own-headline": {"context": 4096, "tpot": 0.005},
    "tokens-per-byte": 1.775,
    "half-the-stacks": 0.71,
    "speed-up-on-a-mix": 1.07,
    "mixed-rate": lambda shares, rates: 1 / sum(s / sum(shares) / r for s, r in zip(shares, rates, strict=True)),
    "tokens-per-dollar": 1.2,
    **capstone_answers.RIGHT,
    "requests-in-service": 96,
    "prefix-cache-rate": 43.75,
    "tighter-slo": {"chunk": 256, "max_batch": 64},
    "throughput-at-latency": 500,
    "chips-in-a-site": 6900,
    "coolant-flow": 4.35,
    "cost-per-million": lambda price, years, watts, pue, tariff, rate: (
        (price / years / 8766 + watts * pue * tariff / 1e3) / rate / 3.6e-3
    ),
    "decode-operating-point": {"cap": 720, "clock": 0.8},
    "fair-tokens-per-megawatt": 143_700,
    "tensor-unit-cycles": 254,
    "mxfp4-block-side": 759,
    "tiled-fetches": lambda m, n, k, rows, columns: k * (m * -(-n // columns) + n * -(-m // rows)),
    "fullest-tile": {"rows": 768, "columns": 736, "terms": 256},
    "bank-conflict": 1056,
    "double-buffered-time": 2150,
    "bytes-in-flight": 2.25,
    "repair-deadlock": swapped(),
    "hide-transfer": streamed(128, 2),
    "read-once": spread([2, 0, 1, 3]),
    "narrowest-escape": 325,
    "die-yield": 30,
    "local-share": 96.7,
    "spare-tiles": lambda n, spares, p: sum(
        math.comb(n, k) * p**k * (1 - p) ** (n - k) for k in range(n - spares, n + 1)
    ),
    "place-kv-cache": NEAR | {"B": 2, "prefix": "replicated"},
    "four-chiplets-cost": 84,
    "prefill-stalls": 25.5,
    "faster-reads": 1.48,
    "three-calibration-runs": [2, 27, 16],
    "safe-batch": 41,
    "share-of-draws": 0.72,
    "read-a-byte": 6.5,
    "quantize-by-hand": 24,
    "scale-exponent": floor_rule(lambda x: math.frexp(x)[1] - 1 if x else -999),
    "design-a-format": {"exponent": 2, "fraction": 2, "block": 16},
    "four-bit-speed-up": (141 + 86) / (37.5 + 86),
    "ternary-bits": 1.7,
    "rotated-spike": 2.83,
    "kl-divergence": kl,
    "divergence-budget": {"weights": "mxfp6", "kv": "mxfp4_plus"},
    "two-bit-speed-up": (37.5 + 86) / (19.8 + 86),
    "one-user-speed": 3350 / 16,
    "narrow-weights-batch": 102,
    "measured-mbu": 51,  # (70.6 + 48 × 0.671) GB of 4 × 3,350 × 0.015
    "whole-request": 1.7,  # (228 + 176) ms over (168 + 69)
    "streamed-step": ticking,
    "largest-batch": batch_rule(),
    "cheapest-plan": {"chips": 4, "batch": 62},
    "hidden-batch": 8,
    "cache-per-token": 262_144,
    "ungrouped-cache": 20,
    "most-experts-batch": 73,
    "grouped-attention": attention_rule(),
    "own-step": step_rule(),
    "fast-layout": layout(1, 8, 1),
    "active-parameters": (17 + 0.87 * 654) / 37.6,
}
WRONG = [
    *long_context_answers.WRONG,
    *fabric_answers.WRONG,
    *chip_answers.WRONG,
    *number_answers.WRONG,
    *serving_answers.WRONG,
    *machine_answers.WRONG,
    *accuracy_answers.WRONG,
    ("two-tier-size", 2048, "as many ports up"),
    ("two-tier-size", 768, "64 racks"),
    ("full-rate-senders", 26, "Round down"),
    ("full-rate-senders", 34, "three to one"),
    ("fair-share-level", lambda capacity, wants: capacity / len(wants), "modest flow"),
    ("fair-share-level", lambda capacity, wants: water(capacity, wants, 1), "content too"),
    ("rack-network", {"switched": 16, "oversubscription": 3}, "too large"),
    ("rack-network", {"switched": 14, "oversubscription": 2.5}, "One sender is too slow"),
    ("rack-network", {"switched": 16, "oversubscription": 4}, "All together"),
    ("bisection-bandwidth", 4.6, "the claim"),
    ("bisection-bandwidth", 3.28, "both directions"),
    ("ring-all-reduce-time", 150, "latency"),
    ("ring-all-reduce-time", 105, "all-gather"),
    ("all-to-all-bandwidth", 700, "eight chips"),
    ("all-to-all-bandwidth", 533, "keeps for itself"),
    ("all-reduce-schedule", doubling([0, 1]), "never hears from rank 4"),
    ("all-reduce-schedule", doubling([0, 1, 1]), "2 times"),
    ("all-reduce-schedule", [[(0, 1), (0, 2)]], "more than once"),
    ("all-reduce-schedule", [[(0, 9)]], "round 1"),
    ("leftover-chips", [2, 3, 4, 5, 6, 7, 9, 20, 21, 22, 23, 50], "on the wire"),
    ("leftover-chips", list(range(12)), "another job"),
    ("faster-ports", 50, "the claim"),
    ("tsram-bytes", 185_344, "not two"),
    ("tsram-bytes", 344_064, "scales"),
    ("wave-occupancy", 75, "How many waves"),
    ("wave-occupancy", 100, "Maia 300"),
    ("softmax-kernel", lambda x, out: row_softmax(x, out, width=1024), "Is a mask missing"),
    ("softmax-kernel", lambda x, out: row_softmax(x, out, shift=0), "overflow"),
    ("softmax-kernel", lambda x, out: row_softmax(x, out, other=0), "outside the mask"),
    ("softmax-kernel", _softmax, "the function that launches"),
    ("tuned-norm", row_norm(4), "too slow"),
    ("tuned-norm", row_norm(40), "only a power of two"),
    ("tuned-norm", row_norm(64, missing=1), "cover it"),
    ("tuned-norm", lambda x, gains, out: None, "Return what the launch returns"),
    ("softmax-kernel", lambda out, x: 1 / 0, "ZeroDivisionError"),
    ("instruction-budget", {"n": 128, "k": 256}, "too long"),
    ("instruction-budget", {"n": 384, "k": 2048}, "too slow"),
    ("instruction-budget", {"n": 6144, "k": 4096}, "does not fit"),
    ("kernel-headroom", 0.54, "Turn it over"),
    ("kernel-headroom", 11.5, "arithmetic"),
    ("like-for-like", 4.2, "sparse"),
    ("like-for-like", 3.15, "chips"),
    ("energy-per-token", 60, "not the same"),
    ("energy-per-token", 62.5, "is left"),
    (
        "benchmark-per-megawatt",
        lambda tokens, seconds, chips, rack_chips, rack_watts: 1e6 * tokens / seconds / rack_watts,
        "part of a rack",
    ),
    (
        "benchmark-per-megawatt",
        lambda tokens, seconds, chips, rack_chips, rack_watts: tokens / seconds / rack_watts,
        "megawatt",
    ),
    ("own-headline", {"context": 32768, "tpot": 0.05}, "not yet a headline"),
    ("own-headline", {"context": 131072, "tpot": 0.002}, "must meet"),
    ("half-the-stacks", 0.5, "one chip"),
    ("half-the-stacks", 1.43, "half the stacks"),
    ("speed-up-on-a-mix", 2.8, "times that add"),
    ("speed-up-on-a-mix", 1.5, "half of the time"),
    ("mixed-rate", lambda shares, rates: sum(rates) / len(rates), "Add the times"),
    ("mixed-rate", lambda shares, rates: 1 / sum(s / r for s, r in zip(shares, rates, strict=True)), "add up to one"),
    ("tokens-per-dollar", 0.833, "Turn it over"),
    ("tokens-per-dollar", 0.9, "costs less"),
    *capstone_answers.WRONG,
    ("tokens-per-byte", 9, "the claim"),
    ("tokens-per-byte", 4.5, "more bandwidth"),
    ("tokens-per-byte", 3.55, "more chips"),
    ("requests-in-service", 90, "first token"),
    ("requests-in-service", 8, "one request"),
    ("prefix-cache-rate", 17.5, "no cache"),
    ("prefix-cache-rate", 62.5, "without limit"),
    ("tighter-slo", {"chunk": 8192, "max_batch": 64}, "per token"),
    ("tighter-slo", {"chunk": 512, "max_batch": 64}, "per token"),
    ("tighter-slo", {"chunk": 128, "max_batch": 64}, "first token"),
    ("throughput-at-latency", 2.5, "requests"),
    ("throughput-at-latency", 5000, "without limit"),
    ("chips-in-a-site", 14_700, "TDP"),
    ("chips-in-a-site", 8050, "overhead"),
    ("coolant-flow", 5.44, "air"),
    ("coolant-flow", 261, "minute"),
    (
        "cost-per-million",
        lambda price, years, watts, pue, tariff, rate: price / years / 8766 / rate / 3.6e-3,
        "electricity",
    ),
    (
        "cost-per-million",
        lambda price, years, watts, pue, tariff, rate: (price / years / 8766 + watts * tariff / 1e3) / rate / 3.6e-3,
        "hall",
    ),
    ("decode-operating-point", {"cap": 860, "clock": 1}, "Too few"),
    ("decode-operating-point", {"cap": 300, "clock": 1}, "too slow"),
    ("fair-tokens-per-megawatt", 4_740_000, "the claim"),
    ("fair-tokens-per-megawatt", 287_400, "prefill"),
    ("faster-ports", 4.7, "whole step"),
    ("faster-ports", 12.4, "does not hide"),
    ("tensor-unit-cycles", 253, "One short"),
    ("tensor-unit-cycles", 192, "cross the array"),
    ("mxfp4-block-side", 714, "scales"),
    ("mxfp4-block-side", 380, "FP8 ridge"),
    ("tiled-fetches", lambda m, n, k, rows, columns: k * (m + n), "fetched again"),
    ("tiled-fetches", lambda m, n, k, rows, columns: k * m * n * (1 / rows + 1 / columns), "short band"),
    ("fullest-tile", {"rows": 768, "columns": 768, "terms": 256}, "overflows the TSRAM"),
    ("fullest-tile", {"rows": 512, "columns": 512, "terms": 512}, "More terms"),
    ("bank-conflict", 1024, "32 times"),
    ("bank-conflict", 1120, "over the budget"),
    ("double-buffered-time", 3200, "one buffer"),
    ("double-buffered-time", 2000, "last copy"),
    ("bytes-in-flight", 9, "whole chip"),
    ("bytes-in-flight", 1.35, "usual latency"),
    ("repair-deadlock", swapped(copy_waits=True), "Deadlock"),
    ("repair-deadlock", swapped(add_waits=False), "Race on 'inbox'"),
    ("repair-deadlock", swapped(op="subtract"), "wrong values"),
    ("hide-transfer", streamed(256, 1), "take turns"),
    ("hide-transfer", streamed(256, 2), "too much memory"),
    ("hide-transfer", streamed(64, 4), "larger pieces"),
    ("hide-transfer", streamed(128, 2, outputs=1024), "not all written"),
    ("hide-transfer", exchange_setup()[0], "Keep the chip"),
    ("read-once", spread([0, 1], [2, 3]), "2 times"),
    ("read-once", spread([0, 1, 2]), "copy3 is not all written"),
    ("narrowest-escape", 1024, "faster or slower"),
    ("narrowest-escape", 256, "wider ones"),
    ("narrowest-escape", 8, "from 256"),
    ("die-yield", 70, "share that fail"),
    ("die-yield", 0.3, "percentage"),
    ("local-share", 90, "half speed"),
    ("local-share", 87.9, "averages the speeds"),
    ("spare-tiles", lambda n, spares, p: p ** (n - spares), "any of the ten"),
    ("spare-tiles", lambda n, spares, p: p**n + spares * n * (1 - p) * p ** (n - 1), "two bad tiles"),
    ("place-kv-cache", NEAR | {"prefix": "replicated"}, "overflows HBM region 0"),
    ("place-kv-cache", NEAR | {"prefix": "interleaved"}, "cluster 0 is the last"),
    ("four-chiplets-cost", 54, "no spare tiles"),
    ("four-chiplets-cost", 119, "other way up"),
    ("prefill-stalls", 12, "bare step"),
    ("prefill-stalls", 26.4, "own prompt"),
    ("prefill-stalls", 12.9, "one stall"),
    ("faster-reads", 1.7, "whole step"),
    ("faster-reads", 0.68, "other way up"),
    ("three-calibration-runs", [0, 1, 2], "different things"),
    ("three-calibration-runs", [1, 1, 2], "3 different row numbers"),
    ("three-calibration-runs", [1, 2, 36], "from 0 to 35"),
    ("safe-batch", 268, "central figures"),
    ("safe-batch", 197, "half of the draws"),
    ("share-of-draws", 0.27, "B200s win"),
    ("share-of-draws", 78, "from 0 to 1"),
    ("measured-mbu", 0.51, "per cent"),
    ("measured-mbu", 35, "only the weights"),
    ("measured-mbu", 205, "How many GPUs"),
    ("measured-mbu", 5.7, "MFU"),
    ("whole-request", 2.54, "decode's gain alone"),
    ("whole-request", 1.36, "prefill's gain alone"),
    ("whole-request", 1.95, "mean of the two"),
    ("streamed-step", lambda reads, multiplies, buffers: np.cumsum(np.add(reads, multiplies)), "arithmetic goes on"),
    ("streamed-step", lambda reads, multiplies, buffers: np.cumsum(reads) + multiplies, "one piece at a time"),
    ("streamed-step", lambda reads, multiplies, buffers: ticking(reads, multiplies, 99), "needs a free buffer"),
    ("streamed-step", lambda reads, multiplies, buffers: 5, "should give a list of 1"),
    ("streamed-step", lambda reads, multiplies, buffers: "five", "should give numbers"),
    ("grouped-attention", attention_rule(scaled=False), "square root"),
    ("grouped-attention", attention_rule(neighbours=False), "Neighbours share"),
    ("grouped-attention", attention_rule(shifted=False), "overflow"),
    ("own-step", step_rule(head_bytes=1), "two bytes"),
    ("own-step", step_rule(combine=max), "case 1 of"),
    ("own-step", step_rule(head_peak="fp8_peak"), "that format's peak"),
    ("own-step", step_rule(windows=False), "window"),
    ("own-step", step_rule(overlap=False), "at least one token picks"),
    ("own-step", step_rule(exchanges=1), "two all-reduces"),
    ("own-step", step_rule(least_kv=0), "one whole KV head"),
    ("one-user-speed", 417, "BF16 takes two"),
    ("one-user-speed", 61_600, "arithmetic"),
    ("one-user-speed", 4.8, "milliseconds"),
    ("one-user-speed", 0.209, "units"),
    ("one-user-speed", 300, "too high"),
    ("one-user-speed", "209", "one number"),
    ("narrow-weights-batch", 96, "scales"),
    ("narrow-weights-batch", 204, "wider operand"),
    ("largest-batch", batch_rule(arithmetic=False), "arithmetic takes longer"),
    ("largest-batch", batch_rule(room=False), "room"),
    ("largest-batch", batch_rule(rounding=math.ceil), "round down"),
    ("largest-batch", batch_rule(least=-999), "return 0"),
    ("largest-batch", lambda: 0, "TypeError"),
    ("largest-batch", 69, "function itself"),
    ("cheapest-plan", {"chips": 1, "batch": 500}, "would fit with"),
    ("cheapest-plan", {"chips": 4, "batch": 100}, "short of 80"),
    ("cheapest-plan", {"chips": 4, "batch": 2}, "Another batch"),
    ("cheapest-plan", {"chips": 8, "batch": 96}, "another number of chips"),
    ("active-parameters", 15.1, "Add the dense weights"),
    ("fast-layout", layout(8, 8, 1), "unevenly"),
    ("fast-layout", layout(1, 1, 16), "copies weights"),
    ("own-step", lambda *case: 1e3 * step_rule()(*case), "Check the units"),
    ("cheapest-plan", {"chips": 1, "batch": 8}, "another number of chips"),
    ("hidden-batch", 7.7, "whole number"),
    ("cheapest-plan", {"chips": 4, "batch": 0}, "batch: must be"),
    ("cheapest-plan", {"tp": 4}, "keys chips, batch"),
    ("hidden-batch", 1, "One request cannot"),
    ("hidden-batch", 6, "leaves out the caches"),
    ("cache-per-token", 163_840, "head size"),
    ("cache-per-token", 2_097_152, "query heads"),
    ("cache-per-token", 131_072, "factor of two"),
    ("ungrouped-cache", 26, "weights are there too"),
    ("ungrouped-cache", 162, "with grouping"),
    ("most-experts-batch", 29, "no two tokens"),
    ("most-experts-batch", 72, "Round up"),
    ("fast-layout", layout(1, 1, 1), "too much of the cache"),
    ("fast-layout", layout(16, 16, 1), "unevenly"),
    ("fast-layout", layout(1, 8, 8), "must each divide"),
    ("active-parameters", 1, "one token"),
    ("active-parameters", 17.9, "every expert"),
    ("read-a-byte", 832, "bias"),
    ("read-a-byte", 2.5, "leading 1"),
    ("quantize-by-hand", 3, "scale again"),
    ("quantize-by-hand", 25, "power of two"),
    ("scale-exponent", floor_rule(lambda x: int(math.log2(x))), "minus infinity"),
    ("scale-exponent", floor_rule(lambda x: math.floor(math.log2(x))), "frexp"),
    ("scale-exponent", floor_rule(lambda x: math.frexp(x)[1] - 1, least=-999), "under -127"),
    ("scale-exponent", floor_rule(lambda x: math.frexp(x)[1] - 1), "zeros"),
    ("design-a-format", {"exponent": 3, "fraction": 1, "block": 32}, "little range"),
    ("design-a-format", {"exponent": 2, "fraction": 2, "block": 8}, "over the budget"),
    ("four-bit-speed-up", 4, "Count the scales"),
    ("four-bit-speed-up", 3.76, "weights alone"),
    ("ternary-bits", 1.6, "leaves out the scale"),
    ("ternary-bits", 2.1, "share a byte"),
    ("rotated-spike", 0.5, "sum of squares"),
    ("rotated-spike", 16, "square root"),
    ("kl-divergence", lambda p, q: kl(p, q, math.log2), "natural logarithm"),
    ("kl-divergence", lambda p, q: kl(q, p), "order matters"),
    ("divergence-budget", {"weights": "mxfp4", "kv": "mxfp8"}, "over the budget"),
    ("divergence-budget", {"weights": "mxfp6", "kv": "mxfp8"}, "where the bytes are"),
    ("divergence-budget", {"weights": "fp7", "kv": "mxfp8"}, "each one of"),
    ("two-bit-speed-up", 2, "Count the scales"),
    ("two-bit-speed-up", 1.89, "weights alone"),
]


@pytest.mark.slow
@pytest.mark.parametrize("exercise", all_solutions())
def test_right_answers_pass_and_no_answer_is_neither(exercise):
    assert check(exercise, RIGHT[exercise]).right is True
    assert check(exercise, None).right is None
    assert sum(wrong[0] == exercise for wrong in WRONG) >= 2


@pytest.mark.slow
@pytest.mark.parametrize(("exercise", "answer", "hint"), WRONG)
def test_wrong_answers_are_told_why(exercise, answer, hint):
    verdict = check(exercise, answer)
    assert verdict.right is False
    assert hint in verdict.message


@pytest.mark.slow
@pytest.mark.parametrize("exercise", all_solutions())
def test_a_solution_is_right_when_run_alone(exercise):
    answers = []
    run_script(all_solutions()[exercise].script, lambda *call: answers.append(call))
    ((name, answer),) = answers
    assert name == exercise
    assert check(name, answer).right is True


@pytest.mark.parametrize("chapter", sorted({solution.chapter for solution in all_solutions().values()}))
def test_a_chapter_has_a_checker_for_each_solution_and_no_other(chapter):
    module = importlib.import_module(f"maialab.course.exercises.{chapter}")
    solved = {name for name, solution in all_solutions().items() if solution.chapter == chapter}
    assert set(getattr(module, "GIVEN", {})) <= set(module.CHECKERS) == solved


@pytest.mark.parametrize("rule", fabric_answers.GOOD_WINDOWS)
def test_several_kinds_of_congestion_window_pass(rule):
    verdict = check("congestion-window", rule)
    assert verdict.right is True and len(verdict.chart.series) == 4


@pytest.mark.parametrize("copies", [6.05, 6.11, 6.1])
def test_dispatch_copies_may_be_drawn_with_or_without_replacement(copies):
    assert check("dispatch-copies", copies).right is True


def test_ecmp_fullest_link_agrees_with_counting_every_draw():
    draws = [max(np.bincount(links)) for links in np.ndindex(3, 3, 3, 3, 3)]
    assert expected_fullest(5, 3) == pytest.approx(np.mean(draws))


def test_the_two_level_verdict_draws_each_rounds_time():
    # Two parts to each peer at 10 µs each, two between the quads at 20 µs each, and two to each peer again.
    parts = check("two-level-all-reduce", fabric_answers.two_level()).chart.parts
    assert parts["Latency"] == pytest.approx([4, 4, 4])
    assert parts["Sending in a quad"] == pytest.approx([20, 0, 20])
    assert parts["Sending between quads"] == pytest.approx([0, 40, 0])


def test_flash_attentions_verdict_draws_what_each_block_read():
    chart = check("flash-attention", long_context_answers.flash_rule(25, 7, skips=False)).chart
    assert chart.parts == {"Needed": list(range(25, 251, 25)), "Wholly masked": list(range(225, -1, -25))}
    # 25 blocks are too many to draw. They read 10 + 20 + ... + 250 tokens, twice.
    chart = check("flash-attention", long_context_answers.flash_rule(10, 20, passes=2)).chart
    assert chart.parts == {"Needed": [3250], "Read again": [3250]}


@pytest.mark.parametrize(
    "exercise",
    ["merge-parts", "delta-rule", "flash-attention", "ecmp-fullest-link", "congestion-window", "pipeline-time"],
)
def test_a_function_that_does_nothing_has_not_been_tried(exercise):
    assert check(exercise, lambda *arguments: None).right is None
