"""The explorers of the chapter on number formats."""

import numpy as np

from maialab import units
from maialab._support.arrays import Array
from maialab.charts.data import Axis, Bars, Lines, Series
from maialab.course.explorer import Explorer, ExplorerView, choice, linear, logarithmic, typed
from maialab.course.figures import gaussian_sample, sqnr
from maialab.formats import SCALE_RULES, Format, Microscaled, Minifloat, cast, fake_quantize
from maialab.formats.elements import E2M1, MINIFLOATS

COMPARED = ("BF16", "FP16", "E5M2", "E4M3", "E2M3", "E2M1")
OUTLIER_AT = 20


def _fields(value: float, kind: Minifloat) -> str:
    """A value's bits, as sign, exponent and fraction."""
    bits = f"{int(kind.encode(np.array(value))):0{kind.bits}b}"
    return f"{bits[0]} {bits[1 : 1 + kind.exponent_bits]} {bits[1 + kind.exponent_bits :]}"


def _remark(value: float, stored: float, kind: Minifloat) -> str:
    """What to add about a value that is outside a format's normal range."""
    if abs(value) > kind.largest:
        return " (clipped)"
    if value and not stored:
        return " (rounded to zero)"
    return " (subnormal)" if 0 < abs(stored) < 2.0**kind.least_exponent else ""


def in_each_format(value: float) -> ExplorerView:
    """One number in each of some minifloats, with no scale: its bits, what is stored, and the error."""
    value = float(value)
    readout, errors, labels = {}, [], []
    for name in COMPARED:
        kind = MINIFLOATS[name.lower()]
        stored = float(cast(value, kind))
        remark = _remark(value, stored, kind)
        error = 100 * abs((stored - value) / value) if value else 0.0
        readout[name] = f"{_fields(value, kind)} → {str(stored).removesuffix('.0')}{remark}"
        errors.append(error)
        labels.append((f"{error:.3g}%" if error else "exact") + remark)
    axis = Axis("Relative error (%)", limits=(0, max(1.0, 1.5 * max(errors))))  # with room for the labels
    chart = Bars(axis, COMPARED, {"Error": errors}, labels, {"Error": "blue"})
    note = "The bits are sign, exponent and fraction; the value stored follows. No format has a scale here."
    return ExplorerView(chart, readout, note)


def element(exponent: int, fraction: int) -> ExplorerView:
    """The worst relative error of a minifloat at each size, with its largest value placed at 1."""
    kind = Minifloat(exponent, fraction)
    x = np.geomspace(2.0**-20, 1, 20 * 997).reshape(20, 997)  # a row for each doubling
    errors = np.abs(cast(x * kind.largest, kind) / (x * kind.largest) - 1).max(axis=1)
    chart = Lines(
        Axis("Size of the value, relative to the largest", log=True, limits=(1e-6, 1)),
        Axis("Worst error (%)", log=True, limits=(0.1, 150)),
        [Series(f"E{exponent}M{fraction}", x[:, 498], 100 * errors, color="blue")],
    )
    readout = {
        "Bits": str(kind.bits),
        "Largest over smallest": units.number(kind.largest / float(kind.decode(np.array(1)))),
        "SQNR on a bell curve, in MX blocks": f"{sqnr(gaussian_sample(), Format.of('mine', Microscaled(kind))):.1f} dB",
    }
    return ExplorerView(chart, readout, "Every code is a number here; real formats may keep some for NaN and infinity.")


def with_outlier(size: float) -> Array:
    """The same bell-shaped values each time, with one in every 128 made `size` times their RMS, if that is over 1."""
    chosen = np.arange(len(gaussian_sample())) % 128 == OUTLIER_AT
    return np.where(chosen & (size > 1), np.float32(size), gaussian_sample())


def block(size: int, outlier: int, rule: str) -> ExplorerView:
    """Some values before and after E2M1 under a shared power of two."""
    x = with_outlier(outlier)
    format = Format.of("mine", Microscaled(E2M1, size))
    stored = fake_quantize(x, format, scale_rule=rule)
    shown = np.arange(64)
    ordinary = x == gaussian_sample()
    signal, noise = (np.sum(part[ordinary] ** 2) for part in (x, x - stored))
    neighbours = np.delete(stored[OUTLIER_AT // size * size :][:size], OUTLIER_AT % size)
    beside = f"{np.sum(neighbours == 0)} of {len(neighbours)} beside the outlier"
    series = [
        Series("Original", shown, x[shown], color="grey"),
        Series("Stored", shown, stored[shown], "points", "blue"),
    ]
    readout = {
        "Bits per value": units.number(format.bits_per_value, 4),
        "SQNR of the ordinary values": f"{10 * np.log10(signal / noise):.1f} dB",
        "Rounded to zero": f"{np.mean(stored == 0):.0%} of all" + (f", {beside}" if outlier > 1 else ""),
    }
    chart = Lines(Axis("Position"), Axis("Value", limits=(-4, 4)), series)
    note = f"The first 64 of 16,384 values. Any outlier is at position {OUTLIER_AT}, and may be off the chart."
    return ExplorerView(chart, readout, note)


EXPLORERS = [
    Explorer(
        "number-in-each-format",
        "A bar for each of six formats, as long as the relative error with which it stores the number.",
        [typed("value", "Number", default=0.3)],
        in_each_format,
    ),
    Explorer(
        "element-format",
        "Relative error against size: flat over the format's normal range, and rising to 100% below it.",
        [
            linear("exponent", "Exponent bits", 1, 5, 1, default=2),
            linear("fraction", "Fraction bits", 1, 6, 1, default=1),
        ],
        element,
    ),
    Explorer(
        "block-scale",
        "Sixty-four values as a line, and the values stored for them as dots.",
        [
            logarithmic("size", "Block size", 2, 128, default=32),
            logarithmic("outlier", "Size of one value in 128", 1, 256, default=1),
            choice("rule", "Scale rule", {rule: rule for rule in SCALE_RULES}, default="floor"),
        ],
        block,
    ),
]
