"""Deadlocks, races, overflows and unwritten data are reported by name, whatever the timing."""

import itertools
import random

import numpy as np
import pytest

import maialab
from maialab import InputError, chip
from maialab.chip import DeadlockError, OverflowedError, Program, ProgramError, RaceError, UnwrittenError, patterns
from tests import toys


@pytest.fixture
def program():
    return Program(toys.tiled())


def test_a_deadlock_says_who_waits_for_what(program):
    first, second = program.tiles[:2]
    a, b = program.semaphore("a"), program.semaphore("b")
    program.sync("send", wait=a)
    first.sync("vector", wait=b)
    first.sync("vector", signal=a)
    second.sync("load", wait=a, signal=b)
    with pytest.raises(DeadlockError) as error:
        program.run()
    assert str(error.value).split("\n  ") == [
        "Deadlock: 3 of 3 queues are stuck, because these wait in a circle.",
        "#1 (tile 0.0 vector: sync) waits for 'b' to reach 1, and it is at 0. The next signal is from #3.",
        "#3 (tile 0.1 load: sync) waits for 'a' to reach 1, and it is at 0. "
        "The next signal is from #2, which is queued behind #1.",
    ]


def test_a_signal_that_is_never_sent(program):
    credit = program.semaphore("credit", initial=2)
    program.sync("send", wait=credit * 2)
    program.sync("send", wait=credit)
    with pytest.raises(DeadlockError, match=r"never sent.*\n.*#1.*to reach 3.*raises it only to 2"):
        program.run()


def hidden_race(slow):
    """A store that does not wait for its load. It starts late enough anyway, unless HBM is slow."""
    program = Program(toys.tiled({"hbm.bandwidth": 1e6 if slow else 1e12, "control.issue_cycles": 1000}))
    cluster = program.clusters[0]
    stage, other = cluster.alloc("stage", 64), program.clusters[1].alloc("other", 64)
    cluster.copy(stage, program.input("x", 64, "fp32"))
    cluster.copy(other, stage, signal=(moved := program.semaphore("moved")))
    program.clusters[1].copy(program.output("y", 64, "fp32"), other, wait=moved)
    return program


@pytest.mark.parametrize("slow", [False, True])
def test_a_race_is_reported_whether_or_not_the_timing_hides_it(slow):
    assert np.isnan(hidden_race(slow).run(check=False, x=np.ones(64))["y"]).all() == slow
    with pytest.raises(RaceError, match=r"'stage' in the CSRAM of cluster 0: #0 .*writes it, and #1 .*reads it"):
        hidden_race(slow).run()


def test_a_count_that_a_fast_tile_can_reach_alone_orders_nothing(program):
    cluster, done = program.clusters[0], program.semaphore("done")
    stage = cluster.alloc("stage", (2, 2, 8))
    for row, tile in enumerate(cluster.tiles):
        tile.vector("cast", own := tile.alloc("own", 8), 1.0, **chip.handover(program, own))
        for turn in range(2):
            tile.copy(stage[turn, row], own, wait=own.full.so_far(), signal=done)
    y = program.output("y", (2, 2, 8), "fp32")
    first = cluster.copy(y[0], stage[0], wait=done * 2)
    cluster.copy(y[1], stage[1], wait=done * 2)
    with pytest.raises(RaceError, match="'stage'"):
        program.run()
    first.waits = [(done, 4)]
    assert program.run()["y"].all()


@pytest.mark.slow
@pytest.mark.parametrize(
    "make", [lambda s: patterns.gemm(s, 20, 40, 200, block=8), lambda s: patterns.attention(s, 3, 400, 2, 1, 16)]
)
def test_dropping_a_wait_from_a_pattern_is_found_or_was_redundant(make):
    program, found = make(toys.tiled({"tile.sram": "16 KiB"})), 0
    given = {name: np.random.default_rng(0).random(b.shape) for name, b in program.named.items() if b.is_input}
    right = program.run(**given).outputs
    waiting = [instruction for instruction in program.instructions if instruction.waits]
    for instruction in waiting[:: len(waiting) // 40]:
        waits, instruction.waits = instruction.waits, ()
        try:
            outputs = program.run(**given).outputs
            assert all(np.array_equal(outputs[name], right[name]) for name in right)
        except RaceError:
            found += 1
        instruction.waits = waits
    assert found > 30


def every_outcome(program):
    """Try every order in which instructions can start and finish: any may deadlock, or overlap a conflict."""
    queues = [queue.instructions for unit in program.units for queue in unit.queues.values() if queue.instructions]
    seen, todo, stuck, clash = set(), [(0,) * len(queues)], False, False
    while todo:
        if (state := todo.pop()) in seen:
            continue
        seen.add(state)
        sent = [signal for queue, n in zip(queues, state, strict=True) for i in queue[:n] for signal in i.signals]
        ready = {
            lane: queue[n]
            for lane, (queue, n) in enumerate(zip(queues, state, strict=True))
            if n < len(queue)
            and all(s.initial + sum(k for t, k in sent if t is s) >= total for s, total in queue[n].waits)
        }
        stuck |= not ready and state != tuple(map(len, queues))
        for a, b in itertools.permutations(ready.values(), 2):
            for x, y in itertools.product(a.writes, b.reads + b.writes):
                clash |= x.buffer is y.buffer and bool({*x.ranges[0]} & {*y.ranges[0]})
        todo += [(*state[:lane], state[lane] + 1, *state[lane + 1 :]) for lane in ready]
    return "deadlock" if stuck else "race" if clash else "fine"


@pytest.mark.slow
def test_the_checks_agree_with_trying_every_order():
    verdicts = []
    for seed in range(1500):
        dice, program = random.Random(seed), Program(toys.tiled({"control.issue_cycles": seed % 7}))
        shared, semaphores = (
            program.input("shared", 6, "fp32"),
            [program.semaphore("s", dice.randrange(2)) for _ in range(2)],
        )
        for _ in range(dice.randrange(3, 9)):
            cluster, part = dice.choice(program.clusters), shared[dice.randrange(3) : 6 : dice.choice([3, 3, 1])]
            waited = dice.choice(semaphores)
            order = {
                "wait": dice.choice([None, waited, waited.so_far(), waited.so_far()]),
                "signal": [s * dice.choice([1, 1, 2]) for s in dice.sample(semaphores, dice.randrange(1, 3))],
            }
            own = cluster.input(f"own{len(program.instructions)}", part.shape)
            cluster.copy(*dice.choice([(own, part), (part, own)]), **order)
        try:
            verdicts.append(program.run() and "fine")
        except (DeadlockError, RaceError) as error:
            verdicts.append("race" if isinstance(error, RaceError) else "deadlock")
        assert verdicts[-1] == every_outcome(program), seed
    assert min(map(verdicts.count, ("fine", "race", "deadlock"))) > 100


def test_reading_what_was_never_written(program):
    tile = program.tiles[0]
    a = tile.alloc("a", (4, 8))
    tile.vector("cast", a[:, :7], 0.0)
    tile.vector("exp", a[:, :7], a[:, :7])
    program.run()
    tile.vector("exp", a[3, 6:], a[2, 6:])
    with pytest.raises(
        UnwrittenError, match=r"#2 \(tile 0.0 vector: exp a\[3, 6:8\] ← a\[2, 6:8\]\) reads 'a' in the TSRAM"
    ):
        program.run()


@pytest.mark.parametrize("barrier", [False, True])
def test_reusing_freed_bytes_needs_a_semaphore_too(program, barrier):
    cluster, tile = program.clusters[0], program.tiles[0]
    cluster.copy(
        stage := cluster.alloc("stage", 6000), program.input("x", 6000, "fp32"), **chip.handover(program, stage)
    )
    tile.copy(old := tile.alloc("old", 6000), stage, **chip.handover(program, uses=stage))
    with pytest.raises(OverflowedError, match=r"'new' \(24 kB\) overflows the TSRAM of tile 0.0.* holds 'old' 24 kB"):
        tile.alloc("new", 6000)
    tile.free(old)
    with pytest.raises(ProgramError, match=r"'old' in the TSRAM of tile 0\.0 has been freed"):
        tile.vector("cast", old, 0.0)
    if barrier:
        program.barrier()
    tile.vector("cast", tile.alloc("new", 6000), 0.0)
    if barrier:
        assert program.run().time > 0
    else:
        with pytest.raises(RaceError, match="'new'"):
            program.run()


def test_each_regions_capacity_counts():
    program = Program("maia300")
    program.input("a", (60_000, 10**6), "fp8", "replicated")
    program.input("b", (40_000, 10**6), "fp8", "local")
    with pytest.raises(OverflowedError, match=r"'c' \(3 GB\) overflows HBM region 2, which has 2 GB free"):
        program.input("c", (3000, 10**6), "fp8", 2)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda p, t, a: a[2:9], r"2:9 is empty or outside a, which has 8"),
        (lambda p, t, a: a[8], "outside a"),
        (lambda p, t, a: a[-9], "outside a"),
        (lambda p, t, a: a[::-1], "outside a"),
        (lambda p, t, a: a[0.5:], "whole numbers"),
        (lambda p, t, a: a[[1, 2]], "an index is"),
        (lambda p, t, a: t.alloc("m", (2, 64), "mxfp4")[:, 8:], "must start on a block of 32"),
        (lambda p, t, a: t.alloc("m", (2, 0)), "a shape is"),
        (lambda p, t, a: t.copy(a, p.input("x", (8, 8), "bf16")), "not from HBM to the TSRAM of tile 0.0"),
        (lambda p, t, a: t.copy(a, p.clusters[1].alloc("x", (8, 8), "bf16")), "its cluster's CSRAM"),
        (lambda p, t, a: t.copy(a, a[:4]), r"gives \(4, 8\), and a takes \(8, 8\)"),
        (lambda p, t, a: t.copy(t.alloc("b", (8, 8)), a), "needs a reshaper"),
        (lambda p, t, a: t.copy(a, np.ones((8, 8))), "Expected a buffer"),
        (lambda p, t, a: t.copy(a[:1], a, rows=[8]), "from 0 to 7"),
        (lambda p, t, a: p.tiles[1].matmul(a, a, a), "works on the TSRAM of tile 0.1. Copy 'a'"),
        (lambda p, t, a: t.matmul(a, a, a[:4]), r"not \(8, 8\) from \(8, 8\) and \(4, 8\)"),
        (lambda p, t, a: t.matmul(a, a, t.alloc("b", (8, 8))), "takes bf16, not fp32"),
        (lambda p, t, a: t.vector("add", a, a), "takes 2"),
        (lambda p, t, a: t.vector("add", a[0], a, a), "cannot make"),
        (lambda p, t, a: t.vector("sub", a, a, a), "Did you mean 'subtract'"),
        (lambda p, t, a: t.sync("tensor", wait="ready"), "Expected one of this program's semaphores"),
        (lambda p, t, a: t.sync("tensor", wait=Program("maia200").semaphore("s")), "this program's semaphores"),
        (lambda p, t, a: p.input("x", 4, "bf16") and p.run(x=[1, 2]), r"x: expected the shape \(4,\)"),
        (lambda p, t, a: p.input("x", 4, "bf16") and p.run()["x"], "timing only"),
        (lambda p, t, a: p.output("y", 4, "bf16") and p.run()["y"], "No instruction writes 'y'"),
        (lambda p, t, a: p.run({"x": 1}), "Give the inputs by name"),
        (lambda p, t, a: t.free(t.input("x", 8)) or t.input("y", 8), "bytes of a freed buffer"),
        (lambda p, t, a: t.free(t.output("y", 8)), "must last until the end"),
        (lambda p, t, a: t.copy(a[:2], a, rows=[[0], 1]), "A gather takes rows"),
        (lambda p, t, a: t.copy([b.alloc("b", (8, 8)) for b in p.tiles[:2]], a), "a multicast has none"),
        (lambda p, t, a: t.softmax(a, a, t.alloc("s", (8, 3)), scale=None), "positive number"),
        (lambda p, t, a: chip.handover(p, chip.Ring(t, "r", 8, "bf16")), "ring's next"),
        (lambda p, t, a: Program("h100"), "not described down to the tile"),
        (lambda p, t, a: Program(maialab.load_system("maia300").draw(3, 0)), "one machine at a time"),
        (lambda p, t, a: Program(toys.tiled({"numa.regions": 3})), "do not divide"),
        (lambda p, t, a: patterns.gemm("maia300", 2**17, 2**17, 2**17, "mxfp4"), "the limit is 1,000,000"),
        (lambda p, t, a: patterns.gemm("maia300", 8192, 16384, 4096, block=2048), "does not fit in the SRAM"),
    ],
)
def test_a_mistake_is_named_as_it_is_written(program, mistake, message):
    with pytest.raises(InputError, match=message):
        mistake(program, program.tiles[0], program.tiles[0].alloc("a", (8, 8), "bf16"))


def test_an_empty_program_takes_no_time(program):
    assert (program.run().time, program.run().critical_path, program.run().to_dict()["energy"]) == (0, [], 0)


def test_an_unknown_vector_operation_lists_the_known_ones():
    tile = Program("maia300").clusters[0].tiles[0]
    buffer = tile.alloc("b", (2, 2))
    with pytest.raises(InputError, match=r"'zzz'\. Choose from: cast, add, .*row_max"):
        tile.vector("zzz", buffer, buffer)
