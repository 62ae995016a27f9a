"""Whole language models: their `layers` as kernels, `checkpoints` as inputs, and the `decoder` that makes text."""
