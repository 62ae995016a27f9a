"""The parts of `packets`: the `packet_network`, each flow's `connections`, and their `path_selection`."""
