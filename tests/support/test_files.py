import json
import os
import stat
import subprocess
import sys

import pytest

import maialab
from maialab import InputError, serving
from maialab._support import files
from maialab._support.tables import Table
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
        ('{"a":' * 4000 + "1" + "}" * 4000, "nested deeper"),
        ("[" * 100_000, "nested deeper"),
        ("abc\0def", "not a text file"),
        ("abc\0defg", "not a text file"),
        (" " * files.MAX_FILE_BYTES + "{}", "larger than the limit"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_files_are_named_with_the_cause(write, text, cause):
    with pytest.raises(InputError, match=f"bad.json: .*{cause}"):
        maialab.load_model(write("bad.json", text))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
@pytest.mark.parametrize(
    "text",
    ["id\nJosé\n", "id\nÉmile", "id\nÅsa", "student\nÉÉÉ€€ ½\n", "1Xca9X2ü7%=ñ3!üöcXfZe$", "# coding: utf-16\nµs"],
)
def test_a_short_text_that_is_not_prose_is_decoded_as_it_was_saved(text, encoding):
    assert files.decode(text.encode(encoding)) == text


def test_one_accent_at_the_end_of_a_long_file_is_read():
    text = "5,5,a\n" * 2_000_000 + "5,5,Zoë\n"
    assert files.decode(text.encode("cp1252")).endswith("Zoë\n")


@pytest.mark.slow
def test_the_packages_own_files_need_none_of_the_libraries_for_files():
    code = """
import sys
sys.modules.update(dict.fromkeys(["pandas", "charset_normalizer", "tomlkit"]))
import maialab
from maialab import evidence
from maialab.course import exercises, explorers, lab, trials
from maialab.evidence.measurements.loading import TABLES
from maialab.hardware.software import software_names
for load, names in [
    (maialab.load_system, maialab.system_names()),
    (maialab.load_model, maialab.model_names()),
    (maialab.load_software, software_names()),
]:
    assert all(map(load, names))
assert not any(evidence.load_measurements(table).unscored for table in TABLES)
assert all(explorer.view().readout for explorer in explorers.EXPLORERS.values())
"""
    subprocess.run([sys.executable, "-c", code], check=True, cwd=toys.ROOT)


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


def save(path, text, **options):
    with files.whole_file(path, **options) as file:
        file.write(text.encode())


def test_only_an_untouched_output_is_replaced_without_force(tmp_path):
    path = tmp_path / "out.csv"
    save(path, "first")
    save(path, "second")
    path.write_text("second, corrected", encoding="utf-8")
    with pytest.raises(InputError, match="--force"):
        save(path, "third")
    assert [entry.read_bytes() for entry in tmp_path.iterdir()] == [b"second, corrected"]
    save(path, "third", force=True)
    assert path.read_bytes() == b"third"


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such modes")
def test_a_replaced_file_keeps_its_permissions_and_its_links(write):
    path = write("private.csv", "old")
    path.chmod(0o600)
    (link := path.with_name("link.csv")).symlink_to(path)
    with files.whole_file(link, force=True) as file:
        assert stat.S_IMODE(os.fstat(file.fileno()).st_mode) == 0o600
        file.write(b"new")
    assert (stat.S_IMODE(path.stat().st_mode), path.read_bytes(), link.is_symlink()) == (0o600, b"new", True)


SMALL = "--model llama-3.1-8b --system h100"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "name"),
    [
        (f"sweep {SMALL} --context 1k,2k --output", "grid.csv"),
        (f"sweep {SMALL} --context 1k,2k --plot", "grid.svg"),
        (f"plan {SMALL} --context 1k --chips 1 --plot", "plan.png"),
        (f"serve {SMALL} --prompt 100 --output 10 --requests 50 --plot", "load.pdf"),
        ("compare h100 h200 --model llama-3.1-8b --context 1k --chips 1 --draws 100 --html", "page.html"),
        ("gemm 8 64 64 --system maia300 --save-trace", "requests.json"),
        ("gemm 8 64 64 --system maia300 --plot", "gemm.png"),
        ("judge maia300 --mix chat --draws 100 --save-system", "built.toml"),
        ("validate collectives --plot", "errors.png"),
        ("calibrate gemm --output", "ours.toml"),
    ],
    ids=lambda value: value.split()[0],
)
def test_no_command_replaces_a_persons_file_unless_forced(run, write, command, name):
    path = write(name, "a person's work")
    assert "--force" in run(*command.split(), path, status=2)
    assert path.read_bytes() == b"a person's work"
    run(*command.split(), path, "--force")
    assert path.read_bytes() != b"a person's work"


def test_a_command_may_be_run_again_over_its_own_output(run, tmp_path):
    for contexts in ("1k,2k", "4k,8k"):
        run("sweep", *SMALL.split(), "--context", contexts, "--output", tmp_path / "grid.csv")
    assert "8192" in (tmp_path / "grid.csv").read_text(encoding="utf-8")


def test_a_trace_of_requests_survives_being_given_to_gemm(run, write):
    path = write("requests.json", '{"prompt": 5, "output": 5}')
    assert "--save-trace" in run("gemm", 8, 64, 64, "--system", "maia300", "--trace", path, status=2)
    assert len(serving.load_trace(path)) == 1
