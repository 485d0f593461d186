"""What a model has learned, in its table's own names and units."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ftml.data.conversion import MICROSECONDS_A_DAY, Label
from ftml.data.features import Category, Encoding, Number
from ftml.models.assessment import figure
from ftml.models.task_index import UNNAMED

if TYPE_CHECKING:
    from ftml.models.mixed.estimates import Estimates
    from ftml.results.figure import Figure

Floats = NDArray[np.float64]

INTERCEPT = "(intercept)"
Z_95, SHOWN_TERMS = 1.959964, 40

_SCALES = {"identity": "{}", "sqrt": "the square root of {}", "log": "the logarithm of {}"}


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """What a model has learned, as `model.explain()` gives it.

    It prints as a table. With three or more classes, every frame has a column `class` too.

    Example:
        >>> import ftml
        >>> sales = {"shop": list("aabb"), "price": [1, 2, 1.5, 3], "sold": [9.5, 7, 4, 2]}
        >>> ftml.fit(sales, "shop", "sold").explain().coefficients["term"].to_list()
        ['(intercept)', 'price']
    """

    scale: str
    """What the coefficients add up to, such as "the logarithm of 'sold'"."""
    coefficients: pl.DataFrame
    """For each `term`: the `estimate` that tasks share, per unit of its column; its standard
    `error` and 95% interval from `low` to `high`; and its `spread`, the standard deviation between
    tasks. What a model does not know is null."""
    effects: pl.DataFrame
    """For each known `task` and each `term` that varies: its own `coefficient`, and the `effect`
    by which that differs from the shared one."""
    covariance: Floats | None = None
    """[outputs, terms, terms], of the coefficients between tasks."""
    noise: float | None = None
    """The standard deviation of a row about its task's fit, on the `scale`."""
    curves: dict[str, pl.DataFrame] = field(default_factory=dict)
    """For a column whose effect is not a line: the `effect` at each `value`, `low` and `high`."""
    shares: dict[str, float] = field(default_factory=dict)
    """About what share of the variance in a new task comes from each part of the model."""

    def sentences(self) -> list[str]:
        """How to read the coefficients, and where the variance comes from, in words."""
        said = [f"Each coefficient is the change in {self.scale} for one unit of its term."]
        if self.covariance is not None:
            said.append("Its spread is its standard deviation between tasks.")
        if self.curves:
            names = ", ".join(map(repr, self.curves))
            which = f"each of {names}" if len(self.curves) > 1 else names
            said.append(
                f"The effect of {which} is a curve, and its coefficient is the overall slope."
            )
        if self.noise is not None:
            said.append(
                f"Within a task, the noise has a standard deviation of {figure(self.noise)}."
            )
        ranked = sorted(self.shares.items(), key=lambda part: -part[1])
        if parts := [f"{name} {share:.0%}" for name, share in ranked if share >= 0.005]:
            said.append(f"The variance comes roughly from: {', '.join(parts)}.")
        return said

    def plot(self, theme: Literal["light", "dark"] = "light", width: int | None = None) -> "Figure":
        """Draw each coefficient with its interval and the tasks' own, and then the curves.

        Args:
            theme: The background for which its colours are chosen.
            width: The figure's width in pixels.

        Returns:
            A figure, which a notebook shows and whose `save` writes PNG, SVG or PDF.
        """
        from ftml.models.plot import draw

        return draw(self.scale, self.coefficients, self.effects, self.curves, theme, width)

    def __repr__(self) -> str:
        shown = self.coefficients.head(SHOWN_TERMS).drop("error")
        columns = [
            [
                column.name,
                *(figure(cell, 4) if column.dtype.is_float() else cell for cell in column),
            ]
            for column in shown
            if column.count()
        ]
        texts = len(shown.select(pl.col(pl.String)).columns)
        padded = [
            [(str.ljust if at < texts else str.rjust)(c, max(map(len, cells))) for c in cells]
            for at, cells in enumerate(columns)
        ]
        lines = ["  ".join(row) for row in zip(*padded, strict=True)]
        if hidden := self.coefficients.height - shown.height:
            lines.append(f"and {hidden:,} more in `coefficients`")
        return "\n".join([*lines, "", *self.sentences()])


def of_mixed(found: "Estimates", encoding: Encoding, tasks: list[str | None]) -> Explanation:
    """A mixed model's estimates, under the names of its columns and tasks."""
    columns = encoding.columns
    terms = [INTERCEPT if at < 0 else _term(columns[at], level) for at, level in found.terms]
    outputs = _outputs(encoding, len(found.coefficient))
    varies = np.flatnonzero(found.spread.any(0))
    curves = {}
    for at, (grid, values, errors) in found.curves.items():
        value = pl.Series("value", grid)
        if columns[at].type == "date":
            value = (value * MICROSECONDS_A_DAY).cast(pl.Int64).cast(pl.Datetime("us"))
        ends = {"low": values - Z_95 * errors, "high": values + Z_95 * errors}
        curves[columns[at].name] = _long({"class": outputs, "value": value}, effect=values, **ends)
    return Explanation(
        _scale(encoding, found.scale, len(found.coefficient)),
        _coefficients(outputs, terms, found.coefficient, found.error, found.spread),
        _effects(
            outputs,
            _names(tasks)[found.tasks],
            pl.Series(terms)[varies],
            found.coefficient[:, varies],
            found.effects[..., varies],
        ),
        found.covariance,
        found.noise,
        curves,
        found.shares,
    )


def of_linear(
    constants: Floats, coefficients: Floats, encoding: Encoding, tasks: list[str | None]
) -> Explanation:
    """φ and each adapted θ. An online method keeps no errors or variances to report."""
    names: list[str] = []
    for column in encoding.columns:
        if column.type == "category":
            names += [_term(column, level) for level in range(len(column.levels))]
        else:
            names += [_term(column, None)] * bool(column.scale)
            names += [_term(column, "missing")] * bool(column.missing)
    raw = coefficients
    if encoding.scale == "auto":
        names, raw = [INTERCEPT, *names], np.concatenate([constants[..., None], raw], -1)
        if encoding.counts:
            raw[..., 0] += np.log(encoding.target_scale)
        else:
            raw *= encoding.target_scale
            raw[..., 0] += encoding.target_centre
    outputs, unknown = _outputs(encoding, raw.shape[1]), np.full(raw.shape[1:], np.nan)
    own = (raw[1:] - raw[0]).swapaxes(0, 1)
    return Explanation(
        _scale(encoding, "log" if encoding.counts else "identity", raw.shape[1]),
        _coefficients(outputs, names, raw[0], unknown, unknown),
        _effects(outputs, _names(tasks), pl.Series(names), raw[0], own),
    )


def _scale(encoding: Encoding, link: str, outputs: int) -> str:
    if not encoding.classes:
        return _SCALES[link].format(repr(encoding.target_column))
    if outputs == 1:
        return f"the log-odds that {encoding.target_column!r} is {encoding.classes[-1]!r}"
    return f"the score of its class of {encoding.target_column!r}"


def _term(column: Number | Category, level: int | str | None) -> str:
    if column.type == "category" and isinstance(level, int):
        value = column.levels[level]
        return f"{column.name} is missing" if value is None else f"{column.name} = {value}"
    if level is not None:
        return f"{column.name} is missing"
    return f"{column.name} (days)" if column.type == "date" else column.name


def _names(tasks: list[str | None]) -> pl.Series:
    names = [None if name == UNNAMED else name for name in tasks]
    return pl.Series(names, dtype=pl.String)


def _outputs(encoding: Encoding, count: int) -> pl.Series | None:
    labels: list[Label] = encoding.classes or []
    return pl.Series([str(label) for label in labels]) if count > 1 else None


def _coefficients(
    outputs: pl.Series | None, terms: list[str], estimate: Floats, error: Floats, spread: Floats
) -> pl.DataFrame:
    ends = {"low": estimate - Z_95 * error, "high": estimate + Z_95 * error}
    axes = {"class": outputs, "term": pl.Series(terms)}
    return _long(axes, estimate=estimate, error=error, **ends, spread=spread).fill_nan(None)


def _effects(
    outputs: pl.Series | None, tasks: pl.Series, terms: pl.Series, shared: Floats, effects: Floats
) -> pl.DataFrame:
    axes = {"class": outputs, "task": tasks, "term": terms}
    return _long(axes, coefficient=shared[:, None] + effects, effect=effects)


def _long(axes: dict[str, pl.Series | None], **arrays: NDArray[Any]) -> pl.DataFrame:
    """A row for each cell of arrays whose axes have these labels. One without any is left out."""
    shape = next(iter(arrays.values())).shape
    places = zip(axes.items(), np.indices(shape).reshape(len(shape), -1), strict=True)
    labels = {name: own[at] for (name, own), at in places if own is not None}
    return pl.DataFrame(labels | {name: array.ravel() for name, array in arrays.items()})
