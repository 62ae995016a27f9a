"""Writing a `program` for a chip's `tiles_and_clusters`, or for a `pod` of chips, and repeating it by `replay`."""
