import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from maialab import InputError, units


@pytest.mark.parametrize(
    ("text", "unit", "value"),
    [
        ("18 TB/s", "B/s", 18e12),
        ("18TB/s", "B/s", 18e12),
        ("18\xa0TB / s", "B/s", 18e12),
        ("400 Gb/s", "B/s", 50e9),
        ("400 Gbps", "B/s", 50e9),
        ("400 Gbit/s", "B/s", 50e9),
        ("3,35 TB/s", "B/s", 3.35e12),
        ("1,400.0 GB/s", "B/s", 1.4e12),
        ("4.9 TB/s", "B/s", 4.9e12),
        ("1.8e13", "B/s", 18e12),
        ("3 MiB", "B", 3 * 2**20),
        ("80gb", "B", 80e9),
        ("256 KB", "B", 256e3),
        ("13.8 pflops", "op/s", 13.8e15),
        ("4 us", "s", 4e-6),
        ("4 μs", "s", 4e-6),
        ("167 KW", "W", 167e3),
        ("4 pJ/bit", "J/B", 32e-12),
        ("80 %", "", 0.8),
    ],
)
def test_quantities_as_people_type_them(text, unit, value):
    assert units.parse(text, unit) == value


@pytest.mark.parametrize(
    ("text", "unit", "cause"),
    [
        ("18 tb/s", "B/s", "ambiguous"),
        ("80 Gb", "B", "bits or bytes"),
        ("1,400 GB/s", "B/s", "thousands or decimals"),
        ("10 mw", "W", "ambiguous"),
        ("18 TB", "B/s", "a unit such as TB/s"),
        ("fast", "B/s", "not a number"),
        ("1.2.3 GB", "B", "not a number"),
    ],
)
def test_unclear_quantities_say_why(text, unit, cause):
    with pytest.raises(InputError, match=cause):
        units.parse(text, unit)


def test_counts():
    assert [units.parse_count(t) for t in ("8k", "8K", "1.5k", "1M", "8,192", "8_192", " 32 ")] == [
        8192, 8192, 1536, 2**20, 8192, 8192, 32,
    ]  # fmt: skip
    with pytest.raises(InputError, match="ambiguous"):
        units.parse_count("8.000")


@pytest.mark.parametrize("value", [0, -1, 1.5, math.nan, math.inf, True, None, "x", [1, [2]], [1, 2.5], 1j, 10**400])
def test_bad_counts_name_the_argument(value):
    with pytest.raises(InputError, match=r"^batch: "):
        units.as_count("batch", value, 1, 100)


def test_counts_may_mix_text_and_numbers():
    np.testing.assert_array_equal(units.as_count("context", [100, "8k"], 0, 1e6), [100, 8192])


@pytest.mark.parametrize(
    ("value", "unit", "text"),
    [(0.9996e-3, "s", "1 ms"), (0, "s", "0 s"), (1500, "s", "1,500 s"), (math.nan, "B", "n/a"), (167e3, "W", "167 kW")],
)
def test_display(value, unit, text):
    assert units.show(value, unit) == text


@given(st.text("0123456789.,_-+eE kMGTiBb/s%", max_size=12), st.sampled_from(["B", "B/s", "s", ""]))
def test_any_text_gives_a_number_or_an_input_error(text, unit):
    try:
        value = units.parse(text, unit)
    except InputError as error:
        assert str(error)
    else:
        assert isinstance(value, float)
