"""All that exists only for speed. Nothing here knows any physics, and nothing changes a result beyond rounding.

`pieces` calls a function on boxes of a grid that stay in the processor's cache. For many unrelated points, `lookup`
finds the few combinations of whole numbers among them, `tracing` calls the function once to record and simplify its
arithmetic, and `program` replays that in a few buffers.
"""
