"""Tables and figures that could mislead."""

import json
import re
import shutil
import subprocess

import numpy as np
import pytest

import ftml
from ftml.client import ApiError
from ftml.metrics import setting_text, setting_title
from ftml.results import charts
from ftml.results.finals import Finals
from ftml.results.ranking import tabulate
from ftml.schemas import Curve
from ftml.specs import parse_spec, written
from tests.results.test_charts import SIZES, drawn, texts
from tests.results.test_ranking import records
from tests.service.scenes import spec
from tests.staging import AWKWARD, MAIN, NOTE, labelled


def finals(values, document=None, points=({},), total=None):
    """`values[label][metric]` has each seed's value, as a list or by seed, at every point."""
    found = Finals(document or {}, list(values), points)
    for point in range(len(points)):
        for label, by_metric in values.items():
            own = found.runs[point, label]
            for metric, seeds in by_metric.items():
                own.values[metric] = seeds if isinstance(seeds, dict) else dict(enumerate(seeds))
                own.succeeded |= own.values[metric].keys()
            own.total = total or len(own.succeeded)
    return found


def test_seeds_that_change_nothing_give_no_interval_and_no_verdict():
    rounded = [2.0] * 7 + [2.0000002]
    values = {"a": {MAIN: rounded}, "b": {MAIN: [1.0] * 8}, "c": {MAIN: [*range(3, 11)]}}
    generated = finals(values).results().items
    assert [item.ci_low is None for item in generated] == [False, True, False]
    found = finals(values, {"data": {"dataset": "table"}})
    table = tabulate(found.results(), MAIN, "a", found.minus("a").items)
    b, _, c = records(table)
    assert (b["Task-averaged regret"], b["Minus a"], b["Verdict"]) == ("1.000", "-1.000", "–")
    assert ("±" in c["Minus a"], c["Verdict"]) == (True, "worse")
    assert "every seed gives the same result" in table.caption


def test_a_table_in_its_own_order_is_one_run_however_many_seeds():
    random = np.random.default_rng(0)
    rows = {"task": np.arange(24) // 4, "x": random.normal(size=24), "y": random.normal(size=24)}
    data = {"dataset": "d", "task_column": "task", "target_column": "y", "shuffle": False}
    report = ftml.run(spec(data=data, loss="squared"), rows)
    assert {row["Verdict"] for row in records(report.compare())} == {"baseline", "–"}
    assert {end for curve in report.curves() for end in curve.ci_low} == {None}
    assert "3 seeds alike, no interval; none failed" in texts(report.plot())


@pytest.mark.parametrize("rival", [{}, {MAIN: {1: 5.0}}])
def test_no_method_is_ranked_before_its_rivals_have_the_same_seeds(rival):
    table = tabulate(finals({"a": {MAIN: {0: 1.0}}, "b": rival}, total=3).results())
    assert [(row.cells[0], row.best) for row in table.rows] == [("–", False)] * 2
    assert "textbf" not in table.latex()


def test_results_name_their_split_and_their_task():
    values = {"a": {"test_accuracy": [0.5, 0.6], "regret": [1, 2], "own_loss": [1, 2]}}
    dev = finals(values, {"evaluate": {"split": "dev"}}).results()
    assert "Test" not in tabulate(dev).latex()
    assert tabulate(dev).caption.startswith("Dev accuracy: higher")
    assert "Dev accuracy" in texts(charts.final(dev))
    both = finals(values, points=[{"evaluate.split": "dev"}, {"evaluate.split": "test"}])
    assert "Held-out accuracy" in tabulate(both.results()).headers
    assert "Regret on the last task" in tabulate(dev, "regret").headers
    assert "Own loss on the last task" in tabulate(dev, "own_loss", curves=["own_loss"]).headers


def test_the_interval_over_episodes_is_shown_and_named():
    one = tabulate(finals({"a": {"test_mse": [0.5], "test_mse_ci": [0.04]}}).results())
    assert records(one)[0]["Test MSE"] == "0.5000 ± 0.0400"
    assert "over test episodes, of one seed" in one.caption
    two = tabulate(finals({"a": {"test_mse": [0.5, 0.7], "test_mse_ci": [0.04, 0.06]}}).results())
    assert records(two)[0]["± over episodes"] == "0.05000"


def test_validation_stands_beside_the_test_or_in_its_place():
    values = {"validation_mse": [0.4, 0.5], "train_loss": [1, 2]}
    assert tabulate(finals({"a": values}).results()).metric == "validation_mse"
    table = tabulate(finals({"a": values | {"test_mse": [0.5, 0.7]}}).results())
    assert table.headers[2:4] == ["Test MSE", "Validation MSE"]


def test_notes_name_their_points():
    found = finals({"a": {MAIN: [1, 2]}}, points=[{"p": p} for p in (1, 2, 3)])
    for point in (0, 2):
        found.runs[point, "a"].notes[NOTE] = None
    assert tabulate(found.results()).notes == [f"at p = 1; p = 3: {NOTE}"]


def test_everything_can_be_narrowed_to_a_point_and_some_methods(stage):
    experiment = stage.play(labelled("able", "mid", "zed", sweep=SIZES), failing={("mid", 0)})
    part = {"point": 2, "method": ["zed", "able"]}
    table = stage.client.table(experiment, **part)
    assert [(row.point, row.method) for row in table.rows] == [(2, "able"), (2, "zed")]
    assert (table.notes, table.failures) == ([NOTE], [])
    run = stage.http.get(f"/v1/runs/{table.rows[1].model_run}").json()
    assert (run["method"], run["point"], run["seed"]) == ("zed", {"data.samples_per_task": 16}, 0)
    for content in ("results", "curves", "runs"):
        frame = stage.client.frame(experiment, content, **part)
        assert {*frame.select("method", *SIZES).rows()} == {("able", 16), ("zed", 16)}
    looks = stage.http.get(f"/v1/experiments/{experiment}/contents").json()["methods"]
    lines = drawn(stage.client.figure(experiment, theme="dark", **part), "line")
    assert [line[0]["stroke"] for line in lines] == [looks[i]["dark_colour"] for i in (0, 2)]


def test_the_spec_is_kept_as_written_and_no_label_names_another_method(stage, tmp_path):
    text = "# Why\nkind: regret\ndata: {synthetic: {tasks: 5}}\nmethods: [fal]  # Only\n"
    (tmp_path / "spec.yaml").write_text(text)
    experiment = stage.client.submit(tmp_path / "spec.yaml")
    assert stage.client.export(experiment, "spec", "yaml").decode() == text
    stored = json.loads(stage.client.export(experiment, "spec", "json"))
    assert written.without_defaults(stored) == {
        "kind": "regret",
        "data": {"synthetic": {"tasks": 5}},
        "methods": ["fal"],
        "seeds": 1,
    }
    assert parse_spec(written.without_defaults(stored)) == parse_spec(stored)
    stored["methods"][0]["type"] = "strawman"
    with pytest.raises(ApiError, match=r"methods\.0\.label: 'fal' is the name of another method"):
        stage.client.submit(stored)
    with pytest.raises(ftml.InputError, match="is the name of another method"):
        ftml.run(stored)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_latex_fits_an_article_with_its_notes(tmp_path):
    names = "test_accuracy", "test_rmse", MAIN, "upper_bound", "test_risk", "test_risk_bound"
    labels = ["fal", "W" * 200, "many words " * 9, *filter(str.isascii, AWKWARD)]
    values = {m: {n: [-1e3 * i, 0.123] for n in names} for i, m in enumerate(labels)}
    found = finals(values, points=[{"data.samples_per_task": m, "x": "y" * 90} for m in range(9)])
    found.runs[0, "fal"].notes["The bound on φ is no guarantee: η ≤ √2, " + "f" * 150] = None
    tables = (
        tabulate(found.results()),
        tabulate(found.results(), MAIN, "fal", found.minus("fal").items),
    )
    body = "".join(table.latex() for table in tables)
    source = (
        rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{body}\end{{document}}"
    )
    (tmp_path / "t.tex").write_text(source)
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "t.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, re.findall("Overfull.*|.*too large.*", done.stdout)) == (0, [])
    assert "is no guarantee" in body


def curve(method, metric, value):
    ends = {"mean": [value] * 3, "ci_low": [None] * 3, "ci_high": [None] * 3}
    about = {"point": {}, "n": 1, "failed": 0, "partial": False, "x": [1, 2, 3]}
    return Curve(method=method, metric=metric, **about, **ends)


def test_the_lower_bound_is_one_labelled_line_with_no_markers():
    values = {"single_task": 0.8, "fal": 0.4}
    items = [curve(m, MAIN, v) for m, v in values.items()]
    figure = charts.bounds(items + [curve(m, "lower_bound", 0.2) for m in values])
    *measured, bound = drawn(figure, "line")
    assert [line[0].get("strokeDash") for line in measured] == [None, None]
    assert bound[0]["stroke"] not in {line[0]["stroke"] for line in measured}
    assert {mark["y"] for mark in drawn(figure, "symbol")[0]} == {line[0]["y"] for line in measured}
    assert drawn(figure, "text")[0][0]["text"] == ["Lower", "bound"]


@pytest.mark.parametrize("usual", [[1.5, 1.7], [0.21, 0.22], [-3.0, -2.0]])
def test_one_wild_seed_leaves_the_axis_true(usual):
    found = finals({"a": {"test_loss": [1.5, 1.7]}}, points=[{"p": p} for p in (1, 2, 3)])
    found.runs[0, "a"].values["test_loss"] = dict(enumerate(usual))
    found.runs[2, "a"].values["test_loss"][0] = 1e21
    figure = charts.final(found.results())
    y = figure.spec["concat"][0]["layer"][0]["encoding"]["y"]
    low, high = y["scale"]["domain"]
    assert min(0, 4 * np.mean(usual)) <= low < np.mean(usual)
    assert all(low <= tick <= high for tick in y["axis"]["values"])
    first, second, wild = (mark["y"] for mark in drawn(figure, "symbol")[0])
    assert wild < 20 < 200 < second <= first + 1e-9
    assert "Intervals that run off the axis are cut" in texts(figure)


def test_figures_use_a_papers_words_numbers_and_colours():
    paths = "methods.maml.inner_lr", "domain.radius", "network.type", "data.synthetic.tasks"
    titles = "Inner learning rate of maml", "Domain radius", "Network", "Tasks"
    assert tuple(map(setting_title, paths)) == titles
    numbers = 1e12, 2.5e-7, 0.1 + 0.2, 100.0, 1234567.0, 0.0
    assert [float(setting_text(number)) for number in numbers] == list(numbers)
    assert [*map(setting_text, numbers[:2]), setting_text(100.0)] == ["1e12", "2.5e-7", "100"]
    figure = charts.curves([curve(f"m{i}", MAIN, i + 1.0) for i in range(12)])
    assert len({line[0]["stroke"] for line in drawn(figure, "line")}) == 12
