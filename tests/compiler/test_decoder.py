import json
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from maialab import InputError
from maialab.compiler import Decoder
from maialab.formats import FORMATS, Packed, fake_quantize
from maialab.reference import Cache, chat_prompt, forward, load_network
from maialab.reference.checkpoint import random_network
from tests import toys
from tests.reference.test_reference import SMOL, folder, real  # noqa: F401


def greedy(network, prompt, count):
    cache, tokens = Cache(), []
    for _ in range(count):
        tokens.append(int(forward(network, tokens[-1:] or prompt, cache)[-1].argmax()))
    return tokens


def lively(**changes):
    """Gains near one, so that attention is not uniform."""
    network = random_network(toys.model(num_hidden_layers=2, **changes))
    network.weights.update({name: 1 + w if "norm" in name else 3 * w for name, w in network.weights.items()})
    return network


@pytest.mark.slow
@pytest.mark.parametrize("system", ["maia200", "maia300"])
@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"model_type": "qwen2", "tie_word_embeddings": True},
        {"model_type": "qwen3", "head_dim": 16},
        {"model_type": "mistral", "sliding_window": 5},
        {"attention_bias": True, "mlp_bias": True},
    ],
)
def test_in_the_checking_mode_every_score_and_token_is_the_references(system, changes):
    decoder = Decoder(lively(**changes), system, 40, weights="mxfp8", activations="fp32")
    prompt = np.random.default_rng(0).integers(1000, size=14)
    assert decoder.feed(prompt[:12]) == pytest.approx(forward(decoder.reference, prompt[:12])[-1], abs=1e-4)
    assert decoder.generate(prompt[12:], 16).tokens == greedy(decoder.reference, prompt, 16)
    decoder.reset()
    assert decoder.feed([7]) == pytest.approx(forward(decoder.reference, [7])[0], abs=1e-4)


def test_the_references_weights_are_the_quantized_ones_and_the_chips_stay_packed():
    network = lively()
    decoder, name = Decoder(network, "maia300", 8, weights="mxfp4"), "model.layers.1.self_attn.k_proj.weight"
    decoder.feed([1, 2])
    assert np.array_equal(decoder.reference.weights[name], fake_quantize(network.weights[name], "mxfp4"))
    held = {buffer.name: data for buffer, data in decoder._step._arrays.items()}
    assert isinstance(held["1.qkv"], Packed)
    assert held["1.qkv"].nbytes == 96 * 64 * 17 // 32


def quantized(network, format, rule="floor"):
    """As `maialab quantize` has it: each of the layers' matrices by itself, and nothing else."""
    layers = {name: w for name, w in network.weights.items() if name.endswith("_proj.weight")}
    rounded = {name: fake_quantize(w, format, scale_rule=rule) for name, w in layers.items()}
    return replace(network, weights=network.weights | rounded)


def distance(ours, theirs):
    return np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("format", "rule"),
    [*((name, "floor") for name in FORMATS), ("mxfp4", "ceil"), ("mxfp8", "rceil"), ("mx6", "even"), ("nvfp4", "ceil")],
)
def test_weights_narrows_what_quantize_does_and_nothing_else(format, rule):
    network, prompt = lively(attention_bias=True), [5, 6, 7]
    decoder = Decoder(network, "maia300", 8, weights=format, scale_rule=rule)
    expected, stored = quantized(network, format, rule), decoder.reference.weights
    assert all(np.array_equal(stored[name], matrix) for name, matrix in expected.weights.items())
    assert decoder.activations.name == decoder.kv.name == "bf16"
    assert distance(decoder.feed(prompt), forward(expected, prompt)[-1]) < 0.02


def test_kv_narrows_the_cache_and_not_the_queries():
    decoder, prompt = Decoder(lively(), "maia300", 16, activations="fp32", kv="bf16"), np.arange(12)
    rounded = forward(lively(), prompt, kv=partial(fake_quantize, format="bf16"))[-1]
    assert distance(decoder.feed(prompt), rounded) < distance(forward(lively(), prompt)[-1], rounded) / 20


@pytest.mark.slow
def test_the_scale_rule_covers_the_activations():
    decoder, tokens = Decoder(lively(), "maia300", 16, activations="mxfp4", scale_rule="ceil"), np.arange(16)
    rounders = {rule: partial(fake_quantize, format="mxfp4", scale_rule=rule) for rule in ("floor", "ceil")}
    nearest = []
    for token in tokens:
        decoder.reset()
        ours = decoder.feed([token])
        errors = {rule: distance(ours, forward(lively(), [token], activations=f)[0]) for rule, f in rounders.items()}
        nearest.append(min(errors, key=errors.get))
    # A sum that is rounded otherwise can tip a value over a tie, so that a few tokens are near neither.
    assert nearest.count("ceil") >= 13


def test_a_long_prompt_is_read_in_chunks():
    decoder, prompt = Decoder(lively(), "maia300", 140, activations="fp32"), np.arange(135)
    assert decoder.feed(prompt) == pytest.approx(forward(decoder.reference, prompt)[-1], abs=1e-4)


@pytest.mark.parametrize(
    ("system", "inputs", "kv"), [("maia300", "mxfp8", "bf16"), ("maia300", "mxfp8", "fp8"), ("maia100", None, "bf16")]
)
def test_narrow_activations_stay_close(system, inputs, kv):
    decoder, prompt = Decoder(lively(), system, 8, weights="mxfp8", activations=inputs, kv=kv), [5, 6, 7]
    rounded = partial(fake_quantize, format=decoder.activations)
    ours, theirs = decoder.feed(prompt), forward(decoder.reference, prompt, activations=rounded)[-1]
    assert 1e-4 < np.linalg.norm(ours - theirs) / np.linalg.norm(theirs) < 0.15


def test_bad_input_leaves_the_sequence_as_it_was():
    decoder = Decoder(lively(), "maia300", 4)
    for attempt, message in [
        (lambda: decoder.feed([1000]), "from 0 to 999"),
        (lambda: decoder.feed(range(5)), "holds 4"),
        (lambda: decoder.generate([1, 2], 4), "context of 5"),
        (lambda: Decoder(lively(), "maia300", 4, kv="mxfp8"), "cannot have blocks"),
        (lambda: Decoder(lively(), "maia300", 4, activations="nvfp4"), "activations cannot be in nvfp4"),
        (lambda: Decoder(lively(), "maia300", 4, weights="int4", activations="fp8"), "rounded again, to fp8"),
        (lambda: Decoder(lively(), "maia300", 4, scale_rule="up"), "scale rule"),
        (lambda: Decoder(lively(), "h100", 4), "down to the tile"),
    ]:
        with pytest.raises(InputError, match=message):
            attempt()
    assert decoder.length == 0


@pytest.mark.slow
def test_run_prints_the_references_text_and_writes_a_trace(run, folder, tmp_path):  # noqa: F811
    command = ("run", folder, "--system", "maia300", "--prompt", "w1 w2 w3", "--tokens", 5)
    record = json.loads(run(*command, "--activations", "fp32", "--save-trace", tmp_path / "token.json", "--json"))
    tokens = greedy(load_network(folder), [1, 2, 3], 5)
    assert record["text"] == "".join(f" w{token}" for token in tokens)
    events = json.loads((tmp_path / "token.json").read_text())["traceEvents"]
    assert sum(event["ph"] == "X" for event in events) == record["instructions"]
    assert "Time per token" in run(*command, "--weights", "mxfp8", "--off", "fusion", "--plot", tmp_path / "token.png")
    assert "not written over" in run(*command, "--save-trace", folder / "config.json", status=2)
    assert "no chat template" in run(*command, "--chat", status=2)
    assert "no tokens" in run(*command, "--prompt", "", status=2)

    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [tokens[1]]}))
    assert (
        json.loads(run(*command, "--activations", "fp32", "--json"))["tokens"] == tokens[: tokens.index(tokens[1]) + 1]
    )


@pytest.mark.parametrize("rule", ["floor", "ceil"])
def test_run_makes_the_tokens_of_the_model_that_quantize_scores(run, folder, rule):  # noqa: F811
    command = ("run", folder, "--system", "maia300", "--prompt", "w1 w2 w3", "--tokens", 4, "--json")
    record = json.loads(run(*command, "--weights", "mxfp4", "--scale-rule", rule))
    assert [record[key] for key in ("weights", "activations", "kv", "scale_rule")] == ["mxfp4", "bf16", "bf16", rule]
    assert record["tokens"] == greedy(quantized(load_network(folder), "mxfp4", rule), [1, 2, 3], 4)


def test_a_chat_template_is_filled_in_but_cannot_reach_python(folder):  # noqa: F811
    settings = {"chat_template": "{{ bos_token }} {{ messages[0].content }} w8", "bos_token": {"content": "w7"}}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    assert chat_prompt(load_network(folder), "{{ 1 + 1 }}") == "w7 {{ 1 + 1 }} w8"
    (folder / "chat_template.jinja").write_text("{{ messages.__class__.__mro__ }}")
    with pytest.raises(InputError, match="unsafe"):
        chat_prompt(load_network(folder), "w1")


@pytest.mark.slow
def test_a_real_checkpoint_makes_the_references_tokens(real):  # noqa: F811
    network = load_network(SMOL)
    decoder, prompt = (
        Decoder(network, "maia300", 32, weights="mxfp8", activations="fp32"),
        network.tokenize("One, two,"),
    )
    tokens = decoder.generate(prompt, 3).tokens
    assert tokens == greedy(decoder.reference, prompt, 3)
    assert " three" in network.detokenize(tokens)
    framed = (
        real[1]
        .AutoTokenizer.from_pretrained(network.folder)
        .apply_chat_template([{"role": "user", "content": "Hello"}], add_generation_prompt=True, tokenize=False)
    )
    assert chat_prompt(network, "Hello") == framed
