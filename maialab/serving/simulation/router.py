"""The choice of a replica for each request, in a time that does not grow with the number of replicas."""

from collections import OrderedDict, defaultdict
from collections.abc import Sequence

from maialab.serving.simulation.engine import Engine
from maialab.serving.simulation.request import Request


class Router:
    """One pool. A request goes where its session's cache is, or else to the replica with the fewest, in turn."""

    def __init__(self, engines: Sequence[Engine], *, follows_caches: bool) -> None:
        self.engines = engines
        self._follows_caches = follows_caches and len(engines) > 1
        self._loads = dict.fromkeys(engines, 0)
        self._by_load: dict[int, OrderedDict[Engine, None]] = defaultdict(OrderedDict)
        self._by_load[0].update(dict.fromkeys(engines))
        self._least = 0
        self.homes: dict[int, Engine] = {}
        self._given: dict[Request, Engine] = {}

    def submit(self, request: Request) -> None:
        """Give a request to a replica."""
        session = request.session
        engine = self.homes.get(session)
        if engine is None or not (engine.memory.known(session) or engine.host.known(session)):
            engine = next(iter(self._by_load[self._least]))
            if self._follows_caches and session >= 0:
                self.homes[session] = engine
        self._count(engine, 1)
        self._given[request] = engine
        engine.submit(request)

    def release(self, request: Request) -> None:
        """A request has ended or been passed on. Nothing happens if it was not in this pool."""
        if engine := self._given.pop(request, None):
            self._count(engine, -1)

    def _count(self, engine: Engine, change: int) -> None:
        before = self._loads[engine]
        after = self._loads[engine] = before + change
        del self._by_load[before][engine]
        self._by_load[after][engine] = None
        if after < self._least or not self._by_load[self._least]:
            self._least = after
