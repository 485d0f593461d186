import numpy as np
import pandas as pd
import pytest
from sklearn.compose import ColumnTransformer
from sklearn.model_selection import GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import ftml


@pytest.fixture(scope="module")
def frame(sales):
    return pd.DataFrame(sales.head(320).to_dict(as_series=False))


@pytest.mark.parametrize("name", ["Regressor", "Classifier"])
def test_scikit_learns_checks_pass(name):
    results = check_estimator(getattr(ftml, name)(linear=True), on_fail=None, on_skip=None)
    failed = {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}
    assert len(results) > 50
    assert failed == {}


def test_group_folds_score_new_tasks_and_a_known_task_keeps_its_fit(frame):
    X, y, regressor = frame[["shop", "price", "sky"]], frame["sold"], ftml.Regressor(task="shop")
    new = cross_val_score(regressor, X, y, cv=GroupKFold(2), groups=X["shop"], error_score="raise")
    assert new.mean() < 0.5 < 0.99 < regressor.fit(X[::2], y[::2]).score(X[1::2], y[1::2])
    low, high = regressor.predict_interval(X[1::2]).T
    assert ((low < y[1::2]) & (y[1::2] < high)).mean() == pytest.approx(0.9, abs=0.07)
    same = ftml.fit(X[::2].assign(sold=y[::2]), "shop", "sold", assess=False)
    np.testing.assert_allclose(regressor.predict(X), same.predict(X))


@pytest.mark.parametrize(("output", "task"), [("pandas", "shop"), ("default", 1)])
def test_the_task_passes_through_a_pipeline(frame, output, task):
    X, y = frame[["shop", "price", "sky"]], frame["sold"] > 5000
    scale = [("scale", StandardScaler(), ["price"])]
    columns = ColumnTransformer(scale, remainder="passthrough", verbose_feature_names_out=False)
    pipeline = make_pipeline(columns.set_output(transform=output), ftml.Classifier(task=task))
    assert pipeline.fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.85
    assert pipeline.classes_.tolist() == [False, True]
