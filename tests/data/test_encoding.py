import math
from datetime import date, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from ftml.data import features as encoding_module
from ftml.data.conversion import as_frame
from ftml.data.features import Encoding
from ftml.data.tables.reading import read_table
from ftml.errors import InputError

ROWS = 200


def raw_columns(seed=0):
    rng = np.random.default_rng(seed)
    return {
        "task": [0] * ROWS,
        "y": rng.normal(50, 10, ROWS),
        "income": rng.normal(3e4, 1e4, ROWS),
        "dose": np.where(rng.random(ROWS) < 0.2, np.nan, rng.normal(0, 1e-9, ROWS)),
        "size": rng.choice(np.array(["1.50", "02", "XL", None]), ROWS),
        "day": [date(2024, 1, 1) + timedelta(int(days)) for days in rng.integers(0, 365, ROWS)],
        "member": rng.random(ROWS) < 0.5,
        "constant": [0.1] * ROWS,
        "empty": [None] * ROWS,
    }


@pytest.fixture
def fitted(tasks):
    table = tasks(raw_columns())
    return table, Encoding.fit(table, None, "auto")


def test_numbers_are_standardised_as_by_hand(tasks):
    x = np.random.default_rng(0).normal([5, -1e6, 0], [1e-3, 10, 1], (ROWS, 3))
    table = tasks({"task": [0] * ROWS, "y": x[:, 0], **dict(zip("abc", x.T, strict=True))})
    expected = np.c_[(x - x.mean(0)) / x.std(0) / math.sqrt(6), np.full(ROWS, math.sqrt(0.5))]
    encoded = Encoding.fit(table, None, "auto").features(table.features, np.float64)
    assert_allclose(encoded, expected, atol=1e-9)


@pytest.mark.parametrize("seed", range(3))
def test_rows_have_unit_mean_square_norm_and_targets_unit_variance(seed, tasks):
    columns = raw_columns(seed) | {"rare": np.arange(ROWS) == 3}
    columns["income"][0] = 1e30
    table = tasks(columns)
    encoding = Encoding.fit(table, None, "auto")
    x, y = encoding.features(table.features, np.float64), encoding.table_targets(table)
    assert x.shape == (ROWS, encoding.width) == (ROWS, 1 + 2 + 4 + 1 + 1 + 1 + 1)
    assert_allclose(x.mean(0), [0] * 10 + [math.sqrt(0.5)], atol=1e-9)
    assert_allclose([(x**2).sum(1).mean(), y.mean(), y.var()], [1, 0, 1], atol=1e-9)
    assert_allclose(encoding.restore(y), columns["y"])
    # One wild cell does not flatten the rest of its column.
    assert x[1:, 0].std() > 0.5 * x[:, 7].std()


def test_units_make_no_difference(tasks, fitted):
    table, encoding = fitted
    columns = raw_columns()
    other = tasks(columns | {"income": columns["income"] / 1e9 + 7, "dose": columns["dose"] * 1e20})
    rescaled = Encoding.fit(other, None, "auto").features(other.features)
    assert_allclose(rescaled, encoding.features(table.features), atol=1e-6)


def test_other_rows_never_reach_the_fit(tasks):
    first, second = as_frame(raw_columns(0)), as_frame(raw_columns(1))
    second = second.with_columns(size=pl.lit("new"), constant=2.0, income=pl.lit(None, pl.Float64))
    rows = np.random.default_rng(0).permutation(ROWS)
    alone = Encoding.fit(tasks(first), None, "auto")
    assert Encoding.fit(tasks(pl.concat([first, second])), rows, "auto") == alone


def test_blocks_batches_and_json_change_nothing(tasks, monkeypatch):
    table = tasks(pl.concat([as_frame(raw_columns())] * 90))
    encoding = Encoding.fit(table, None, "auto")
    expected = np.tile(encoding.features(table.features.head(ROWS)), (90, 1))
    monkeypatch.setattr(encoding_module, "BLOCK_CELLS", 1)
    monkeypatch.setattr(encoding_module, "BATCH_CELLS", 1)
    assert Encoding.fit(table, None, "auto") == encoding
    encoded = Encoding.model_validate_json(encoding.model_dump_json()).features(table.features)
    assert_array_equal(encoded, expected)
    assert encoded.flags.c_contiguous


@pytest.mark.parametrize("size", ["1.50", "02", "XL", None])
def test_one_row_in_a_file_is_encoded_as_among_many(size, fitted, saved):
    table, encoding = fitted
    row = table.features.filter(pl.col("size").eq_missing(size)).head(1)
    text = row.drop("constant").select(pl.all(), extra=1)[:, ::-1].rename(str.upper).write_csv()
    for frame in (read_table(saved(text)), read_table(saved(text), as_text=True)):
        assert_array_equal(encoding.features(frame), encoding.features(row))


def test_levels_that_look_like_numbers_are_matched_in_a_small_file(tasks, saved):
    levels = ["5%", "None", "10%", "free"]
    table = tasks({"task": [0] * 4, "y": [1] * 4, "discount": levels, "x": [1, 2, 3, None]})
    encoding = Encoding.fit(table, None, "auto")
    expected = encoding.features(table.features)
    assert_array_equal(
        encoding.features(read_table(saved("discount,x\n5%,1\nNone,2"))), expected[:2]
    )
    assert_array_equal(encoding.features(read_table(saved("discount,x\nfree,?"))), expected[3:])


def test_pandas_frames_and_rows_are_encoded_alike(fitted):
    table, encoding = fitted
    frame = pd.DataFrame(raw_columns()).astype({"day": "datetime64[ns]", "size": "category"})
    for given in (frame, frame.to_dict("records"), table.features.to_dicts()):
        assert_array_equal(encoding.features(as_frame(given)), encoding.features(table.features))


def test_unseen_and_wild_cells_stay_harmless(fitted):
    _, encoding = fitted
    row = {"income": None, "dose": 1e300, "size": "never seen", "day": None, "member": None}
    [x] = encoding.features(as_frame([row]))
    assert_array_equal(x[[0, 3, 4, 5, 6, 7, 8]], 0)
    assert 1 < x[1] < 10


def test_a_bad_new_table_is_named(fitted):
    table, encoding = fitted
    with pytest.raises(InputError, match="lacks the column 'day'"):
        encoding.features(table.features.drop("day"))
    with pytest.raises(InputError, match="'income' must hold numbers, not 'lots'"):
        encoding.features(table.features.with_columns(income=pl.lit("lots")))
    with pytest.raises(InputError, match="'day' must hold dates"):
        encoding.features(table.features.with_columns(day=45_000))
    with pytest.raises(InputError, match="y: row 2 has no target"):
        encoding.targets([1.0, None])


def test_labels_go_in_and_come_back(tasks):
    table = tasks({"task": [0] * 3, "y": ["2", "10", "other"]}, classify=True)
    encoding = Encoding.fit(table, None, "auto")
    assert encoding.restore(encoding.targets([10, 2])).tolist() == ["10", "2"]
    assert encoding.features(table.features).tolist() == [[1]] * 3
    with pytest.raises(InputError, match="row 1 has the label 'new'"):
        encoding.targets(["new"])


def test_scale_none_is_the_identity(tasks):
    table = tasks({"task": [0, 0], "y": [3.5, 9], "a": [0.1, -1e9], "b": [4, 4]}, scale="none")
    encoding = Encoding.fit(table, None, "none")
    assert encoding.features(table.features, np.float64).tolist() == [[0.1, 4], [-1e9, 4]]
    assert encoding.table_targets(table).tolist() == [3.5, 9]
    with pytest.raises(InputError, match="'b' has a missing"):
        encoding.features(as_frame({"a": [1], "b": [None]}))
