"""Results as pandas tables."""

import numpy as np
import pytest

import maialab
from maialab import evidence, planning, serving


def test_a_sweep_has_a_row_for_each_point_with_what_was_swept():
    system = maialab.load_system("maia300").replace({"hbm.bandwidth": [9e12, 18e12]})
    frame = maialab.decode_step("llama-3.1-8b", system, np.array([[1], [8], [10**6]]), 4096).to_pandas()
    row = frame[(frame["batch"] == 8) & (frame["hbm.bandwidth"] == 18e12)].iloc[0]
    assert len(frame) == 6 and frame["fits"].sum() == 4
    assert row["time"] == pytest.approx(maialab.decode_step("llama-3.1-8b", "maia300", 8, 4096).time)
    assert row.filter(like="breakdown.").sum() == pytest.approx(row["time"])


def test_a_plan_has_its_frontier():
    plan = planning.plan("llama-3.1-8b", "h100", 4096, chips=2)
    assert plan.to_pandas()["time"].tolist() == [choice.time for choice in plan.frontier] != []


def test_a_report_has_every_request():
    report = serving.serve(serving.Service("llama-3.1-8b", "h100"), serving.Workload(100, 10).traffic(20, rate=5))
    frame = report.to_pandas()
    assert len(frame) == 20 and frame["output"].sum() == report.made and (frame["refusal"] == "").all()


def test_a_validation_has_every_scored_row():
    validation = evidence.validate()
    assert len(validation.to_pandas()) == len(validation.scores) > 0
