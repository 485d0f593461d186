"""Held-out tasks, and Theorem 3."""

import numpy as np
import polars as pl
import pytest

import ftml
from ftml.runtime import tensorfile
from tests.convex import oracles
from tests.convex.problems import curve, final, random_task, synthetic_spec, table, table_spec


def related_tasks(count=10, rows=12):
    random = np.random.default_rng(0)
    xs = random.normal(size=(count, rows, 3))
    return [(x, x @ random.normal([0.3, -0.2, 0.1], 0.1) + random.normal(0, 0.1, rows)) for x in xs]


IN_ORDER = {"shuffle": False, "split_column": "part"}


def last_held_out(tasks, count=2):
    parts = [
        "train" if index < len(tasks) - count else "test"
        for index, (_, y) in enumerate(tasks)
        for _ in y
    ]
    return pl.DataFrame(table(tasks)).with_columns(part=pl.Series(parts))


def held_out(methods, data=None, **evaluate):
    return table_spec(
        "squared",
        "ball",
        5,
        methods,
        lipschitz=2,
        evaluate=evaluate,
        data=IN_ORDER | (data or {}),
    )


@pytest.mark.parametrize("adapt", ["mean", "last", "regularised"])
def test_scores_match_adapting_by_hand(adapt):
    tasks = related_tasks()
    outcome = (
        ftml.run(held_out(["fal"], shots=4, adapt=adapt), last_held_out(tasks))
        .runs("fal")
        .outcomes[0]
    )
    _, state = tensorfile.unpack(outcome.model)
    phi, eta, errors = state["phi"][0], state["guess"] / (2 * 4**0.5), []
    assert phi == pytest.approx(
        np.mean([np.linalg.lstsq(*task)[0] for task in tasks[:8]], 0), abs=1e-4
    )
    for x, y in tasks[8:]:
        iterates = [phi]
        for row, target in zip(x[:4], y[:4], strict=True):
            iterates.append(iterates[-1] - eta * (iterates[-1] @ row - target) * row)
        ridge = np.linalg.solve(x[:4].T @ x[:4] + np.eye(3) / eta, x[:4].T @ y[:4] + phi / eta)
        theta = {"mean": np.mean(iterates[:4], 0), "last": iterates[4], "regularised": ridge}[adapt]
        errors += list(x[4:] @ theta - y[4:])
    assert outcome.metrics["test_rmse"] == pytest.approx(
        np.sqrt(np.mean(np.square(errors))), rel=1e-5
    )
    assert outcome.metrics["test_loss"] == pytest.approx(np.mean(np.square(errors)) / 2, rel=1e-5)


def test_maml_matches_a_plain_loop():
    random = np.random.default_rng(0)
    tasks = [random_task(random, "logistic", rows, 4) for rows in (6, 9, 1, 4, 12)]

    def stepped(theta, at, x, y, rate):
        slopes = [
            oracles.loss_and_slope("logistic", at @ row, t)[1] for row, t in zip(x, y, strict=True)
        ]
        return oracles.step(
            "ball", 0.5, theta, rate * np.reshape(slopes, (-1, 3)).T @ x / max(len(x), 1)
        )

    phi = np.zeros((3, 4))
    for x, y in tasks[:4]:
        half = len(x) // 2
        phi = stepped(phi, stepped(phi, phi, x[:half], y[:half], 1), x[half:], y[half:], 0.4)
    x, y = tasks[4]
    theta = stepped(phi, phi, x[:5], y[:5], 1)
    spec = table_spec(
        "logistic",
        "ball",
        0.5,
        [{"type": "maml", "meta_lr": 0.4}],
        evaluate={},
        data=IN_ORDER,
    )
    runs = ftml.run(spec, last_held_out(tasks, 1)).runs("maml")
    assert final(runs, "test_loss") == pytest.approx(
        oracles.total_loss("logistic", theta, x[5:], y[5:]) / 7, rel=1e-5
    )
    assert final(runs, "test_accuracy") == pytest.approx(
        np.mean((x[5:] @ theta.T).argmax(1) == y[5:])
    )


def test_nothing_from_held_out_tasks_reaches_training():
    tasks = related_tasks()
    changed = tasks[:8] + [(100 * x + 7, 50 - 30 * y) for x, y in tasks[8:]]
    spec = held_out(["fal", "fli_last", "omniscient", "maml"], {"scale": "auto"})
    del spec["lipschitz"], spec["domain"]
    before, after = ftml.run(spec, last_held_out(tasks)), ftml.run(spec, last_held_out(changed))
    for one, other in zip(before.groups, after.groups, strict=True):
        assert curve(one, "regret") == pytest.approx(curve(other, "regret"), rel=1e-9)
        assert final(one, "lipschitz") == final(other, "lipschitz")
        assert final(other, "test_rmse") > 10 * final(one, "test_rmse")


def test_rmse_is_in_the_targets_units():
    spec = held_out(["fal"], {"scale": "auto"})
    kelvins = [(x, 1000 * y + 273) for x, y in related_tasks()]
    plain = ftml.run(spec, last_held_out(related_tasks())).runs("fal")
    scaled = ftml.run(spec, last_held_out(kelvins)).runs("fal")
    assert final(scaled, "test_rmse") == pytest.approx(1000 * final(plain, "test_rmse"))


@pytest.mark.compiled
def test_theorem_3_holds_and_says_when_it_says_nothing():
    random = np.random.default_rng(0)
    xs = random.uniform(-1, 1, (600, 8, 1))
    tasks = table([(x, 0.5 * x[:, 0] + random.uniform(-0.1, 0.1, 8)) for x in xs])
    spec = table_spec("absolute", "ball", 1, ["fal"], data={"samples_per_task": 4}, seeds=2)
    runs = ftml.run(spec | {"evaluate": {"shots": 4, "state": "drawn"}}, tasks).runs("fal")
    assert runs.outcomes[0].notes == [
        "The column 'x0' alone explains 96% of 'y'. "
        "Drop it unless it will be known when you predict.",
        "Told in advance: G, derived from the rows of all training tasks.",
    ]
    assert (final(runs, "test_risk") < final(runs, "test_risk_bound")).all()
    slack = 1.6 * np.sqrt(8 / 480 * np.log(20))
    expected = final(runs, "task_averaged_regret") / 4 + slack
    assert final(runs, "excess_risk_bound") == pytest.approx(expected, rel=0.02)

    notes = (
        ftml.run(synthetic_spec(["fal"], evaluate={"adapt": "last"})).runs("fal").outcomes[0].notes
    )
    assert "it needs `state: drawn`; it needs `adapt: mean`" in notes[0]
    assert "training tasks do not have `shots` rows" in notes[0]
    assert "vacuous" in notes[1]


def test_with_no_shots_the_centre_scores_at_chance():
    report = ftml.run(synthetic_spec(["single_task", "fal"], evaluate={"shots": 0}))
    assert final(report.runs("single_task"), "test_accuracy") == pytest.approx(1 / 3)
    assert final(report.runs("fal"), "test_accuracy") > 0.8


def test_the_risk_beside_the_bound_weighs_tasks_and_the_loss_weighs_rows():
    tasks = [(np.zeros((rows, 1)), np.full(rows, y)) for rows, y in [(3, 0.0), (2, 1.0), (10, 5.0)]]
    spec = held_out(["fal"], shots=1) | {"loss": "absolute"}
    runs = ftml.run(spec, last_held_out(tasks)).runs("fal")
    assert final(runs, "test_risk") == pytest.approx((1 + 5) / 2)
    assert final(runs, "test_loss") == pytest.approx((1 + 9 * 5) / 10)


@pytest.mark.parametrize("scale", ["auto", "none"])
def test_a_class_that_only_held_out_tasks_have_changes_no_training_and_counts_as_wrong(scale):
    tasks = [random_task(np.random.default_rng(t), "logistic", 12, 4) for t in range(5)]
    x, y = tasks[4]
    novel = [*tasks[:4], (np.concatenate([x, x[:7]]), np.concatenate([y, np.full(7, -3)]))]
    data = IN_ORDER | {"scale": scale}
    spec = table_spec("logistic", "ball", None, ["fal", "auto"], evaluate={}, data=data)
    groups = (ftml.run(spec, last_held_out(own, 1)).groups for own in (tasks, novel))
    for one, other in zip(*groups, strict=True):
        assert curve(other, "regret") == pytest.approx(curve(one, "regret"), rel=1e-6)
        assert final(other, "test_loss") == pytest.approx(final(one, "test_loss"), rel=1e-6)
        assert final(other, "test_accuracy") == pytest.approx(final(one, "test_accuracy") / 2)


def test_holding_out_keeps_the_best_experts_few():
    spec = synthetic_spec(["fal"], 16, 40, 50, 0.02, domain={"type": "simplex"}, evaluate={})
    assert final(ftml.run(spec).runs("fal"), "diameter") == pytest.approx(0, abs=1e-6)


def test_held_out_rows_of_unseen_classes_alone_give_no_loss_and_no_failure():
    tasks = [random_task(np.random.default_rng(t), "logistic", 12, 4) for t in range(5)]
    tasks[4] = tasks[4][0], np.full(12, 7)
    spec = table_spec("logistic", "ball", 1, ["fal"], evaluate={}, data=IN_ORDER)
    (outcome,) = ftml.run(spec, last_held_out(tasks, 1)).runs("fal").outcomes.values()
    assert outcome.error is None
    assert outcome.metrics["test_accuracy"] == 0
    assert "test_loss" not in outcome.metrics
    assert any("no test loss" in note for note in outcome.notes)


def test_seeds_that_are_tested_in_vectors_score_as_one_does_alone():
    random = np.random.default_rng(0)
    task = np.arange(40).repeat(random.integers(9, 30, 40))
    x = random.normal(0, 0.3, (len(task), 4))
    frame = pl.DataFrame(x).with_columns(task=task, y=x[:, :3].argmax(1))
    data = {"dataset": "t", "task_column": "task", "target_column": "y", "scale": "none"}
    spec = {"kind": "regret", "data": data | {"samples_per_task": 8}, "loss": "logistic"}
    spec |= {"methods": ["fal"], "evaluate": {"shots": 8}}
    together, alone = (ftml.run(spec | {"seeds": n}, frame).runs("fal") for n in (8, 1))
    assert together.outcomes[0].metrics == pytest.approx(alone.outcomes[0].metrics, rel=1e-5)
