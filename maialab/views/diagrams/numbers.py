"""Diagrams of bits, blocks and the product of two blocks."""

from collections.abc import Mapping, Sequence
from itertools import product

import numpy as np

from maialab.formats import Minifloat, Quantized, quantize
from maialab.formats.candidates import hadamard
from maialab.formats.scales import scale_values
from maialab.units import number
from maialab.views.drawing.canvas import NARROW, Animation, Diagram


def bit_fields(elements: Mapping[str, Minifloat]) -> Diagram:
    """The sign, exponent and fraction bits of some element types, with each one's largest value."""
    diagram = Diagram(7 + 5 * len(elements), NARROW)
    parts = (("pink", "sign"), ("blue", "exponent"), ("orange", "fraction"))
    for x, (color, name) in zip((8, 17.5, 33), parts, strict=True):
        diagram.box(x, 1.3, 2.2, 3.4, color, 0.6)
        diagram.text(x + 3, 3, name, "left", size=9)
    diagram.text(59.5, 3, "Largest\nvalue", "right", weight="bold", size=9)
    for row, (name, element) in enumerate(elements.items()):
        y = 7.5 + 5 * row
        widths = (1, element.exponent_bits, element.mantissa_bits)
        diagram.text(0.5, y + 1.7, name, "left", weight="bold")
        colors = [color for (color, _), width in zip(parts, widths, strict=True) for _ in range(width)]
        for bit, color in enumerate(colors):
            diagram.box(8 + 2.6 * bit, y, 2.2, 3.4, color, 0.6)
        largest = number(element.largest) if element.largest < 1e6 else f"{element.largest:.1e}"
        diagram.text(59.5, y + 1.7, largest, "right")
    return diagram


def mx_block(values: list[float], q: Quantized) -> Diagram:
    """One short MX block on its way to bits and back. `q` is `values`, quantized."""
    assert q.format.codec is not None
    element = q.format.codec.element
    scale = float(scale_values(q.codes("scales"))[0])
    rows = {
        "Values": ("grey", [number(value) for value in values]),
        f"Divide by {number(scale, 6)}": ("grey", [number(value / scale) for value in values]),
        "Round to an element": ("blue", [number(value) for value in element.decode(q.codes())]),
        "Store these bits": ("blue", [f"{code:0{element.bits}b}" for code in q.codes()]),
        "Read back": ("green", [number(value, 4) for value in q.dequantize()]),
    }
    diagram = Diagram(49, NARROW)
    width = 59.5 / len(values)
    for row, (label, (color, texts)) in enumerate(rows.items()):
        y = 4 + 8.8 * row + 4.8 * (row == 4)
        diagram.text(0.5, y - 1.8, label, "left", weight="bold", size=9)
        for column, text in enumerate(texts):
            diagram.box(0.5 + width * column, y, width - 0.5, 4.2, color)
            diagram.text(0.25 + width * (column + 0.5), y + 2.1, text, size=9)
    diagram.box(0.5, 35.2, 59, 4.2, "orange")
    diagram.text(30, 37.3, f"and one scale: {q.codes('scales')[0]:08b}, which stands for {number(scale, 6)}", size=9)
    return diagram


def _short(value: float) -> str:
    return f"{round(value, 6) + 0:g}".replace("-", "−")


class _Feedback:
    """Four weights with equal inputs, rounded to whole numbers with and without the errors carried on."""

    WEIGHTS, INPUT = (0.4, 0.3, 0.2, 0.2), 10

    def __init__(self) -> None:
        self.nearest = [round(weight) for weight in self.WEIGHTS]
        self.adjusted: list[float] = []
        self.stored: list[int] = []
        self.errors: list[float] = []
        error = 0.0
        for weight in self.WEIGHTS:
            self.adjusted.append(weight + error)
            self.stored.append(round(weight + error))
            error += weight - self.stored[-1]
            self.errors.append(error)

    def outputs(self, done: int) -> list[float]:
        """The true output of the first weights, then that of rounding to nearest and of error feedback."""
        return [self.INPUT * sum(weights[:done]) for weights in (self.WEIGHTS, self.nearest, self.stored)]

    def draw(self, done: int) -> Diagram:
        d = Diagram(57, NARROW)
        count = len(self.WEIGHTS)
        rows: tuple[tuple[float, str, str, Sequence[float], int], ...] = (
            (0.5, "Input", "grey", [self.INPUT] * count, count),
            (4.5, "True weight", "grey", self.WEIGHTS, count),
            (13, "Rounded", "orange", self.nearest, done),
            (22, "Weight + last error", "grey", self.adjusted, done),
            (27, "Rounded", "blue", self.stored, done),
            (32, "Error left over", "pink", self.errors, done),
        )
        for y, label, color, values, shown in rows:
            d.text(20, y + 1.75, label, "right", size=9)
            for place, value in enumerate(values):
                x, now = 21.5 + 10.5 * place, place == done - 1
                if place < shown:
                    d.box(x, y, 6, 3.5, color, 0.4 if now else 0.15)
                    d.text(x + 3, y + 1.85, _short(value), weight="bold" if now else "normal")
                else:
                    d.frame(x, y, 6, 3.5)
        for place in range(done - 1):
            d.arrow((27.5 + 10.5 * place, 33.75), (32 + 10.5 * place, 23.75), color="pink")
        titles = ("Round each to nearest", "Error feedback", f"Output so far: {done} of {count} products")
        for y, title in zip((11, 20, 40), titles, strict=True):
            d.text(0.5, y, title, "left", weight="bold")
        outputs, scale = self.outputs(done), 33 / max(self.outputs(count))
        bars = (("True", "grey"), ("Round to nearest", "orange"), ("Error feedback", "blue"))
        for row, ((label, color), output) in enumerate(zip(bars, outputs, strict=True)):
            y = 42.5 + 4.7 * row
            d.text(20, y + 1.75, label, "right", size=9)
            d.box(21.5, y, scale * output, 3.5, color, 0.5)
            d.text(22.5 + scale * output, y + 1.85, _short(output), "left", weight="bold")
        return d


def error_feedback() -> Animation:
    """Weights rounded one at a time, each with the error of the one before, beside rounding each to nearest."""
    f = _Feedback()
    count = len(f.WEIGHTS)
    said = (
        f"One output is the sum of {count} weights times {count} inputs, and the weights must become whole numbers. "
        "The inputs are equal, so one weight can make up for another's error."
    )
    frames = [(f.draw(0), said)]
    for place in range(count):
        weight, adjusted, error = (_short(values[place]) for values in (f.WEIGHTS, f.adjusted, f.errors))
        said = (
            f"Alone, {weight} rounds to {f.nearest[place]}. With the error {_short(f.errors[place - 1])} added it is "
            f"{adjusted}, which rounds to {f.stored[place]} and leaves {error}."
            if place
            else f"Both ways round {weight} to {f.stored[place]}. Error feedback passes the lost {error} on."
        )
        frames.append((f.draw(place + 1), said))
    true, nearest, fed = map(_short, f.outputs(count))
    last = f.draw(count)
    last.text(26, 49, "The output is lost", "left", size=9, style="italic")
    said = (
        f"The true output is {true}. Rounding to nearest piles up every error and gives {nearest}, while error "
        f"feedback loses only the last error and gives {fed}."
    )
    return Animation([*frames, (last, said)])


def cache_blocks() -> Diagram:
    """Keys with one large channel, in blocks along each token and in blocks along each channel."""
    tokens, channels, large, span, side = 10, 8, 2, 4, 3.2
    closed = tokens - tokens % span
    layouts = {
        "Blocks along a token": [(range(token, token + 1), range(channels)) for token in range(tokens)],
        "Blocks along a channel": [
            (range(first, first + span), range(channel, channel + 1))
            for first in range(0, closed, span)
            for channel in range(channels)
        ],
    }
    d = Diagram(60.5, NARROW)
    top, width = 7, side * channels
    for left, (title, blocks) in zip((3.5, 33.5), layouts.items(), strict=True):
        middle = left + width / 2
        d.text(middle, 1.8, title, weight="bold")
        d.text(middle, 5.2, "channels →", size=9)
        d.text(left - 1.6, top + side * tokens / 2, "← tokens", size=9, rotation=90)
        for down, across in blocks:
            x, y = left + side * across.start + 0.3, top + side * down.start + 0.3
            color = "red" if large in across else "blue"
            d.box(x, y, side * len(across) - 0.6, side * len(down) - 0.6, color, 0.3 if large in across else 0.1)
        for token, channel in product(range(tokens), range(channels)):
            radius, color = (1, "red") if channel == large else (0.25, "grey")
            d.dot(left + side * (channel + 0.5), top + side * (token + 0.5), radius, color)
        spoilt = [(down, across) for down, across in blocks if large in across]
        harmed = sum(len(down) * (len(across) - 1) for down, across in spoilt)
        d.text(middle, 44, f"{len(spoilt)} of {len(blocks)} blocks spoilt", weight="bold")
        d.text(middle, 47.8, f"{harmed} small values share\na scale with an outlier", size=9)
    d.frame(33.5, top + side * closed + 0.2, width, side * (tokens - closed))
    d.text(33.5 + width / 2, top + side * tokens + 1.8, "unfinished: kept exact", size=9, style="italic")
    d.dot(2, 54, 1, "red")
    d.text(4, 54, "outlier", "left", size=9)
    d.dot(14, 54, 0.25, "grey")
    d.text(15.5, 54, "small value", "left", size=9)
    d.box(30, 52.7, 5, 2.6, "blue", 0.1)
    d.text(36, 54, "block, with one scale", "left", size=9)
    d.text(1, 58, "A block is spoilt if an outlier sets its scale.", "left", size=9)
    return d


def rotated_block() -> Diagram:
    """A block with one outlier on its MXFP4 grid, before and after a Hadamard rotation, to one scale."""
    block = np.random.default_rng(0).normal(0, 0.8, 32)
    block[11] = 17
    levels = Minifloat(2, 1).decode(np.arange(16))
    unit, pitch = 1.5, 1.8
    # Each panel's title and values, the height of its zero, and the least and greatest values that it has room for.
    panels = (
        ("As it is: the outlier sets a coarse grid", block, 34, -2, 17),
        ("Rotated: no outlier, and a finer grid", hadamard(block.size) @ block, 57, -6, 6),
    )
    d = Diagram(73, NARROW)
    for title, values, zero, least, greatest in panels:
        q = quantize(values, "mxfp4")
        stored, grid = q.dequantize(), np.unique(levels) * float(scale_values(q.codes("scales"))[0])
        error = np.linalg.norm(stored - values) / np.linalg.norm(values)
        top = zero - unit * greatest
        d.text(1, top - 6.2, title, "left", weight="bold")
        d.text(1, top - 2.8, f"{np.sum(stored == 0)} of {block.size} round to zero; error {error:.0%}", "left", size=9)
        for level in grid[(least <= grid) & (grid <= greatest)]:
            d.link((1, zero - unit * level), (59, zero - unit * level), "grey", 0.3 if level else 1)
        for place, (value, kept) in enumerate(zip(values, stored, strict=True)):
            x = 2.1 + pitch * place
            d.box(x - 0.6, zero - unit * max(value, 0), 1.2, unit * abs(value), "orange", 0.4)
            d.dot(x, zero - unit * kept, 0.45, "blue")
    d.box(1, 69, 1.2, 3, "orange", 0.4)
    d.text(3.5, 70.5, "value", "left", size=9)
    d.dot(15, 70.5, 0.45, "blue")
    d.text(16.7, 70.5, "as stored", "left", size=9)
    d.link((31, 70.5), (36, 70.5), "grey", 0.3)
    d.text(37, 70.5, "a level of the grid", "left", size=9)
    return d
