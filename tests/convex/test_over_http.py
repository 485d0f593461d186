"""Expected values through HTTP."""

import json

import numpy as np
import pytest

import ftml
from tests.convex.problems import curve, synthetic_spec

pytestmark = pytest.mark.compiled

WIKI4 = {"dataset": "wiki4", "task_column": "task", "target_column": "label", "scale": "none"}
FIGURE = {"single_task": 8.06, "strawman": 6.22, "fal": 5.70, "fli_last": 6.61, "omniscient": 5.14}


def averages(server, experiment):
    items = server.items(f"/v1/experiments/{experiment}/results", metric="task_averaged_regret")
    return {item["method"]: item["mean"] for item in items}


def test_every_expected_case_is_met(server, real_data):
    cases = json.loads((real_data.parent / "cases" / "regret.json").read_text())["cases"]
    assert cases
    for case in cases:
        server.upload(case["spec"]["data"]["dataset"], real_data / case["file"])
        experiment, expected = server.run(case["spec"]), case["expected"]
        wanted = {label: values["task_averaged_regret"] for label, values in expected.items()}
        assert averages(server, experiment) == pytest.approx(wanted, rel=1e-4)
        curves = server.items(f"/v1/experiments/{experiment}/curves", metric="regret")
        assert len(curves) == len(expected)
        for item in curves:
            first = expected[item["method"]]["first_regrets"]
            assert item["mean"][:5] == pytest.approx(first, rel=1e-3)


def test_the_papers_figure_at_128_rows(server, real_data):
    server.upload("wiki4", real_data / "wiki4" / "wiki4.csv.gz")
    spec = {"kind": "regret", "data": WIKI4, "loss": "logistic", "lipschitz": 1, "seeds": 32}
    experiment = server.run(spec | {"methods": list(FIGURE)})
    assert averages(server, experiment) == pytest.approx(FIGURE, rel=1e-2)


def test_the_text_archive_gives_the_tables_regret(real_data):
    data = {"dataset": "wiki4", "scale": "none", "shuffle": False, "samples_per_task": 16}
    spec = {
        "kind": "regret",
        "data": data,
        "loss": "logistic",
        "lipschitz": 1,
        "methods": list(FIGURE),
    }
    files = [real_data / "wiki4" / "wiki4.tar.xz", *(real_data / "glove").glob("*.zip")]
    text = ftml.run(spec, files, format="miniwiki")
    table = ftml.run(spec | {"data": data | WIKI4}, real_data / "wiki4" / "wiki4.csv.gz")
    for ours, theirs in zip(text.groups, table.groups, strict=True):
        assert np.abs(curve(ours, "regret") - curve(theirs, "regret")).max() < 1e-2


def test_the_library_and_the_service_give_the_same_results_and_curves(server):
    spec = synthetic_spec(["fal", "fli_last"], seeds=3, sweep={"methods.guess": [0.1, 1]})
    report, experiment = ftml.run(spec), f"/v1/experiments/{server.run(spec)}"
    ours = [*report.results().items, *report.curves("regret")]
    theirs = server.items(f"{experiment}/results") + server.items(
        f"{experiment}/curves", metric="regret"
    )
    for one, other in zip(ours, theirs, strict=True):
        assert (one.method, one.point, one.metric, one.n) == tuple(
            other[k] for k in ("method", "point", "metric", "n")
        )
        assert one.ci_high == pytest.approx(other["ci_high"], abs=1e-4)
    assert "fli_last" in repr(report)
