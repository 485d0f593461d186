"""`ftml.fit` and what only its models do: known tasks, intervals, updates and explanations."""

import subprocess
import sys

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from click.testing import CliRunner

import ftml
from ftml.cli import main
from ftml.errors import InputError
from ftml.models import fusion
from ftml.models.table import RangeWarning
from ftml.runtime import tensorfile


def rmse(predictions, rows):
    return np.sqrt(np.mean((predictions - rows["sold"].to_numpy()) ** 2))


@pytest.fixture(scope="module")
def table(sales):
    return sales.drop("trade", "day").head(-32)


@pytest.fixture(scope="module")
def model(table):
    return ftml.fit(table.gather_every(2), "shop", "sold")


def panel(y, tasks=12, rows=10):
    """A table whose target is y(random, each row's task level, x, week)."""
    random, task = np.random.default_rng(1), np.arange(tasks).repeat(rows)
    x, week = random.normal(size=len(task)), np.tile(np.arange(rows), tasks)
    target = y(random, random.normal(size=tasks)[task], x, week)
    return pl.DataFrame({"task": task, "x": x, "week": week, "y": target})


def test_a_known_task_keeps_its_fit_until_it_is_forgotten(model, table, tmp_path):
    rows, nobody = table.gather_every(2, 1), model.forget()
    assert rmse(model.predict(rows), rows) < 5 < 50 < rmse(nobody.predict(rows), rows)
    np.testing.assert_array_equal(nobody.predict(rows), model.predict(rows.drop("shop")))
    assert b"shop 39" in model.to_bytes() and b"shop 39" not in nobody.to_bytes()
    for own in (model, nobody):
        own.save(tmp_path / "model")
        again = ftml.load(tmp_path / "model")
        np.testing.assert_array_equal(again.interval(rows), own.interval(rows))
        assert (again.tasks, again.assessment) == (own.tasks, model.assessment)


def test_intervals_cover_and_narrow_with_what_is_known(model, table, few, rest):
    rows = table.gather_every(2, 1)
    for own in (model, model.forget()):
        low, high = own.interval(rows, 0.8).T
        covered = (low < rows["sold"].to_numpy()) & (rows["sold"].to_numpy() < high)
        assert covered.mean() == pytest.approx(0.8, abs=0.1)
    assert (np.diff(model.adapt(few).interval(rest)) < np.diff(model.interval(rest)) / 5).all()


def test_examples_add_to_a_known_task_but_no_row_counts_twice(model, table):
    old, new, rows = table[0:16:2], table[1:6:2], table[7:16:2]
    same = model.adapt(old.reverse())
    np.testing.assert_allclose(same.interval(rows), model.interval(rows), atol=0.02)
    whole = model.adapt(pl.concat([new, old]))
    np.testing.assert_allclose(model.adapt(new).interval(rows), whole.interval(rows), atol=0.02)
    assert abs(whole.interval(rows) - model.interval(rows)).max() > 0.2


def test_update_moves_what_tasks_share_and_adapt_does_not(model, sales):
    rows = sales[-32:].with_columns(pl.col("sold") + 300)
    updated, stranger = model.update(rows), {"price": 2000, "sky": "sun"}
    assert updated.tasks == [*model.tasks, "shop 40", "shop 41"]
    assert rmse(updated.predict(rows), rows) < 5
    assert updated.predict(stranger) > model.predict(stranger) + 5
    assert model.adapt(rows).predict(stranger | {"shop": "?"}) == model.predict(stranger)
    with pytest.raises(InputError, match="lacks the column 'shop'"):
        model.update(rows.drop("shop"))


def test_the_order_of_the_rows_does_not_matter(model, table, rest):
    shuffled = table.gather_every(2).sample(fraction=1, shuffle=True, seed=0)
    other = ftml.fit(shuffled, "shop", "sold", assess=False)
    for rows in (table, rest):
        np.testing.assert_allclose(other.predict(rows), model.predict(rows), 1e-6)


def test_the_assessment_is_of_new_tasks_beside_a_plain_guess(model, table):
    none, some = model.assessment.scores
    assert (none.examples, none.plain, some.examples, some.plain) == (0, "overall", 4, "own")
    assert none.baseline == pytest.approx(table["sold"].std(), rel=0.1)
    assert none.model > 60 and some.model < 8 and some.baseline > 25
    assert "from 4 of its rows, 'sold' is off by" in str(model.assessment)


def test_a_forecast_goes_on_with_a_widening_interval():
    table = panel(
        lambda r, level, x, week: 20 + level + 3 * week + r.normal(0, 0.3, len(x)), 12, 14
    )
    for order in ("week", None):
        early = table.filter(pl.col("week") < 3)
        model, rows = ftml.fit(early, "task", "y", order, assess=False), table[6:14]
        np.testing.assert_allclose(model.predict(rows), rows["y"], 0.2)
        assert (np.diff(np.diff(model.interval(rows)).ravel()) > 0).all()


@pytest.mark.parametrize("method", ["auto", "fal"])
def test_many_rows_are_predicted_as_few_are(table, train, sales, method, monkeypatch):
    table = table.with_columns(table["price"].clone().scatter([5, 50], None))
    if method == "auto":
        model = ftml.fit(table[:-16], "shop", "sold", linear=True, assess=False).adapt(table[-16:])
    else:
        model, table = ftml.load(train(method="fal")).adapt(sales[:-32]), sales[:-32]
    plain, new = table.drop_nulls(), table[16:19].with_columns(shop=pl.lit("new"))
    odd = table[:3].with_columns(price=pl.Series([None, 1e6, 2000.0]), sky=pl.lit("snow"))
    kinds = pl.concat([plain, new, odd])
    # Blocks of one task, of many, of a new one, of new and known ones, and one with odd cells.
    n, block = len(plain), np.arange(2100)
    places = np.r_[block % 9, block % n, n + block % 3, block % (n + 3), 0 : n + 6]
    with pytest.warns(RangeWarning):
        expected = model.predict(kinds)[places]
    monkeypatch.setattr(fusion, "BLOCK_CELLS", 1)
    monkeypatch.setattr(fusion, "LEAST_BLOCK_ROWS", 2100)
    for cells in (np.inf, 0):
        monkeypatch.setattr(fusion, "COMPILED_CELLS", cells)
        with pytest.warns(RangeWarning, match=f"1 of {len(places):,} rows"):
            np.testing.assert_allclose(model.predict(kinds[places]), expected, 1e-10)


def test_examples_of_new_tasks_give_what_the_saved_model_does(sales):
    weights = np.random.default_rng(0).uniform(1, 9, len(sales))
    rows = sales.with_columns(w=weights).drop("trade", "day")
    model = ftml.fit(rows[:160], "shop", "sold", weight="w", linear=True, assess=False)
    examples = rows[160::3].sample(fraction=1, shuffle=True, seed=0)
    for given in (examples, examples.drop("w")):
        adapted = model.adapt(given)
        saved = ftml.load(adapted.to_bytes())
        np.testing.assert_allclose(adapted.predict(rows), saved.predict(rows), 1e-10)


def test_numbers_out_of_range_are_reported(model, train, rest):
    rows = rest.with_columns(price=pl.Series([1e6, 1e6, *rest["price"][2:]]))
    for own, fate in (model, "is extrapolated"), (ftml.load(train(method="fal")), "clipped in 2"):
        assert own.out_of_range(rest) == {}
        with pytest.warns(RangeWarning, match=f"'price' lies far .* 2 of 11 rows, .*{fate}"):
            own.predict(rows)


@pytest.mark.parametrize(
    ("y", "loss", "highest"),
    [
        (lambda r, level, x, _: r.poisson(np.exp(level + x)), "poisson", np.inf),
        (lambda r, level, x, _: r.lognormal(level + x, 0.2), "squared", np.inf),
        (lambda r, level, x, _: r.normal(5 + level + 3 * x).round().clip(0, 10), "squared", 10),
    ],
    ids=["counts", "weights", "scores"],
)
def test_predictions_stay_on_the_targets_scale(y, loss, highest):
    model = ftml.fit(panel(y), "task", "y", drop="week", assess=False)
    rows = {"task": [0, 3, 99] * 2, "x": [-5, -5, -5, 5, 5, 5]}
    values = np.c_[model.predict(rows), model.interval(rows)]
    assert model.loss == loss and values.min() >= 0 and values.max() <= highest


def test_the_poisson_loss_runs_in_the_engine(monkeypatch):
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")
    table = panel(lambda r, level, x, _: r.poisson(np.exp(2 + level + x / 2)), 10, 12)
    data = {"dataset": "t", "task_column": "task", "target_column": "y"}
    spec = {"kind": "regret", "data": data, "loss": "poisson", "methods": ["auto", "pooled"]}
    auto, pooled = (g.outcomes[0] for g in ftml.run(spec | {"evaluate": {}}, table).groups)
    assert auto.metrics["test_rmse"] < pooled.metrics["test_rmse"] < 40
    assert ftml.load(pooled.model).predict(table).mean() == pytest.approx(table["y"].mean(), 0.5)
    with pytest.raises(InputError, match="needs counts, but 'y' is negative in row"):
        ftml.run(spec, table.with_columns(pl.col("y") - 3))


def test_weights_and_groups_are_used():
    table = panel(lambda r, level, x, _: level / 10 + x + r.normal(0, 0.1, len(x)))
    table = table.with_columns(school=pl.col("task") % 3, w=pl.lit(1.0)).drop("week")
    table = table.with_columns(pl.col("y") + 10 * pl.col("school"))
    noise = table.head(30).with_columns(y=pl.col("y") - 5, w=pl.lit(1e-6))
    model = ftml.fit(pl.concat([table, noise]), "task", "y", weight="w", groups="school")
    new = [{"task": 50 + school, "school": school, "x": 0} for school in range(3)]
    np.testing.assert_allclose(model.predict(new), [0, 10, 20], atol=0.3)


def test_the_linear_models_explanation_agrees_with_statsmodels():
    table = panel(lambda r, level, x, week: 9 * level + r.normal(2, 1, 12).repeat(10) * week + x)
    found = ftml.fit(table, "task", "y", drop="x", linear=True, assess=False).explain()
    design = np.c_[np.ones(len(table)), table["week"]]
    oracle = sm.MixedLM(table["y"].to_numpy(), design, table["task"].to_numpy(), design).fit()
    assert found.coefficients["term"].to_list() == ["(intercept)", "week"]
    np.testing.assert_allclose(found.coefficients["estimate"], oracle.fe_params, 0.02)
    np.testing.assert_allclose(found.coefficients["spread"] ** 2, oracle.cov_re.diagonal(), 0.05)
    assert found.noise**2 == pytest.approx(oracle.scale, 0.05)
    own = found.effects.filter(task="7")["effect"]
    np.testing.assert_allclose(own, oracle.random_effects[7], 0.05)


def test_an_online_methods_explanation_gives_its_predictions(train, few):
    model = ftml.load(train(method="fal")).adapt(few)
    own = dict(model.explain().effects.select("term", "coefficient").iter_rows())
    by_hand = (
        own["(intercept)"] + 1500 * own["price"] + own["sky = sun"] + 19800 * own["day (days)"]
    )
    assert model.predict({"price": 1500, "sky": "sun", "day": "2024-03-18"}) == pytest.approx(
        by_hand
    )


def test_each_class_is_explained_and_drawn(sales):
    found = ftml.fit(sales.drop("sold"), "shop", "trade", assess=False).explain()
    price = dict(found.coefficients.filter(term="price").select("class", "estimate").iter_rows())
    assert price["brisk"] < 0 < price["slow"]
    assert b"price, for brisk" in found.plot().render("svg")


def test_a_damaged_mixed_model_is_refused(model):
    header, arrays = tensorfile.unpack(model.to_bytes())
    encoding, tasks = header["encoding"], header["tasks"]
    changes = [
        {"encoding": encoding | {"columns": encoding["columns"][::-1]}},
        {"encoding": encoding | {"classes": [0, 1]}},
        {"tasks": tasks | {"names": tasks["names"][1:]}},
        {"tasks": tasks | {"latest": 99}},
        {"mixed": {}},
    ]
    files = [tensorfile.pack(header | change, arrays) for change in changes]
    files += [tensorfile.pack({k: v for k, v in header.items() if k != o}, arrays) for o in header]
    for file in files:
        with pytest.raises(InputError, match=r"damaged|not an ftml model"):
            ftml.load(file)


def test_the_commands_go_from_a_file_to_intervals(sales, tmp_path, monkeypatch):
    def run(line):
        return CliRunner().invoke(main, line.split(), catch_exceptions=False)

    monkeypatch.chdir(tmp_path)
    table = sales.drop("trade", "day").with_row_index("order_no")
    table.head(160).write_csv("old.csv")
    table.tail(16).write_csv("new.csv")
    fitted = run("fit old.csv --task shop --target sold -o m")
    assert "'order_no' looks like an id or a row number, and was left out" in fitted.stderr
    assert "(loss: squared) on 160 rows of 10 tasks" in fitted.stdout
    assert "for the mean of those rows" in fitted.stdout
    assert "names and fits of 11 tasks" in run("update m new.csv -o m").stdout
    rows = pl.read_csv(run("predict m new.csv --interval 0.99").stdout_bytes)
    assert rows["sold"].is_between(rows["prediction_low"], rows["prediction_high"]).all()
    assert rmse(rows["prediction"].to_numpy(), rows) < 5
    assert "sky = sun" in run("explain m").stdout
    assert "shop 41,price," in run("explain m --effects").stdout
    for line, message in {
        "--task shops --target sold -o m": "--task: the data set has no column 'shops'",
        "--task shop --target sold --order sky -o m": "--order: must hold numbers or dates",
        "--task shop --target sold -o old.csv": "is the table itself",
    }.items():
        assert message in run(f"fit old.csv {line}").stderr

    heavy = "{'torch', 'numba', 'scipy', 'ftml.convex'} & set(sys.modules)"
    code = f"import sys, ftml; ftml.load('m').adapt('new.csv').interval('new.csv'); print({heavy})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_a_time_along_which_tasks_drift_is_taken_as_the_order():
    table = panel(lambda r, level, x, week: level + x + r.normal(size=(12, 10)).cumsum(1).ravel())
    named = ftml.fit(table, "task", "y", "week", assess=False)
    data = {"dataset": "d", "task_column": "task", "target_column": "y"}
    spec = {"kind": "regret", "data": data, "loss": "squared", "methods": ["auto"]}
    outcome = ftml.run(spec, table).runs("auto").outcomes[0]
    found, later = ftml.load(outcome.model), table.with_columns(pl.col("week") + 3)
    assert any("drift along 'week'" in note for note in outcome.notes)
    np.testing.assert_allclose(found.interval(later), named.interval(later))
    undated = table.head(3).with_columns(week=pl.Series([None, 1, None]), task=99)
    assert np.isfinite(found.adapt(undated).interval(undated)).all()


def test_a_linear_trend_is_no_drift():
    table = panel(lambda r, level, x, week: level * week + x + r.normal(size=1200), 120)
    with pytest.warns(UserWarning, match="name it as the order"):
        assert ftml.fit(table, "task", "y", assess=False).order_column is None


def test_a_mistyped_argument_is_not_taken_for_a_files_setting(table):
    with pytest.raises(InputError, match="group: is not an argument of `fit`"):
        ftml.fit(table, "shop", "sold", group="sky")


@pytest.mark.parametrize("loss", ["logistic", "poisson"])
def test_a_linear_model_of_classes_or_counts_finds_the_true_coefficients(loss):
    random = np.random.default_rng(0)
    task, x = np.arange(100).repeat(40), random.normal(size=4000)
    score = random.normal(size=100)[task] + x
    y = random.poisson(np.exp(score)) if loss == "poisson" else score > random.logistic(size=4000)
    table = {"task": task, "x": x, "y": y}
    found = (
        ftml.fit(table, "task", "y", loss=loss, linear=True, assess=False).explain().coefficients
    )
    assert [found["spread"][0], found["estimate"][1]] == pytest.approx([1, 1], abs=0.12)
