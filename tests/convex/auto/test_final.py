"""The mixed model that `auto` saves for a table, and the held-out scores that it gives."""

import numpy as np
import polars as pl
import pytest

import ftml
from ftml.models import fitting
from ftml.models.mixed_model import MixedModel
from tests.convex.runs import draw, run, table


def frame_for(loss):
    x, y, task = draw("squared" if loss == "poisson" else loss, [6] * 9)
    y = np.floor(np.exp(y.clip(max=3))) if loss == "poisson" else y
    return pl.DataFrame(table(x, y, task))


def outcomes(frame, loss, data=None, **settings):
    return run(frame, loss, ["auto"], data or {}, **settings).runs("auto").outcomes.values()


def test_every_seed_saves_the_model_of_fit_which_is_fitted_once(monkeypatch):
    frame, calls, fit_table = frame_for("squared"), [], fitting.fit_table
    monkeypatch.setattr(fitting, "fit_table", lambda *a: calls.append(a) or fit_table(*a))
    files = {each.model for each in outcomes(frame, "squared", {"samples_per_task": 4}, seeds=3)}
    assert len(files) == len(calls) == 1
    alone = ftml.fit(frame.reverse(), "task", "y", loss="squared", assess=False)
    np.testing.assert_allclose(ftml.load(files.pop()).predict(frame), alone.predict(frame))


@pytest.mark.parametrize("loss", ["squared", "poisson", "logistic"])
def test_held_out_scores_are_those_of_the_saved_model(loss):
    frame = frame_for(loss)
    for outcome in outcomes(frame, loss, {"shuffle": False}, evaluate={"shots": 2}, seeds=2):
        model = ftml.load(outcome.model)
        new = frame.filter(~pl.col("task").cast(str).is_in(model.tasks))
        early = np.arange(len(new)) % 6 < 2
        adapted, rows = model.adapt(new.filter(early)), new.filter(~early)
        guess, y = adapted.predict(rows), rows["y"].to_numpy()
        if loss == "logistic":
            right = adapted.probabilities(rows)[np.arange(len(y)), y]
            assert outcome.metrics["test_loss"] == pytest.approx(-np.log(right).mean())
            assert outcome.metrics["test_accuracy"] == pytest.approx(np.mean(guess == y))
        else:
            assert outcome.metrics["test_rmse"] == pytest.approx(np.mean((guess - y) ** 2) ** 0.5)


def test_a_refit_saves_all_tasks_and_leaves_the_scores():
    frame = frame_for("squared")
    [plain], [refit] = (
        outcomes(frame, "squared", evaluate={"refit": r}, seeds=1) for r in (False, True)
    )
    assert plain.metrics == refit.metrics
    assert [len(ftml.load(each.model).tasks) for each in (plain, refit)] == [7, 9]


def test_a_spec_that_sets_the_radius_gets_a_point_of_that_ball():
    [outcome] = outcomes(frame_for("squared"), "squared", domain={"radius": 0.1}, seeds=1)
    assert not isinstance(ftml.load(outcome.model), MixedModel)
