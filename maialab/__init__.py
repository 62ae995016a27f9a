"""A model of Microsoft's Maia and other inference accelerators, built from public information.

>>> import maialab
>>> step = maialab.decode_step("llama-3.1-70b", "maia300", batch=32, context="8k", tp=8, weights="fp8")
>>> bool(step.fits), step.software
(True, 'typical')
"""

from maialab import formats
from maialab._support.errors import InputError, UnsupportedModelError
from maialab.hardware import Software, System, load_software, load_system, system_names
from maialab.inference import Step, decode_step, prefill, request_times
from maialab.workloads import Model, load_model, model_names

__version__ = "0.1.0"

__all__ = [
    "InputError",
    "Model",
    "Software",
    "Step",
    "System",
    "UnsupportedModelError",
    "decode_step",
    "formats",
    "load_model",
    "load_software",
    "load_system",
    "model_names",
    "prefill",
    "request_times",
    "system_names",
]
