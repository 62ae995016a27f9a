"""Writing a `program` for a chip's `units`, or for a `pod` of chips."""
