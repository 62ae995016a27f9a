"""The first stage of a step: the fullest chip's operators, as shapes.

Each block of a model declares its own (see `workloads.blocks`). `replica` gathers them for a layout, `pipeline` deals
them into stages, and `footprint` adds up what the chip must hold. Nothing here knows of rates, kernels or software.
"""
