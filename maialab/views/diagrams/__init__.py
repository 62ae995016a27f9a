"""Diagrams of mechanisms, drawn from the model's data."""

from maialab.views.diagrams.accuracy import evidence_map
from maialab.views.diagrams.anatomy import PartNames, anatomy
from maialab.views.diagrams.attention import flash_attention, online_softmax, split_decoding
from maialab.views.diagrams.caches import cache_reads, prefix_states
from maialab.views.diagrams.chip.arithmetic import array_multiplier, dot_product_unit, ripple_adder, systolic
from maialab.views.diagrams.chip.dram import address_map, dram_cell, dram_commands, hbm_stack
from maialab.views.diagrams.chip.floorplans import floorplan, placements, wafers
from maialab.views.diagrams.chip.noc import mesh_packets
from maialab.views.diagrams.chip.package import package_section
from maialab.views.diagrams.chip.tiles import banks, queues, tile, tiling
from maialab.views.diagrams.claims import factors, intervals, ratio_map
from maialab.views.diagrams.collectives import collective_steps
from maialab.views.diagrams.compiling import addresses, lowering, tile_assignment
from maialab.views.diagrams.fabrics import ecmp_and_spraying, incast_queue, job_placement, tiers, topologies, trays
from maialab.views.diagrams.layouts import layouts
from maialab.views.diagrams.machines import chips, streaming
from maialab.views.diagrams.numbers import bit_fields, cache_blocks, error_feedback, mx_block, rotated_block
from maialab.views.diagrams.parallelism import chunked_pipeline, expert_exchange, ring_attention, two_microbatches
from maialab.views.diagrams.racks import budgets, elevations, power_flow, telemetry
from maialab.views.diagrams.requests import closed_loop, pages, prefix_tree, scheduler
from maialab.views.diagrams.transformer import attention_kinds, layer, phases, routing
from maialab.views.drawing.canvas import NARROW, Animation, Diagram

__all__ = [
    "NARROW",
    "Animation",
    "Diagram",
    "PartNames",
    "address_map",
    "addresses",
    "anatomy",
    "array_multiplier",
    "attention_kinds",
    "banks",
    "bit_fields",
    "budgets",
    "cache_blocks",
    "cache_reads",
    "chips",
    "chunked_pipeline",
    "closed_loop",
    "collective_steps",
    "dot_product_unit",
    "dram_cell",
    "dram_commands",
    "ecmp_and_spraying",
    "elevations",
    "error_feedback",
    "evidence_map",
    "expert_exchange",
    "factors",
    "flash_attention",
    "floorplan",
    "hbm_stack",
    "incast_queue",
    "intervals",
    "job_placement",
    "layer",
    "layouts",
    "lowering",
    "mesh_packets",
    "mx_block",
    "online_softmax",
    "package_section",
    "pages",
    "phases",
    "placements",
    "power_flow",
    "prefix_states",
    "prefix_tree",
    "queues",
    "ratio_map",
    "ring_attention",
    "ripple_adder",
    "rotated_block",
    "routing",
    "scheduler",
    "split_decoding",
    "streaming",
    "systolic",
    "telemetry",
    "tiers",
    "tile",
    "tile_assignment",
    "tiling",
    "topologies",
    "trays",
    "two_microbatches",
    "wafers",
]
