"""Contention: when each link will be free.

A transfer reserves its time on every link of its route as it starts, behind whatever is reserved there already. Urgent
transfers wait only for each other, and push the rest back.
"""

from maialab.chip.architecture.noc import Route


class ReservationTable:
    """The time that is reserved on each link during one run."""

    def __init__(self, links: int) -> None:
        self.urgent_count = 0
        self._free = [0.0] * links
        self._urgent_free = [0.0] * links
        # For each link, its urgent reservations: their serial numbers, times and lengths.
        self._urgent: list[list[tuple[int, float, float]]] = [[] for _ in range(links)]

    def reserve(self, route: Route, nbytes: float, now: float) -> list[float]:
        """When each link of a route will have carried some bytes, unless urgent ones come first."""
        free = self._free
        ends = []
        for link, per_byte in route.costs:
            end = free[link]
            free[link] = end = (end if end > now else now) + nbytes * per_byte
            ends.append(end)
        return ends

    def reserve_urgent(self, route: Route, nbytes: float, now: float) -> list[float]:
        """The same for urgent bytes."""
        self.reserve(route, nbytes, now)
        self.urgent_count += 1
        for link, per_byte in route.costs:
            self._urgent_free[link] = max(self._urgent_free[link], now) + nbytes * per_byte
            self._urgent[link].append((self.urgent_count, now, nbytes * per_byte))
        return [self._urgent_free[link] for link, _ in route.costs]

    def delay_for_urgent(self, route: Route, ends: list[float], known: int) -> int:
        """Put off a reservation's `ends` for the urgent ones after the first `known`, and return their new count."""
        for index, (link, _) in enumerate(route.costs):
            log = self._urgent[link]
            first = len(log)
            while first and log[first - 1][0] > known:
                first -= 1
            for _, time, seconds in log[first:]:
                if time < ends[index]:
                    ends[index] += seconds
        return self.urgent_count
