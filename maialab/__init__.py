"""A model of Microsoft's Maia and other inference accelerators, built from public information.

>>> import maialab
>>> step = maialab.decode_step("llama-3.1-70b", "maia300", batch=32, context="8k", tp=8, weights="fp8")
>>> bool(step.fits), step.software
(True, 'typical')

Results are in base units: bytes, seconds, watts. `units` has `parse`, `show` and `number` to read and write them.

>>> maialab.units.parse("20 ms", "s"), maialab.units.show(288e9, "B"), maialab.units.number(766.67)
(0.02, '288 GB', '767')
"""

from maialab import formats, units
from maialab._support.errors import InputError, UnsupportedModelError
from maialab.hardware import Software, System, load_software, load_system, system_names
from maialab.inference import Step, decode_step, prefill, request_times
from maialab.inference.kernels import gemm_time
from maialab.workloads import Model, load_model, model_names

__version__ = "0.2.0"

__all__ = [
    "InputError",
    "Model",
    "Software",
    "Step",
    "System",
    "UnsupportedModelError",
    "decode_step",
    "formats",
    "gemm_time",
    "load_model",
    "load_software",
    "load_system",
    "model_names",
    "prefill",
    "request_times",
    "system_names",
    "units",
]
