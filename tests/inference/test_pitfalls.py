"""Faults that similar tools have shipped, each with the right value worked out by hand."""

import pytest

import maialab
from maialab import load_model, load_system, rack, serving, units
from maialab.fabric import Links, all_reduce
from maialab.formats import get_format
from maialab.inference import experts_touched
from tests import toys

# The sums below take every parameter as one byte.
ALL_FP8 = "fp8,embedding=fp8,head=fp8,router=fp8,norms=fp8"
LLAMA, DEEPSEEK = load_model("llama-3.1-70b"), load_model("deepseek-v3")


def step(model, batch=1, context=1, system="maia300", **options):
    return maialab.decode_step(model, system, batch, context, **{"weights": "fp8", "kv": "fp8"} | options)


def test_01_the_cache_has_kv_heads_not_query_heads():
    assert LLAMA.kv_bytes(1, "fp8") == step(LLAMA).kv_bytes_per_chip == 163_840
    assert step(LLAMA).operations["attention"].kv_bytes == 163_840


def test_02_a_stated_head_size_wins():
    assert load_model("qwen3-32b").kv_bytes(1, "bf16") == 262_144


def test_03_a_latent_is_cached_once():
    assert (DEEPSEEK.kv_bytes(1, "bf16"), DEEPSEEK.kv_bytes(1, "fp8")) == (70_272, 35_136)


def test_04_tensor_parallelism_does_not_divide_a_latent():
    result = step(DEEPSEEK, context=8192, tp=8)
    assert result.kv_bytes_per_chip == result.operations["attention"].kv_bytes == 287_834_112


def test_05_kv_heads_are_copied_past_their_count():
    assert step(LLAMA, tp=[8, 16, 32]).kv_bytes_per_chip.tolist() == [20_480] * 3


def test_06_capacity_is_per_chip():
    # The real weights are 70.55e9 bytes, not 70e9, which leaves room for the same 188 requests.
    system = load_system("h100").replace({"hbm.capacity": 72e9})
    result = step(LLAMA, [188, 189], 8192, system, tp=8, weights=ALL_FP8, kv="bf16", software="ideal")
    assert result.fits.tolist() == [True, False]
    assert result.max_batch.tolist() == [188, 188]
    assert result.kv_bytes_per_chip[0] == 188 * 8192 * 40_960


def test_07_windows_are_neither_dropped_nor_charged_in_full():
    oss = load_model("gpt-oss-120b")
    assert oss.kv_bytes([8192, 100]).tolist() == [306_708_480, 7_372_800]
    assert step(oss, context=[8192, 100], kv="bf16").kv_bytes_per_chip.tolist() == [306_708_480, 7_372_800]
    assert oss.kv_bytes(8192, reserve_full=True) == 603_979_776


def test_08_experts_read_grow_with_the_batch():
    batches, touched = [1, 8, 32, 64], [8, 57.42, 163.31, 222.44]
    assert experts_touched(256, 8, batches) == pytest.approx(touched, abs=0.005)
    assert experts_touched(8, 2, 3) == pytest.approx(4.625)
    read = step(DEEPSEEK, batches).operations["experts"].weight_bytes
    assert read / (58 * 44_040_192) == pytest.approx(touched, abs=0.005)


def test_09_expert_parallelism_divides_only_the_routed_experts():
    # The counts below have the routers' 14,848 balancing biases, and no scales: one FP32 for each matrix.
    def adjustment(experts):
        return 4 * (2 + 61 * 5 + 3 * 3 + 58 * (4 + 3 * experts)) - 14_848

    layout = {"tp": 32, "ep": 32, "attention_dp": 32, "weights": ALL_FP8}
    assert step(DEEPSEEK, **layout).weight_bytes_per_chip == 37_552_297_472 + adjustment(8)
    redundant = step(DEEPSEEK, redundant_experts=32, **layout)
    assert redundant.weight_bytes_per_chip == 22_988_980_224 + 17_117_648_384 + adjustment(9)


def test_10_experts_have_their_own_width():
    assert DEEPSEEK.layers[3][1].expert_parameters == 44_040_192
    assert DEEPSEEK.parameters == 671_026_404_352


def test_11_a_gated_network_has_three_matrices():
    assert sum(block.parameters for block in LLAMA.layers[0]) == 855_654_400
    assert LLAMA.parameters == 70_553_706_496


@pytest.mark.parametrize(("tied", "stored"), [(True, 64_000), (False, 128_000)])
def test_12_tying_changes_only_storage(tied, stored):
    rest = 4 * (toys.ATTENTION + toys.FFN) + 9 * 64
    result = toys.step({"tie_word_embeddings": tied})
    assert result.model.parameters == rest + stored
    assert result.weight_bytes_per_chip == 2 * (rest + stored)
    head, embedding = result.operations["head"], result.operations["embedding"]
    assert (head.useful_ops, head.weight_bytes) == (128_000, 2 * 64_000)
    assert (embedding.useful_ops, embedding.weight_bytes) == (0, 2 * 64)


@pytest.mark.parametrize(("format", "size"), [("mxfp4", 8_912_896), ("nvfp4", 9_437_184 + 4), ("mxfp8", 17_301_504)])
def test_13_block_scales_are_bytes(format, size):
    assert get_format(format).nbytes((4096, 4096)) == size
    square = {"hidden_size": 4096, "intermediate_size": 4096}
    assert toys.step(square, weights=format).operations["ffn"].weight_bytes == 4 * 3 * size


def test_14_gigabytes_are_decimal():
    maia = load_system("maia300")
    assert 18e9 / maia["hbm.bandwidth"] == 1e-3
    assert maia["hbm.capacity"] / units.parse("1 GiB", "B") == pytest.approx(268.2, abs=0.05)
    ffn = step(LLAMA, software="ideal").operations["ffn"]
    assert ffn.time == pytest.approx(80 * 3 * 8192 * 28_672 / 18e12, rel=0.001)


def test_15_peaks_are_dense_and_a_multiply_add_is_two_operations():
    assert 2 * 4096**3 / load_system("h100").peak("bf16") == pytest.approx(139.0e-6, abs=0.05e-6)
    square = toys.model(hidden_size=4096, intermediate_size=4096)
    ffn = maialab.prefill(square, "h100", 1, 4096, software="ideal").operations["ffn"]
    assert ffn.time / (4 * 3) == pytest.approx(139.0e-6, abs=0.05e-6)


@pytest.mark.parametrize(("changes", "microseconds"), [({}, 2.039), ({"fabric.bandwidth": 1.6e12}, 0.573)])
def test_16_links_are_one_way(changes, microseconds):
    system = load_system("h100").replace({"fabric.switch_latency": 0, "fabric.collective_floor": 0} | changes)
    assert all_reduce(Links.of(system.values), 8).time(524_288) * 1e6 == pytest.approx(microseconds, abs=5e-4)
    # A step has one for the embedding and two per layer, and gathers the logits at the end.
    gather = 7 / 8 * 32 * 128_256 * 2 / system["fabric.bandwidth"]
    network = step(LLAMA, 32, system=system, tp=8, software="ideal").breakdown["network"]
    assert (network - gather) / 161 * 1e6 == pytest.approx(microseconds, abs=5e-4)


@pytest.mark.parametrize(("readers", "expected"), [(None, 131_579), (serving.Pool(tp=8), 65_789)])
def test_18_tokens_per_megawatt_count_output_tokens_and_every_chip(readers, expected):
    bare = maialab.load_system("maia300").replace({"rack.power": 96 * 950})
    service = serving.Service("llama-3.1-70b", bare, serving.Pool(tp=8), prefill=readers)
    assert round(rack.tokens_per_mw(bare, 1000, service.chips)) == expected
    report = serving.serve(service, serving.Traffic.of(range(1001), 8000, 1000))
    assert report.tokens_per_s_per_mw == pytest.approx(expected, rel=0.002)
