"""Nothing of the test tasks reaches a trial, a choice or a trained state."""

from typing import Literal

import numpy as np
import polars as pl
import pytest

import ftml
from ftml.convex import Generator
from ftml.convex.engine.batches import first_batch
from ftml.convex.tasks.sampling import TaskBounds, sample
from ftml.data.images.storing import store_pictures
from ftml.errors import InputError
from ftml.runtime import tensorfile
from ftml.runtime.dispatch import execute
from ftml.specs import parse_spec
from tests.fewshot import samples
from tests.tuning.panels import FAL, panel, spec

UNSPLIT = {"split_column": None, "drop_columns": ["part"]}


def assert_sealed(trials, outcomes):
    """Each is a pair: before and after the test tasks changed."""
    assert trials[0] == trials[1]
    assert sum(trial.chosen for trial in trials[0]) == 1
    for one, other in zip(*outcomes, strict=True):
        tested = {name for name in one.metrics if name.startswith("test_")}
        assert any(one.metrics[name] != other.metrics[name] for name in tested)
        assert all(one.metrics[name] == other.metrics[name] for name in one.metrics.keys() - tested)
        assert one.resolved == other.resolved
        (header, arrays), (same, others) = map(tensorfile.unpack, (one.model, other.model))
        assert header == same
        assert all(np.array_equal(arrays[name], others[name]) for name in arrays)


def assert_reports_sealed(*reports):
    outcomes = [[o for group in r.groups for o in group.outcomes.values()] for r in reports]
    assert_sealed([report.trials() for report in reports], outcomes)


def held_tasks(document, seed=0, trial=False, count=10, rows=6):
    parsed, starts = parse_spec(document), rows * np.arange(count)
    bounds = TaskBounds(starts, starts + rows, starts + rows)
    drawn = sample(bounds, parsed.as_trial() if trial else parsed, seed)
    return set(drawn.query.order // rows), set(drawn.tasks)


@pytest.mark.parametrize(
    ("classes", "data", "more"),
    [
        (0, {}, {"evaluate": {"shots": 2}}),
        (0, UNSPLIT, {}),
        (2, {"scale": "none"}, {"loss": "logistic", "evaluate": {"shots": 2}}),
        (2, UNSPLIT | {"samples_per_task": 4}, {"loss": "logistic"}),
    ],
)
def test_a_table_s_test_tasks_may_hold_anything(classes, data, more):
    """Their targets are scrambled, and they get larger features, a new class and fewer rows."""
    frame = panel(classes)
    document = spec(FAL, "frozen_omniscient", "auto", data=data, **more)
    is_test = pl.col("part") == "test"
    if "split_column" in data:
        is_test = pl.col("task").is_in(held_tasks(document)[0])
    scrambled = (pl.col("y").shuffle(1) * 50 + 7) % (3 if classes else 100)
    changed = frame.with_columns(
        y=pl.when(is_test).then(scrambled).otherwise("y"),
        a=pl.when(is_test).then(pl.col("a") * 30).otherwise("a"),
    ).filter(~is_test | (pl.int_range(pl.len()) % 6 > 0))
    assert_reports_sealed(ftml.run(document, frame), ftml.run(document, changed))


@pytest.mark.parametrize("every", [1, 2])
def test_a_network_learns_nothing_of_a_class_that_only_test_tasks_have(every):
    method = {"type": "reptile", "inner_lr": {"choice": [0.01, 0.1]}, "meta_iterations": 2}
    document = spec(method, trials=2, data={"shots": 2}, kind="fewshot", loss="logistic")
    is_new = (pl.col("part") == "test") & (pl.int_range(pl.len()) % every == 0)
    changed = panel(2).with_columns(y=pl.when(is_new).then(-5).otherwise("y"))
    reports = [ftml.run(document, frame) for frame in (panel(2), changed)]
    assert_reports_sealed(*reports)
    if every == 1:
        assert reports[1].runs("reptile").outcomes[0].metrics["test_accuracy"] == 0


def test_a_baseline_under_another_label_says_that_it_was_told_the_optima():
    methods = "frozen_omniscient", {"type": "frozen_omniscient", "label": "ours"}
    notes = ftml.run(spec(*methods, trials=0), panel()).table().notes
    assert "ours: This method was told every task's optimum in advance." in notes


class Shifted(Generator):
    """Its last two tasks, which are the test tasks since it is ordered, may be shifted."""

    type: Literal["shifted"]
    shift: float = 0

    def draw(self, request):
        x = request.random.normal(size=(self.tasks, request.rows, self.features))
        y = x.sum(2) / 4
        x[-2:] *= 1 + self.shift
        y[-2:] += self.shift
        return x, y


def generated(**generator):
    data = {"synthetic": {"tasks": 10, "features": 2} | generator, "samples_per_task": 4}
    return spec(FAL) | {"data": data, "seeds": 2}


def test_a_generator_s_test_tasks_may_hold_anything():
    assert_reports_sealed(*(ftml.run(generated(type="shifted", shift=s)) for s in (0, 5)))


def test_the_test_classes_pictures_may_show_anything(tmp_path):
    method = {"type": "reptile", "inner_lr": {"loguniform": [0.001, 0.1]}}
    parsed = parse_spec(samples.document(method, iterations=2, tune={"trials": 2, "at_once": 1}))
    pictures, paths = samples.drawings(12, 4), [tmp_path / "one", tmp_path / "other"]
    mixed = np.random.default_rng(0).permutation(pictures[9:].reshape(-1, 12, 12))
    changed = np.concatenate([pictures[:9], mixed.reshape(pictures[9:].shape)])
    splits = np.repeat(["train", "train", "val", "test"], 3 * 4)
    for own, path in zip((pictures, changed), paths, strict=True):
        files = zip(splits, samples.folders(own), strict=True)
        store_pictures([(name.replace("top", split), file) for split, (name, file) in files], path)
    reports = [list(execute(parsed, path)) for path in paths]
    assert_sealed(
        [list({t.number: t for report in own for t in report.trials}.values()) for own in reports],
        [[outcome for report in own for outcome in report.outcomes] for own in reports],
    )


def test_every_seed_and_point_has_the_same_three_sets_of_tasks():
    documents = [spec(FAL, data=UNSPLIT, evaluate={"shots": shots}) for shots in (1, 4)]
    test, train = held_tasks(documents[0])
    validation, same = held_tasks(documents[0], trial=True)
    assert (len(train), len(validation), len(test), same) == (6, 2, 2, train)
    assert train | validation | test == set(range(10))
    assert all(held_tasks(d, seed) == (test, train) for d in documents for seed in range(5))
    assert held_tasks(spec(FAL, data=UNSPLIT, tune={"split_seed": 1}))[0] != test


def test_generated_test_tasks_are_the_same_for_all_seeds():
    batch = first_batch(parse_spec(generated()), None, [0, 1], "cpu", whole=True)
    rows = [tasks.order.reshape(2, -1) for tasks in (batch.query, batch.train)]
    assert all(set(first) == set(second) for first, second in rows)
    assert (rows[1][0] != rows[1][1]).any()


def test_the_seed_orders_the_test_tasks_so_that_neighbours_in_the_file_cannot_help():
    parsed, starts = parse_spec(spec(FAL, data=UNSPLIT)), 6 * np.arange(10)
    bounds = TaskBounds(starts, starts + 6, starts + 6)
    assert len({sample(bounds, parsed, seed).query.order[0] // 6 for seed in range(9)}) == 2


def test_without_shuffle_random_tasks_are_held_out_with_their_earliest_rows():
    data = UNSPLIT | {"shuffle": False}
    parsed = parse_spec(spec("fal", data=data, evaluate={"shots": 2}) | {"tune": None})
    starts = 6 * np.arange(10)
    drawn = [sample(TaskBounds(starts, starts + 6, starts + 6), parsed, s) for s in range(30)]
    assert {task for own in drawn for task in own.query.order // 6} == set(range(10))
    for own in drawn:
        assert (own.support.order % 6).tolist() == [0, 1] * 2
        assert (np.diff(own.train.order) > 0).all()


def test_a_split_column_without_validation_tasks_gives_some_from_its_training_tasks():
    frame = panel(parts=["train"] * 8 + ["test"] * 2)
    runs = ftml.run(spec(FAL, trials=1), frame).runs("fal")
    assert len(runs.curve("regret")[0]) == 6
    with pytest.raises(InputError, match=r"data\.split_column: needs both train and test"):
        ftml.run(spec(FAL), panel(parts=["train", "validation"]))
    with pytest.raises(InputError, match="tune: needs tasks to train, validate and test on"):
        ftml.run(spec(FAL, data=UNSPLIT), panel(parts=["train"] * 2))


@pytest.mark.parametrize(
    ("data", "more", "told"),
    [
        ({"scale": "none"}, {"lipschitz": 2}, None),
        ({"scale": "none"}, {}, "G, derived from the rows of all tasks, later ones included."),
        ({}, {"lipschitz": 2, "evaluate": {}}, "scaling, derived from the rows of all training"),
    ],
)
def test_a_run_says_what_it_was_told_and_is_told_nothing_else(data, more, told):
    document = spec("fal", data=UNSPLIT | data | {"shuffle": False}, **more) | {"tune": None}
    frames = panel(), panel().with_columns(a=pl.col("a") * (1 + 9 * (pl.col("task") == 9)))
    one, other = (ftml.run(document, frame).runs("fal") for frame in frames)
    notes = [note for note in one.outcomes[0].notes if note.startswith("Told in advance")]
    assert [told in note for note in notes] == [True] * bool(told)
    assert (one.curve("regret")[1][0, 0] != other.curve("regret")[1][0, 0]) == bool(told)
