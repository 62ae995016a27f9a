import os
import sys

import pytest

from maialab import InputError
from maialab.compiler import CompileError, compile, from_torch
from maialab.course.explorers.compiling import example
from tests import toys

if not os.environ.get("MAIALAB_REAL_MODELS"):
    pytest.skip("MAIALAB_REAL_MODELS is not set", allow_module_level=True)

import torch
import transformers
from torch import nn
from torch.nn import functional

pytestmark = pytest.mark.slow
EXACT = {"weights": "fp32", "activations": "fp32"}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


class Function(nn.Module):
    def __init__(self, function, **parts):
        super().__init__()
        self.function, self.parts = function, nn.ModuleDict(parts)

    def forward(self, *inputs):
        return self.function(*inputs, **self.parts)


def block(x, norm, qkv, out, last):
    q, k, v = (part.view(2, 10, -1, 16).transpose(1, 2) for part in qkv(norm(x)).split([64, 32, 32], dim=-1))
    attended = functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
    x = x + out(attended.transpose(1, 2).reshape(x.shape))
    return x + last(x)


def by_hand(x, qkv):
    q, k, v = qkv(x).chunk(3, dim=-1)
    scores = (q @ k.transpose(-2, -1) / 4).masked_fill(torch.ones(10, 10).triu(1).bool(), -torch.inf)
    return scores.softmax(-1) @ v, torch.sigmoid(q).mean(-1) - 1 / (2 + torch.tanh(k).pow(2).sum(-1))


def transformer():
    last = nn.Sequential(
        nn.LayerNorm(64), nn.Linear(64, 96), nn.GELU(), nn.Dropout(), nn.Linear(96, 64), nn.ReLU(inplace=True)
    )
    return Function(block, norm=nn.RMSNorm(64), qkv=nn.Linear(64, 128), out=nn.Linear(64, 64), last=last).eval()


@pytest.mark.parametrize("system", ["maia200", "maia300"])
@pytest.mark.parametrize(
    "make",
    [
        transformer,
        lambda: Function(by_hand, qkv=nn.Linear(64, 48)),
        lambda: nn.TransformerEncoderLayer(64, 4, 96, batch_first=True).eval(),
    ],
)
def test_a_module_gives_pytorchs_results_on_new_inputs(make, system):
    program = from_torch(make(), torch.randn(2, 10, 64), system, **EXACT)
    assert program.error(torch.randn(2, 10, 64)) < 1e-5


def test_so_does_a_whole_llama_from_transformers():
    config = transformers.LlamaConfig(
        **toys.CONFIG | {"num_hidden_layers": 2, "torch_dtype": "float32", "initializer_range": 0.2}
    )
    model = Function(lambda ids, llama: llama(ids, use_cache=False).logits, llama=transformers.LlamaForCausalLM(config))
    program = from_torch(model.eval(), torch.randint(1000, (1, 7)), "maia300", **EXACT)
    assert program.error(torch.randint(1000, (1, 7))) < 1e-5


def changed_later(a, b):
    scales = torch.ones(8)
    first = a * scales
    masked = b.masked_fill(torch.eye(8).bool(), -torch.inf).masked_fill(torch.arange(8) < 2, -torch.inf)
    return first + scales.mul_(2) - 2 * masked.softmax(-1)


def test_one_example_given_twice_two_masks_and_a_constant_that_changes():
    x = torch.randn(8, 8)
    assert from_torch(Function(changed_later), (x, x), "maia300", **EXACT).error(x, torch.randn(8, 8)) < 1e-5


def test_a_modules_buffers_are_left_alone():
    model = Function(lambda x, norm: x + norm.running_var[0].add_(1), norm=nn.BatchNorm1d(4))
    with pytest.raises(CompileError, match="changes a parameter or a buffer"):
        from_torch(model, torch.randn(4), "maia300")
    assert model.parts["norm"].running_var[0] == 1


def test_a_linear_layer_and_its_activation_are_one_kernel():
    program = from_torch(
        nn.Sequential(nn.Linear(4096, 6144), nn.SiLU()), torch.randn(32, 4096), "maia300", weights="mxfp8"
    )
    by_hand = compile(example(), "maia300").run()
    assert len(program.compiled.launches) == 1
    assert program.run.time == pytest.approx(by_hand.time, rel=0.02)


def test_narrow_formats_cost_accuracy_and_save_bytes():
    model, x = transformer(), torch.randn(2, 10, 64)
    wide, narrow = (from_torch(model, x, "maia300", weights=format) for format in ("bf16", "mxfp4"))
    assert 1e-4 < wide.error(x) < 0.02 < narrow.error(x) < 0.3
    assert narrow.run.bytes["hbm"] < wide.run.bytes["hbm"]
    assert "gemm(linear, " in wide.compiled.explain("fusion")
    with pytest.raises(InputError, match="shapes"):
        wide(torch.randn(3, 10, 64))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (nn.Sequential(nn.Linear(8, 8), nn.Softplus()), r"Softplus 1: the operation aten.softplus"),
        (Function(lambda x: x.cumsum(0)), "aten.cumsum"),
        (Function(lambda x: x + torch.rand(8)), "aten.rand"),
        (Function(lambda x: x.long() + x), "aten.to"),
        (Function(lambda x: x.add_(1)), "aten.add_"),
        (Function(lambda x: x.softmax(0)), "softmax is compiled only along the last axis"),
        (Function(lambda x: x[:, :0] * 2), "empty"),
        (Function(lambda x: x.view(torch.int32)), "aten.view"),
        (nn.Dropout(), r"eval\(\)"),
        (Function(lambda x: x if x.sum() > 0 else -x), "could not capture"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(model, message):
    with pytest.raises(CompileError, match=message):
        from_torch(model, torch.randn(4, 8), "maia300")


def test_without_pytorch_it_says_how_to_get_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(InputError, match="pip install"):
        from_torch(None, (), "maia300")
