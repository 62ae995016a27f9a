"""What a chip is made of: the `machine`, built from a system's figures, and the routes of its `noc`."""
