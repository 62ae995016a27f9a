"""Requests over time: batching, paging, prefix caching and pools, with step times from `decode_step` and `prefill`.

1. `workloads` makes `traffic`, and `traces` reads it from a file.
2. A `service` says what serves it. `tables` holds its step times, and `memory` its pages of KV cache.
3. `engine` is one replica's scheduler of each `request`, `router` picks a replica, and a `deployment` joins the pools.
   `simulator` plays the clients against it on SimPy.
4. `report` is the outcome, and `queues` reads its waits. `settling` plays a run for long enough, and `studies` many.
   `trials` finds the highest rate on some traffic, and `stability` one that holds for good, from a `warm` start.
5. Two closed forms: `steady` for a replica under an even load, and `workflows` for agents that call many models.

>>> service = Service("llama-3.1-8b", "maia300", weights="fp8")
>>> report = serve(service, WORKLOADS["chat"].traffic(200, rate=5))
>>> report.completed + report.rejected
200
"""

from maialab.inference.speculation import Speculation
from maialab.serving.closed_form import Shape, Steady, steady
from maialab.serving.load_tests.rate_search import capacity
from maialab.serving.load_tests.steady_state import steady_state
from maialab.serving.load_tests.studies import Split, splits, study
from maialab.serving.report import Report
from maialab.serving.service import Pool, Service
from maialab.serving.simulation.simulator import serve
from maialab.serving.target import Target
from maialab.serving.traffic.requests import Traffic
from maialab.serving.traffic.traces import load_trace
from maialab.serving.traffic.workloads import WORKLOADS, Workload
from maialab.serving.workflows import Workflow, workflow

__all__ = [
    "WORKLOADS",
    "Pool",
    "Report",
    "Service",
    "Shape",
    "Speculation",
    "Split",
    "Steady",
    "Target",
    "Traffic",
    "Workflow",
    "Workload",
    "capacity",
    "load_trace",
    "serve",
    "splits",
    "steady",
    "steady_state",
    "study",
    "workflow",
]
