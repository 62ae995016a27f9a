"""Saying who waits for what, when a program stops short."""

from collections.abc import Mapping, Sequence, Set

from maialab._support.errors import quoted
from maialab._support.names import printable
from maialab.chip.isa.instructions import Instruction, Queue
from maialab.chip.isa.semaphores import Semaphore

_MAX_LINES = 12


def explain(queues: Sequence[Queue], finished: Set[Instruction], counts: Mapping[Semaphore, int]) -> str:
    """The chain of waits that leads to a cycle, or to a semaphore that is never signalled enough."""
    left = {queue: [i for i in queue.instructions if i not in finished] for queue in queues}
    stuck = {queue: rest[0] for queue, rest in left.items() if rest}
    senders: dict[Semaphore, Instruction] = {}
    for instruction in sorted((i for rest in left.values() for i in rest), key=lambda i: -i.number):
        senders |= {semaphore: instruction for semaphore, _ in instruction.signals}

    lines: dict[Instruction, str] = {}
    waiter: Instruction | None = min(stuck.values(), key=lambda instruction: instruction.number)
    while waiter and waiter not in lines:
        semaphore, total = next((s, total) for s, total in waiter.waits if counts[s] < total)
        line = f"{waiter} waits for {quoted(semaphore.name)} to reach {total}, and it is at {counts[semaphore]}."
        if semaphore.planned < total:
            lines[waiter] = f"{line} The whole program raises it only to {semaphore.planned}."
            waiter = None
            continue
        sender = senders[semaphore]
        head = stuck[sender.queue]
        behind = f", which is queued behind #{head.number}" * (head is not sender)
        lines[waiter] = f"{line} The next signal is from #{sender.number}{behind}."
        waiter = head
    chain = list(lines.values())[list(lines).index(waiter) :] if waiter else list(lines.values())
    kind = "wait in a circle" if waiter else "wait for a signal that is never sent"
    shown = chain if len(chain) <= _MAX_LINES else ["…", *chain[-_MAX_LINES:]]
    heading = f"Deadlock: {len(stuck):,} of {len(queues):,} queues are stuck, because these {kind}."
    return "\n  ".join(map(printable, [heading, *shown]))
