"""The switch for the tests and examples that import PyTorch or download a checkpoint."""

import os

import pytest


def require():
    __tracebackhide__ = True  # The skip is reported at the caller.
    if not os.environ.get("MAIALAB_REAL_MODELS"):
        pytest.skip("MAIALAB_REAL_MODELS is not set")
