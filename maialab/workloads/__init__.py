"""Models as data: layer shapes, the `config.json` reader, and a catalog."""

from maialab.workloads.catalog import load_model, model_names
from maialab.workloads.model import Model

__all__ = ["Model", "load_model", "model_names"]
