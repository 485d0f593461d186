import datetime
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest

import ftml
from ftml.convex.tasks.sampling import TaskBounds, sample
from ftml.data.tasks.grouping import load_task_table
from ftml.data.uploads import ingest_frame
from ftml.errors import InputError
from ftml.models.task_index import TaskIndex
from ftml.runtime import tensorfile
from ftml.specs import parse_spec


def rmse(predictions, rows):
    return np.sqrt(np.mean((predictions - rows["sold"].to_numpy()) ** 2))


def test_five_rows_give_predictions_in_the_users_units(train, few, rest):
    model = ftml.load(train())
    assert (model.columns, model.target, model.classes) == (["price", "sky", "day"], "sold", None)
    assert rmse(model.adapt(few).predict(rest), rest) < 6
    assert rmse(model.predict(rest), rest) > 20


def test_an_adapted_model_can_be_pickled(train, few, rest):
    model = ftml.load(train()).adapt(few)
    copy = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(copy.predict(rest), model.predict(rest))


def test_adapting_often_is_compiled_and_gives_the_same(train, few, rest, monkeypatch):
    monkeypatch.setattr("ftml.convex.engine.runner.INTERPRETED_IN_ALL", 10_000)
    model = ftml.load(train(method="fal"))
    first, *_ = (model.adapt(few).predict(rest) for _ in range(10))
    monkeypatch.delattr("ftml.convex.compile.kernels._interpret")
    np.testing.assert_allclose(model.adapt(few).predict(rest), first, rtol=1e-12)


def test_no_examples_means_phi_and_adapting_leaves_the_model_alone(train, few, rest, sales):
    model = ftml.load(train())
    before = model.predict(rest)
    for same in (model.adapt(few[:0]), model.adapt([]), model.adapt({}), model):
        np.testing.assert_array_equal(same.predict(rest), before)
    assert model.predict(sales).mean() == pytest.approx(sales["sold"].mean(), abs=10)
    assert model.predict(rest[:0]).shape == (0,)


def test_every_form_of_table_gives_the_same_predictions(train, few, rest, tmp_path):
    (file := tmp_path / "model").write_bytes(train())
    model, expected = ftml.load(file), ftml.load(train()).adapt(few).predict(rest)

    def as_file(frame):
        frame.write_csv(path := tmp_path / f"{len(frame)}.csv", separator=";", decimal_comma=True)
        return str(path)

    forms = [
        lambda frame: frame.to_dict(as_series=False),
        lambda frame: frame.to_dicts(),
        lambda frame: pd.DataFrame(frame.to_dict(as_series=False)),
        lambda frame: frame.select(reversed(frame.columns)).drop("shop"),
        lambda frame: frame.rename(str.upper),
        as_file,
    ]
    for form in forms:
        np.testing.assert_allclose(model.adapt(form(few)).predict(form(rest)), expected)
    apart = model.adapt(few.drop("sold"), few["sold"].to_list())
    np.testing.assert_allclose(apart.predict(rest.row(0, named=True)), expected[:1])


def test_an_unseen_category_is_the_average_one_and_missing_cells_work(train, sales):
    model, rest = ftml.load(train()), sales[:16]
    by_sky = {
        sky: model.predict(rest.with_columns(sky=pl.lit(sky))) for sky in ("rain", "sun", "snow")
    }
    assert (by_sky["snow"] - by_sky["rain"]).mean() == pytest.approx(10, abs=3)
    assert (by_sky["sun"] - by_sky["rain"]).mean() == pytest.approx(30, abs=3)
    assert abs(model.predict({"price": None, "sky": None, "day": None})[0] - 5000) < 60


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_each_task_is_adapted_to_its_own_examples(train, sales, loss):
    model, rows = ftml.load(train(loss)).forget(), sales[-48:]
    examples = pl.concat([rows[16:19], rows[32:39]]).sample(fraction=1, shuffle=True, seed=0)
    together = model.adapt(examples)
    output = "predict" if loss == "squared" else "probabilities"
    for start in (0, 16, 32):
        own = examples.filter(shop=rows["shop"][start]).drop("shop")
        np.testing.assert_allclose(
            getattr(together, output)(rows)[start : start + 16],
            getattr(model.adapt(own), output)(rows[start : start + 16]),
            rtol=1e-5,
        )
    assert together.has_examples(rows).tolist() == [False] * 16 + [True] * 32
    with pytest.raises(InputError, match="2 tasks, so the rows need the column 'shop'"):
        together.predict(rows.drop("shop"))


@pytest.mark.parametrize("loss", ["logistic", "ova_logistic"])
def test_labels_and_class_probabilities(train, sales, loss):
    model = ftml.load(train(loss)).forget()
    adapted = model.adapt(sales.gather_every(2))
    rows = sales.gather_every(2, 1)
    shares, labels = adapted.probabilities(rows), adapted.predict(rows)
    assert model.classes == ["brisk", "slow", "usual"]
    np.testing.assert_allclose(shares.sum(1), 1)
    assert labels.tolist() == [model.classes[best] for best in shares.argmax(1)]
    right = (labels == rows["trade"].to_numpy()).mean()
    assert right > 0.75 > (model.predict(rows) == rows["trade"].to_numpy()).mean()
    assert shares.max(1).mean() == pytest.approx(right, abs=0.12)


def test_the_file_predicts_as_the_runs_evaluation_did(sales, tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")  # So few rows do not repay compiling.
    sales = sales[:160]
    data = {"dataset": "sales", "task_column": "shop", "target_column": "sold"}
    rates = [{"type": "aruba", "rate": r, "label": r} for r in ("scalar", "per_entry", "full")]
    document = {
        "kind": "regret",
        "data": data | {"drop_columns": ["trade"]},
        "loss": "squared",
        "methods": ["auto", "pooled", "fal", "maml", *rates],
        "evaluate": {},
    }
    ingest_frame(sales, path := tmp_path / "sales")
    spec = parse_spec(document)
    split = sample(TaskBounds.of(load_task_table(path, spec.data, False)), spec, 0)
    examples, rows = sales[split.support.order], sales[split.query.order]
    for group in ftml.run(document, sales).groups:
        predictions = ftml.load(group.outcomes[0].model).adapt(examples).predict(rows)
        assert rmse(predictions, rows) == pytest.approx(group.outcomes[0].metrics["test_rmse"])


def test_a_model_of_generated_tasks_takes_arrays():
    spec = {"kind": "regret", "data": {"synthetic": {"tasks": 5, "features": 6}}}
    model = ftml.load(ftml.run(spec | {"methods": ["fal"]}).groups[0].outcomes[0].model)
    x = np.eye(6)[[0] * 200]
    assert model.adapt(x, [2] * 200).probabilities(x[:1])[0, 2] > model.probabilities(x[:1])[0, 2]
    with pytest.raises(InputError, match=r"\[rows, 6\]"):
        model.predict(x[:, :5])


@pytest.mark.parametrize(
    ("loss", "use", "message"),
    [
        ("squared", lambda m, few: m.predict(few.drop("price")), "lacks the column 'price'"),
        ("squared", lambda m, few: m.adapt(few.drop("sold")), "lacks the column 'sold'"),
        ("squared", lambda m, few: m.adapt(few, [1, 2, None, 4, 5]), "row 3 has no target"),
        ("squared", lambda m, few: m.adapt(few, [1, 2]), "2 for 5 rows"),
        ("squared", lambda m, few: m.adapt(few, [1e200] * 5), "too large to adapt to"),
        ("squared", lambda m, few: m.adapt(few, 7), "1 for 5 rows"),
        ("squared", lambda m, few: m.predict(few.with_columns(sky=[1])), "'sky' holds List"),
        ("squared", lambda m, few: m.adapt(few, how="best"), "must be 'mean'"),
        ("squared", lambda m, few: m.predict(few.with_columns(price=pl.lit("dear"))), "'dear'"),
        ("squared", lambda m, few: m.predict(few.with_columns(price=np.inf)), "1 is infinite"),
        ("squared", lambda m, few: m.predict(7), "expected a data frame"),
        ("squared", lambda m, few: m.probabilities(few), "no class probabilities"),
        ("logistic", lambda m, few: m.adapt(few, ["dead"] * 5), "'dead', which is not one of"),
    ],
)
def test_bad_input_is_named(train, few, loss, use, message):
    with pytest.raises(InputError, match=message):
        use(ftml.load(train(loss)), few)


def test_a_way_of_adapting_that_the_method_lacks_is_refused(train, few):
    with pytest.raises(InputError, match="needs a scalar rate"):
        ftml.load(train(method="pooled")).adapt(few, how="regularised")


def test_a_task_far_outside_those_trained_on_is_not_capped(train, few, rest):
    few, rest = (rows.with_columns(pl.col("sold") + 20_000) for rows in (few, rest))
    assert rmse(ftml.load(train()).adapt(few).predict(rest), rest) < 100


def test_damaged_files_are_refused(train):
    header, arrays = tensorfile.unpack(whole := train(domain={"radius": 20}))
    files = [b"", whole[:-9], pickle.dumps(arrays), tensorfile.pack({"seeds_done": 0}, arrays)]
    for key in header:
        files.append(tensorfile.pack({k: v for k, v in header.items() if k != key}, arrays))
    for name in ("phi", "belief.mean", "belief.covariance"):
        for bad in (arrays[name][..., 1:], arrays[name] * np.nan, arrays[name][0]):
            files.append(tensorfile.pack(header, arrays | {name: bad}))
    encoding = header["encoding"]
    price, sky, _ = encoding["columns"]
    for change in (
        {"adapt": "best"},
        {"loss": "hinge"},
        {"domain": {"type": "ball", "radius": -1}},
        {"encoding": encoding | {"classes": []}},
        {"encoding": encoding | {"columns": [price, sky | {"shares": [1]}, price]}},
        {"encoding": encoding | {"columns": [price | {"bounds": None}, sky, price]}},
    ):
        files.append(tensorfile.pack(header | change, arrays))
    files.append(tensorfile.pack(header, arrays | {"lipschitz": np.zeros((0, 10**5))}))
    for file in files:
        with pytest.raises(InputError, match=r"damaged|not an ftml model"):
            ftml.load(file)


@pytest.mark.parametrize(
    ("known", "asked"),
    [(7, "7"), (7, 7.0), (None, None), (True, True), ("a", "a")],
)
def test_task_names_match_whatever_type_they_were_read_as(train, few, rest, known, asked):
    def named(frame, name):
        return frame.to_dict(as_series=False) | {"shop": [name] * len(frame)}

    model = ftml.load(train())
    predictions = model.adapt(named(few, known)).predict(named(rest, asked))
    np.testing.assert_allclose(predictions, model.adapt(few).predict(rest))


@pytest.mark.parametrize("method", ["auto", "fal"])
def test_only_one_task_can_go_without_a_name(train, few, sales, method):
    adapted = ftml.load(train(method=method)).adapt(few.drop("shop"))
    with pytest.raises(InputError, match="4 tasks, so the examples need the column 'shop'"):
        adapted.predict(sales[:64])
    np.testing.assert_array_equal(adapted.predict(few), adapted.predict(few.drop("shop")))


@pytest.mark.parametrize("method", ["auto", "fal"])
def test_adapting_keeps_the_tasks_of_earlier_examples(train, few, rest, sales, method):
    model, other = ftml.load(train(method=method)), sales[-32:-16]
    both = ftml.load(model.adapt(few).adapt(other).to_bytes())
    np.testing.assert_allclose(both.predict(rest), model.adapt(few).predict(rest))
    np.testing.assert_allclose(both.predict(other.drop("shop")), model.adapt(other).predict(other))
    np.testing.assert_allclose(both.forget().predict(rest), model.predict(rest))


@pytest.mark.parametrize(
    ("known", "asked", "found"),
    [
        (["007", "7", "8.0", "b"], [7, 8, 9, -(2**63)], [1, 2, -1, -1]),
        (["1.10", "1.1", "2.50"], [1.1, 2.5, 3.0], [1, 2, -1]),
        (["1.1", "7", "Ann"], ["1.10", "7.0", "007", "ann"], [-1, 1, -1, -1]),
        (["b", "07", "9"], [9, 8, 7], [2, -1, 1]),
        ([2**60, 2**60 + 1], [2**60 + 1, 5, None], [1, -1, -1]),
        ([datetime.datetime(2024, 1, 2)], ["2024-01-02", "2024-01-03"], [0, -1]),
    ],
)
def test_different_tasks_are_never_taken_for_one(known, asked, found):
    task_index, _ = TaskIndex("task").with_examples(pl.DataFrame({"task": known}))
    for copies in (1, 1000):
        assert task_index.codes(pl.DataFrame({"task": asked * copies})).tolist() == found * copies


@pytest.mark.parametrize("kind", [pl.Int64, pl.String, pl.Float64])
@pytest.mark.parametrize("shuffled", [False, True])
def test_many_tasks_get_their_codes_in_the_order_in_which_they_come(kind, shuffled):
    names = np.arange(900, -900, -3).repeat(4)
    names = np.random.default_rng(0).permutation(names) if shuffled else names
    frame = pl.DataFrame({"task": names}).cast(kind)
    index, _ = TaskIndex("task").with_examples(frame[:700])
    index, codes = index.with_examples(frame)
    assert codes.tolist() == pd.factorize(names)[0].tolist() == index.codes(frame).tolist()
    assert (index.codes(pl.DataFrame({"task": names + 1}).cast(kind)) == -1).all()
