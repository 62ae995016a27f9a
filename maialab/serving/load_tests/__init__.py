"""Experiments made of runs: the `steady_state`, the `rate_search` and its `stability`, and `studies` of many."""
