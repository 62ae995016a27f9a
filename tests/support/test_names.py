"""Names from users' files stay text wherever they are shown."""

import csv
import io
import json
from html import escape
from xml.etree import ElementTree

import pytest
from matplotlib.text import Text

import maialab
from maialab import evidence, rack, serving, views
from maialab._support.names import printable
from maialab.charts.data import Axis, Bars, Lines, Series, Timeline
from maialab.views import diagrams
from maialab.views.notebook import bundle
from tests import toys

NAME = "=1+1<b>x</b>[red]$x^$\x1b[2J"
SHOWN = printable(NAME)


@pytest.fixture
def own(write):
    """A model, a system, a profile, some runs and a trace, all with that name."""
    name = json.dumps(NAME)
    csv.writer(runs := io.StringIO()).writerows(
        [
            ["chip", "model", "mode", "batch", "input_tokens", "output_tokens", "tpot_ms", "source", NAME],
            *(["chip.toml", "llama-3.1-8b", "static_batch", n, 128, 128, 8 + n / 8, NAME, 1] for n in range(1, 7)),
            [NAME, "llama-3.1-8b", "static_batch", 1, 128, 128, 8, NAME, 1],
        ]
    )
    return {
        # No name of a file can hold all of those characters on every system.
        "model": write("=[red]$x^$.json", json.dumps(toys.CONFIG)),
        "system": write("chip.toml", f'base = "maia300"\nname = {name}\ntitle = {name}\nvendor = {name}\n'),
        "software": write("ours.toml", f'base = "typical"\nname = {name}\ndescription = {name}\n'),
        "runs": write("runs.csv", runs.getvalue()),
        "trace": write("trace.jsonl", json.dumps({"prompt": 9, "output": 9, "model": NAME, "session": NAME, NAME: 1})),
    }


MACHINE = "--model {model} --system {system} --software {software}"


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    [
        f"prefill {MACHINE} --batch 1 --prompt 8",
        f"decode {MACHINE} --batch 1 --context 8 --interval --draws 100",
        f"serve {MACHINE} --trace {{trace}}",
        f"plan {MACHINE} --context 8 --chips 2",
        "compare {system} h100 --model llama-3.1-8b --context 1k --chips 1 --draws 100",
        "gemm 8 256 256 --system {system}",
        "collective all-reduce --system {system} --chips 2 --bytes 1MB",
        "systems {system}",
        "validate {runs} --software {software} --by source",
    ],
    ids=lambda command: command.split()[0],
)
def test_in_the_terminal(run, own, command):
    out = run(*(word.format(**own) for word in command.split()))
    assert SHOWN in out and "\x1b" not in out


def test_in_csv(run, own):
    out = run("sweep", *(word.format(**own) for word in MACHINE.split()), "--batch", 1, "--context", 8, "--csv")
    (row,) = csv.DictReader(out.splitlines())
    assert (row["model"], row["system"], row["software"]) == ("'=[red]$x^$", f"'{SHOWN}", f"'{SHOWN}")


def test_in_a_notebook(own):
    step = maialab.decode_step(own["model"], own["system"], 1, 8, software=own["software"])
    validation = evidence.validate(own["runs"])
    for shown in (step, validation.table("source")):
        # MathJax would set what lies between two dollar signs as a formula.
        assert '<span class="tex2jax_ignore mathjax_ignore">' in (html := shown._repr_html_())
        assert escape(SHOWN) in html and "<b>" not in html and "\x1b" not in html
    swept = step.system.replace({"rack.power": [3e5, 4e5]})
    report = serving.serve(serving.Service(own["model"], own["system"]), serving.load_trace(own["trace"]))
    for shown in (step, step.system, step.profile, validation, rack.Power.of(swept), report):
        assert SHOWN in repr(shown) and "\x1b" not in repr(shown)


@pytest.mark.slow
@pytest.mark.parametrize("name", [NAME, "_hidden"])
@pytest.mark.parametrize(
    ("chart", "places"),
    [
        (lambda name: Lines(Axis(name), Axis(name), [Series(name, [1, 2], [1, 2])], name), 4),
        (lambda name: Bars(Axis(name), [name], {name: [1], "b": [1]}, [name], marks={name: 1}), 5),
        (lambda name: Timeline(Axis(name, limits=(0, 1)), {name: [(0, 1, name)]}, {name: "blue"}), 3),
    ],
    ids=["lines", "bars", "timeline"],
)
def test_in_charts(chart, places, name, tmp_path):
    figure = views.draw(chart(name))
    figure.savefig(io.BytesIO())
    labels = [text for text in figure.findobj(Text) if text.get_visible() and text.get_text() == printable(name)]
    assert len(labels) == places and not any(label.get_parse_math() for label in labels)
    views.save(chart(name), tmp_path / "chart.svg")
    ElementTree.parse(tmp_path / "chart.svg")
    assert printable(name) in bundle(figure, chart(name).summary(), {"alt": ""})[0]["text/plain"]


def test_in_a_diagram(own):
    diagram = diagrams.elevations([rack.Power.of(own["system"])])
    diagram.figure.savefig(io.BytesIO())
    assert SHOWN in diagram.summary()
