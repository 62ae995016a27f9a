"""The closed-form model of one step, on arrays.

Read `plain` first: it is the whole model of a dense or expert step in scalars. The package does the same in three
stages, each of which knows nothing of the next:

1. `operators`: what the fullest chip does, as shapes.
2. `resources`: what each operator asks of the chip's memory, links and units, and the time and energy of that.
3. `execution`: the operators in order, kernel by kernel or scheduled ahead, with the host, the pipeline and the TDP.

`step` is the public face, `result` what it returns, and `sweeps` makes it fast on many points. `mixed` adds prompt
tokens to a decode step, `requests` adds steps up into a request's times, `kernels` prices one operator alone, and
`scope` says where a step leaves the validated range.
"""

from maialab.inference.execution.accounts import BOTTLENECKS, BREAKDOWN
from maialab.inference.execution.evaluation import REASONS
from maialab.inference.fields import Operation, ResourceUse
from maialab.inference.requests import MODES, RequestTimes, request_times
from maialab.inference.resources.table import RESOURCES
from maialab.inference.result import Step
from maialab.inference.step import decode_step, prefill
from maialab.workloads.operators import OPERATIONS
from maialab.workloads.routing import experts_touched

__all__ = [
    "BOTTLENECKS",
    "BREAKDOWN",
    "MODES",
    "OPERATIONS",
    "REASONS",
    "RESOURCES",
    "Operation",
    "RequestTimes",
    "ResourceUse",
    "Step",
    "decode_step",
    "experts_touched",
    "prefill",
    "request_times",
]
