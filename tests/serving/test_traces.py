import json

import numpy as np
import pytest

from maialab import InputError
from maialab.serving import load_trace

AZURE = """TIMESTAMP,ContextTokens,GeneratedTokens
2023-11-16 18:15:46.5000000,1200,44
2023-11-16 18:15:50.0000000,396,109
2023-11-16 18:16:01.2500000,879,55
"""
SERVE = ("serve", "--model", "llama-3.1-8b", "--system", "maia300")


def columns(traffic):
    return np.column_stack([traffic.arrival, traffic.prompt, traffic.output])


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (AZURE, "utf-8"),
        (AZURE.replace("\n", "\r\n"), "utf-8-sig"),
        (AZURE.replace(",", "\t"), "utf-16"),
        ("Requests of one day\n\n" + AZURE + ",,\n", "utf-8"),
        (AZURE.replace(",", ";").replace(".", ",").replace("2023-11-16", "16.11.2023"), "utf-8"),
        (AZURE.replace("2023-11-16 18", "11/16/2023 6").replace("000,", " PM,").replace("1200", '"1,200"'), "utf-8"),
        (AZURE.replace(" 18", "T18").replace("000,", "+00:00,"), "utf-8"),
        ("Output tokens;Prompt tokens;Time\n55;879;114,75\n44;1200;100\n109;396;103,5\n", "utf-8"),
        ("timestamp,prompt,output\n1700000000000,1200,44\n1700000003500,396,109\n1700000014750,879,55\n", "utf-8"),
        ("time,prompt,output\n23:59:58,1200,44\n00:00:01.5,396,109\n00:00:12.75,879,55\n", "utf-8"),
        (
            '{"timestamp": 0, "prompt": 1200, "output": 44}\n\n{"timestamp": 3.5, "prompt": 396.0, "output": "109"}\n'
            '{"timestamp": 14.750, "prompt": 879, "output": 55, "user": null}',
            "utf-16",
        ),
    ],
)
def test_one_trace_however_it_was_saved(write, text, encoding):
    traffic = load_trace(write("trace.txt", text, encoding))
    assert columns(traffic) == pytest.approx(np.array([[0, 1200, 44], [3.5, 396, 109], [14.75, 879, 55]]), abs=1e-6)


def test_sessions_models_prefixes_and_pauses(write):
    rows = [
        {"timestamp": 0, "session": "a", "model": "big", "prompt": 900, "output": 50, "tool_pause": "250 ms"},
        {"timestamp": 1, "session": "b", "model": "small", "prompt": 500, "output": 5, "cached_prefix": 300},
        {"timestamp": 2, "session": "a", "model": "big", "prompt": 1000, "output": 20},
    ]
    path = write("agents.jsonl", "\n".join(map(json.dumps, rows)))
    traffic = load_trace(path)
    assert (traffic.following.tolist(), traffic.prefix.tolist()) == ([2, -1, -1], [0, 300, 950])
    assert (traffic.pause[0], traffic.models) == (0.25, ("big", "small"))
    assert load_trace(path, model="Small").prompt.tolist() == [500]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (AZURE.replace("396", "-4"), "line 3: ContextTokens"),
        (AZURE.replace("109", ""), "line 3: GeneratedTokens: it is empty"),
        (AZURE.replace("2023-11-16 18:15:50.0000000", "soon"), "line 3: timestamp"),
        (AZURE.replace("2023-11-16 18:", ""), "dropped its date and hour|not a date"),
        ("TIMESTAMP,ContextTokens\n0,5\n", "no column for GeneratedTokens"),
        (AZURE.splitlines()[0], "no requests"),
        ("time,prompt,output\n01/02/2024 10:00,5,5\n02/02/2024 10:00,5,5\n", "day or with the month"),
        (AZURE.replace("50.0000000", "50+02:00"), "line 3: timestamp: .* only one has a time zone"),
        ("time,prompt,output,session\n0,900,20,\n1,5,900,20,\n", "line 3: .* comma in a number"),
        ("prompt,output,prefix\n5,5,6\n", "longer than the prompt"),
        ('{"prompt": 5, "output": 5}\n{"prompt": 5,\n', "line"),
    ],
)
def test_a_fault_is_named_and_no_row_is_skipped(write, text, message):
    with pytest.raises(InputError, match=message) as caught:
        load_trace(write("bad.csv", text))
    assert "bad.csv" in str(caught.value)


def test_serve_reports_a_trace(run, write, tmp_path):
    path = write("trace.csv", AZURE + "2023-11-16 18:17:00,900000000,7\n")
    record = json.loads(run(*SERVE, "--trace", path, "--tp", 2, "--json"))
    assert (record["completed"], record["rejected"], record["output_tokens"], record["chips"]) == (3, 1, 208, 2)
    text = run(*SERVE, "--trace", path, "--plot", tmp_path / "load.png")
    assert "can never fit" in text
    assert (tmp_path / "load.png").read_bytes().startswith(b"\x89PNG")


def test_serve_survives_a_trace_of_which_nothing_fits(run, write, tmp_path):
    path = write("trace.csv", "prompt,output\n900000000,7\n")
    assert "1 rejected" in run(*SERVE, "--trace", path, "--interval", "--plot", tmp_path / "load.svg")


def test_serve_makes_traffic_from_figures(run):
    figures = ("--prompt", "2k", "--output", 50, "--turns", 5, "--added", 300, "--pause", "2s", "--requests", 100)
    figures += ("--spread", 0)
    kept, dropped = (
        json.loads(run(*SERVE, *figures, "--paused-cache", way, "--interval", "--json"))
        for way in ("keep", "recompute")
    )
    assert kept["output_tokens"] == 5000
    assert kept["hit_rate"] > 0.7 > dropped["hit_rate"]
    fast, slow = kept["interval"]
    assert fast["tpot"]["p50"] < kept["tpot"]["p50"] < slow["tpot"]["p50"]


@pytest.mark.slow
def test_serve_finds_a_split_and_says_when_it_is_overloaded(run):
    load = ("--traffic", "summarization", "--requests", 400)
    assert "Overloaded" in run(*SERVE, *load, "--rate", 60)
    assert "2 replicas of one chip for decode, 2 replicas of tp 2" in run(
        *SERVE, *load, "--rate", 20, "--split", 6, "--prefill-layout", "tp=2"
    )


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ((), "Say what to serve"),
        (("--traffic", "chta"), "chat"),
        (("--trace", "missing.csv"), "no file"),
        (("--trace", "a.csv", "--prompt", 5), "Choose one"),
        (("--traffic", "chat", "--rate", 1, "--users", 1), "not both"),
        (("--traffic", "chat", "--tpot", 30), "30ms"),
        (("--traffic", "chat", "--ttft", 500), "500ms"),
        (("--traffic", "chat", "--memory", 90), "90%"),
        (("--traffic", "reasoning", "--pause", 5), "--turns too"),
        (("--traffic", "chat", "--prefill-layout", "xp=2"), "degree"),
    ],
)
def test_serve_names_bad_options(run, flags, message):
    assert message in run(*SERVE, *flags, status=2)
