"""The second stage of a step: what one operator asks of each resource of a chip, and what that takes.

`table` has the resources that a machine has, with their rates and energies. `tiling` says how an operator is cut to
fit the SRAM, `usage` counts the amounts that follow, and `pricing` turns those into seconds and joules. Nothing here
knows what comes before an operator or after it.
"""
