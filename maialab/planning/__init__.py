"""Searches and what-ifs over whole deployments.

`layouts` finds how to cut a model, `spares` prices a failure, and `fleets` sizes a deployment from its `designs`.
"""

from maialab.planning.fleets import Fleet, fleet
from maialab.planning.layouts import Choice, Plan, plan
from maialab.planning.spares import Failover, failover

__all__ = ["Choice", "Failover", "Fleet", "Plan", "failover", "fleet", "plan"]
