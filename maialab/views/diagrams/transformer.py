"""Diagrams of what a decoder does with a token."""

from collections.abc import Mapping

from maialab._support.errors import InputError
from maialab.units import show
from maialab.views.diagrams.canvas import Diagram
from maialab.workloads import Model
from maialab.workloads.blocks import Attention, LatentAttention


def layer(model: Model, context: int) -> Diagram:
    """One token's way through a dense layer, over the bytes that each stage reads at one byte per value."""
    mixer, ffn = model.layers[0]
    if not isinstance(mixer, Attention):
        raise InputError(f"This diagram needs a model with KV heads, and {model.name} has {mixer}.")
    *inputs, output = (matrix.parameters for matrix in mixer.matrices)
    stages = [
        ("Make query,\nkey and value", "Weights", sum(inputs), "blue"),
        ("Attend to\nearlier tokens", "KV cache", mixer.cached_values * context, "orange"),
        ("Merge\nthe heads", "Weights", output, "blue"),
        ("Feed-forward\nnetwork", "Weights", sum(matrix.parameters for matrix in ffn.matrices), "blue"),
    ]
    diagram = Diagram(53)
    largest = max(stage[2] for stage in stages)
    diagram.text(
        1,
        2.5,
        f"On the chip: one token's {model.hidden:,} numbers pass from left to right",
        "left",
        weight="bold",
    )
    diagram.arrow((1, 11), (7, 11))
    for index, (action, kind, size, color) in enumerate(stages):
        x = 7 + 23 * index
        height = 23 * size / largest
        diagram.box(x, 6, 18, 10, "green", text=action)
        diagram.arrow((x + 18, 11), (min(x + 23, 99.5), 11))
        diagram.box(x, 47 - height, 18, height, color, 1)
        diagram.text(x + 9, 44.5 - height, f"{kind}, {show(size, 'B')}")
        diagram.arrow((x + 9, 42.5 - height), (x + 9, 16), color=color)
    diagram.text(41, 27, "one for each\nrequest", "left", style="italic")
    diagram.text(1, 50.5, f"In HBM: the bytes read, in each of {len(model.layers)} layers", "left", weight="bold")
    return diagram


def phases(prompt: int, generated: int) -> Diagram:
    """Which tokens attend to which, in a prefill and in the decode steps after it."""
    count = prompt + generated
    cell = 42 / count
    diagram = Diagram(56)
    diagram.text(8 + 21, 53.5, "Token attended to", weight="bold")
    diagram.text(3, 6 + 21, "Token being processed", weight="bold", rotation=90)
    for row in range(count):
        diagram.text(6.5, 6 + (row + 0.5) * cell, str(row + 1), size=9)
        diagram.text(8 + (row + 0.5) * cell, 50, str(row + 1), size=9)
        for column in range(row + 1):
            cached = row >= prompt and column < row
            diagram.box(8 + column * cell, 6 + row * cell, cell, cell, "orange" if cached else "green", 1)
    diagram.arrow((53, 6.5), (53, 5.5 + prompt * cell), head=False)
    diagram.text(55, 6 + prompt * cell / 2, f"Prefill: {prompt} tokens,\none reading of the weights", "left")
    for index in range(generated):
        diagram.text(53, 6 + (prompt + index + 0.5) * cell, f"Decode step {index + 1}: one token, one reading", "left")
    for y, color, meaning in ((7, "green", "key and value made now"), (11, "orange", "read from the cache")):
        diagram.box(22, y - 1.2, 2.4, 2.4, color, 1)
        diagram.text(25.5, y, meaning, "left")
    return diagram


def attention_kinds(kinds: Mapping[str, Attention | LatentAttention]) -> Diagram:
    """Query heads above the cache entries that they share, with the entries' widths to scale."""
    diagram = Diagram(1 + 18 * len(kinds))
    widest = max(block.cached_values for block in kinds.values())
    for row, (title, block) in enumerate(kinds.items()):
        y = 3 + 18 * row
        entries = block.kv_heads if isinstance(block, Attention) else 1
        width = 80 * block.cached_values / widest
        diagram.text(1, y, title, "left", weight="bold")
        diagram.text(99, y, f"{block.cached_values:,} numbers per token and layer", "right")
        diagram.text(17, y + 4, f"{block.heads} queries", "right")
        diagram.text(17, y + 12, f"{entries} KV heads" if isinstance(block, Attention) else "1 latent", "right")
        centres = [19 + 80 * (entry + 0.5) / entries for entry in range(entries)]
        for head in range(block.heads):
            x = 19 + 80 * head / block.heads
            diagram.arrow((x + 40 / block.heads, y + 5), (centres[head * entries // block.heads], y + 10.5), head=False)
            diagram.box(x, y + 3, 80 / block.heads, 2, "green", 1)
        for centre in centres:
            diagram.box(centre - width / entries / 2, y + 10.5, width / entries, 3, "orange", 1)
    return diagram
