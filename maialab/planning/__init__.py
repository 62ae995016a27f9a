"""Searches and what-ifs over whole deployments: `layouts` finds how to cut a model, and `spares` prices a failure."""

from maialab.planning.layouts import Choice, Plan, plan
from maialab.planning.spares import Failover, failover

__all__ = ["Choice", "Failover", "Plan", "failover", "plan"]
