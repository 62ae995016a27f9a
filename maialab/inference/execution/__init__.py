"""The third stage of a step: the priced operators, run one after another.

`modes` has the two ways in which machines do that, `evaluation` adds the host, the pipeline and the power limit, and
`accounts` says where the time and the energy went. Nothing here knows of model families.
"""
