"""SmolLM2-135M-Instruct on the simulated chip, beside the numpy forward pass: its tokens, and the CPU time of each.

    python benchmarks/compiled_model.py

It needs the `models` extra, downloads 270 MB, and takes about ten minutes.
"""

import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import numpy as np

from maialab._support.arrays import Array
from maialab.compiler import Decoder
from maialab.formats import fake_quantize
from maialab.reference import Cache, Network, forward, load_network
from maialab.reference.quality import default_text

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOKENS = 16
FED = 100
PROMPTS = ("The capital of France is", "def fibonacci(n):", "Ein Rechner, der 日本語 und Deutsch kann, sagt: 12 + 30 =")

T = TypeVar("T")


def timed(seconds: list[float], work: Callable[[], T]) -> T:
    """Do some work, and add its CPU time to a list."""
    start = time.process_time()
    result = work()
    seconds.append(time.process_time() - start)
    return result


def greedy(feed: Callable[[Array], Array], prompt: Array, seconds: list[float]) -> list[int]:
    """The best token, again and again."""
    tokens = [int(feed(prompt).argmax())]
    while len(tokens) < TOKENS:
        tokens.append(int(timed(seconds, partial(feed, np.array(tokens[-1:]))).argmax()))
    return tokens


def last_scores(network: Network, cache: Cache, tokens: Array) -> Array:
    """The peer."""
    return forward(network, tokens, cache)[-1]


def main() -> None:
    """Check the tokens in FP32 on both chips, and then count the agreements with narrow activations."""
    network = load_network(MODEL)
    for system in ("maia200", "maia300"):
        building = list[float]()
        ours = list[float]()
        theirs = list[float]()
        decoder = timed(building, partial(Decoder, network, system, 64, weights="mxfp8", activations="fp32"))
        reference = decoder.reference
        for prompt in map(network.tokenize, PROMPTS):
            decoder.reset()
            tokens = greedy(decoder.feed, prompt, ours)
            same = tokens == greedy(partial(last_scores, reference, Cache()), prompt, theirs)
            print(f"{system}: {'equal' if same else 'DIFFERENT'}: {network.detokenize(tokens)!r}", flush=True)
        each = f"{statistics.median(ours):.2f} a token (at most {max(ours):.2f}); numpy {statistics.median(theirs):.3f}"
        print(f"  CPU-seconds: {building[0]:.0f} to pack, compile and check; {each}")

    decoder = Decoder(network, "maia300", 128, weights="mxfp8", activations="mxfp8")
    text = network.tokenize(default_text())[:FED]
    ours = []
    best = np.array([timed(ours, partial(decoder.feed, [token])).argmax() for token in text])
    rounders: dict[str, Any] = {
        "activations": partial(fake_quantize, format="mxfp8"),
        "kv": partial(fake_quantize, format="bf16"),
    }
    whole = forward(reference, text, **rounders).argmax(axis=1)
    cache = Cache()
    singly = np.array([forward(reference, [token], cache, **rounders).argmax() for token in text])
    print(f"MXFP8 activations on maia300, fed the same {FED} tokens: {decoder.step}")
    print(f"  CPU-seconds: {statistics.median(ours):.2f} a token (at most {max(ours):.2f})")
    print(f"  Top-1 agreement with numpy: {np.mean(best == singly):.0%}")
    print(f"  Of numpy a token at a time with numpy all at once: {np.mean(whole == singly):.0%}")


if __name__ == "__main__":
    main()
