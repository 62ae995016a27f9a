"""Playing traffic against services on SimPy: the clients, the choice of a replica, and the record of what happened."""

import math
import random
from collections.abc import Callable, Mapping
from operator import attrgetter

import numpy as np
import simpy

from maialab import names, units
from maialab.errors import InputError, quoted
from maialab.fabric import Links
from maialab.serving.engine import Engine, Process, Request
from maialab.serving.report import Occupancy, Report
from maialab.serving.service import Service
from maialab.serving.tables import StepTable
from maialab.serving.traffic import Traffic

Progress = Callable[[int, int], None]

_SAMPLES = 1024
_PROGRESS_EVERY = 256
_LOAD = attrgetter("load")


class _Deployment:
    """One service's replicas. A request goes where its session's cache is, or else to the one with the fewest."""

    def __init__(
        self,
        clock: simpy.Environment,
        service: Service,
        longest: float,
        chance: random.Random,
        finished: Callable[[Request], None],
    ) -> None:
        self.service = service
        table = StepTable(service, service.pool, longest)
        self.decoders = self.entries = [Engine(clock, table, chance, finished) for _ in range(service.pool.replicas)]
        self.engines = list(self.decoders)
        if pool := service.prefill:
            links = Links.of(service.machine.values)
            if not links.reaches(float(pool.width + service.pool.width)):
                raise InputError(f"The fabric of {service.machine.title} cannot join a replica of each pool.")
            table = StepTable(service, pool, longest)
            self.entries = [Engine(clock, table, chance, finished, self._hand_on) for _ in range(pool.replicas)]
            self.engines += self.entries
            for engine in self.entries:
                # Pools that outgrow a domain meet across its edge, where every chip is taken to be sending.
                engine.link_rate, engine.link_latency = links.between(within=bool(service.chips <= links.domain))

    def refusal(self, request: Request) -> str:
        """Why a request can never be served; "" if it can."""
        for table, tokens in (
            (self.entries[0].table, request.prompt),
            (self.decoders[0].table, request.prompt + request.output - 1),
        ):
            if tokens > table.longest:
                return f"its KV cache can never fit: beside the weights there is room for {table.longest:,} tokens"
        return ""

    def submit(self, request: Request) -> None:
        session, home = request.session, None
        if session >= 0 and len(self.entries) > 1:
            home = next((e for e in self.entries if e.memory.known(session) or e.host.known(session)), None)
        (home or min(self.entries, key=_LOAD)).submit(request)

    def _hand_on(self, request: Request) -> None:
        min(self.decoders, key=_LOAD).submit(request)


class _Simulation:
    def __init__(self, services: Mapping[str, Service], traffic: Traffic, seed: int, progress: Progress | None) -> None:
        self.clock, self.traffic, self.progress = simpy.Environment(), traffic, progress
        longest, chance = float((traffic.prompt + traffic.output).max()), random.Random(seed)
        self.deployments = {
            name: _Deployment(self.clock, s, longest, chance, self._finished) for name, s in services.items()
        }
        self.engines = [engine for deployment in self.deployments.values() for engine in deployment.engines]
        # The last entry is for requests that name no model.
        self._homes = [self.deployments.get(names.find(name, services) or "") for name in (*traffic.models, "")]
        count = len(traffic)
        self.columns = {name: np.full(count, np.nan) for name in ("arrival", "first", "finish", "waited")}
        self.columns |= {name: np.zeros(count, np.int32) for name in ("hit", "preemptions", "refusal")}
        self.reasons = {"": 0}
        self.ended = self.present = 0
        self.samples: list[tuple[float, ...]] = []
        self.over = self.clock.event()
        starts = traffic.starts
        self._starts, self._shared = iter(starts), np.zeros(count)
        self._shared[starts] = traffic.prefix[starts]
        self.clock.process(self._watch())
        for _ in range(min(traffic.users, len(starts))):
            self._later(0.0, int(next(self._starts)))
        if not traffic.users:
            self.clock.process(self._open_loop())

    def _open_loop(self) -> Process:
        for index in self._starts:
            yield self.clock.timeout(max(self.traffic.arrival.item(index) - self.clock.now, 0.0))
            self._arrive(int(index))

    def _later(self, delay: float, index: int) -> None:
        self.clock.timeout(delay).callbacks.append(lambda _: self._arrive(index))

    def _arrive(self, index: int) -> None:
        traffic = self.traffic
        self.columns["arrival"][index] = self.clock.now
        prompt, output, prefix = (
            int(column.item(index)) for column in (traffic.prompt, traffic.output, traffic.prefix)
        )
        home = self._homes[traffic.model.item(index)]
        shared = min(int(self._shared.item(index)), prefix) if home and home.service.prefix_caching else 0
        request = Request(index, traffic.session.item(index), max(prompt, 1), output, prefix, shared)
        if home and not (reason := home.refusal(request)):
            self.present += 1
            return home.submit(request)
        if not home:
            reason = f"no service is given for the model {quoted((*traffic.models, '')[traffic.model.item(index)])}"
        self.columns["refusal"][index] = self.reasons.setdefault(reason, len(self.reasons))
        return self._ended(index)

    def _finished(self, request: Request) -> None:
        columns, index = self.columns, request.index
        columns["first"][index], columns["finish"][index], columns["waited"][index] = (
            request.first,
            self.clock.now,
            request.waited,
        )
        columns["hit"][index], columns["preemptions"][index] = request.hit, request.preemptions
        self.present -= 1
        self._ended(index)

    def _ended(self, index: int) -> None:
        """The session's next turn follows, or in a closed loop the next session."""
        traffic, self.ended = self.traffic, self.ended + 1
        if (following := traffic.following.item(index)) >= 0:
            self._shared[following] = self._shared[index]
            if math.isnan(delay := traffic.pause.item(index)):
                delay = 0.0 if traffic.users else max(traffic.arrival.item(following) - self.clock.now, 0.0)
            self._later(delay, following)
        elif traffic.users and (start := next(self._starts, None)) is not None:
            self._later(0.0, int(start))
        if self.progress and (self.ended % _PROGRESS_EVERY == 0 or self.ended == len(traffic)):
            self.progress(self.ended, len(traffic))
        if self.ended == len(traffic):
            self.over.succeed()

    def _watch(self) -> Process:
        """Sample the replicas at even times. When there are too many samples, every other one is dropped."""
        interval, engines = 2.0**-12, self.engines
        capacity = sum(engine.memory.capacity for engine in engines)
        while True:
            yield self.clock.timeout(interval)
            admitted = sum([engine.admitted for engine in engines])
            held, cached = (sum([getattr(e.memory, part) for e in engines]) / capacity for part in ("held", "cached"))
            self.samples.append((self.clock.now, admitted, self.present - admitted, held, cached))
            if len(self.samples) == _SAMPLES:
                self.samples, interval = self.samples[1::2], 2 * interval
            if self.present and self.clock.peek() == math.inf:
                raise RuntimeError("The replicas have stalled with requests left. Please report this.")


def serve(
    service: Service | Mapping[str, Service], traffic: Traffic, *, seed: object = 0, progress: Progress | None = None
) -> Report:
    """Play some traffic until every request has ended or been rejected.

    Args:
        service: One for all the requests, or one for each model that they name.
        seed: For the guesses of speculative decoding. The traffic has its own.
        progress: Called now and then with the requests that have ended, and their total.

    >>> from maialab import serving
    >>> traffic = serving.Traffic.of(arrival=[0, 1], prompt=[1000, 2000], output=100)
    >>> report = serve(serving.Service("llama-3.1-8b", "maia300"), traffic)
    >>> report.completed, report.output_tokens
    (2, 200)
    """
    if not isinstance(traffic, Traffic):
        raise InputError(f"Expected Traffic, from a Workload or from load_trace, not {quoted(traffic)}.")
    services = dict(service) if isinstance(service, Mapping) else {"": service}
    if not services or not all(isinstance(each, Service) for each in services.values()):
        raise InputError(f"Expected a Service, or one for each model's name, not {quoted(service)}.")
    simulation = _Simulation(services, traffic, units.as_seed(seed), progress)
    simulation.clock.run(simulation.over)
    engines, duration = simulation.engines, float(simulation.clock.now)
    return Report(
        services=tuple(services.values()),
        traffic=traffic,
        **simulation.columns,
        reasons=tuple(simulation.reasons),
        duration=duration,
        energy=sum(engine.joules + engine.table.idle_power * duration for engine in engines),
        steps=sum(engine.steps for engine in engines),
        made=sum(engine.made for engine in engines),
        read=sum(engine.read for engine in engines),
        busy=tuple(engine.busy / (duration or 1.0) for engine in engines),
        occupancy=Occupancy(*np.array(simulation.samples).reshape(-1, 5).T),
    )
