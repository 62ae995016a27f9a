"""Two `contenders` at the same work, the `ratios` between them, and vendors' `claims`."""
