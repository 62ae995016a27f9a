"""Searches and what-ifs over whole deployments.

`layouts` finds how to cut a model, `spares` prices a failure, and `fleets` sizes a deployment from its `designs`.
`blueprints` are variants of Maia 300, and `contest` scores and searches them.
"""

from maialab.planning.blueprints import Blueprint
from maialab.planning.fleets import Fleet, fleet
from maialab.planning.layouts import Plan, plan
from maialab.planning.search import Choice
from maialab.planning.spares import Failover, failover

__all__ = ["Blueprint", "Choice", "Failover", "Fleet", "Plan", "failover", "fleet", "plan"]
