"""What the mixed model finds in generated tables, and how it stands up to awkward ones."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit

from ftml.models.mixed import fitting, stacks
from ftml.models.mixed.fitted import MixedFit
from ftml.models.mixed.fitting import fit
from ftml.models.mixed.observations import ColumnRoles, Observations
from ftml.runtime import tensorfile
from tests.models.mixed.panels import ORDERED, PLAIN, panel, rmse, with_targets

pytestmark = pytest.mark.filterwarnings("error")


def targets_for(family, rows):
    """The rows with targets of this family, and the number of classes."""
    y = rows.y if family == "gaussian" else (rows.y - rows.y.mean()) / (rows.y.std() or 1)
    made = {
        "poisson": np.floor(np.exp(y.clip(-9, 9))),
        "two": y > 0,
        "three": np.digitize(y, [-0.5, 0.5]),
    }
    name = "classes" if family in ("two", "three") else family
    return with_targets(rows, made.get(family, y)), name, 2 + (family == "three")


def fitted(rows, columns, family):
    rows, name, classes = targets_for(family, rows)
    return rows, fit(rows, columns, name, classes)


def covered(model, rows):
    low, high = model.interval(rows, 0.9).T
    return np.mean((low <= rows.y) & (rows.y <= high))


@pytest.mark.parametrize("family", ["gaussian", "poisson", "three"])
@pytest.mark.parametrize("sampled", [False, True])
def test_neither_the_order_nor_the_codes_of_tasks_matter(family, sampled, monkeypatch):
    if sampled:
        monkeypatch.setattr(fitting, "SAMPLE_ORDERED", 100)
    random, (rows, model) = np.random.default_rng(0), fitted(panel(16)[0], ORDERED, family)
    renamed = replace(rows, task=random.permutation(16)[rows.task])
    name = "classes" if family == "three" else family
    other = fit(renamed[random.permutation(len(rows))], ORDERED, name, 3)
    np.testing.assert_allclose(other.predict(renamed), model.predict(rows), rtol=1e-7, atol=1e-9)


def test_classes_that_share_the_cores_get_the_same_fit(monkeypatch):
    rows, model = fitted(panel(16)[0], PLAIN, "three")
    monkeypatch.setattr(stacks, "PARALLEL_CELLS", 0)
    np.testing.assert_array_equal(fit(rows, PLAIN, "classes", 3).predict(rows), model.predict(rows))


def test_the_units_of_columns_and_of_the_target_do_not_matter():
    rows = panel()[0]
    other = Observations(
        rows.x * [86400, 1e-6, 1e6, 1] + [1e9, 0, -1e7, 0], rows.task, rows.y * 1e-5 - 7
    )
    first, second = (fit(r, ORDERED, "gaussian").forget().predict(r) for r in (rows, other))
    np.testing.assert_allclose((second + 7) * 1e5, first, atol=1e-3)


def test_intervals_hold_nine_tenths_with_no_rows_first_rows_and_known_tasks():
    (rows, _), (new, _) = panel(150), panel(300, seed=1, first=1000)
    kept, early = np.random.default_rng(0).random(len(rows)) < 0.8, new.x[:, 0] < 4
    model = fit(rows[kept], ORDERED, "gaussian")
    shares = covered(model, new), covered(model.adapt(new[early]), new[~early])
    assert [*shares, covered(model, rows[~kept])] == pytest.approx([0.9] * 3, abs=0.035)


def test_a_noisy_task_gets_a_wide_interval():
    rows, mean = panel(60, 20, drift=0)
    noisy = rows.task % 5 == 0
    model = fit(with_targets(rows, mean + (rows.y - mean) * (1 + 4 * noisy)), PLAIN, "gaussian")
    width = np.ptp(model.interval(rows, 0.9), axis=1)
    assert width[noisy].mean() > 3 * width[~noisy].mean()
    np.testing.assert_allclose(model.explain().spread[0, [0, 3]], [1, 0.5], rtol=0.25)


def test_it_keeps_the_curve_and_the_slope_that_are_there_and_no_others():
    rows, mean = panel(200, 20, drift=0)
    model = fit(rows, PLAIN, "gaussian")
    found = model.explain()
    grid, values, _ = found.curves[1]
    inside = abs(grid) < 2
    assert list(found.curves) == [1]
    assert np.std(values[0, inside] - np.sin(2 * grid[inside])) < 0.07
    np.testing.assert_allclose(found.spread[0], [1, 0, 0, 0.5, 0, 0], atol=0.1)
    assert rmse(model.predict(rows), mean) < 0.12


HIDDEN = {
    "a fast wave": lambda x: np.sin(6 * x[:, 0]),
    "a weak curve beside a strong one": lambda x: 9 * x[:, 0] ** 2 + np.abs(x[:, 1]),
    "a curve between tasks": lambda x: x[:, 3] ** 2,
    "a product of two": lambda x: x[:, 0] * x[:, 1],
    "a product of three": lambda x: np.tanh(x[:, :3]).prod(1) * 3,
}


@pytest.mark.parametrize("case", HIDDEN)
def test_the_score_tests_admit_what_a_line_cannot_show(case):
    random, task = np.random.default_rng(0), np.arange(150).repeat(12)
    x = np.c_[random.uniform(-2, 2, (1800, 3)), random.uniform(-2, 2, 150)[task]]
    mean = HIDDEN[case](x) + x[:, :3].sum(1)
    y = mean + 0.5 * random.normal(size=150)[task] + 0.3 * random.normal(size=1800)
    model = fit(Observations(x, task, y), ColumnRoles((0,) * 4), "gaussian")
    assert rmse(model.forget().predict(Observations(x, task)), mean) < 0.25


def test_a_trend_goes_on_with_a_widening_interval():
    random, time = np.random.default_rng(0), np.tile(np.arange(12.0), 40)
    task = np.arange(40).repeat(12)
    y = 25 + (6 + random.normal(0, 0.7, 40))[task] * time + random.normal(0, 1, 480)
    rows = Observations(time[:, None], task, y)
    for order in (0, None):
        model = fit(rows[time < 3], ColumnRoles((0,), order), "gaussian")
        assert model.predict(rows[time == 11]).mean() == pytest.approx(91, rel=0.08)
        assert (np.diff(np.ptp(model.interval(rows[2:12], 0.9), axis=1)) > 0).all()


def test_tasks_share_the_level_of_each_time():
    random, time = np.random.default_rng(0), np.tile(np.arange(25), 30)
    shocks, task = random.normal(size=25), np.arange(30).repeat(25)
    rows = Observations(time[:, None] * 1.0, task, shocks[time] + 0.3 * random.normal(size=750))
    assert (
        rmse(fit(rows, ColumnRoles((0,), 0), "gaussian").forget().predict(rows[:25]), shocks) < 0.1
    )


def test_a_baseline_column_that_equals_the_first_target_does_no_harm():
    rows, _ = panel(40, noise=0.1)
    x = np.c_[np.floor(rows.x[:, 0]), rows.y[::10].repeat(10)]
    rows, kept = Observations(x, rows.task, rows.y), np.arange(400) % 7 > 0
    model = fit(rows[kept], ColumnRoles((0, 0), 0), "gaussian")
    assert rmse(model.predict(rows[~kept]), rows.y[~kept]) < rows.y.std()


def test_a_new_task_is_predicted_by_how_tasks_differ_and_not_by_the_slope_within_them():
    random, task = np.random.default_rng(0), np.arange(80).repeat(10)
    middle = 3 * random.normal(size=80)[task]
    x = middle + random.normal(size=800)
    rows = Observations(x[:, None], task, 2 * middle - x + 0.2 * random.normal(size=800))
    model = fit(rows[task < 60], ColumnRoles((0,)), "gaussian")
    assert model.explain().coefficient[0, 1] == pytest.approx(-1, abs=0.05)
    assert rmse(model.predict(rows[task >= 60]), rows.y[task >= 60]) < 2.2
    assert covered(model, rows[task >= 60]) == pytest.approx(0.9, abs=0.07)


def test_a_column_on_which_tasks_differ_only_by_chance_keeps_its_slope_for_a_new_task():
    random, task = np.random.default_rng(0), np.arange(40).repeat(8)
    x = random.normal(size=(320, 2))
    y = x @ [1, 0] + 30 * random.normal(size=40)[task] + 0.1 * random.normal(size=320)
    guess = fit(Observations(x, task, y), ColumnRoles((0, 0)), "gaussian").predict(
        Observations(np.eye(3, 2), -np.ones(3, int))
    )
    np.testing.assert_allclose(guess[:2] - guess[2], [1, 0], atol=0.03)


def test_a_new_task_takes_its_groups_level_and_a_new_group_is_less_sure():
    random, task = np.random.default_rng(0), np.arange(120).repeat(5)
    levels = 2 * random.normal(size=30)
    y = levels[task // 4] + 0.3 * random.normal(size=120)[task] + 0.3 * random.normal(size=600)
    model = fit(
        Observations((task // 4)[:, None], task, y), ColumnRoles((30,), groups=(0,)), "gaussian"
    )
    new = Observations(np.r_[0:30, -1][:, None] * 1.0, np.full(31, -1))
    assert rmse(model.predict(new)[:30], levels) < 0.25
    width = np.ptp(model.interval(new, 0.9), axis=1) / 3.29
    assert width[:30].mean() == pytest.approx(0.46, rel=0.2)
    assert width[30] == pytest.approx(np.hypot(levels.std(), 0.42), rel=0.2)
    told = model.adapt(Observations(np.full((5, 1), -1.0), np.full(5, 999), np.full(5, 4.0)))
    assert told.predict(Observations(new.x[30:], np.array([999])))[0] == pytest.approx(4, abs=0.1)


def test_weights_are_precisions_and_their_unit_does_not_matter():
    random, (rows, mean) = np.random.default_rng(0), panel(40, drift=0)
    weight = random.choice([0.01, 1], 400)
    rows = with_targets(rows, mean + 0.2 * random.normal(size=400) / weight**0.5)
    weighed = [replace(rows, weight=weight * unit) for unit in (1, 1024)]
    first, second = (fit(own, PLAIN, "gaussian") for own in weighed)
    np.testing.assert_allclose(first.predict(weighed[0]), second.predict(weighed[1]), atol=0.02)
    assert rmse(first.predict(rows), mean) < 0.6 * rmse(
        fit(rows, PLAIN, "gaussian").predict(rows), mean
    )
    assert 0.88 < covered(first, weighed[0]) < 0.98


@pytest.mark.parametrize(
    ("make", "top"), [(np.exp, np.inf), (lambda y: (5 + 2 * y).round().clip(0, 10), 10), (expit, 1)]
)
def test_predictions_keep_to_the_targets_bounds(make, top):
    rows = panel()[0]
    model = fit(with_targets(rows, make(rows.y)), PLAIN, "gaussian")
    far = replace(rows, x=rows.x * [1, 1, 30, 1])
    values = np.c_[model.predict(far), model.interval(far, 0.99)]
    assert values.min() >= 0
    assert values.max() <= top


def test_examples_beyond_a_bound_lift_it():
    rows = panel()[0]
    model = fit(with_targets(rows, rows.y + 20), PLAIN, "gaussian")
    new = Observations(rows.x[:10], np.full(10, 99), rows.y[:10] - 20)
    assert model.adapt(new).predict(new).max() < -10


def test_counts_with_extra_spread():
    random, (rows, mean) = np.random.default_rng(0), panel(120, 12, drift=0)
    rate = np.exp(1 + mean / 2)
    rows = with_targets(rows, random.poisson(rate * random.gamma(4, 1 / 4, len(rate))))
    kept = np.arange(len(rate)) % 4 > 0
    model = fit(rows[kept], PLAIN, "poisson")
    assert model.family.shape == pytest.approx(4, rel=0.3)
    assert model.predict(rows[~kept]).mean() == pytest.approx(rate[~kept].mean(), rel=0.07)
    assert 0.88 < covered(model, rows[~kept]) < 0.97


def changed(rows, **values):
    x = rows.x.copy()
    for name, column in values.items():
        x[:, int(name[1])] = column
    return replace(rows, x=x)


AWKWARD = {
    "one row": lambda r: r[:1],
    "two rows": lambda r: r[:2],
    "one task": lambda r: replace(r, task=0 * r.task),
    "one row a task": lambda r: replace(r, task=np.arange(len(r))),
    "uneven tasks": lambda r: replace(r, task=np.log2(1 + np.arange(len(r))).astype(int)),
    "constant target": lambda r: with_targets(r, 0 * r.y + 3),
    "constant in each task": lambda r: with_targets(r, r.task * 1.0),
    "no noise": lambda r: with_targets(r, r.x[:, 1] - 2 * r.x[:, 2] + 1e4 * r.task),
    "one wild target": lambda r: with_targets(r, np.r_[1e12, r.y[1:]]),
    "constant columns": lambda r: changed(r, x0=5, x1=0, x2=np.nan, x3=1),
    "collinear": lambda r: changed(r, x1=r.x[:, 0], x2=-3 * r.x[:, 0]),
    "missing": lambda r: changed(r, x1=np.where(r.x[:, 2] > 0, np.nan, r.x[:, 1])),
    "heavy tails": lambda r: changed(r, x1=np.exp(9 * r.x[:, 1]), x2=1 / r.x[:, 2] ** 3),
    "two times": lambda r: changed(r, x0=r.x[:, 0] > 4),
    "one far time": lambda r: changed(r, x0=np.r_[1e9, r.x[1:, 0]]),
    "repeated rows": lambda r: r[np.arange(len(r)) // 4],
}


@pytest.mark.parametrize("family", ["gaussian", "poisson", "two"])
@pytest.mark.parametrize("case", AWKWARD)
def test_awkward_tables_are_fitted_no_worse_than_by_their_mean(case, family):
    usual = panel(10, 8)[0]
    for columns in (PLAIN, ORDERED):
        rows, model = fitted(AWKWARD[case](usual), columns, family)
        model = MixedFit.unpack(*tensorfile.unpack(tensorfile.pack(*model.pack())))
        guess = model.predict(rows).reshape(len(rows), -1)[:, -1]
        slack = 1e-9 if family == "gaussian" else 0.5 if len(rows) > 2 else 5
        assert rmse(guess, rows.y) <= 1.02 * rows.y.std() + slack
        assert np.isfinite(model.explain().coefficient).all()
        model = model.update(replace(rows[:3], task=rows.task[:3] + 500))
        odd = replace(
            usual, x=np.r_[[[-1e30, 1e300, np.nan, -1], [1e30, -np.inf, 0, 2]], usual.x[2:]]
        )
        assert np.isfinite(model.predict(odd)).all()
        assert family == "two" or (np.diff(model.interval(odd, 0.9)) >= 0).all()


def test_a_wide_table_with_many_levels():
    random, task = np.random.default_rng(0), np.arange(30).repeat(10)
    x = np.c_[random.normal(size=(300, 150)), random.integers(120, size=300)]
    mean = 2 * x[:, 0] + x[:, 1] ** 2 + random.normal(size=30)[task]
    rows, kept = Observations(x, task, mean + 0.3 * random.normal(size=300)), np.arange(300) % 5 > 0
    model = fit(rows[kept], ColumnRoles((0,) * 150 + (120,)), "gaussian")
    assert rmse(model.predict(rows[~kept]), mean[~kept]) < 0.5


def test_a_prediction_does_not_depend_on_the_other_rows_asked():
    rows = panel(3, 260)[0]
    rows = replace(rows, x=np.where(np.arange(780)[:, None] % 9 == [9, 1, 9, 9], np.nan, rows.x))
    model = fit(rows[:520], ORDERED, "gaussian")
    some = np.arange(1, 780, 45)
    alone = [model.predict(rows[[row]])[0] for row in some]
    np.testing.assert_allclose(alone, model.predict(rows)[some], rtol=1e-8)
    np.testing.assert_allclose(model.family.value(model.scores(rows[some]).mean[0]), alone)


def test_a_model_without_its_tasks_does_not_grow_with_them():
    model = fit(panel()[0], ORDERED, "gaussian")
    header, arrays = model.forget().pack()
    assert not [name for name in arrays if "known" in name]
    assert model.forget(np.array([1])).knows(np.arange(3)).tolist() == [True, False, True]
    assert not MixedFit.unpack(header, arrays).knows(np.arange(3)).any()


def test_a_model_with_any_array_cut_short_is_refused():
    header, arrays = fit(panel()[0], ORDERED, "gaussian").pack()
    for name, array in arrays.items():
        with pytest.raises(ValueError):  # noqa: PT011
            MixedFit.unpack(header, arrays | {name: array[:-1]})


def test_more_slopes_than_a_task_has_rows_leave_the_noise_in_the_intervals():
    random, task = np.random.default_rng(0), np.arange(40).repeat(20)
    x = random.normal(size=(800, 30))
    rows = Observations(
        x, task, x[:, :4].sum(1) + random.normal(size=40)[task] + random.normal(size=800)
    )
    given = np.arange(800) % 20 < 6
    model = fit(rows[given], ColumnRoles((0,) * 30), "gaussian")
    assert covered(model, rows[~given]) > 0.8
    assert rmse(model.predict(rows[~given]), rows.y[~given]) < 1.25


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_a_target_in_proportion_to_a_skewed_count_stays_so_past_training(family):
    random, task = np.random.default_rng(0), np.arange(60).repeat(5)
    x = random.poisson(8 * np.exp(random.normal(size=(300, 1)))).astype(float)
    y = random.poisson((0.2 + x[:, 0]) * np.exp(0.2 * random.normal(size=300)))
    model = fit(Observations(x, task, y.astype(float)), ColumnRoles((0,)), family)
    asked = np.array([[10], [50], [4 * x.max()]])
    assert x.min() == 0
    np.testing.assert_allclose(
        model.predict(Observations(asked, np.full(3, -1))), asked[:, 0], rtol=0.25
    )


def test_few_tasks_widen_a_new_tasks_interval_as_students_t_does():
    random, task = np.random.default_rng(0), np.arange(5).repeat(30)
    rows = Observations(
        np.zeros((150, 0)), task, 10 * random.normal(size=5)[task] + random.normal(size=150)
    )
    model, new = (
        fit(rows, ColumnRoles(()), "gaussian"),
        Observations(np.zeros((1, 0)), np.full(1, -1)),
    )
    model = MixedFit.unpack(*model.forget().pack())
    wide, narrow = (np.ptp(model.interval(new, level)) for level in (0.95, 0.5))
    assert wide / narrow == pytest.approx(2.776 / 0.741, rel=0.1)
