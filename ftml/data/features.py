"""From a user's columns to the engine's rows of numbers, and from its predictions back.

Under `scale: auto` a row is (z·gain, √½): z holds the centred and scaled columns, and gain makes
the mean of ‖z·gain‖² one half over the fitted rows. So the mean squared norm of a row is 1.
"""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple, Self

import numpy as np
import polars as pl
from numpy.typing import ArrayLike, DTypeLike, NDArray
from pydantic import BaseModel, ConfigDict, Field, model_validator

from ftml.data import conversion
from ftml.data.conversion import Label
from ftml.data.distinct import FEW_CELLS
from ftml.data.tasks.suitability import LARGEST_VALUE, is_category
from ftml.data.tasks.suspects import is_time
from ftml.errors import InputError

if TYPE_CHECKING:
    from ftml.data.tasks.grouping import TaskTable

# Numbers are clipped at this many times their central 98% range beyond that range.
FENCE = 2.0
# A rare category or a long tail is scaled down until no fitted cell is larger than this.
LARGEST_Z = 8.0
QUANTILE_ROWS = 20_000
BLOCK_CELLS = 1 << 17
LEAST_BLOCK_ROWS = 512
SLAB_BLOCKS = 32
# Columns are fitted in batches, since the chosen rows of each are copied.
BATCH_CELLS = 1 << 19


class Term(NamedTuple):
    """One feature: (clip(value, low, high) − centre) / scale, or 0 where the value is NaN."""

    centre: float
    scale: float
    low: float = -math.inf
    high: float = math.inf


class _Part(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


class Indicator(_Part):
    """A 0/1 column that was 1 in this share of the fitted rows."""

    share: Annotated[float, Field(gt=0, lt=1)]

    @property
    def scale(self) -> float:
        """The standard deviation, or more if a rare 1 would otherwise exceed `LARGEST_Z`."""
        variance = self.share * (1 - self.share)
        return max(math.sqrt(variance), max(self.share, 1 - self.share) / LARGEST_Z)

    @property
    def variance(self) -> float:
        """The column's variance once it is scaled."""
        return self.share * (1 - self.share) / self.scale**2


class Number(_Part):
    """A number, and a mark of its absence if fitted rows lacked it. Dates count in days."""

    name: str
    type: Literal["number", "date"] = "number"
    centre: float = 0.0
    scale: Annotated[float, Field(gt=0)] | None = 1.0
    """None if the values are all the same, and only their absence says anything."""
    bounds: tuple[float, float] | None = None
    missing: Indicator | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        scaled = self.missing is not None or self.scale != 1
        if (scaled and not self.bounds) or (self.bounds and self.bounds[0] > self.bounds[1]):
            raise ValueError("a scaled column needs bounds, in order")
        return self

    def terms(self) -> list[Term]:
        """The features that the column gives: its value, then the mark of its absence."""
        value = [Term(self.centre, self.scale, *self.bounds or ())] if self.scale else []
        return [*value, Term(self.missing.share, self.missing.scale)] if self.missing else value

    def source(self, column: pl.Series) -> NDArray[Any]:
        """The cells as floats, with NaN for a missing one."""
        return conversion.days(column) if self.type == "date" else conversion.numbers(column)

    def write(self, values: NDArray[Any], out: NDArray[np.float64]) -> None:
        """Fill `out` [terms, rows] with the value of each term."""
        if self.scale:
            out[0] = values
        if self.missing:
            out[-1] = np.isnan(values)


class Category(_Part):
    """Centred one-hot columns. A level that was never seen is 0 throughout: the average row."""

    name: str
    type: Literal["category"] = "category"
    levels: list[str | None]
    shares: list[float]
    scale: Annotated[float, Field(gt=0)]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len(self.levels) != len(self.shares):
            raise ValueError("each level needs a share")
        return self

    @classmethod
    def fit(cls, column: pl.Series) -> Self:
        """The levels share the variance of one number, so that many drown no other column."""
        text = column.cast(pl.String).rename("level")
        few = len(text) <= FEW_CELLS
        counts = Counter(text.to_list()) if few else dict(text.value_counts().iter_rows())
        if len(counts) < 2:
            return cls(name=column.name, levels=[], shares=[], scale=1.0)
        levels = sorted(counts, key=lambda level: (level is not None, level))
        shares = np.array([counts[level] for level in levels]) / len(column)
        scale = max(math.sqrt(1 - shares @ shares), 1 / LARGEST_Z)
        return cls(name=column.name, levels=levels, shares=shares.tolist(), scale=scale)

    def terms(self) -> list[Term]:
        """The features that the column gives, one for each level."""
        return [Term(share, self.scale) for share in self.shares]

    def source(self, column: pl.Series) -> NDArray[Any]:
        """Each cell's index among the levels, or −1 if it was never seen."""
        return conversion.codes(column, self.levels)

    def write(self, codes: NDArray[Any], out: NDArray[np.float64]) -> None:
        """Fill `out` [levels, rows] with ones and zeros, or with NaN for an unseen level."""
        out[:] = codes == np.arange(len(out))[:, None]
        if (unseen := codes < 0).any():
            out[:, unseen] = np.nan


class Encoding(_Part):
    """How a table's columns become rows of numbers, and how predictions become targets again.

    `fit` makes one from the training rows, and a model saves it as JSON.

    Example:
        >>> dose = Number(name="dose", centre=2, scale=0.5, bounds=(0, 4))
        >>> encoding = Encoding(scale="auto", columns=[dose])
        >>> encoding.features(pl.DataFrame({"dose": [2.5, None]}))[:, 0].tolist()
        [1.0, 0.0]
    """

    scale: Literal["auto", "none"]
    columns: list[Annotated[Number | Category, Field(discriminator="type")]]
    gain: float = 1.0
    task_column: str | None = None
    target_column: str = "target"
    classes: Annotated[list[Label], Field(min_length=2)] | None = None
    target_centre: float = 0.0
    target_scale: Annotated[float, Field(gt=0)] = 1.0
    counts: bool = False
    """Whether a score is the logarithm of the scaled target's mean."""

    @classmethod
    def fit(
        cls, table: "TaskTable", rows: NDArray[np.integer] | None, scale: Literal["auto", "none"]
    ) -> Self:
        """The encoding that suits these rows of the table (all if None). No other row is read."""
        fields: dict[str, Any] = {
            "scale": scale,
            "task_column": table.task_column,
            "target_column": table.target_column,
            "classes": table.classes,
            "counts": table.counts,
        }
        if scale == "none":
            return cls(columns=[Number(name=name) for name in table.features.columns], **fields)
        # In the table's order, so that the result does not depend on the order of `rows`.
        chosen = slice(None) if rows is None else np.sort(rows)
        if table.counts:
            fields["target_scale"] = float(table.targets[chosen].mean()) or 1.0
        elif table.classes is None:
            centre, deviation = (moment.item() for moment in _moments(table.targets[None, chosen]))
            fields |= {"target_centre": centre, "target_scale": deviation or 1.0}
        parts = (_fit_columns(table, chosen, batch) for batch in _batches(table.features))
        by_name = {column.name: (column, variance) for part in parts for column, variance in part}
        fitted = [by_name[name] for name in table.features.columns]
        variance = sum(variance for _, variance in fitted)
        columns = [column for column, _ in fitted if column.terms()]
        return cls(columns=columns, gain=math.sqrt(0.5 / variance) if columns else 1.0, **fields)

    @property
    def intercept(self) -> float | None:
        """The value of the last column, if it is an intercept."""
        if self.scale == "none":
            return None
        return math.sqrt(0.5) if self.columns else 1.0

    @property
    def width(self) -> int:
        """The number of features in a row, with the intercept."""
        return sum(len(column.terms()) for column in self.columns) + (self.scale == "auto")

    def features(self, frame: pl.DataFrame, dtype: DTypeLike = np.float32) -> NDArray[Any]:
        """[rows, width], from a frame with the fitted columns in any order among others."""
        result = np.empty((frame.height, self.width), dtype=dtype)
        for rows, block in self.blocks(frame):
            result[rows] = block.T
        return result

    def blocks(self, frame: pl.DataFrame) -> Iterator[tuple[slice, NDArray[np.float64]]]:
        """The features as [width, rows], in blocks that fit a cache. Each overwrites the last."""
        terms = [column.terms() for column in self.columns]
        edges = itertools.pairwise(itertools.accumulate(map(len, terms), initial=0))
        places = list(itertools.starmap(slice, edges))
        flat = np.fromiter(itertools.chain(*itertools.chain(*terms)), np.float64)
        centre, scale, low, high = flat.reshape(-1, len(Term._fields)).T[..., None]
        width, factor = len(centre) + (self.scale == "auto"), self.gain / scale
        # Rows that lie a power of two apart evict each other from the cache.
        step = max(BLOCK_CELLS // width, LEAST_BLOCK_ROWS) // 16 * 16 + 8
        room = np.empty((width, min(step, frame.height)))
        room[len(centre) :] = self.intercept
        for rows, sources in self._sources(frame, step):
            block = room[:, : rows.stop - rows.start]
            for column, source, place in zip(self.columns, sources, places, strict=True):
                column.write(source, block[place])
            if self.scale == "none":
                self._require_finite(block)
            else:
                values = block[:-1]
                with unbuffered():
                    values.clip(low, high, out=values)
                    values -= centre
                    values *= factor
                if (absent := np.isnan(values)).any():
                    np.putmask(values, absent, 0)
            yield rows, block

    def _sources(
        self, frame: pl.DataFrame, step: int
    ) -> Iterator[tuple[slice, list[NDArray[Any]]]]:
        """The columns as arrays, `step` rows at a time. Several steps are converted at once."""
        raw = conversion.named(frame, [column.name for column in self.columns])
        height, slab = frame.height, SLAB_BLOCKS * step
        for start in range(0, height, slab):
            cells = raw if height <= slab else [whole.slice(start, slab) for whole in raw]
            sources = [c.source(own) for c, own in zip(self.columns, cells, strict=True)]
            for first in range(0, min(slab, height - start), step):
                rows = slice(start + first, min(start + first + step, height))
                yield rows, [source[first : first + step] for source in sources]

    def _require_finite(self, block: NDArray[np.float64]) -> None:
        if not (finite := np.isfinite(block).all(axis=1)).all():
            name = self.columns[int(np.argmin(finite))].name
            cause = "has a missing or infinite cell, which `scale: none` cannot take"
            raise InputError("", f"the column {name!r} {cause}")

    def targets(self, values: pl.Series | Iterable[Any]) -> NDArray[Any]:
        """The user's values in the engine's units (float64), or labels as indices (int64)."""
        column = conversion.series(self.target_column, values)
        encoded: NDArray[Any]
        if self.classes is None:
            numbers = conversion.numbers(column)
            encoded, bad = (numbers - self.target_centre) / self.target_scale, ~np.isfinite(numbers)
            if self.counts and (negative := numbers < 0).any():
                cause = f"row {np.argmax(negative) + 1} is negative, which no count is"
                raise InputError(self.target_column, cause)
        else:
            encoded = conversion.codes(column, self.classes)
            bad = (encoded < 0) | column.is_null().to_numpy()
        if bad.any():
            row = int(np.argmax(bad))
            cause = "has no target"
            if self.classes is not None and column[row] is not None:
                cause = f"has the label {column[row]!r}, which is not one of {self.classes[:20]}"
            raise InputError(self.target_column, f"row {row + 1} {cause}")
        return encoded

    def table_targets(self, table: "TaskTable") -> NDArray[Any]:
        """The engine's targets for every row of the table, whose labels are indices already."""
        return self.targets(table.targets) if self.classes is None else table.targets

    def restore(self, predictions: ArrayLike) -> NDArray[Any]:
        """The engine's values in the user's units, or its class indices as labels."""
        if self.classes is None:
            values = np.asarray(predictions, dtype=np.float64)
            values = np.exp(values.clip(None, 300)) if self.counts else values
            return values * self.target_scale + self.target_centre
        return np.asarray(self.classes)[np.asarray(predictions, dtype=np.int64)]


@contextmanager
def unbuffered() -> Iterator[None]:
    """NumPy copies a column that is broadcast over short rows, which doubles the time taken."""
    with np.errstate():
        np.setbufsize(256)
        yield


def _moments(values: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Each row's mean and standard deviation, which is 0 if its values differ only by rounding."""
    mean = values.mean(axis=1)
    # One sum at a time, so that its last digit does not depend on the other rows.
    with unbuffered():
        centred = values - mean[:, None]
    squares = np.array([np.einsum("i,i", row, row) for row in centred])
    deviation = np.sqrt(squares / values.shape[1])
    return mean, np.where(deviation > 1e-14 * np.abs(mean), deviation, 0.0)


def _is_time(column: pl.Series, table: "TaskTable") -> bool:
    """The future of a time is no outlier, so it is not clipped."""
    orders = table.order is not None and column.name == table.order.name
    return orders or column.dtype.is_temporal() or is_time(column.name)


def _batches(frame: pl.DataFrame) -> list[list[pl.Series]]:
    columns, step = frame.get_columns(), BATCH_CELLS // max(frame.height, 1) + 1
    return [columns[start : start + step] for start in range(0, len(columns), step)]


def _fit_columns(
    table: "TaskTable", rows: slice | NDArray[np.integer], columns: list[pl.Series]
) -> list[tuple[Number | Category, float]]:
    """Each column's encoding, and the sum of the variances of what that writes, in any order."""
    fitted: list[tuple[Number | Category, float]] = []
    complete: list[tuple[pl.Series, NDArray[np.float64]]] = []
    for column in columns:
        if is_category(column):
            fitted.append(_fit_category(column[rows]))
            continue
        convert = conversion.days if column.dtype.is_temporal() else conversion.numbers
        values = convert(column)[rows]
        known = values[~np.isnan(values)] if column.has_nulls() else values
        if not len(known):
            fitted += _fit_numbers([column], np.zeros((1, 1)), table)
        elif len(known) < len(values):
            missing = Indicator(share=(len(values) - len(known)) / len(values))
            fitted += _fit_numbers([column], known[None], table, missing)
        else:
            complete.append((column, values))
    step = BLOCK_CELLS // max(table.features.height, 1) + 1
    for start in range(0, len(complete), step):
        together, arrays = zip(*complete[start : start + step], strict=True)
        fitted += _fit_numbers(together, np.stack(arrays) if step > 1 else arrays[0][None], table)
    return fitted


def _fit_numbers(
    columns: Sequence[pl.Series],
    values: NDArray[np.float64],
    table: "TaskTable",
    missing: Indicator | None = None,
) -> Iterator[tuple[Number, float]]:
    """From `values` [columns, rows] with no gap. Fitting many at once suits a wide table."""
    sample = values[:, :: values.shape[1] // QUANTILE_ROWS + 1].copy()
    tail = math.ceil(0.01 * sample.shape[1]) if sample.shape[1] >= 50 else 0
    sample.partition(tail)
    low = sample[:, tail].copy()
    sample.partition(-1 - tail)
    high = sample[:, -1 - tail]
    least, greatest = values.min(axis=1), values.max(axis=1)
    low, high = np.where(low == high, [least, greatest], [low, high])
    low, high = low - FENCE * (high - low), high + FENCE * (high - low)
    inside = (low <= least) & (greatest <= high)
    unfenced = inside & (least < greatest) & [_is_time(column, table) for column in columns]
    low[unfenced], high[unfenced] = -LARGEST_VALUE, LARGEST_VALUE
    centre, deviation = _moments(
        values if inside.all() else values.clip(low[:, None], high[:, None])
    )
    farthest = np.maximum(centre - np.maximum(least, low), np.minimum(greatest, high) - centre)
    scales = np.maximum(deviation, farthest / LARGEST_Z) * ((deviation > 0) & (low < high))
    figures = np.stack([centre, deviation, scales, low, high], axis=1).tolist()
    for column, (mean, spread, scale, *bounds) in zip(columns, figures, strict=True):
        variance = (spread / scale) ** 2 if scale else 0.0
        if missing:
            variance = variance * (1 - missing.share) + missing.variance
        number = Number(
            name=column.name,
            type="date" if column.dtype.is_temporal() else "number",
            centre=mean,
            scale=scale or None,
            bounds=bounds,
            missing=missing,
        )
        yield number, variance


def _fit_category(column: pl.Series) -> tuple[Category, float]:
    category = Category.fit(column)
    shares = np.array(category.shares or [1.0])
    return category, float(1 - shares @ shares) / category.scale**2
