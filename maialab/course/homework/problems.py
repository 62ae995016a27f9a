"""Three problems for each week of the instructor's plan. Every answer is one number."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from maialab import formats
from maialab.inference import decode_step
from maialab.planning import Blueprint


class Problem(NamedTuple):
    """A question with a gap for each value, the values that a gap may take, and the answer given them by name."""

    text: str
    values: Mapping[str, Sequence[float]]
    solve: Callable[..., float]
    tolerance: float = 0.01


def _steps(low: float, high: float, step: float) -> list[float]:
    return [round(value, 6) for value in np.arange(low, high + step / 2, step).tolist()]


def _rounded_sum(largest: float, x: float, y: float, z: float) -> float:
    return float(formats.fake_quantize([largest, x, y, z], "mxfp4").sum())


def _divergence(original: float, quantized: float) -> float:
    p, q = np.array([original, 100 - original]) / 100, np.array([quantized, 100 - quantized]) / 100
    return float(p @ np.log(p / q))


def _crossover(rounds: float, chips: float, bandwidth: float) -> float:
    return (2 * (chips - 1) - 1) * rounds * bandwidth / ((chips - 1) * (1 - 2 / chips))


WEEKS: Mapping[int, Sequence[Problem]] = {
    1: (
        Problem(
            "A chip has {peak} TOPS and {bandwidth} TB/s. What is its ridge point, in operations per byte?",
            {"peak": range(1000, 9000, 50), "bandwidth": range(3, 20)},
            lambda peak, bandwidth: peak / bandwidth,
        ),
        Problem(
            "A dense model has {size} billion weights of one byte, and each request {cache} GB of KV cache. A chip "
            "reads {bandwidth} TB/s, and nothing else takes time. How many tokens/s does a batch of {batch} make?",
            {"size": range(20, 120), "cache": _steps(0.2, 2, 0.1), "bandwidth": range(5, 20), "batch": range(8, 65)},
            lambda size, cache, bandwidth, batch: batch * bandwidth * 1e3 / (size + batch * cache),
        ),
        Problem(
            "A model has {layers} layers, each with {heads} KV heads of size 128, cached in BF16. How many gigabytes "
            "(of 10^9 bytes) does a context of {context} tokens take?",
            {"layers": range(24, 97), "heads": (2, 4, 8, 16), "context": range(4000, 120000, 1000)},
            lambda layers, heads, context: 2 * layers * heads * 128 * 2 * context / 1e9,
        ),
    ),
    2: (
        Problem(
            "A block holds {largest}, {x}, {y}, {z} and zeros. Quantize it to MXFP4 with the standard's scale rule, "
            "and multiply by the scale again. What do its values now add up to?",
            {
                "largest": range(33, 256, 2),
                "x": _steps(8.1, 31.9, 0.2),
                "y": _steps(-31.9, -1, 0.2),
                "z": _steps(1.1, 15.9, 0.2),
            },
            _rounded_sum,
            0.001,
        ),
        Problem(
            "A format has elements of {bits} bits, and an eight-bit scale for every {block} of them. How many "
            "gigabytes (of 10^9 bytes) do {size} billion weights take?",
            {"bits": (2, 3, 4), "block": (8, 16, 32), "size": range(30, 700)},
            lambda bits, block, size: size * (bits + 8 / block) / 8,
        ),
        Problem(
            "Only two tokens can come next. A model gives the first {original}%, and its quantized version gives it "
            "{quantized}%. What is the KL divergence, with natural logarithms and the original model as $P$?",
            {"original": range(70, 99), "quantized": range(25, 61)},
            _divergence,
        ),
    ),
    3: (
        Problem(
            "A tile keeps a square block of sums, of side {side}, and reads each one-byte input once for the block. "
            "Leaving out the sums' own bytes, how many bytes does it read for a product of two square matrices of side "
            "{blocks} times that?",
            {"side": range(64, 513, 32), "blocks": range(4, 40)},
            lambda side, blocks: 2 * (side * blocks) ** 3 / side,
        ),
        Problem(
            "A stream has {pieces} pieces. Each takes {copy} µs to fetch and {work} µs to use. With double buffering, "
            "how many microseconds does the stream take?",
            {"pieces": range(3, 12), "copy": range(5, 40), "work": range(5, 40)},
            lambda pieces, copy, work: copy + work + (pieces - 1) * max(copy, work),
        ),
        Problem(
            "Memory has a latency of {latency} ns. How many kilobytes (of 1,000 bytes) must each of {tiles} tiles keep "
            "in flight, for them to read {bandwidth} TB/s between them?",
            {"latency": range(300, 900, 10), "tiles": range(32, 129, 8), "bandwidth": range(5, 20)},
            lambda latency, tiles, bandwidth: latency * bandwidth / tiles,
        ),
    ),
    4: (
        Problem(
            "Defects fall independently, {density} to the square centimetre, and any one kills a die. What percentage "
            "of dies of {area} mm² work?",
            {"density": _steps(0.05, 0.3, 0.01), "area": range(200, 850, 10)},
            lambda density, area: 100 * math.exp(-density * area / 100),
        ),
        Problem(
            "A package has {parts} parts that are known to be good, and cost {cost} dollars in all. Each bond works "
            "{bond}% of the time, and one failure scraps the package. What does a working one cost?",
            {"parts": range(6, 20), "cost": range(4000, 12000, 100), "bond": _steps(97, 99.5, 0.1)},
            lambda parts, cost, bond: cost / (bond / 100) ** parts,
        ),
        Problem(
            "Each of a chain of {kernels} element-wise kernels reads {size} MB and then writes as many, both at "
            "10 TB/s, after a launch of {launch} µs. How many microseconds does fusing them into one save?",
            {"kernels": range(3, 9), "size": range(5, 100), "launch": _steps(1, 5, 0.5)},
            lambda kernels, size, launch: (kernels - 1) * (launch + 2 * size / 10),
        ),
    ),
    5: (
        Problem(
            "Two tiers are built from switches of radix {radix}. Each of the first has {up} uplinks, one to each "
            "switch of the second. What is the most ports for chips that one plane can have?",
            {"radix": range(64, 513, 32), "up": range(8, 33)},
            lambda radix, up: radix * (radix - up),
            0.001,
        ),
        Problem(
            "{flows} flows are each hashed at random to one of {paths} paths. On average, what percentage of the "
            "paths carry none?",
            {"flows": range(8, 33), "paths": range(12, 33)},
            lambda flows, paths: 100 * (1 - 1 / paths) ** flows,
        ),
        Problem(
            "A link carries {rate} Gb/s, and a round trip takes {trip} µs. How many kilobytes (of 1,000 bytes) must "
            "the window hold, to keep it full?",
            {"rate": range(100, 1700, 100), "trip": _steps(2, 12, 0.1)},
            lambda rate, trip: rate * trip / 8,
        ),
    ),
    6: (
        Problem(
            "{chips} chips all-reduce {size} MB around a ring. Each sends {bandwidth} GB/s, and every round also takes "
            "{rounds} µs. How many microseconds does it take?",
            {"chips": range(4, 33), "size": range(1, 65), "bandwidth": range(400, 1700, 100), "rounds": range(1, 5)},
            lambda chips, size, bandwidth, rounds: 2 * (chips - 1) * (rounds + 1e3 * size / chips / bandwidth),
        ),
        Problem(
            "In a one-shot all-reduce, each of {chips} chips sends its whole buffer to every other, in one round. Each "
            "sends {bandwidth} GB/s in all, and every round also takes {rounds} µs. For a buffer of how many kilobytes "
            "(of 1,000 bytes) does a ring take the same time?",
            {"chips": range(4, 17), "bandwidth": range(400, 1700, 50), "rounds": _steps(1, 4, 0.1)},
            _crossover,
        ),
        Problem(
            "Use `maialab.decode_step` for llama-3.1-70b on maia300, with typical software, FP8 weights and cache, a "
            "batch of {batch} and a context of {context}. How many times as long is a step with `tp=2` as with `tp=8`?",
            {"batch": range(16, 97), "context": range(4000, 24000, 500)},
            lambda batch, context: np.divide(
                *decode_step("llama-3.1-70b", "maia300", batch, context, tp=[2, 8], weights="fp8", kv="fp8").time
            ),
        ),
    ),
    7: (
        Problem(
            "{rate} requests arrive each second. Each makes {output} tokens, {tpot} ms apart. How many are decoding "
            "at a time, on average?",
            {"rate": range(5, 60), "output": range(100, 900, 10), "tpot": range(10, 41)},
            lambda rate, output, tpot: rate * output * tpot / 1e3,
        ),
        Problem(
            "A step checks {guesses} guessed tokens. Each is right {right}% of the time, if those before it were. How "
            "many tokens does a step make on average, counting the one that the model adds?",
            {"guesses": range(2, 8), "right": range(50, 91)},
            lambda guesses, right: sum((right / 100) ** n for n in range(guesses + 1)),
        ),
        Problem(
            "An agent's first prompt has {first} tokens, and each later turn adds {added}. Ignore the replies. Over "
            "{turns} turns, how many times as many prompt tokens are read with no prefix cache as with a perfect one?",
            {"first": range(2000, 20000, 500), "added": range(500, 4000, 100), "turns": range(5, 30)},
            lambda first, added, turns: turns * (first + added * (turns - 1) / 2) / (first + added * (turns - 1)),
        ),
    ),
    8: (
        Problem(
            "Water takes {power} kW from a rack, and warms by {rise} K. It holds 4.18 kJ for each litre and kelvin. "
            "How many litres flow in a minute?",
            {"power": range(60, 200), "rise": range(6, 16)},
            lambda power, rise: 60 * power / 4.18 / rise,
        ),
        Problem(
            "A rack costs {price} million dollars, lasts {years} years of 8,760 hours, and draws {power} kW in a hall "
            "with a PUE of 1.2, at 10 cents a kilowatt-hour. It always makes {rate} thousand tokens a second. With no "
            "other costs, how many cents do a million tokens cost?",
            {"price": _steps(2, 6, 0.1), "years": (3, 4, 5), "power": range(100, 200), "rate": range(100, 600, 10)},
            lambda price, years, power, rate: (price * 1e8 / years / 8760 + power * 12) / (rate * 3.6),
        ),
        Problem(
            "A job needs {trays} trays, and has one spare. Each of them, the spare too, is down {down}% of the time, "
            "independently. For what percentage of the time are too few up?",
            {"trays": range(8, 40), "down": _steps(0.2, 2, 0.1)},
            lambda trays, down: 100 * (1 - (1 - down / 100) ** trays * (1 + trays * down / 100)),
        ),
    ),
    9: (
        Problem(
            "A step takes {small} ms at a batch of 8, and {large} ms at 64. Fit a fixed time and a time for each "
            "request. How many milliseconds do you predict at {batch}?",
            {"small": _steps(8, 12, 0.1), "large": _steps(15, 25, 0.1), "batch": range(96, 257, 8)},
            lambda small, large, batch: small + (large - small) * (batch - 8) / 56,
        ),
        Problem(
            "Predictions for two chips have independent, normal log errors. Four in five are within a factor of {one} "
            "for the first, and {other} for the second. Within what factor are four in five of their ratios?",
            {"one": _steps(1.2, 2, 0.02), "other": _steps(1.2, 2, 0.02)},
            lambda one, other: math.exp(math.hypot(math.log(one), math.log(other))),
        ),
        Problem(
            "A new rack is said to make {gain} times the tokens, for {power} times the power. By what percentage does "
            "the energy of a token fall?",
            {"gain": _steps(4, 9, 0.1), "power": _steps(1.5, 3, 0.1)},
            lambda gain, power: 100 * (1 - power / gain),
        ),
    ),
    10: (
        Problem(
            "{share}% of a rack's tokens are of a traffic that it makes at {slow} thousand a second, and the rest at "
            "{fast} thousand. How many thousand does it make in a second on the mix?",
            {"share": range(10, 60), "slow": range(50, 150), "fast": range(500, 1200, 10)},
            lambda share, slow, fast: 100 / (share / slow + (100 - share) / fast),
        ),
        Problem(
            "One traffic takes {share}% of a rack's time. A design is {gain} times as fast on it, and makes {kept}% of "
            "the old rate on the rest. How many times as fast is it on the mix?",
            {"share": range(40, 85), "gain": _steps(1.3, 2.5, 0.1), "kept": range(60, 95)},
            lambda share, gain, kept: 1 / (share / 100 / gain + (100 - share) / kept),
        ),
        Problem(
            "Make a `Blueprint` with {stacks} stacks, {tiles} tiles in a cluster and {ports} ports, and fill its rack. "
            "How many watts may each chip draw?",
            {"stacks": range(3, 11), "tiles": range(6, 21), "ports": range(24, 65, 8)},
            lambda stacks, tiles, ports: float(Blueprint(stacks, tiles, ports=ports).filled().tdp),
        ),
    ),
}
