"""The closed-form model of one step, on arrays.

A step is counted first and priced afterwards:

1. `layout` and `precision` say how the model is cut and which formats its operands have.
2. `matmuls`, `mixers`, `experts` and `shards` count what the fullest chip does in each distinct block.
3. `pricing` turns counts into seconds and joules.
4. `replica`, `tally` and `evaluation` add the blocks up over a pipeline, under the power limit.
5. `step` is the public face; `batching` feeds it arrays in pieces that stay in the processor's cache.

`requests` adds steps up into a request's times, `kernels` prices one kernel alone, and `scope` says where a step
leaves the validated range.
"""

from maialab.inference.evaluation import BOTTLENECKS, BREAKDOWN, OPERATIONS
from maialab.inference.layout import REASONS
from maialab.inference.requests import MODES, RequestTimes, request_times
from maialab.inference.result import Operation, Step
from maialab.inference.routing import experts_touched
from maialab.inference.step import decode_step, prefill

__all__ = [
    "BOTTLENECKS",
    "BREAKDOWN",
    "MODES",
    "OPERATIONS",
    "REASONS",
    "Operation",
    "RequestTimes",
    "Step",
    "decode_step",
    "experts_touched",
    "prefill",
    "request_times",
]
