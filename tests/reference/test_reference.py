"""The forward pass against transformers, and the quality measures against their definitions."""

import importlib
import json
import sys

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer, models, pre_tokenizers

import maialab
from maialab import InputError
from maialab.cli import main
from maialab.course.trials import trial
from maialab.formats import fake_quantize
from maialab.reference import Cache, forward, load_network, measure_quality, quality
from maialab.reference.checkpoint import _expected_shapes
from tests import real_models, toys

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOKENS = np.random.default_rng(0).integers(1000, size=40)
TEXT = " ".join(f"w{token}" for token in TOKENS)


@pytest.fixture(scope="module")
def real():
    """torch and transformers. Tests that ask for them may also download a model."""
    real_models.require()
    return importlib.import_module("torch"), importlib.import_module("transformers")


@pytest.fixture
def folder(write):
    """A tiny checkpoint with random weights, and a token for each word w0 to w999."""
    path, generator = write("tiny/config.json", json.dumps(toys.CONFIG)).parent, np.random.default_rng(0)
    shapes = _expected_shapes(toys.model())
    weights = {name: generator.normal(len(shape) == 1, 0.15, shape).astype(np.float16) for name, shape in shapes}
    save_file(weights, path / "model.safetensors")
    tokenizer = Tokenizer(models.WordLevel({f"w{n}": n for n in range(1000)}, "w0"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(path / "tokenizer.json"))
    return path


LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "changes"),
    [
        ("llama", {"attention_bias": True, "mlp_bias": True}),
        ("llama", {"rope_scaling": LLAMA3 | {"original_max_position_embeddings": 100}, "tie_word_embeddings": True}),
        ("llama", {"rope_scaling": {"rope_type": "linear", "factor": 3.0}}),
        ("mistral", {"sliding_window": 7}),
        ("qwen2", {}),
        ("qwen3", {"head_dim": 16}),
    ],
)
def test_logits_agree_with_transformers(real, tmp_path, family, changes):
    torch, transformers = real
    sizes = {key: value for key, value in toys.CONFIG.items() if isinstance(value, int)}
    torch.manual_seed(0)
    theirs = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(family, **sizes | changes))
    with torch.no_grad():
        for parameter in theirs.parameters():
            parameter += 0.15 * torch.randn_like(parameter)
        expected = theirs.eval()(torch.tensor(TOKENS[None])).logits[0].numpy()
    theirs.save_pretrained(tmp_path, max_shard_size="500KB")
    np.testing.assert_allclose(forward(load_network(tmp_path), TOKENS), expected, atol=2e-4)


@pytest.mark.slow
def test_a_real_model_agrees_with_transformers_and_suffers_from_fewer_bits(real):
    torch, transformers = real
    network = load_network(SMOL)
    tokens = network.tokenize(quality.default_text())[:129]
    assert tokens.tolist() == transformers.AutoTokenizer.from_pretrained(SMOL)(quality.default_text()).input_ids[:129]
    theirs = transformers.AutoModelForCausalLM.from_pretrained(network.folder, dtype=torch.float32)
    with torch.no_grad():
        expected = theirs(torch.tensor(tokens[None]), labels=torch.tensor(tokens[None]))
    np.testing.assert_allclose(forward(network, tokens), expected.logits[0].numpy(), atol=2e-3)

    eight, four = (measure_quality(network, weights=name, tokens=129) for name in ("mxfp8", "mxfp4"))
    assert eight.original_perplexity == pytest.approx(float(expected.loss.exp()), rel=1e-4)
    assert 0 < 3 * eight.kl_divergence < four.kl_divergence and eight.top1_agreement > four.top1_agreement
    assert four.original_nbytes == 2 * 134_515_008 and four.bits_per_weight == 4.25


@pytest.mark.slow
def test_a_run_that_the_book_quotes_can_be_repeated(real):
    formats = {"weights": "mxfp4", "activations": "mxfp8"}
    stored, fresh = trial(**formats), measure_quality(load_network(SMOL), **formats)
    assert (fresh.tokens, fresh.nbytes) == (stored.tokens, stored.nbytes)
    assert fresh.weight_error == pytest.approx(stored.weight_error, rel=1e-4)
    assert fresh.original_perplexity == pytest.approx(stored.original_perplexity, rel=1e-3)
    # Rounding activations magnifies the last-bit differences between processors.
    assert fresh.kl_divergence == pytest.approx(stored.kl_divergence, abs=stored.kl_standard_error)


def test_decoding_from_a_cache_equals_one_pass(folder):
    network, cache = load_network(folder), Cache()
    pieces = [forward(network, piece, cache) for piece in (TOKENS[:30], TOKENS[30:37], *TOKENS[37:, None])]
    np.testing.assert_allclose(np.concatenate(pieces), forward(network, TOKENS), atol=1e-4)
    assert 2 * sum(array.size for pair in cache.layers.values() for array in pair) == network.model.kv_bytes(len(cache))


def test_with_no_format_nothing_changes(folder):
    result = measure_quality(load_network(folder), TEXT)
    assert (result.kl_divergence, result.top1_agreement, result.perplexity) == (0, 1, result.original_perplexity)
    assert (result.nbytes, result.tokens, max(result.weight_error + result.output_error)) == (2 * 366_144, 39, 0)


def test_the_measures_are_their_definitions(folder, monkeypatch):
    from scipy.special import rel_entr, softmax

    monkeypatch.setattr(quality, "WINDOW", 25)
    network, seen = load_network(folder), []
    result = measure_quality(network, TEXT, weights="mxfp4", progress=seen.append)
    stored = load_file(folder / "model.safetensors")
    save_file(
        {n: fake_quantize(w, "mxfp4") if "proj" in n else w for n, w in stored.items()}, folder / "model.safetensors"
    )
    p, q = (
        softmax(np.concatenate([forward(model, TOKENS[:25]), forward(model, TOKENS[25:39])]).astype(float), axis=1)
        for model in (network, load_network(folder))
    )
    assert result.kl_divergence == pytest.approx(rel_entr(p, q).sum(axis=1).mean(), rel=1e-4)
    assert result.perplexity == pytest.approx(np.prod(q[np.arange(39), TOKENS[1:]] ** (-1 / 39)), rel=1e-4)
    assert result.top1_agreement == pytest.approx(np.mean(p.argmax(axis=1) == q.argmax(axis=1)))
    assert result.original_nbytes - result.nbytes == 4 * (toys.ATTENTION + toys.FFN) * (16 - 4.25) / 8
    assert result.weight_error == pytest.approx([10 ** (-18.8 / 20)] * 4, rel=0.05)
    assert seen == sorted(seen) and seen[-1] == 1


@pytest.mark.parametrize("part", ["activations", "kv"])
def test_activations_and_the_cache_are_rounded_too(folder, part):
    eight, four = (measure_quality(load_network(folder), TEXT, **{part: name}) for name in ("mxfp8", "mxfp4"))
    assert 0 < eight.kl_divergence < four.kl_divergence and not any(four.weight_error)


def test_the_command(folder, write, capsys):
    arguments = ["quantize", str(folder), "--weights", "Ternary", "--text", str(write("t.txt", TEXT, "utf-16"))]
    printed = []
    for extra in ([], ["--json", "--tokens", "20"]):
        with pytest.raises(SystemExit, match="0"):
            main(arguments + extra)
        printed.append(capsys.readouterr().out)
    assert "Top-1 agreement" in printed[0] and "ternary is a candidate" in printed[0]
    expected = measure_quality(load_network(folder), TEXT, weights="ternary", tokens=20)
    data = json.loads(printed[1])
    assert (data["weights"], data["tokens"], data["perplexity"]) == ("ternary", 19, expected.perplexity)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "gemma"}, "runs llama, mistral, qwen2, qwen3, not gemma"),
        ({"hidden_act": "gelu"}, "hidden_act 'gelu'"),
        ({"rope_scaling": {"rope_type": "yarn"}}, "rope type 'yarn'"),
        ({"rms_norm_eps": "small"}, "rms_norm_eps must be a positive number"),
        ({"quantization_config": {"quant_method": "fp8"}}, "quantized already"),
        ({"intermediate_size": 128}, "the config implies"),
        ({"num_hidden_layers": 5}, "9 tensors are missing"),
        ({"intermediate_size": 2**26}, "the limit"),
    ],
)
def test_configs_that_cannot_run_are_refused(folder, changes, message):
    (folder / "config.json").write_text(json.dumps(toys.CONFIG | changes), encoding="utf-8")
    with pytest.raises(InputError, match=message):
        load_network(folder)


def test_other_bad_input(folder, monkeypatch):
    network = load_network(folder)
    with pytest.raises(InputError, match="too short"):
        measure_quality(network, "w1")
    with pytest.raises(InputError, match="from 0 to 999"):
        forward(network, [1000])
    with pytest.raises(InputError, match="neither a folder nor a hub name"):
        load_network(maialab.model_names()[0])
    weights = folder / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-100])
    with pytest.raises(InputError, match="not a whole safetensors file"):
        load_network(folder)
    monkeypatch.setitem(sys.modules, "safetensors", None)
    with pytest.raises(InputError, match=r"pip install \"\.\[models\]\""):
        load_network(folder)
