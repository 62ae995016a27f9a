"""One replica's scheduler: continuous batching, chunked prefill, paging and pre-emption.

Every step gives each running request a token, and then reads as much of the waiting prompts as its budget allows.
Requests are admitted in order, once their whole prompt fits. When a request needs a page and there is none, the
newest is pre-empted: it loses its cache, and goes back to the front of the queue.

A step must not cost time for each request in it. So a running request is looked at only in the step in which it
fills a page or ends, and the sum of all the contexts is carried along.
"""

import math
import random
from collections import deque
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any

import simpy

from maialab.serving.memory import Memory
from maialab.serving.service import REQUESTS_PER_GROUP
from maialab.serving.tables import StepTable

# The share of the room that admission leaves for running requests to grow into.
WATERMARK = 0.01
# Without chunks, a step takes whole prompts until it has this many tokens.
_WHOLE_BUDGET = 16384

Process = Generator[simpy.Event, Any, None]


@dataclass(eq=False, slots=True)
class Request:
    """A request in flight.

    Attributes:
        prefix, shared: Tokens that the session's cache may have, and tokens that are sure to be cached.
        made: Output tokens so far. While it runs, as of the step `since`; by the step `due` it has `gain` more.
        read, goal: Tokens that have a cache, and that need one before it can run.
        held: Bytes that it holds on each chip.
        sender: The prefill replica that still has its cache.
        queued, waited: When it last joined a queue, and all its time in queues.
    """

    index: int
    session: int
    prompt: int
    output: int
    prefix: int
    shared: int
    made: int = 0
    since: int = 0
    due: int = -1
    gain: int = 0
    read: int = 0
    goal: int = 0
    held: float = 0.0
    sender: "Engine | None" = None
    first: float = math.nan
    hit: int = -1
    queued: float = 0.0
    waited: float = 0.0
    preemptions: int = 0


class Engine:
    """A replica. It calls `finished` with each request that has ended, and `hand_on`, if given, after each prompt.

    Attributes:
        load: Requests that it has been given and has not passed on.
        steps, busy, joules: Steps so far, their seconds, and their energy above idle.
        made, read: Output tokens made, and prompt tokens read.
    """

    def __init__(
        self,
        clock: simpy.Environment,
        table: StepTable,
        chance: random.Random,
        finished: Callable[[Request], None],
        hand_on: Callable[[Request], None] | None = None,
    ) -> None:
        service, pool = table.service, table.pool
        self.clock, self.table, self._chance, self._finished, self._hand_on = clock, table, chance, finished, hand_on
        self.memory = Memory(table.room * pool.attention_dp)
        self.host = Memory(table.values["host.memory"] * pool.attention_dp)
        self._lanes = pool.pp * pool.attention_dp
        self._most = service.max_batch or REQUESTS_PER_GROUP * self._lanes
        self._pause = service.pause if service.prefix_caching else "recompute"
        self.link_rate, self.link_latency = math.inf, 0.0
        self._links_free = {way: [0.0] * pool.attention_dp for way in ("host", "fabric")}
        self.waiting: deque[Request] = deque()
        self.running: dict[Request, None] = {}
        self._reading: deque[Request] = deque()
        self._arrived: list[Request] = []
        self._calendar: dict[int, list[Request]] = {}
        self._context = self._growth = 0.0
        self.load = self.admitted = self.steps = self.made = self.read = 0
        self.busy = self.joules = 0.0
        self._sleep: simpy.Event | None = None
        clock.process(self._run())

    def submit(self, request: Request) -> None:
        """Take a request. One whose cache is in the host's memory joins the queue once that has come back."""
        self.load += 1
        if (
            request.sender is None
            and (stored := min(self.host.claim(request.session), request.prefix)) > request.shared
        ):
            request.shared = stored
            seconds = self.table.size(stored) / self.table.values["host.bandwidth"]
            self._after(self._booked("host", seconds) + self.table.values["host.latency"], self._enqueue, request)
        else:
            self._enqueue(request)

    def _booked(self, way: str, seconds: float) -> float:
        """The delay until a copy of this length is over. Each attention group has links of its own."""
        free = self._links_free[way]
        lane = free.index(min(free))
        free[lane] = max(free[lane], self.clock.now) + seconds
        return free[lane] - self.clock.now

    def _after(self, delay: float, action: Callable[[Request], None], request: Request) -> None:
        self.clock.timeout(delay).callbacks.append(lambda _: action(request))

    def _enqueue(self, request: Request) -> None:
        request.queued = self.clock.now
        self.waiting.append(request)
        self._wake()

    def _wake(self) -> None:
        if self._sleep:
            self._sleep.succeed()
            self._sleep = None

    def _run(self) -> Process:
        clock, table, running, calendar = self.clock, self.table, self.running, self._calendar
        while True:
            while self._arrived:
                self._start(self._arrived.pop())
            pieces = self._pieces() if self.waiting or self._reading else None
            if not running and not pieces:
                self._context = self._growth = 0.0
                self._sleep = clock.event()
                yield self._sleep
                continue
            seconds, joules = table.decode(len(running), self._context / len(running)) if running else (0.0, 0.0)
            if pieces:
                # A prompt that joins a step finds the weights being read and the kernels started anyway.
                shared, (reading, heat) = table.bare if running else (0.0, 0.0), self._priced(pieces)
                seconds, joules = seconds + max(reading - shared[0], 0.0), joules + max(heat - shared[1], 0.0)
            yield clock.timeout(seconds)
            self.busy, self.joules, self.steps = self.busy + seconds, self.joules + joules, self.steps + 1
            self._context += self._growth
            if self.steps in calendar:
                self._attend(calendar.pop(self.steps))
            if pieces:
                self._have_read(pieces)

    def _pieces(self) -> list[tuple[Request, int]]:
        """The prompt tokens for the next step: of the prompts under way, and then of any that can be admitted."""
        chunk, pieces = self.table.service.chunk, list[tuple[Request, int]]()
        budget = (chunk or _WHOLE_BUDGET) * self._lanes
        while budget > 0:
            if len(pieces) < len(self._reading):
                request = self._reading[len(pieces)]
                tokens = min(request.goal - request.read, chunk, budget) if chunk else request.goal - request.read
                pieces.append((request, tokens))
                budget -= tokens
            elif not self._admit():
                break
        return pieces

    def _priced(self, pieces: list[tuple[Request, int]]) -> tuple[float, float]:
        """Unequal pieces are priced as equal ones with the same tokens, and as many pairs of tokens to score."""
        tokens = sum([count for _, count in pieces])
        pairs = sum([count * (request.read + count / 2) for request, count in pieces])
        each = round(tokens / len(pieces))
        return self.table.prefill(len(pieces), each, max(pairs / tokens - each / 2, 0.0))

    def _admit(self) -> bool:
        if not self.waiting or self.admitted >= self._most:
            return False
        request, memory, page = self.waiting[0], self.memory, self.table.service.page
        request.goal = request.prompt + max(request.made - 1, 0)
        needed = self.table.size(request.goal + (request.output > 1 and not self._hand_on))
        if memory.held + needed > memory.capacity * (1 - WATERMARK) and self.admitted:
            return False
        known = min(memory.claim(request.session), request.prefix)
        if not memory.take(needed):
            return False
        self.waiting.popleft()
        self.admitted, request.held = self.admitted + 1, needed
        request.waited += self.clock.now - request.queued
        if (sender := request.sender) is not None:
            seconds = max(sender.table.size(request.prompt), needed) / sender.link_rate
            delay = max(sender._booked("fabric", seconds), self._booked("fabric", needed / sender.link_rate))
            self._after(delay + sender.link_latency, self._received, request)
            return True
        # Even a prompt that is cached whole runs its last token, to score the first output.
        request.read = min(max(known, request.shared), request.goal - 1) // page * page
        request.hit = request.read if request.hit < 0 else request.hit
        self._reading.append(request)
        return True

    def _received(self, request: Request) -> None:
        """A cache has come from a prefill replica, which can now let it go."""
        assert request.sender is not None
        sender, request.sender = request.sender, None
        sender.memory.give(sender.table.size(request.prompt))
        sender._remember(request, request.prompt)
        sender._wake()
        self._arrived.append(request)
        self._wake()

    def _have_read(self, pieces: list[tuple[Request, int]]) -> None:
        for request, tokens in pieces:
            if not request.held:  # Pre-empted in this step.
                continue
            request.read, self.read = request.read + tokens, self.read + tokens
            if request.read < request.goal:
                continue
            self._reading.remove(request)
            if math.isnan(request.first):
                request.first, request.made = self.clock.now, min(request.output, 1)
                self.made += request.made
            if request.made == request.output:
                self._finish(request)
            elif self._hand_on:
                # Its pages stay held until a decoding replica has room, and has fetched them.
                self.load, self.admitted, request.sender = self.load - 1, self.admitted - 1, self
                self._hand_on(request)
            else:
                self._start(request)

    def _start(self, request: Request) -> None:
        self.running[request] = None
        self._context += request.prompt + request.made - 1
        self._plan(request)

    def _plan(self, request: Request) -> None:
        """Put a running request in the calendar, for the step in which it fills its page or ends."""
        service, left = self.table.service, request.output - request.made
        steps = gain = min(left, service.page - (request.prompt + request.made - 1) % service.page)
        if guess := service.speculation:
            wanted, steps, gain, draw = gain, 0, 0, self._chance.random
            while gain < wanted:
                right = 0
                while right < guess.tokens and draw() < guess.acceptance:
                    right += 1
                steps, gain = steps + 1, min(gain + right + 1, left)
        request.since, request.due, request.gain = self.steps, self.steps + steps, gain
        self._growth += gain / steps
        self._calendar.setdefault(request.due, []).append(request)

    def _attend(self, listed: list[Request]) -> None:
        """The requests that are due end, or get another page. Those that end go first, since they free some."""
        growing, now, memory, sizes = [], self.steps, self.memory, self.table.sizes
        page, plain = self.table.service.page, self.table.service.speculation is None
        for request in listed:
            if request.due != now:
                continue
            request.made += request.gain
            self.made += request.gain
            if plain and request.output - request.made >= page:
                # The usual case, kept short: there is a free page, and it will fill that too.
                needed = sizes[(request.prompt + request.made) // page + (page > 1)]
                if (held := memory.held + needed - request.held) + memory.cached <= memory.capacity:
                    memory.held, request.held = held, needed
                    request.since, request.due, request.gain = now, now + page, page
                    self._calendar.setdefault(now + page, []).append(request)
                    continue
            self._growth -= request.gain / (request.due - request.since)
            request.due = -1
            if request.made < request.output:
                growing.append(request)
            else:
                self._stop(request)
                self._finish(request)
        for request in growing:
            needed = self.table.size(request.prompt + request.made)
            while request.held and not self.memory.take(needed - request.held):
                self._preempt(self._reading[-1] if self._reading else next(reversed(self.running)))
            if request.held:
                request.held = needed
                self._plan(request)

    def _stop(self, request: Request) -> None:
        """Take a request out of the batch, with the tokens that it has made since it was last looked at."""
        del self.running[request]
        self._context -= request.prompt + request.made - 1
        if request.due >= 0:
            rate, steps = request.gain / (request.due - request.since), self.steps - request.since
            self._context, self._growth = self._context - rate * steps, self._growth - rate
            request.made, self.made, request.due = request.made + int(rate * steps), self.made + int(rate * steps), -1

    def _release(self, request: Request) -> None:
        self.memory.give(request.held)
        self.admitted, request.held = self.admitted - 1, 0.0

    def _preempt(self, request: Request) -> None:
        self._stop(request) if request in self.running else self._reading.remove(request)
        self._release(request)
        request.preemptions, request.queued, request.shared = request.preemptions + 1, self.clock.now, 0
        self.waiting.appendleft(request)

    def _finish(self, request: Request) -> None:
        self._release(request)
        self.load -= 1
        if self._hand_on or self.table.service.prefill is None:
            self._remember(request, request.prompt + max(request.made - 1, 0))
        self._finished(request)

    def _remember(self, request: Request, tokens: int) -> None:
        """The scheduler cannot know whether a session will go on, so it treats every turn as if it would."""
        if request.session >= 0 and self._pause != "recompute":
            (self.host if self._pause == "host" else self.memory).keep(request.session, tokens, self.table.size(tokens))
