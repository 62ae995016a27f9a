"""One kernel on its own, counted and priced exactly as it is inside a step."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from maialab.arrays import Array, Real, maximum, round_up, total
from maialab.fabric.collectives import CLOSED_FORMS
from maialab.formats import FORMATS, Format
from maialab.hardware import Software, System
from maialab.inference.evaluation import BOTTLENECKS
from maialab.inference.layout import Layout
from maialab.inference.matmuls import Matmuls
from maialab.inference.mixers import AttentionShard
from maialab.inference.precision import Precision
from maialab.inference.pricing import Rates
from maialab.inference.routing import Routing
from maialab.inference.work import Load, Setting, Transfer, Work
from maialab.workloads import Model
from maialab.workloads.blocks import Attention, Embedding, Head, Matrix

COLLECTIVES = {op.replace("-", "_"): form for op, form in CLOSED_FORMS.items()}
_BF16 = FORMATS["bf16"]
# A kernel needs a model only for the rules that size its operands.
_NO_MODEL = Model("kernel", "", Embedding(hidden=1, vocabulary=1), (), Head(hidden=1, vocabulary=1))


class KernelTime(NamedTuple):
    """Seconds, and the seconds under each key of `BOTTLENECKS` that they are made of."""

    time: Real
    parts: Mapping[str, Real]

    @property
    def bottleneck(self) -> Array:
        """The largest part."""
        return np.array(list(self.parts))[np.argmax(np.broadcast_arrays(*self.parts.values()), axis=0)]


def _setting(
    system: System, software: Software, weights: Format = _BF16, kv: Format = _BF16, activations: Format | None = None
) -> Setting:
    one_chip = Layout(1.0, 1.0, 1.0, 1.0, 1.0)
    return Setting(
        _NO_MODEL, system.values, software, Precision(weights, activations, kv), Routing.checked(0, 0), one_chip
    )


def _priced(setting: Setting, items: Sequence[Work | Transfer]) -> KernelTime:
    rates = Rates(setting)
    shares = [rates.shares(item) | {"launch": rates.fixed(item)} for item in items]
    parts = {
        group: total(share.get(name, 0.0) for share in shares for name in names) for group, names in BOTTLENECKS.items()
    }
    unthrottled = total(parts.values())
    time = maximum(unthrottled, rates.coolest(total(rates.price(item).heat for item in items)))
    return KernelTime(time, parts | {"power": time - unthrottled})


def gemm_time(
    system: System, software: Software, format: Format, m: Real, n: int, k: int, *, activations: Format | None = None
) -> KernelTime:
    """The product of [m, k] activations and [n, k] weights that start in HBM."""
    setting = _setting(system, software, weights=format, activations=activations)
    (product,) = Matmuls(setting, _NO_MODEL.head, [Matrix("weights", k, n, "none")], 1.0).products
    return _priced(setting, [product.work("ffn", m, round_up(m, system["tensor.rows"]))])


def attention_time(
    system: System, software: Software, kv: Format, batch: Real, context: Real, heads: int, kv_heads: int, size: int
) -> KernelTime:
    """One layer's attention for one new token of each request, without its projections."""
    setting = _setting(system, software, kv=kv)
    shard = AttentionShard(setting, Attention(hidden=heads * size, heads=heads, kv_heads=kv_heads, head_size=size))
    return _priced(setting, shard.attend(Load(setting, batch, context, 1.0, decoding=True)))


def collective_time(system: System, software: Software, op: str, chips: Real, size: Real) -> KernelTime:
    """One of `COLLECTIVES` on a buffer of `size` bytes; NaN where the fabric cannot join that many chips."""
    setting = _setting(system, software)
    cost = COLLECTIVES[op](setting.links, chips, 1.0)
    time, parts = _priced(setting, [Transfer(cost.time(size), size * cost.sent, cost.launches)])
    return KernelTime(np.where(setting.links.reaches(chips), time, np.nan), parts)
