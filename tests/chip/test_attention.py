"""Attention with contexts cut among tiles, and chips without multicast or a choice of region."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pytest import approx

import maialab
from maialab.chip import Program, patterns
from maialab.formats import get_format
from tests import toys


def changed(name, changes):
    return maialab.load_system(name).replace(changes)


def tensor_work(program):
    """Useful operations on each tile."""
    return np.array([sum(i.useful_ops for i in tile.queues["tensor"].instructions) for tile in program.tiles])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("system", "kv", "requests", "context", "heads", "kv_heads", "size"),
    [
        ("maia300", "bf16", 1, 12_301, 1, 1, 16),
        ("maia300", "bf16", 1, 5000, 21, 3, 24),
        ("maia300", "bf16", 27, 3100, 10, 2, 16),
        ("maia300", "mxfp4", 7, 4097, 3, 1, 32),
        ("maia200", "fp8", 1, 9999, 64, 1, 32),
        ("maia200", "bf16", 50, 1000, 2, 1, 16),
        ("maia100", "bf16", 3, 8200, 2, 1, 16),
        (changed("maia300", {"compute.converts_in_dma": False}), "fp8", 53, 1100, 2, 1, 16),
        (changed("maia300", {"tile.sram": "24 KiB"}), "bf16", 2, 3333, 5, 1, 16),
        (toys.tiled(), "bf16", 1, 2100, 3, 1, 16),
        (toys.tiled({"tile.sram": "16 KiB"}), "bf16", 5, 1300, 4, 1, 16),
    ],
)
def test_merged_parts_are_numpys_attention(system, kv, requests, context, heads, kv_heads, size):
    program = patterns.attention(system, requests, context, heads, kv_heads, size, kv)
    whole_cache = 2 * 2 * context * (heads // kv_heads) * size
    assert (tensor_work(program) % whole_cache).any(), "no context was cut, so nothing is merged"
    # These values are exact in every format here. Whole scores of ±4 sqrt(size) or so give the parts unlike maxima.
    random, caches = np.random.default_rng(0), requests * kv_heads
    q = random.choice([-4.0, -2.0, 2.0, 4.0], (requests, heads * size))
    k, v = (random.choice([-1.0, 0.0, 1.0], shape) for shape in ((caches, context, size), (caches, size, context)))
    scores = q.reshape(caches, -1, size) @ k.swapaxes(1, 2) / size**0.5
    shares = np.exp(scores - scores.max(-1, keepdims=True))
    wanted = (shares / shares.sum(-1, keepdims=True)) @ v.swapaxes(1, 2)
    rounding = 2**-4 if kv == "fp8" else 2**-7
    assert_allclose(program.run(queries=q, keys=k, values=v)["out"], wanted.reshape(requests, -1), atol=rounding)


@pytest.mark.slow
@pytest.mark.parametrize("system", ["maia200", "maia300"])
@pytest.mark.parametrize(("caches", "context"), [(1, 36_864), (2, 36_864), (5, 36_864), (8, 9216), (50, 9216)])
def test_every_token_is_read_once_and_no_tile_has_much_more_than_the_mean(system, caches, context):
    work = tensor_work(patterns.attention(system, caches, context, 4, 1, kv="fp8"))
    assert work.sum() == 2 * 2 * caches * context * 4 * 128
    assert work.max() < 1.06 * work.mean()


@pytest.mark.parametrize(("caches", "context"), [(48, 4096), (47, 4096), (92, 4096), (1, 500)])
def test_even_deals_and_short_contexts_are_not_cut(caches, context):
    work = tensor_work(patterns.attention("maia300", caches, context, 1, 1))
    assert not (work % (2 * 2 * context * 128)).any()


@pytest.mark.slow
@pytest.mark.parametrize("system", ["maia200", "maia300"])
@pytest.mark.parametrize("cut", [None, "tile.dma_width", "tile.sram"])
@pytest.mark.parametrize(("caches", "context", "group"), [(1, 131_072, 8), (5, 32_768, 32), (50, 4096, 1)])
def test_the_time_is_close_to_that_of_an_even_deal(system, cut, caches, context, group):
    maia = maialab.load_system(system)
    maia = maia.replace({cut: maia[cut] / 8} if cut else {})
    rate = min(maia["hbm.bandwidth"], maia["chip.tiles"] * maia["tile.dma_width"] * maia["chip.clock"])
    bound = caches * context * 2 * 128 / rate
    assert bound < patterns.attention(maia, caches, context, group, 1, kv="fp8").run().time < 1.1 * bound + 2e-6


@pytest.mark.slow
@pytest.mark.parametrize("caches", [1, 3, 6, 13])
@pytest.mark.parametrize(("placement", "remote"), [("local", 0), ("remote", 1), (2, 0.75)])
def test_the_share_of_the_cache_that_is_read_from_another_region(caches, placement, remote):
    program = patterns.attention("maia300", caches, 16_384, 1, 1, placement=placement)
    loads = [i for i in program.instructions if i.reads and i.reads[0].buffer.name in ("keys", "values")]
    legs = [(any(link.level == "gateway" for link in route.shares), n) for i in loads for route, n in i.legs]
    total = caches * 16_384 * 2 * 128 * 2
    assert (sum(n for _, n in legs), sum(n for far, n in legs if far)) == approx((total, remote * total))


def test_partial_results_never_touch_hbm():
    run = patterns.attention("maia300", 1, 16_384, 8, 1).run()
    # Each of the four clusters reads the queries, and the result is written once.
    assert run.bytes["hbm"] == approx(2 * 128 * (2 * 16_384 + 4 * 8 + 8))


def test_caches_stay_whole_if_there_is_no_room_to_merge():
    # 48 parts' rows of 131 values in FP32 take 25 kB, and two buffers each for 64 keys and values take 66 kB.
    program = patterns.attention(changed("maia300", {"tile.sram": "80 kB"}), 1, 16_384, 1, 1)
    assert np.count_nonzero(tensor_work(program)) == 1
    program.run()


@pytest.mark.parametrize(
    ("system", "kv", "activations", "wanted"),
    [
        ("maia300", "fp8", None, "fp8"),
        ("maia300", "mxfp8", None, "mxfp8"),
        ("maia300", "mxfp4", None, "bf16"),
        ("maia300", "bf16", None, "bf16"),
        ("maia100", "fp8", None, "bf16"),
        ("maia300", "fp8", "bf16", "bf16"),
        ("maia300", "mxfp4", get_format("fp8"), "fp8"),
    ],
)
def test_the_format_of_the_queries_and_the_shares(system, kv, activations, wanted):
    program = patterns.attention(system, 1, 64, 1, 1, kv=kv, activations=activations)
    assert {i.reads[0].format.name for i in program.instructions if i.op == "matmul"} == {wanted}


@pytest.mark.parametrize(("multicast", "reads", "hops"), [(True, 1, 3), (False, 4, 1 + 1 + 2)])
def test_without_multicast_each_target_has_its_own_read_and_its_own_way(multicast, reads, hops):
    program = Program(changed("maia300", {"noc.multicast": multicast}))
    x = program.input("x", (512, 1024), "bf16", 0)
    copies = [cluster.output(f"x{n}", x.shape, "bf16") for n, cluster in enumerate(program.clusters)]
    copy = program.clusters[0].copy(copies, x)
    given = np.random.default_rng(0).integers(100, size=x.shape)
    run = program.run(x=given)
    assert (run.bytes["hbm"], run.bytes["mesh"]) == approx((reads * 2**20, hops * 2**20))
    assert copy.seconds >= reads * 2**20 / (program.machine.system["hbm.bandwidth"] / 4) * (1 - 1e-9)
    for n in range(4):
        assert_array_equal(run[f"x{n}"], given)


@pytest.mark.slow
@pytest.mark.parametrize("placement", ["local", "remote", "replicated", 3])
def test_without_placement_every_buffer_is_interleaved(placement):
    blind = changed("maia300", {"numa.placement": False})
    program = Program(blind)
    # One page of 2 MiB for each of the first three regions.
    assert program.output("y", (3, 2**20), "bf16", placement).placement == "interleaved"
    assert program.region_bytes == approx([2**21, 2**21, 2**21, 0])
    asked, paged = (
        patterns.attention(system, 6, 8192, 4, 1, placement=way).run()
        for system, way in ((blind, placement), ("maia300", "interleaved"))
    )
    assert (asked.time, asked.bytes) == (paged.time, paged.bytes)
