"""The mixed model as scikit-learn estimators. The task is a column of X, as a `Pipeline` needs."""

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
    """A mixed model of numbers or counts, as a scikit-learn estimator.

    It fits the model of `ftml.fit`. A task that `fit` saw keeps its own fit, and any other is
    predicted as a new task. X may hold text and missing cells.

    Args:
        task: The column of X that says which task a row belongs to, by name or by position. With
            none, all rows are of one task.
        order: A column of numbers or dates that puts a task's rows in order.
        weight: A column of positive numbers that say how precise each row is. It is not
            `sample_weight`, which would say how often a row occurs.
        groups: Up to four columns that group the tasks, such as the school of a class.
        loss: "squared" or "poisson". By default it follows from the values of y.
        linear: Whether to leave out curves, drift and any transformation of y.

    Attributes:
        model_: The fitted model, which can also be adapted, explained and saved.

    Example:
        >>> import ftml, polars as pl
        >>> X = pl.DataFrame({"shop": list("aabb"), "price": [1, 2, 1, 2]})
        >>> ftml.Regressor(task="shop").fit(X, [9.2, 8.2, 4.2, 3.2]).predict(X).round()
        array([9., 8., 4., 3.])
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
        """Fit the model.

        Args:
            X: A frame or an array [rows, columns], with the task's column among the features.
            y: A number for each row.

        Returns:
            The estimator itself.
        """
        if self.loss not in (None, "squared", "poisson"):
            raise InputError("loss", "must be 'squared' or 'poisson'")
        values = check_array(_targets(y), ensure_2d=False, dtype=float, input_name="y")
        counts = loss_for(pl.Series(values)) == "poisson"
        return self._fit(X, values, self.loss or ("poisson" if counts else "squared"))

    def predict(self, X: Any) -> NDArray[np.float64]:
        """Predict y.

        Args:
            X: Rows with the columns that `fit` was given.

        Returns:
            The expected value for each row.
        """
        rows = self._rows(X)
        return self.model_.predict(rows)

    def predict_interval(self, X: Any, level: float = 0.9) -> NDArray[np.float64]:
        """Give a prediction interval for each row.

        Args:
            X: Rows with the columns that `fit` was given.
            level: The probability with which a row's y lies in its interval.

        Returns:
            An array [rows, 2] of the lower and the upper ends.
        """
        rows = self._rows(X)
        return self.model_.interval(rows, level)


class Classifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """A mixed logistic model, as a scikit-learn estimator.

    It fits the model of `ftml.fit`. A task that `fit` saw keeps its own fit, and any other is
    predicted as a new task. X may hold text and missing cells.

    Args:
        task: The column of X that says which task a row belongs to, by name or by position. With
            none, all rows are of one task.
        order: A column of numbers or dates that puts a task's rows in order.
        weight: A column of positive numbers that say how precise each row is. It is not
            `sample_weight`, which would say how often a row occurs.
        groups: Up to four columns that group the tasks, such as the school of a class.
        linear: Whether to leave out curves and drift.

    Attributes:
        classes_: The labels, in the order of `predict_proba`.
        model_: The fitted model. Its classes are the indices of `classes_`.

    Example:
        >>> import ftml, polars as pl
        >>> X = pl.DataFrame({"shop": list("ab") * 6, "price": [1, 2, 3] * 4})
        >>> classifier = ftml.Classifier(task="shop").fit(X, ["full", "full", "empty"] * 4)
        >>> classifier.predict(X[:3]).tolist()
        ['full', 'full', 'empty']
    """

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
        """Fit the model.

        Args:
            X: A frame or an array [rows, columns], with the task's column among the features.
            y: A label for each row.

        Returns:
            The estimator itself.
        """
        labels = check_array(_targets(y), ensure_2d=False, dtype=None, input_name="y")
        check_classification_targets(labels)
        self.classes_, indices = np.unique(labels, return_inverse=True)
        return self._fit(X, indices, "logistic")

    def predict(self, X: Any) -> NDArray[Any]:
        """Predict the labels.

        Args:
            X: Rows with the columns that `fit` was given.

        Returns:
            The likeliest label for each row.
        """
        best = self.predict_proba(X).argmax(1)
        return np.asarray(self.classes_[best])

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Predict the probability of each class.

        Args:
            X: Rows with the columns that `fit` was given.

        Returns:
            An array [rows, classes], in the order of `classes_`.
        """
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
