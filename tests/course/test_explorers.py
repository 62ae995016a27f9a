import itertools
import json
import math
import re
import subprocess
import sys

import pytest

from maialab import InputError, units
from maialab.course.explorer import Explorer, linear
from maialab.course.explorers import EXPLORERS, respond
from maialab.views import draw, explore

PNG = b"\x89PNG"
# As `maialab.units` shows a number that is not finite, and as Python's own formats do, perhaps with a unit attached.
NOT_FINITE = re.compile(r"n/a|(?<![A-Za-z])(nan|inf)(?![a-z]{2})")


def not_finite(view):
    """The texts of a view, in its readout, its note or its chart, that show a number which is not finite."""
    if isinstance(view, str):
        return [view] if NOT_FINITE.search(view) else []
    parts = [*view, *view.values()] if isinstance(view, dict) else view if isinstance(view, list) else []
    return [text for part in parts for text in not_finite(part)]


@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf])
def test_a_result_that_is_not_finite_would_be_noticed(value):
    texts = [units.show(value, "s"), units.number(value), f"{value:.2f}×", f"{value:.0%}", f"${value:.2f}", f"{value}x"]
    assert not_finite({"readout": [["Inference", "5 nanoseconds"], texts]}) == texts


@pytest.mark.slow
@pytest.mark.parametrize("explorer", EXPLORERS.values(), ids=EXPLORERS)
def test_every_corner_of_the_controls_gives_a_view(explorer):
    ends = [range(len(c.values)) if c.kind == "choice" else (0, len(c.values) - 1) for c in explorer.controls]
    for positions in itertools.product(*ends):
        view = json.loads(respond(json.dumps({"name": explorer.name, "positions": positions})))
        assert view["readout"] and not_finite(view) == [], positions
    assert draw(explorer.at(positions).chart).axes[0].get_xlabel() == view["chart"]["x"]["label"]


@pytest.mark.slow
@pytest.mark.parametrize("explorer", EXPLORERS.values(), ids=EXPLORERS)
def test_every_widget_changes_the_picture(explorer):
    widget = explore(explorer.name)
    for control in explorer.controls:
        before = bytes(widget.image.value)
        widget.controls[control.name].value = control.values[control.position(control.default) - 1]
        assert before.startswith(PNG) and bytes(widget.image.value) != before, control.name
    settings = {name: control.value for name, control in widget.controls.items()}
    assert all(text in widget.readout.value for text in explorer.view(**settings).readout.values())


@pytest.mark.slow
def test_a_failure_is_shown_in_the_widget():
    def fragile(size):
        return EXPLORERS["roofline"].view(batch=size)

    widget = explore(Explorer("mine", "A test.", [linear("size", "Size", 4, 6, 1, default=4)], fragile))
    widget.controls["size"].value = 5
    assert "could not be drawn: batch cannot be 5" in widget.readout.value
    widget.controls["size"].value = 6
    assert "could not be drawn" not in widget.readout.value


def test_unknown_names_are_refused():
    with pytest.raises(InputError, match="Did you mean 'roofline'"):
        explore("rooflines")
    with pytest.raises(InputError, match="Unknown control"):
        EXPLORERS["roofline"].view(colour=1)


def test_the_course_imports_nothing_but_numpy_and_simpy():
    code = (
        "import sys, traceback, numpy.random; before = set(sys.modules);"
        "import maialab.course.explorers, maialab.course.exercises;"
        "print({m.partition('.')[0] for m in set(sys.modules) - before} - {*sys.stdlib_module_names, 'numpy'})"
    )
    assert eval(subprocess.check_output([sys.executable, "-c", code], encoding="utf-8")) == {"maialab", "simpy"}
