"""Number formats, as far as storage and speed go: bits per value, scales, and the datapath used."""

from maialab.formats.catalog import FORMATS, get_format
from maialab.formats.format import Format

__all__ = ["FORMATS", "Format", "get_format"]
