"""Skips the docstrings' examples that download a checkpoint or import PyTorch. Fixtures are in `tests/conftest.py`."""

from tests import real_models

REAL_MODELS = ("maialab.reference", "maialab.compiler.pytorch.from_torch")


def pytest_runtest_setup(item):
    if item.name in REAL_MODELS:
        real_models.require()
