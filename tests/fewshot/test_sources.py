"""Sinusoids, tables and a second set of pictures."""

import numpy as np
import polars as pl
import pytest
import torch
from scipy import stats

import ftml
from ftml.data.images.storing import store_pictures
from ftml.data.uploads import ingest_frame
from ftml.errors import InputError
from ftml.fewshot.episodes import PADDING, Place
from ftml.fewshot.plan import make_plan
from ftml.fewshot.sources import open_data
from ftml.fewshot.starter import first_spec
from ftml.runtime.admission import admit
from ftml.runtime.dispatch import execute
from ftml.specs import parse_spec
from tests.fewshot.samples import METHODS, document, drawings, folders, gathered, waves

PLACE = Place(torch.device("cpu"), torch.float64)
DATA = {"dataset": "clinics", "task_column": "clinic", "target_column": "score"}
HASH = "a" * 64


@pytest.fixture(scope="module")
def frame():
    """40 clinics of 1 to 30 rows, each with a level of its own. `row` names a row."""
    rng = np.random.default_rng(0)
    clinic = rng.permutation(np.arange(40).repeat([1, 2, 3, *rng.integers(8, 30, 37)]))
    dose = rng.normal(size=len(clinic))
    score = 50 + 10 * rng.normal(size=40)[clinic] + 8 * abs(dose) + rng.normal(size=len(clinic))
    part = np.array(["train", "train", "train", "validation", "test"])[clinic % 5]
    columns = {"clinic": clinic, "dose": dose, "day": rng.random(len(clinic)), "part": part}
    return pl.DataFrame(columns | {"score": score})


@pytest.fixture(scope="module")
def table(frame, tmp_path_factory):
    path = tmp_path_factory.mktemp("table") / "clinics"
    ingest_frame(frame, path)
    return path


def tabular(*methods, data=None, **more):
    data = DATA | (data or {})
    data |= {} if "split_column" in data else {"drop_columns": ["part"]}
    return {"kind": "fewshot", "data": data, "methods": list(methods), **more}


def plan_of(spec, dataset=None):
    spec = parse_spec(spec) if isinstance(spec, dict) else spec
    return make_plan(spec, open_data(spec, dataset), 0)


def test_sinusoids_have_the_papers_amplitudes_phases_and_points():
    tasks = plan_of(waves(METHODS["maml"])).sources["train"].draw([0], [0], 500, PLACE).at(0)
    x, y = torch.cat([tasks.x, tasks.query_x], 1), torch.cat([tasks.y, tasks.query_y], 1)
    basis = torch.cat([x.sin(), -x.cos()], 2)
    fitted = torch.linalg.lstsq(basis, y[..., None]).solution
    torch.testing.assert_close(basis @ fitted, y[..., None])
    cosine, sine = fitted[..., 0].T
    drawn = {(0.1, 4.9): cosine.hypot(sine), (0, np.pi): sine.atan2(cosine), (-5, 10): x.flatten()}
    assert all(stats.kstest(own, "uniform", ends).pvalue > 0.001 for ends, own in drawn.items())


@pytest.mark.parametrize(
    ("data", "more"),
    [
        ({}, {"evaluate": {"shots": 4, "test_tasks": 0.3}}),
        ({"shuffle": False, "samples_per_task": 9}, {"evaluate": {"shots": 0}}),
        ({"split_column": "part", "order_column": "day"}, {"evaluate": {"shots": 3}}),
        ({"split_column": "part"}, {"evaluate": {"split": "validation"}}),
        ({}, {"evaluate": {}, "tune": {"trials": 0, "split_seed": 3}}),
    ],
)
def test_a_table_has_the_tasks_and_rows_of_a_convex_experiment(table, data, more):
    from ftml.convex.engine.batches import _Table

    deep = tabular("maml", data=data, seeds=[7], **more)
    convex = parse_spec(deep | {"kind": "regret", "loss": "squared", "methods": ["single_task"]})
    source = _Table(convex, table)
    drawn = source.draw(7)
    expected = source.sampler.sample([drawn.order])
    sources, targets = plan_of(deep, table).sources, drawn.encoded.y
    held = sources["test"].draw([7], range(sources["test"].count), 1, PLACE)
    np.testing.assert_allclose(held.y.flatten(), targets[expected.support.order])
    queries = held.query_y[held.query_y != PADDING]
    np.testing.assert_allclose(queries, targets[expected.query.order])

    tasks = sources["train"].draw([7], [0], 300, PLACE).at(0)
    order, sizes = expected.train
    place_of = {value: place for place, value in enumerate(targets[order])}
    owner = np.arange(len(sizes)).repeat(sizes)
    for y, query_y in zip(tasks.y.tolist(), tasks.query_y.tolist(), strict=True):
        support, asked = ([place_of[value] for value in own] for own in (y, query_y))
        (task,) = set(owner[support + asked])
        assert not set(support) & set(asked)
        assert len({*support, *asked}) == min(sizes[task], len(support) + len(asked))
        assert "order_column" not in data or max(support) < min(asked)


def test_a_network_learns_a_table_and_its_model_gives_the_runs_error(frame, table):
    method = {"type": "maml", "meta_iterations": 60, "meta_lr": 0.02, "inner_lr": 0.1}
    data = {"split_column": "part", "order_column": "day"}
    spec = parse_spec(tabular(method, data=data, network={"hidden": [16]}))
    curves, outcomes = gathered(execute(spec, table))
    metrics = outcomes["maml", 0].metrics
    assert metrics["test_rmse"] < 0.5 * frame["score"].std()
    assert curves["maml", 0, "validation_rmse"] == [(60, metrics["validation_rmse"])]

    held = frame.filter(part="test").sort("day")
    first = pl.int_range(pl.len()).over("clinic") < 5
    model, rows = (
        ftml.load(outcomes["maml", 0].model).adapt(held.filter(first)),
        held.filter(~first),
    )
    errors = ftml.load(model.to_bytes()).predict(rows) - rows["score"].to_numpy()
    assert np.mean(errors**2) == pytest.approx(metrics["test_mse"], rel=1e-4)
    assert len(model.tasks) == 8 and not model.forget().tasks
    assert (
        np.mean((model.forget().predict(rows) - rows["score"].to_numpy()) ** 2)
        > 2 * metrics["test_mse"]
    )


def test_every_method_runs_on_a_table_of_classes(frame):
    rows = frame.with_columns(score=pl.col("dose").round().clip(-1, 1).cast(int))
    short = {"meta_iterations": 2, "meta_batch": 2}
    methods = [{"type": name} | short for name in METHODS if name != "fomaml"]
    spec = tabular("scratch", *methods, data={"shots": 2}, loss="logistic")
    report, compiled = (ftml.run(spec | {"compile": on}, rows) for on in (False, True))
    for group, other in zip(report.groups, compiled.groups, strict=True):
        assert other.outcomes[0].metrics == pytest.approx(group.outcomes[0].metrics, rel=1e-3)
        assert "compile" not in other.outcomes[0].resolved or group is report.groups[0]
        assert 0 <= group.outcomes[0].metrics["test_accuracy"] <= 1
        shares = ftml.load(group.outcomes[0].model).adapt(rows[:9]).probabilities(rows[:20])
        np.testing.assert_allclose(shares.sum(1), np.ones(20))


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (tabular("protonet"), "methods.0.type: `protonet` needs classes"),
        (tabular("maml", network="resnet12"), "network.type: `resnet12` needs pictures"),
        (tabular("maml", data={"ways": 3}), "data.ways: applies only to pictures"),
        (tabular("maml", data={"shots": 50}), "data.shots: leaves no row to score on"),
        (tabular("maml", data={"weight_column": "day"}), "data.weight_column: is not used"),
        (tabular("maml", evaluate={"episodes": 0}), "data.split_column: must name validation"),
        (tabular("maml", evaluate={"transductive": True}), "evaluate.transductive: does not apply"),
        (tabular("maml", evaluate={"dataset": "b"}), "evaluate.dataset: applies only to pictures"),
        (waves() | {"methods": ["maml"], "data": {}}, "exactly one of `dataset` and `sinusoid`"),
        (waves() | {"methods": ["maml"], "data": {"sinusoid": {"x": [1, 0]}}}, "least, greatest"),
    ],
)
def test_a_setting_that_cannot_apply_is_refused(table, spec, message):
    with pytest.raises(InputError, match=message):
        admit(parse_spec(spec), table)


def beside(tmp_path, own, other):
    """A spec that trains on one set of pictures and tests on another, and the first's file."""
    store_pictures(folders(own), tmp_path / "own")
    store_pictures(
        [(name.replace("class", "other"), file) for name, file in folders(other)], tmp_path / HASH
    )
    spec = document(METHODS["protonet"], evaluate={"dataset": "other", "hash": HASH})
    return parse_spec(spec), tmp_path / "own"


def test_another_data_set_is_tested_on_without_the_classes_that_were_learned(tmp_path):
    pictures = drawings(classes=40)
    spec, own = beside(tmp_path, pictures[:30], pictures[20:])
    plan = plan_of(spec, own)
    unlearned = {*plan.data.classes["test"], *range(30, 40)} - {*range(20)}
    assert {20 + c for c in plan.sources["test"].classes} == unlearned
    assert plan.notes[0].startswith(f"Left out {20 - len(unlearned)} test classes")
    x = plan.sources["test"].draw([0], [0], 9, PLACE).x.flatten(0, 3).numpy()
    assert {p.tobytes() for p in x} <= {p.tobytes() for c in unlearned for p in pictures[c]}


def test_another_data_set_changes_the_test_alone_and_takes_the_firsts_shape(tmp_path):
    colour = np.stack([drawings(classes=5, side=18)] * 3, -1) // np.uint8([1, 2, 3])
    spec, own = beside(tmp_path, drawings(), colour)
    (other,) = gathered(execute(spec, own))[1].values()
    (same,) = gathered(execute(parse_spec(document(METHODS["protonet"])), own))[1].values()
    assert other.model == same.model
    assert other.metrics["validation_loss"] == same.metrics["validation_loss"]
    assert other.metrics["test_loss"] != same.metrics["test_loss"]
    assert other.metrics["test_accuracy"] > 0.6
    with pytest.raises(InputError, match="holds the same pictures"):
        admit(spec.pinned(HASH), own)


@pytest.mark.parametrize(("classes", "ways"), [(3, None), (4, 2), (6, 3), (12, 5)])
def test_a_first_spec_fits_the_classes_that_there_are(tmp_path, classes, ways):
    store_pictures(folders(drawings(classes=classes, each=3)), path := tmp_path / "few")
    if ways is None:
        with pytest.raises(InputError, match="has 3 classes"):
            first_spec(path, "few")
    else:
        spec = parse_spec(first_spec(path, "few"))
        assert spec.data.ways == ways and admit(spec, path).seconds_per_seed < 40
