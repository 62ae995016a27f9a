"""Measured `benchmarks`, and `loading` them from the shipped tables, CSV files and vLLM's results."""
