"""Machines as data: systems, software profiles, and the provenance of every figure."""

from maialab.hardware.catalog import load_system, system_names
from maialab.hardware.figure import Figure, Source
from maialab.hardware.software import Software, load_software, software_names
from maialab.hardware.system import System

__all__ = [
    "Figure",
    "Software",
    "Source",
    "System",
    "load_software",
    "load_system",
    "software_names",
    "system_names",
]
