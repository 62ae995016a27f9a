"""What a replica keeps in HBM."""

from functools import reduce

from maialab.arrays import Real, floor, maximum, minimum, share, times, total, where
from maialab.inference.precision import ACTIVATION_BYTES
from maialab.inference.replica import Replica, weighted
from maialab.inference.work import Load


class Footprint:
    """Bytes on the fullest chip: weights, the cache of all its requests, and the activations in flight.

    Activations are the residual stream going into a block and coming out. A block's wider intermediates are
    taken to be made a slice of the tokens at a time, in an engine's own reserve, which is not counted: lower
    `hbm.capacity` to allow for it.
    """

    def __init__(self, replica: Replica, load: Load) -> None:
        self._replica, self._new = replica, load.new
        self._token_bytes = 2 * replica.setting.model.hidden * ACTIVATION_BYTES
        context = load.cached if load.decoding else load.cached + load.new
        caches = [shard.cache_bytes(context) for shard in replica.shards]
        self._per_request = [weighted(stage, caches) for stage in replica.stages]
        requests = share(load.batch, replica.setting.layout.attention_dp)
        stages = [
            (weights, requests * cache) for weights, cache in zip(replica.stage_weights, self._per_request, strict=True)
        ]
        self.weight_bytes, self.kv_bytes = reduce(_fuller, stages)
        self.bytes = total((self.weight_bytes, self.kv_bytes, load.tokens * self._token_bytes))

    def max_batch(self) -> Real:
        """The largest batch that fits at this context; 0 if not even one request does."""
        replica = self._replica
        layout, capacity = replica.setting.layout, replica.setting.values["hbm.capacity"]
        in_flight = times(self._new, self._token_bytes)
        limits = []
        for weights, cache in zip(replica.stage_weights, self._per_request, strict=True):
            # Of every pp requests in a group, one has its activations on this stage.
            free = maximum(capacity - weights, 0.0)
            rounds = floor(free / (layout.pp * cache + in_flight))
            left = free - rounds * (layout.pp * cache + in_flight) - in_flight
            limits.append(rounds * layout.pp + maximum(floor(left / maximum(cache, 1e-9)), 0.0))
        return reduce(minimum, limits) * layout.attention_dp


def _fuller(a: tuple[Real, Real], b: tuple[Real, Real]) -> tuple[Real, Real]:
    first = a[0] + a[1] >= b[0] + b[1]
    return where(first, a[0], b[0]), where(first, a[1], b[1])
