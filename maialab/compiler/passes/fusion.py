"""Fusion: an element-wise launch runs inside the kernel that makes its operand, on each block before it is stored."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from maialab.chip import Buffer, View
from maialab.compiler import language as tl
from maialab.compiler.ir.launches import Exchange, Launch
from maialab.compiler.ir.tracing import KernelTrace
from maialab.compiler.module import Module, broadcast_part, call_elementwise, elementwise


def touched(launch: Launch | Exchange) -> set[Buffer]:
    """The tensors that a launch may read or write."""
    views = launch.tensors if isinstance(launch, Launch) else [launch.out, *(view for _, view in launch.sent)]
    return {view.buffer for view in views}


def fuse(module: Module) -> list[Launch | Exchange]:
    """The module's launches, with fewer of them."""
    users: dict[Buffer, int] = {}
    for launch in module.launches:
        for tensor in touched(launch):
            users[tensor] = users.get(tensor, 0) + 1
    private = {tensor for tensor, count in users.items() if count == 2 and module.roles[tensor] == "temporary"}
    fused: list[Launch | Exchange] = []
    for launch in module.launches:
        producer = fused[-1] if fused else None
        if (
            isinstance(producer, Launch)
            and isinstance(launch, Launch)
            and (temporary := _fusable_temporary(producer, launch, private))
        ):
            epilogues = dict(producer.epilogues)
            epilogues[temporary] = partial(_epilogue, launch, temporary)
            fused[-1] = replace(producer, fused=(*producer.fused, launch), epilogues=epilogues)
        else:
            fused.append(launch)
    return fused


def _fusable_temporary(producer: Launch, consumer: Launch, private: set[Buffer]) -> Buffer | None:
    """The temporary that passes from one launch to the next and nowhere else, if the two can be fused through it."""
    if consumer.kernel is not elementwise:
        return None
    out, *operands = consumer.arguments
    traces = [KernelTrace(producer, {}, point) for point in KernelTrace(producer, {}).points()]
    produced = [view for view in operands if any(view.buffer in trace.tensors("store") for trace in traces)]
    temporary = produced[0].buffer if produced else None
    if temporary not in private or any(view is not temporary for view in produced) or temporary.shape != out.shape:
        return None
    # The result is written while other programs are still running, and perhaps twice, so nothing may read it.
    read = touched(producer) | {view.buffer for view in operands}
    if out.buffer in read or any(temporary in trace.tensors("load") for trace in traces):
        return None
    # A block must be a whole box of the result, whose edges cut no block of any format.
    stores = [op for trace in traces for op in trace.ops if op.kind == "store" and op.outs[0].buffer is temporary]
    plain = all(
        op.rows is None and op.source.shape == op.outs[0].shape and len(op.source.shape) == len(out.shape)
        for op in stores
    )
    return (
        temporary
        if plain and not any(view.format.block for view in (out, *operands) if view is not temporary)
        else None
    )


def _epilogue(consumer: Launch, temporary: Buffer, target: View, block: tl.Block) -> None:
    out, *operands = consumer.arguments
    box: Sequence[range] = target.ranges
    blocks = [block if operand is temporary else tl.load(broadcast_part(operand, box)) for operand in operands]
    tl.store(out[tuple(box)], call_elementwise(consumer.constants["function"], blocks))
