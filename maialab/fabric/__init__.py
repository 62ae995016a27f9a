"""The network between chips, in closed form: its links, and what collectives cost on them."""

from maialab.fabric.collectives import Cost, all_gather, all_reduce, all_to_all
from maialab.fabric.links import Links

__all__ = ["Cost", "Links", "all_gather", "all_reduce", "all_to_all"]
