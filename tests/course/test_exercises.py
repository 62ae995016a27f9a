"""Each checker accepts an answer worked out by hand, and names the slip behind a plausible wrong one."""

import json
import math

import pytest

from maialab import chip
from maialab.compiler import language as tl
from maialab.course.exercises import CHECKERS, check
from maialab.course.exercises.dataflow import broadcast_setup, double_buffering_setup, exchange_setup
from maialab.planning import Blueprint
from tests import toys


def batch_rule(*, arithmetic=True, room=True, rounding=math.floor, least=0):
    def rule(limit, weights, cache, ops, bandwidth, peak, capacity):
        ceilings = [(limit * bandwidth - weights) / cache]
        ceilings += [limit * peak / ops] * arithmetic + [(capacity - weights) / cache] * room
        return max(least, rounding(min(ceilings)))

    return rule


def cache_rule(kept):
    return lambda context, windows, entry: entry * sum(context if w is None else kept(context, w) for w in windows)


def layout(ep, attention_dp, cp):
    return {"ep": ep, "attention_dp": attention_dp, "cp": cp}


def floor_rule(exponent, *, least=-127):
    return lambda largest, emax: max(exponent(largest) - emax, least)


def kl(p, q, log=math.log):
    return sum(a * log(a / b) for a, b in zip(p, q, strict=True) if a)


def share_within(inside):
    return lambda predicted, measured, factor: inside(measured / predicted, factor).mean()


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


def row_softmax(out, x, shift=1):
    (rows,) = tl.grid(m=tl.by(x.shape[0], 1))
    block = tl.load(x[rows])
    shares = tl.exp(block - shift * tl.row_max(block))
    tl.store(out[rows], shares / tl.row_sum(shares))


RIGHT = {
    "9.1": 3072,
    "9.2": 25,
    "9.3": water,
    "9.4": {"switched": 15, "oversubscription": 3},
    "9.5": 1.64,
    "10.1": 210,
    "10.2": 500,
    "10.3": doubling([2, 0, 1]),
    "10.4": [4, 5, 6, 7, 20, 21, 22, 23, 52, 53, 54, 55],
    "10.5": 9.1,
    "8.1": 354_304,
    "8.2": 67,
    "8.3": row_softmax,
    "8.4": {"n": 384, "k": 512},
    "8.5": 1.9,
    "14.1": 2.1,
    "14.2": 37.5,
    "14.3": lambda tokens, seconds, chips, rack_chips, rack_watts: (
        1e6 * tokens / seconds / chips * rack_chips / rack_watts
    ),
    "14.4": {"context": 4096, "tpot": 0.005},
    "14.5": 1.38,
    "15.1": 0.71,
    "15.2": 1.07,
    "15.3": lambda shares, rates: 1 / sum(s / sum(shares) / r for s, r in zip(shares, rates, strict=True)),
    "15.4": 1.2,
    "15.5": Blueprint(stacks=7, tiles=16).filled(),
    "11.1": 96,
    "11.2": 43.75,
    "11.3": lambda guesses, acceptance, cost: sum(acceptance**n for n in range(guesses + 1)) / (1 + guesses * cost),
    "11.4": {"chunk": 512, "max_batch": 64},
    "11.5": 500,
    "12.1": 6900,
    "12.2": 4.35,
    "12.3": lambda price, years, watts, pue, tariff, rate: (
        (price / years / 8766 + watts * pue * tariff / 1e3) / rate / 3.6e-3
    ),
    "12.4": {"cap": 590, "clock": 1},
    "12.5": 143_700,
    "5.1": 254,
    "5.2": 759,
    "5.3": lambda m, n, k, rows, columns: k * (m * -(-n // columns) + n * -(-m // rows)),
    "5.4": {"rows": 768, "columns": 736, "terms": 256},
    "5.5": 1056,
    "5.6": 400,
    "6.1": 2150,
    "6.2": 2.25,
    "6.3": swapped(),
    "6.4": streamed(128, 2),
    "6.5": spread([2, 0, 1, 3]),
    "6.6": 256,
    "7.1": 30,
    "7.2": 96.7,
    "7.3": lambda n, spares, p: sum(math.comb(n, k) * p**k * (1 - p) ** (n - k) for k in range(n - spares, n + 1)),
    "7.4": NEAR | {"B": 2, "prefix": "replicated"},
    "7.5": 84,
    "13.1": 25.5,
    "13.2": 1.48,
    "13.3": share_within(lambda ratio, factor: (1 / factor <= ratio) & (ratio <= factor)),
    "13.4": [2, 27, 16],
    "13.5": 41,
    "13.6": 0.72,
    "3.1": 6.5,
    "3.2": 24,
    "3.3": floor_rule(lambda x: math.frexp(x)[1] - 1 if x else -999),
    "3.4": {"exponent": 2, "fraction": 2, "block": 16},
    "3.5": (141 + 86) / (37.5 + 86),
    "4.1": 1.7,
    "4.2": 2.83,
    "4.3": kl,
    "4.4": {"weights": "mxfp6", "kv": "mxfp4_hadamard"},
    "4.5": (37.5 + 86) / (19.8 + 86),
    "1.1": 3350 / 16,
    "1.2": 102,
    "1.3": 335,
    "1.4": batch_rule(),
    "1.5": {"chips": 4, "batch": 62},
    "1.6": 8,
    "2.1": 262_144,
    "2.2": 20,
    "2.3": 73,
    "2.4": cache_rule(min),
    "2.5": layout(1, 8, 1),
    "2.6": (17 + 0.87 * 654) / 37.6,
}
WRONG = [
    ("9.1", 2048, "as many ports up"),
    ("9.1", 768, "64 racks"),
    ("9.2", 26, "Round down"),
    ("9.2", 34, "three to one"),
    ("9.3", lambda capacity, wants: capacity / len(wants), "modest flow"),
    ("9.3", lambda capacity, wants: water(capacity, wants, 1), "content too"),
    ("9.4", {"switched": 16, "oversubscription": 3}, "too large"),
    ("9.4", {"switched": 14, "oversubscription": 2.5}, "One sender is too slow"),
    ("9.4", {"switched": 16, "oversubscription": 4}, "All together"),
    ("9.5", 4.6, "the claim"),
    ("9.5", 3.28, "both directions"),
    ("10.1", 150, "latency"),
    ("10.1", 105, "all-gather"),
    ("10.2", 700, "eight chips"),
    ("10.2", 533, "keeps for itself"),
    ("10.3", doubling([0, 1]), "never hears from rank 4"),
    ("10.3", doubling([0, 1, 1]), "2 times"),
    ("10.3", [[(0, 1), (0, 2)]], "more than once"),
    ("10.3", [[(0, 9)]], "round 1"),
    ("10.4", [2, 3, 4, 5, 6, 7, 9, 20, 21, 22, 23, 50], "on the wire"),
    ("10.4", list(range(12)), "another job"),
    ("10.5", 50, "the claim"),
    ("8.1", 185_344, "not two"),
    ("8.1", 344_064, "scales"),
    ("8.2", 75, "How many waves"),
    ("8.2", 100, "Maia 300"),
    ("8.3", lambda out, x: tl.store(out, tl.exp(tl.load(x))), "some of the rows"),
    ("8.3", lambda out, x: row_softmax(out, x, shift=0), "overflows"),
    ("8.3", lambda out, x: tl.store(out[box := tl.grid(m=203, n=4000)], tl.exp(tl.load(x[box]))), "whole rows"),
    ("8.3", lambda out, x: out.missing, "only load and store"),
    ("8.3", lambda out, x: 1 / 0, "ZeroDivisionError"),
    ("8.4", {"n": 128, "k": 256}, "too long"),
    ("8.4", {"n": 384, "k": 2048}, "too slow"),
    ("8.4", {"n": 6144, "k": 4096}, "does not fit"),
    ("8.5", 0.54, "Turn it over"),
    ("8.5", 11.5, "arithmetic"),
    ("14.1", 4.2, "sparse"),
    ("14.1", 3.15, "chips"),
    ("14.2", 60, "not the same"),
    ("14.2", 62.5, "is left"),
    (
        "14.3",
        lambda tokens, seconds, chips, rack_chips, rack_watts: 1e6 * tokens / seconds / rack_watts,
        "part of a rack",
    ),
    ("14.3", lambda tokens, seconds, chips, rack_chips, rack_watts: tokens / seconds / rack_watts, "megawatt"),
    ("14.4", {"context": 32768, "tpot": 0.05}, "not yet a headline"),
    ("14.4", {"context": 131072, "tpot": 0.002}, "must meet"),
    ("15.1", 0.5, "one chip"),
    ("15.1", 1.43, "half the stacks"),
    ("15.2", 2.8, "times that add"),
    ("15.2", 1.5, "half of the time"),
    ("15.3", lambda shares, rates: sum(rates) / len(rates), "Add the times"),
    ("15.3", lambda shares, rates: 1 / sum(s / r for s, r in zip(shares, rates, strict=True)), "add up to one"),
    ("15.4", 0.833, "Turn it over"),
    ("15.4", 0.9, "costs less"),
    ("15.5", Blueprint(tiles=8).filled(), "too few"),
    ("15.5", Blueprint(tiles=16), "buys 91 of"),
    ("15.5", Blueprint(stacks=4), "spends only"),
    ("15.5", Blueprint(stacks=4, tiles=18).filled(), "specialist"),
    ("14.5", 7, "the claim"),
    ("14.5", 3.5, "more bandwidth"),
    ("14.5", 2.76, "more chips"),
    ("11.1", 90, "first token"),
    ("11.1", 8, "one request"),
    ("11.2", 17.5, "no cache"),
    ("11.2", 62.5, "without limit"),
    ("11.3", lambda guesses, acceptance, cost: (1 + guesses * acceptance) / (1 + guesses * cost), "those before it"),
    ("11.3", lambda guesses, acceptance, cost: sum(acceptance**n for n in range(guesses + 1)), "takes time"),
    ("11.3", lambda guesses, a, cost: (1 - a ** (guesses + 1)) / (1 - a) / (1 + guesses * cost), "ZeroDivision"),
    ("11.4", {"chunk": 8192, "max_batch": 64}, "per token"),
    ("11.4", {"chunk": 128, "max_batch": 64}, "first token"),
    ("11.5", 2.5, "requests"),
    ("11.5", 5000, "without limit"),
    ("12.1", 14_700, "TDP"),
    ("12.1", 8050, "overhead"),
    ("12.2", 5.44, "air"),
    ("12.2", 261, "minute"),
    ("12.3", lambda price, years, watts, pue, tariff, rate: price / years / 8766 / rate / 3.6e-3, "electricity"),
    (
        "12.3",
        lambda price, years, watts, pue, tariff, rate: (price / years / 8766 + watts * tariff / 1e3) / rate / 3.6e-3,
        "hall",
    ),
    ("12.4", {"cap": 950, "clock": 1}, "Too few"),
    ("12.4", {"cap": 300, "clock": 1}, "too slow"),
    ("12.5", 4_740_000, "the claim"),
    ("12.5", 287_400, "prefill"),
    ("10.5", 4.0, "whole step"),
    ("10.5", 10.9, "does not hide"),
    ("5.1", 253, "One short"),
    ("5.1", 192, "cross the array"),
    ("5.2", 714, "scales"),
    ("5.2", 380, "FP8 ridge"),
    ("5.3", lambda m, n, k, rows, columns: k * (m + n), "fetched again"),
    ("5.3", lambda m, n, k, rows, columns: k * m * n * (1 / rows + 1 / columns), "short band"),
    ("5.4", {"rows": 768, "columns": 768, "terms": 256}, "overflows the TSRAM"),
    ("5.4", {"rows": 512, "columns": 512, "terms": 512}, "More terms"),
    ("5.5", 1024, "32 times"),
    ("5.5", 1120, "over the budget"),
    ("5.6", 140, "scratchpad"),
    ("5.6", 260, "size of the cache"),
    ("6.1", 3200, "one buffer"),
    ("6.1", 2000, "last copy"),
    ("6.2", 9, "whole chip"),
    ("6.2", 1.35, "usual latency"),
    ("6.3", swapped(copy_waits=True), "Deadlock"),
    ("6.3", swapped(add_waits=False), "Race on 'inbox'"),
    ("6.3", swapped(op="subtract"), "wrong values"),
    ("6.4", streamed(256, 1), "take turns"),
    ("6.4", streamed(256, 2), "too much memory"),
    ("6.4", streamed(64, 4), "larger pieces"),
    ("6.4", streamed(128, 2, outputs=1024), "not all written"),
    ("6.4", exchange_setup()[0], "Keep the chip"),
    ("6.5", spread([0, 1], [2, 3]), "2 times"),
    ("6.5", spread([0, 1, 2]), "copy3 is not all written"),
    ("6.6", 1024, "faster or slower"),
    ("6.6", 8, "from 256"),
    ("7.1", 70, "share that fail"),
    ("7.1", 0.3, "percentage"),
    ("7.2", 90, "half speed"),
    ("7.2", 87.9, "averages the speeds"),
    ("7.3", lambda n, spares, p: p ** (n - spares), "any of the ten"),
    ("7.3", lambda n, spares, p: p**n + spares * n * (1 - p) * p ** (n - 1), "two bad tiles"),
    ("7.4", NEAR | {"prefix": "replicated"}, "overflows HBM region 0"),
    ("7.4", NEAR | {"prefix": "interleaved"}, "cluster 0 is the last"),
    ("7.5", 54, "no spare tiles"),
    ("7.5", 119, "other way up"),
    ("13.1", 12, "bare step"),
    ("13.1", 26.4, "own prompt"),
    ("13.1", 12.9, "one stall"),
    ("13.2", 1.7, "whole step"),
    ("13.2", 0.68, "other way up"),
    ("13.3", share_within(lambda ratio, factor: ratio <= factor), "either side"),
    ("13.3", share_within(lambda ratio, factor: abs(ratio - 1) <= factor - 1), "over the factor"),
    ("13.3", share_within(lambda ratio, factor: abs(1 / ratio - 1) <= factor - 1), "same percentage"),
    ("13.4", [0, 1, 2], "different things"),
    ("13.4", [1, 1, 2], "3 different row numbers"),
    ("13.4", [1, 2, 36], "from 0 to 35"),
    ("13.5", 268, "central figures"),
    ("13.5", 197, "half of the draws"),
    ("13.6", 0.27, "B200s win"),
    ("13.6", 78, "from 0 to 1"),
    ("1.1", 417, "BF16 takes two"),
    ("1.1", 61_600, "arithmetic"),
    ("1.1", 4.8, "milliseconds"),
    ("1.1", 0.209, "units"),
    ("1.1", 300, "too high"),
    ("1.1", "209", "one number"),
    ("1.2", 96, "scales"),
    ("1.2", 204, "wider operand"),
    ("1.3", 168, "full FP8 rate"),
    ("1.3", 670, "a quarter"),
    ("1.3", 7.8, "read the weights"),
    ("1.4", batch_rule(arithmetic=False), "arithmetic takes longer"),
    ("1.4", batch_rule(room=False), "room"),
    ("1.4", batch_rule(rounding=math.ceil), "round down"),
    ("1.4", batch_rule(least=-999), "return 0"),
    ("1.4", lambda: 0, "TypeError"),
    ("1.4", 69, "function itself"),
    ("1.5", {"chips": 1, "batch": 500}, "does not fit"),
    ("1.5", {"chips": 4, "batch": 100}, "short of 80"),
    ("1.5", {"chips": 4, "batch": 2}, "larger batch"),
    ("1.5", {"chips": 1, "batch": 8}, "another number of chips"),
    ("1.6", 7.7, "whole number"),
    ("1.5", {"chips": 4, "batch": 0}, "batch: must be"),
    ("1.5", {"tp": 4}, "keys chips, batch"),
    ("1.6", 1, "One request cannot"),
    ("1.6", 6, "leaves out the caches"),
    ("2.1", 163_840, "head size"),
    ("2.1", 2_097_152, "query heads"),
    ("2.1", 131_072, "factor of two"),
    ("2.2", 26, "weights are there too"),
    ("2.2", 162, "with grouping"),
    ("2.3", 29, "no two tokens"),
    ("2.3", 72, "Round up"),
    ("2.4", cache_rule(lambda context, window: 0), "not nothing"),
    ("2.4", cache_rule(lambda context, window: context), "keeps its window"),
    ("2.4", cache_rule(lambda context, window: window), "not yet full"),
    ("2.5", layout(1, 1, 1), "too much of the cache"),
    ("2.5", layout(16, 16, 1), "unevenly"),
    ("2.5", layout(1, 8, 8), "must each divide"),
    ("2.6", 1, "one token"),
    ("2.6", 17.9, "every expert"),
    ("3.1", 832, "bias"),
    ("3.1", 2.5, "leading 1"),
    ("3.2", 3, "scale again"),
    ("3.2", 25, "power of two"),
    ("3.3", floor_rule(lambda x: int(math.log2(x))), "minus infinity"),
    ("3.3", floor_rule(lambda x: math.floor(math.log2(x))), "frexp"),
    ("3.3", floor_rule(lambda x: math.frexp(x)[1] - 1, least=-999), "under -127"),
    ("3.3", floor_rule(lambda x: math.frexp(x)[1] - 1), "zeros"),
    ("3.4", {"exponent": 3, "fraction": 1, "block": 32}, "little range"),
    ("3.4", {"exponent": 2, "fraction": 2, "block": 8}, "over the budget"),
    ("3.5", 4, "Count the scales"),
    ("3.5", 3.76, "weights alone"),
    ("4.1", 1.6, "leaves out the scale"),
    ("4.1", 2.1, "share a byte"),
    ("4.2", 0.5, "sum of squares"),
    ("4.2", 16, "square root"),
    ("4.3", lambda p, q: kl(p, q, math.log2), "natural logarithm"),
    ("4.3", lambda p, q: kl(q, p), "order matters"),
    ("4.4", {"weights": "mxfp4", "kv": "mxfp8"}, "over the budget"),
    ("4.4", {"weights": "mxfp6", "kv": "mxfp8"}, "where the bytes are"),
    ("4.4", {"weights": "fp7", "kv": "mxfp8"}, "each one of"),
    ("4.5", 2, "Count the scales"),
    ("4.5", 1.89, "weights alone"),
]


@pytest.mark.slow
@pytest.mark.parametrize("exercise", CHECKERS)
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


def test_the_book_uses_every_checker():
    text = "".join(json.dumps(json.loads(p.read_bytes())) for p in (toys.ROOT / "chapters").glob("*.ipynb"))
    assert all(f"Exercise {exercise}." in text for exercise in CHECKERS)
