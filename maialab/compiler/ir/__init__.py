"""The intermediate representation: `ops`, and the `tracing` of kernels' `launches` that makes them."""
