"""Searches and what-ifs over whole deployments.

`layouts` finds how to cut a model, by a `search` among `candidates`, and `spares` prices a failure. `sizing` makes
`fleets` from `designs`, and for a trace from its `peaks`. The `capstone` scores variants of Maia 300 under the rules
of the `contest`.
"""

from maialab.planning.capstone.blueprints import Blueprint
from maialab.planning.fleets import Fleet
from maialab.planning.layouts import Plan, plan
from maialab.planning.search import Choice
from maialab.planning.sizing import fleet
from maialab.planning.spares import Failover, failover

__all__ = ["Blueprint", "Choice", "Failover", "Fleet", "Plan", "failover", "fleet", "plan"]
