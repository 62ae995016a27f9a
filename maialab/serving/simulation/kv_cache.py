"""A replica's room for KV caches: what running requests hold, and what paused sessions have left behind."""

from collections import OrderedDict


class KvCacheManager:
    """Bytes that are `held`, and a cache of sessions' contexts that gives way to them, the longest unused first."""

    def __init__(self, capacity: float) -> None:
        self.capacity = capacity
        self.held = 0.0
        self.cached = 0.0
        self._sessions: OrderedDict[int, tuple[int, float]] = OrderedDict()

    def take(self, nbytes: float) -> bool:
        """Hold some more bytes, if there is room."""
        if self.held + nbytes > self.capacity * (1 + 1e-12):
            return False
        self.grow(nbytes)
        return True

    def grow(self, nbytes: float) -> None:
        """Hold some more bytes, for which there is known to be room."""
        self.held += nbytes
        if self.held + self.cached > self.capacity:
            self._make_room()

    def give(self, nbytes: float) -> None:
        """Stop holding some bytes."""
        self.held -= nbytes

    def keep(self, session: int, tokens: int, nbytes: float) -> None:
        """Cache a session's context, in place of any older one."""
        self.claim(session)
        self._sessions[session] = (tokens, nbytes)
        self.cached += nbytes
        self._make_room()

    def claim(self, session: int) -> int:
        """Take a session's context out of the cache. It returns the tokens that were there."""
        tokens, nbytes = self._sessions.pop(session, (0, 0.0))
        self.cached -= nbytes
        return tokens

    def known(self, session: int) -> int:
        """The tokens that the cache has of a session."""
        return self._sessions.get(session, (0, 0.0))[0]

    def _make_room(self) -> None:
        while self._sessions and self.held + self.cached > self.capacity:
            self.claim(next(iter(self._sessions)))
