"""What the docstrings' examples and the notebooks need. Other fixtures are in `tests/conftest.py`."""

import gc

import pytest

from maialab._support import files
from tests import real_models

REAL_MODELS = ("maialab.reference", "maialab.compiler.pytorch.export.from_torch")
# These run only in a notebook's kernel.
collect_ignore = ["chapters/checks"]


@pytest.fixture(autouse=True, scope="session")
def receipts_in_scratch(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(files, "_receipts", lambda: tmp_path_factory.getbasetemp() / "receipts")
        yield


def pytest_configure(config):
    if config.getoption("nbval"):
        config.pluginmanager.import_plugin("tests.book.freshness")


def pytest_collection_finish():
    """The simulators make millions of objects. Spare the collector from walking every test and library as they do."""
    gc.freeze()
    gc.set_threshold(50_000)


def pytest_runtest_setup(item):
    """Skip the examples that download a checkpoint or import PyTorch."""
    if item.name in REAL_MODELS:
        real_models.require()
