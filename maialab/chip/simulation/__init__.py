"""Running a program.

The `simulator` times it, with `contention` for links, and explains `deadlocks`. `races` checks it against the
`happens_before` relation. The `interpreter` computes its numbers. The outcome is a `profile`, which
`trace_events` saves.
"""
