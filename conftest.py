"""Skips the docstrings' examples that download a checkpoint or import PyTorch. Fixtures are in `tests/conftest.py`."""

import os

import pytest

REAL_MODELS = ("maialab.reference", "maialab.compiler.pytorch.from_torch")


def pytest_runtest_setup(item):
    if item.name in REAL_MODELS and not os.environ.get("MAIALAB_REAL_MODELS"):
        pytest.skip("MAIALAB_REAL_MODELS is not set")
