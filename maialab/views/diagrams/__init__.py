"""Diagrams of mechanisms, drawn from the model's data."""

from maialab.views.diagrams.canvas import Diagram
from maialab.views.diagrams.collectives import before_and_after, rounds
from maialab.views.diagrams.fabrics import placed, tiers, trays
from maialab.views.diagrams.floorplans import floorplan, placements, wafers
from maialab.views.diagrams.layouts import layouts
from maialab.views.diagrams.machines import chips, streaming
from maialab.views.diagrams.numbers import bit_fields, block_dot, mx_block, rounding
from maialab.views.diagrams.requests import closed_loop
from maialab.views.diagrams.tiles import banks, queues, systolic, tile
from maialab.views.diagrams.transformer import attention_kinds, layer, phases

__all__ = [
    "Diagram",
    "attention_kinds",
    "banks",
    "before_and_after",
    "bit_fields",
    "block_dot",
    "chips",
    "closed_loop",
    "floorplan",
    "layer",
    "layouts",
    "mx_block",
    "phases",
    "placed",
    "placements",
    "queues",
    "rounding",
    "rounds",
    "streaming",
    "systolic",
    "tiers",
    "tile",
    "trays",
    "wafers",
]
