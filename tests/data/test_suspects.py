import numpy as np
import polars as pl
import pytest

from ftml.data.features import Encoding
from ftml.data.tasks.targets import loss_for
from ftml.errors import InputError

RANDOM = np.random.default_rng(0)
TASK, PLACE = np.arange(20).repeat(15), np.tile(np.arange(15), 20)
BASE = {"task": TASK, "y": RANDOM.normal(size=300)}
WITH_GAPS = RANDOM.permutation(900)[:300]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("anything", WITH_GAPS),
        ("patient_no", RANDOM.choice(10**8, 300, replace=False)),
        ("student", PLACE),
        ("PatientNumber", TASK * 1000 + PLACE // 3),
    ],
)
def test_an_id_with_gaps_or_nested_in_the_task_is_refused(name, values, tasks):
    with pytest.raises(InputError, match=f"'{name}' looks like an id"):
        tasks(BASE | {name: values})


@pytest.mark.parametrize("values", [PLACE, TASK * 5 + PLACE // 3])
def test_what_may_be_an_id_or_a_time_is_named(values, tasks):
    [note] = tasks(BASE | {"v": values}).notes
    assert "'v' is used as a quantity" in note
    assert not tasks(BASE | {"v": values}, order_column="v").notes


def test_measures_and_times_pass_in_silence(tasks):
    columns = {
        "price": RANDOM.choice(10**6, 300, replace=False),
        "rooms": RANDOM.integers(1, 9, 300),
        "height": RANDOM.integers(150, 200, 300),
        "founded": TASK + 1900,
        "visit_no": PLACE,
        "Days": PLACE,
    }
    table = tasks(BASE | columns)
    assert (table.features.columns, table.notes) == (list(columns), [])


@pytest.mark.parametrize("classify", [False, True])
def test_a_column_that_gives_the_target_away_is_named(classify, tasks):
    y = BASE["y"]
    columns = {"y": y > 0 if classify else y, "part": y + RANDOM.normal(0, 0.05, 300)}
    table = tasks(BASE | columns | {"fair": y + RANDOM.normal(size=300)}, classify)
    assert list(table.cautions) == ["part"]
    assert "'part' alone explains 9" in table.notes[0]


def test_the_future_of_a_time_is_not_clipped(tasks):
    table = tasks(BASE | {"week": PLACE % 3, "dose": PLACE % 3})
    rows = pl.DataFrame({"week": [20, 30], "dose": [20, 30]})
    week, dose, _ = np.diff(Encoding.fit(table, None, "auto").features(rows), axis=0)[0]
    assert week > dose == 0


@pytest.mark.parametrize(
    ("values", "loss"),
    [
        (["a", "b", "c"], "logistic"),
        ([True, None, True], "logistic"),
        ([1, 2, 2], "logistic"),
        (RANDOM.poisson(1.5, 300), "poisson"),
        (RANDOM.poisson(np.exp(RANDOM.normal(3, 1, 300))), "poisson"),
        (RANDOM.normal(500, 40, 300).round(), "squared"),
        (RANDOM.normal(4, 4, 300).round().clip(0, 10), "squared"),
        (RANDOM.lognormal(size=300), "squared"),
        (RANDOM.poisson(1.5, 300) - 1, "squared"),
    ],
)
def test_the_loss_follows_from_the_target(values, loss):
    assert loss_for(pl.Series(values)) == loss
