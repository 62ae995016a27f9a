"""The speed of the chip simulator, beside the same programs played on SimPy's stock resources.

    python benchmarks/chip_speed.py

Everything is for timing only, on Maia 300. Rounds alternate, and medians are reported.
"""

import statistics
import time
from collections.abc import Callable, Generator
from functools import partial
from typing import Any

import simpy

import maialab
from maialab import chip
from maialab.chip.isa.instructions import Queue
from maialab.chip.patterns import attend, gemm, multiply
from maialab.chip.programs.ring_buffers import handover
from maialab.workloads.blocks import Attention, FeedForward

ROUNDS = 3


def decoder_layer(system: str = "maia300", tp: int = 8, batch: int = 32, context: int = 8192) -> chip.Program:
    """One chip's share of a Llama-3.1-70B layer in FP8: its products, its attention, and two all-reduces' traffic.

    The norms, the rotation, the gate's product and the sums of the all-reduces are left out. They read no weights
    and no cache, and are under 1% of its operations.
    """
    attention, ffn = maialab.load_model("llama-3.1-70b").layers[0]
    assert isinstance(attention, Attention) and isinstance(ffn, FeedForward)
    hidden = attention.hidden
    size = attention.head_size
    inner = ffn.width // tp
    queries = attention.heads // tp * size
    kv_heads = attention.kv_heads // tp
    program = chip.Program(system)

    def product(name: str, x: chip.View, outputs: int, activation: str = "cast") -> chip.Buffer:
        w = program.input(f"{name} weights", (outputs, x.shape[1]), "fp8", "local")
        y = program.output(name, (batch, outputs), "bf16")
        multiply(program, y, x, w, activations="fp8", activation=activation, room=0.15)
        return y

    def all_reduce(x: chip.Buffer) -> chip.Buffer:
        total = program.output(f"summed {x.name}", x.shape, "bf16")
        others = batch * (tp - 1) // tp
        # Each chip sends all but its own slice twice, and receives as much.
        for turn in ("scatter", "gather"):
            sent = program.remote(f"{x.name} {turn} out", (others, hidden), "bf16", incoming=False)
            came = program.remote(f"{x.name} {turn} in", (others, hidden), "bf16", incoming=True)
            program.copy(sent, x[:others], **handover(program, sent, x))
            program.copy(total[:others], came, **handover(program, total, sent))
        cluster = program.clusters[0]
        own = cluster.alloc(f"own {x.name}", (batch - others, hidden), "bf16")
        cluster.copy(own, x[others:], **handover(program, own, x))
        cluster.copy(total[others:], own, **handover(program, total, own))
        return total

    qkv = product("qkv", program.input("x", (batch, hidden), "bf16"), queries + 2 * kv_heads * size)
    keys = program.input("keys", (batch * kv_heads, context, size), "fp8", "local")
    values = program.input("values", (batch * kv_heads, size, context), "fp8", "local")
    attended = program.output("attended", (batch, queries), "bf16")
    attend(program, attended, qkv[:, :queries], keys, values, activations="fp8", room=0.35)
    gated = product("gate and up", all_reduce(product("output", attended, hidden)), 2 * inner, "silu")
    all_reduce(product("down", gated[:, :inner], hidden))
    return program


def on_stock_simpy(program: chip.Program) -> float:
    """The peer, which checks nothing: a `Container` for each semaphore and listener, and a `Resource` for each link."""
    clock = simpy.Environment()
    queues = [queue for unit in program.units for queue in unit.queues.values()]
    links = [simpy.Resource(clock) for _ in program.noc.links]
    boxes: dict[chip.Semaphore, dict[Queue, simpy.Container]] = {semaphore: {} for semaphore in program.semaphores}
    for queue in queues:
        for semaphore in queue.tallies:
            boxes[semaphore][queue] = simpy.Container(clock, init=semaphore.initial)

    def play(queue: Queue) -> Generator[simpy.Event, Any, None]:
        taken: dict[chip.Semaphore, int] = {}
        for instruction in queue.instructions:
            for semaphore, total in instruction.waits:
                yield boxes[semaphore][queue].get(total - taken.get(semaphore, 0))
                taken[semaphore] = total
            for route, nbytes in instruction.legs:
                # It holds only the slowest link of the route, which is less work than ours.
                with links[max(route.costs, key=lambda cost: cost[1])[0]].request() as turn:
                    yield turn
                    yield clock.timeout(nbytes * route.pace)
            yield clock.timeout(instruction.latency if instruction.legs else instruction.seconds)
            for semaphore, step in instruction.signals:
                for box in boxes[semaphore].values():
                    box.put(step)

    for queue in queues:
        clock.process(play(queue))
    clock.run()
    return float(clock.now)


def medians(**cases: Callable[[], object]) -> dict[str, float]:
    """The median CPU-seconds of each case."""
    times: dict[str, list[float]] = {name: [] for name in cases}
    for _ in range(ROUNDS):
        for name, case in cases.items():
            start = time.process_time()
            case()
            times[name].append(time.process_time() - start)
    return {name: statistics.median(measured) for name, measured in times.items()}


def main() -> None:
    """Time a layer, and then products of growing length."""
    layer = decoder_layer()
    seconds = medians(written=decoder_layer, run=layer.run)
    print(f"One Llama-3.1-70B layer: {layer.run()}")
    print(f"  CPU-seconds to write it {seconds['written']:.2f}, and to run and check it {seconds['run']:.2f}")
    print("Instructions per CPU-second (target: 50,000, at any length)")
    print(f"  {'Instructions':>12}{'Stock SimPy':>14}{'Simulated':>14}{'And checked':>14}{'Written':>14}")
    for terms in (8192, 32768, 131072):
        write = partial(gemm, "maia300", 4096, 8192, terms, "bf16")
        program = write()
        count = len(program.instructions)
        peer = partial(on_stock_simpy, program)
        alone = partial(program.run, check=False)
        seconds = medians(peer=peer, alone=alone, checked=program.run, write=write)
        print(f"  {count:>12,}" + "".join(f"{count / each:>14,.0f}" for each in seconds.values()))


if __name__ == "__main__":
    main()
