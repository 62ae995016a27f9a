"""The book's explorers, one module per page."""

import json

from maialab._support import names
from maialab.course.explorer import Explorer
from maialab.course.explorers import (
    accuracy,
    capstone,
    chiplets,
    claims,
    compiling,
    dataflow,
    decode_anatomy,
    fabric,
    four_bits,
    landing,
    parallelism,
    precision,
    racks,
    serving,
    tiles,
    token_cost,
)

EXPLORERS = {
    explorer.name: explorer
    for page in (
        landing,
        token_cost,
        decode_anatomy,
        precision,
        four_bits,
        tiles,
        dataflow,
        chiplets,
        compiling,
        fabric,
        parallelism,
        serving,
        racks,
        accuracy,
        claims,
        capstone,
    )
    for explorer in page.EXPLORERS
}


def get_explorer(name: str) -> Explorer:
    """The explorer with this name."""
    return EXPLORERS[names.choose("explorer", name, EXPLORERS)]


def respond(request: str) -> str:
    """The browser's entry point: an explorer's name and its controls' positions in, its view out, as JSON."""
    asked = json.loads(request)
    return json.dumps(get_explorer(asked["name"]).at(asked["positions"]).to_dict(), allow_nan=False)
