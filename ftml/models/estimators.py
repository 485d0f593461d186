"""`auto` as scikit-learn estimators. The task is a column of X, so it survives a `Pipeline`."""

import warnings
from collections.abc import Sequence
from typing import Any, Literal, Self

import numpy as np
import polars as pl
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_array, check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from ftml.data import conversion, uploads
from ftml.data.tasks.targets import loss_for
from ftml.errors import InputError
from ftml.models.first_settings import order_hint
from ftml.models.fitting import fit_table, named_as, prepare
from ftml.models.mixed_model import MixedModel

Column = str | int


class _Estimator(BaseEstimator):  # type: ignore[misc]
    task: Column | None
    order: Column | None
    weight: Column | None
    groups: Sequence[Column] | Column | None
    linear: bool
    model_: MixedModel
    _columns: list[str]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _fit(self, X: Any, y: NDArray[Any], loss: str) -> Self:
        frame = self._frame(X, reset=True)
        check_consistent_length(range(frame.height), y)
        groups = [self.groups] if isinstance(self.groups, str | int) else self.groups or ()
        keys = self.task, self.order, self.weight, *groups
        task, order, weight, *above = (_name(frame, key) for key in keys)
        frame = frame.with_columns(pl.Series(target := _spare(frame, "target"), y))
        if task is None:
            frame = frame.with_columns(pl.lit("all").alias(task := _spare(frame, "task")))
        notes: list[str] = []
        with named_as("{}"):
            stored = uploads.of_frame(frame, notes)
            names = [name for name in above if name]
            table, _ = prepare(stored, notes, task, target, order, weight, names, (), loss)
        self.model_ = fit_table(table, None, loss, self.linear)
        notes += self.model_.notes or order_hint(table)
        for note in notes if self.task is not None else ():
            warnings.warn(note, stacklevel=3)
        return self

    def _frame(self, X: Any, reset: bool) -> pl.DataFrame:
        """Columns without names are called x0, x1, …, and none of those is taken for an id."""
        if hasattr(X, "columns") and all(isinstance(name, str) for name in X.columns):
            validate_data(self, X, reset=reset, skip_check_array=True)
            frame = conversion.as_frame(X)
        else:
            array = validate_data(self, X, reset=reset, dtype=None, ensure_all_finite="allow-nan")
            task = self.task % array.shape[1] if isinstance(self.task, int) else None
            frame = pl.DataFrame(
                conversion.series(
                    f"x{index}",
                    own.astype(float) if own.dtype.kind in "iu" and index != task else own,
                )
                for index, own in enumerate(array.T)
            )
        if not reset:
            frame = frame.rename(dict(zip(frame.columns, self._columns, strict=True)))
        else:
            self._columns = frame.columns
        return frame

    def _rows(self, X: Any) -> pl.DataFrame:
        check_is_fitted(self)
        frame, task = self._frame(X, reset=False), self.model_.encoding.task_column
        return frame.with_columns(pl.lit("all").alias(str(task))) if self.task is None else frame


class Regressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    """A mixed model of numbers or counts. A task that `fit` saw keeps its own fit.

    `task`, `order`, `weight` and `groups` are names of X's columns, or their positions. With no
    `task`, all rows are of one. A weight says how precise a row is, and not how often it occurs as
    `sample_weight` would. `loss` is told from y unless given, and `linear` leaves out curves, drift
    and any transformation of y. After `fit`, `model_` is the model that `ftml.fit` would give.

    >>> scores = cross_val_score(Regressor(task="shop"), X, y, cv=GroupKFold(), groups=X["shop"])
    """

    def __init__(
        self,
        task: Column | None = None,
        order: Column | None = None,
        *,
        weight: Column | None = None,
        groups: Sequence[Column] | Column | None = None,
        loss: Literal["squared", "poisson"] | None = None,
        linear: bool = False,
    ) -> None:
        self.task, self.order, self.weight, self.groups = task, order, weight, groups
        self.loss, self.linear = loss, linear

    def fit(self, X: Any, y: ArrayLike) -> Self:
        if self.loss not in (None, "squared", "poisson"):
            raise InputError("loss", "must be 'squared' or 'poisson'")
        values = check_array(_targets(y), ensure_2d=False, dtype=float, input_name="y")
        counts = loss_for(pl.Series(values)) == "poisson"
        return self._fit(X, values, self.loss or ("poisson" if counts else "squared"))

    def predict(self, X: Any) -> NDArray[np.float64]:
        rows = self._rows(X)
        return self.model_.predict(rows)

    def predict_interval(self, X: Any, level: float = 0.9) -> NDArray[np.float64]:
        """[rows, 2]: the ends between which each row's y lies with this probability."""
        rows = self._rows(X)
        return self.model_.interval(rows, level)


class Classifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """A mixed logistic model, with the arguments of `Regressor` but for `loss`."""

    def __init__(
        self,
        task: Column | None = None,
        order: Column | None = None,
        *,
        weight: Column | None = None,
        groups: Sequence[Column] | Column | None = None,
        linear: bool = False,
    ) -> None:
        self.task, self.order, self.weight, self.groups = task, order, weight, groups
        self.linear = linear

    def fit(self, X: Any, y: ArrayLike) -> Self:
        labels = check_array(_targets(y), ensure_2d=False, dtype=None, input_name="y")
        check_classification_targets(labels)
        self.classes_, indices = np.unique(labels, return_inverse=True)
        return self._fit(X, indices, "logistic")

    def predict(self, X: Any) -> NDArray[Any]:
        best = self.predict_proba(X).argmax(1)
        return np.asarray(self.classes_[best])

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """[rows, classes], in the order of `classes_`."""
        rows = self._rows(X)
        shares = np.zeros((rows.height, len(self.classes_)))
        shares[:, np.array(self.model_.classes)] = self.model_.probabilities(rows)
        return shares


def _targets(y: ArrayLike | None) -> NDArray[Any]:
    if y is None:
        raise InputError("", "fit requires y to be passed, but the target y is None")
    return np.asarray(column_or_1d(y, warn=True))


def _name(frame: pl.DataFrame, key: Column | None) -> str | None:
    if key is None or isinstance(key, str):
        return key
    if not -frame.width <= key < frame.width:
        raise InputError("", f"X has no column {key}, as it has {frame.width} feature(s)")
    return frame.columns[key]


def _spare(frame: pl.DataFrame, name: str) -> str:
    """A name that no column has."""
    return _spare(frame, f"{name}_") if conversion.optional(frame, name) is not None else name
