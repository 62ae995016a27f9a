"""A step that mixes decode with prefill, as continuous batching makes them."""

from maialab._support.arrays import Real, maximum


def prefill_stall(prefill: Real, empty_step: Real) -> Real:
    """The seconds or joules that some prompt tokens add to the decode step which they join.

    That step reads the weights and launches the kernels anyway. So they cost their own `prefill` less an `empty_step`:
    one that decodes a single request with no context.

    >>> prefill_stall(30.0, 4.0), prefill_stall(3.0, 4.0)
    (26.0, 0.0)
    """
    return maximum(prefill - empty_step, 0.0)
