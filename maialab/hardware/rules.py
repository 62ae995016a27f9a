"""Figures that are computed from other figures.

A rule applies when a system has all its inputs. So `compute.peak.fp8` is computed for a chip that is
described down to the tile, and is an input for one that is not.
"""

import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from maialab._support.arrays import Real
from maialab.hardware.schema import DATAPATHS


@dataclass(frozen=True)
class Rule:
    """How one figure follows from others."""

    key: str
    inputs: tuple[str, ...]
    formula: str
    compute: Callable[..., Real]

    def __str__(self) -> str:
        return self.formula.format(*self.inputs)

    def apply(self, values: Mapping[str, Any]) -> Real:
        """The figure's value, given its inputs'."""
        return self.compute(*(values[key] for key in self.inputs))


def _product(key: str, a: str, b: str) -> Rule:
    return Rule(key, (a, b), "{} × {}", operator.mul)


def _quotient(key: str, a: str, b: str) -> Rule:
    return Rule(key, (a, b), "{} / {}", operator.truediv)


# In order: a rule uses only inputs and the results of the rules before it.
RULES = (
    Rule("cluster.built_tiles", ("cluster.tiles", "cluster.spare_tiles"), "{} + {}", operator.add),
    _product("chip.tiles", "chip.clusters", "cluster.tiles"),
    Rule(
        "tensor.depth",
        ("tile.macs", "tensor.rows", "tensor.columns"),
        "{} / ({} × {})",
        lambda macs, rows, columns: macs / (rows * columns),
    ),
    *(
        Rule(
            f"compute.peak.{path}",
            ("chip.tiles", "chip.clock", "tile.macs", f"tile.speed.{path}"),
            "2 × {} × {} × {} × {}",
            lambda tiles, clock, macs, speed: 2 * tiles * clock * macs * speed,
        )
        for path in DATAPATHS
    ),
    Rule(
        "compute.vector",
        ("chip.tiles", "chip.clock", "tile.vector_ops"),
        "{} × {} × {}",
        lambda tiles, clock, ops: tiles * clock * ops,
    ),
    Rule(
        "sram.capacity",
        ("chip.clusters", "cluster.built_tiles", "tile.sram", "cluster.sram"),
        "{} × ({} × {} + {})",
        lambda clusters, tiles, tile_sram, cluster_sram: clusters * (tiles * tile_sram + cluster_sram),
    ),
    _product("fabric.bandwidth", "fabric.ports", "fabric.port_bandwidth"),
    _product("fabric.direct_bandwidth", "fabric.direct_ports", "fabric.port_bandwidth"),
    Rule("fabric.switched_bandwidth", ("fabric.bandwidth", "fabric.direct_bandwidth"), "{} − {}", operator.sub),
    _quotient("fabric.cross_bandwidth", "fabric.switched_bandwidth", "fabric.oversubscription"),
    _quotient("rack.power_per_chip", "rack.power", "rack.chips"),
    _quotient("rack.trays", "rack.chips", "rack.tray_chips"),
)


def rules_for(keys: Iterable[str]) -> dict[str, Rule]:
    """The rules that apply to a system with these keys, in order, by the key that each computes."""
    known = set(keys)
    rules = {}
    for rule in RULES:
        if known.issuperset(rule.inputs):
            rules[rule.key] = rule
            known.add(rule.key)
    return rules


def inputs_of(key: str, rules: Mapping[str, Rule]) -> list[str]:
    """The input figures that a figure comes from, through any number of rules."""
    if key not in rules:
        return [key]
    return list(dict.fromkeys(leaf for name in rules[key].inputs for leaf in inputs_of(name, rules)))


def evaluate(key: str, values: Mapping[str, Any], rules: Mapping[str, Rule]) -> Real:
    """One figure, computed afresh from the inputs in `values`."""
    if key not in rules:
        return values[key]
    return rules[key].compute(*(evaluate(name, values, rules) for name in rules[key].inputs))


def solve(key: str, target: Real, unknown: str, values: Mapping[str, Any], rules: Mapping[str, Rule]) -> Real:
    """The value of the input `unknown` that brings `key` to `target`, where `key` is linear in it."""
    at_zero, at_one = (evaluate(key, {**values, unknown: x}, rules) for x in (0.0, 1.0))
    return (target - at_zero) / (at_one - at_zero)


# The inputs that a total may set: each enters its rules linearly.
SOLVABLE = ("chip.clock", "cluster.spare_tiles", "cluster.sram", "tile.sram", "tile.macs", "tile.vector_ops")
