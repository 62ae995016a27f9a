import json

import pytest

import maialab
from maialab import InputError, files
from maialab.tables import Table
from tests import toys


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_every_reader_takes_files_as_they_are_saved(write, encoding, newline):
    def saved(name, text):
        return write(name, text.replace("\n", newline), encoding)

    assert maialab.load_model(saved("config.json", json.dumps(toys.CONFIG, indent=1))).parameters == 366_144
    system = maialab.load_system(saved("chip.toml", 'title = "Café"\nbase = "h100"\nfabric.switch_latency = "2 µs"\n'))
    assert (system.title, system["fabric.switch_latency"]) == ("Café", 2e-6)
    assert maialab.load_software(saved("mine.toml", '# Mine\nkernel_latency = "3 µs"\n')).kernel_latency == 3e-6


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        ("[1]", "object at the top"),
        ('{"a": 1,\n"b"}', "line 2"),
        ('{"a": 1, "a": 2}', "given twice"),
        ('{"a":' * 40 + "1" + "}" * 40, "nested deeper"),
        ("[" * 100_000, "nested deeper"),
        ("abc\0def", "not a text file"),
        (" " * files.MAX_FILE_BYTES + "{}", "larger than the limit"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_files_are_named_with_the_cause(write, text, cause):
    with pytest.raises(InputError, match=f"bad.json: .*{cause}"):
        maialab.load_model(write("bad.json", text))


def test_a_failed_write_leaves_the_old_file_and_no_litter(write):
    path = write("out.csv", "old")
    with pytest.raises(KeyError), files.whole_file(path) as file:
        file.write(b"half")
        raise KeyError
    assert [(entry.name, entry.read_bytes()) for entry in path.parent.iterdir()] == [("out.csv", b"old")]


def test_a_table_keeps_text_as_text():
    table = Table(["<b>"], [["\x1b[31m<script>"]])
    assert "<script>" not in table._repr_html_() and "&lt;script&gt;" in table._repr_html_()
    assert "\x1b" not in repr(table)
