"""Diagrams of mechanisms, drawn from the model's data."""

from maialab.views.diagrams.canvas import Diagram
from maialab.views.diagrams.claims import factors, intervals, ratio_map
from maialab.views.diagrams.collectives import before_and_after, rounds
from maialab.views.diagrams.compiling import addresses, dealt, lowering
from maialab.views.diagrams.fabrics import placed, tiers, trays
from maialab.views.diagrams.floorplans import floorplan, placements, wafers
from maialab.views.diagrams.layouts import layouts
from maialab.views.diagrams.machines import chips, streaming
from maialab.views.diagrams.numbers import bit_fields, block_dot, mx_block, rounding
from maialab.views.diagrams.racks import elevations, power_flow, telemetry
from maialab.views.diagrams.requests import closed_loop, pages
from maialab.views.diagrams.tiles import banks, queues, systolic, tile
from maialab.views.diagrams.transformer import attention_kinds, layer, phases

__all__ = [
    "Diagram",
    "addresses",
    "attention_kinds",
    "banks",
    "before_and_after",
    "bit_fields",
    "block_dot",
    "chips",
    "closed_loop",
    "dealt",
    "elevations",
    "factors",
    "floorplan",
    "intervals",
    "layer",
    "layouts",
    "lowering",
    "mx_block",
    "pages",
    "phases",
    "placed",
    "placements",
    "power_flow",
    "queues",
    "ratio_map",
    "rounding",
    "rounds",
    "streaming",
    "systolic",
    "telemetry",
    "tiers",
    "tile",
    "trays",
    "wafers",
]
