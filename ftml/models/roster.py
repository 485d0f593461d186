"""The tasks that a model knows, and which of them each row of a table belongs to."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ftml.data import cells, conversion
from ftml.errors import InputError

Codes = NDArray[np.int64]

UNNAMED = "\x1f"
"""The task of examples that have no task column. No table holds this name."""
NEW = -1
WIDEST_LOOKUP = 1 << 22

# What a whole number or a day gains when a file is read as fractions or as moments.
_PADDING = r"^(-?\d+)\.0+$|^(\d{4}-\d\d-\d\d)[ T]00:00:00(?:\.0+)?$"


@dataclass(frozen=True, eq=False)
class Roster:
    """A task's code is its place in `names`."""

    column: str | None
    names: pl.Series = field(default_factory=lambda: pl.Series(dtype=pl.String))
    latest: int = NEW
    """The first task of the last examples."""
    latest_count: int = 0
    """The number of tasks in the last examples."""

    @classmethod
    def of(cls, column: str | None, stored: dict[str, Any]) -> Self:
        names = pl.Series(stored["names"], dtype=pl.String)
        latest, count = int(stored["latest"]), int(stored["latest_count"])
        if names.n_unique() < len(names) or not NEW <= latest < len(names):
            raise ValueError("the tasks do not fit together")
        return cls(column, names, latest, count)

    def stored(self) -> dict[str, Any]:
        names = self.names.to_list()
        return {"names": names, "latest": self.latest, "latest_count": self.latest_count}

    @property
    def unnamed(self) -> bool:
        """Whether the last examples had no task column."""
        return self.latest != NEW and self.names[self.latest] == UNNAMED

    def cells(self, frame: pl.DataFrame) -> pl.Series | None:
        found = None if self.column is None else conversion.optional(frame, self.column)
        if found is not None:
            cells.refuse_nested(found.name, found.dtype)
        return found

    def with_examples(self, frame: pl.DataFrame) -> tuple[Self, Codes]:
        """The roster with these rows' tasks, and each row's code in it."""
        if not frame.height:
            return self.without_examples(), np.zeros(0, np.int64)
        if (column := self.cells(frame)) is None:
            column = pl.repeat(UNNAMED, frame.height, eager=True)
        codes, names = self._find(column), self.names
        if (new := codes == NEW).any():
            strangers = column.filter(new).cast(pl.String)
            added = strangers.unique(maintain_order=True).rename(names.name)
            codes = codes.copy()
            codes[new] = len(names) + conversion.positions(strangers, added)
            names = pl.concat([names, added], rechunk=True)
        count = int(np.count_nonzero(np.bincount(codes)))
        return replace(self, names=names, latest=int(codes[0]), latest_count=count), codes

    def without_examples(self) -> Self:
        """Rows with no task column are then of a new task."""
        return replace(self, latest=NEW, latest_count=0)

    def codes(self, frame: pl.DataFrame) -> Codes:
        """Each row's task, or `NEW`. Only one task can go without a name, on either side."""
        column = self.cells(frame)
        if column is None and self.latest_count > 1 and frame.height:
            cause = f"the examples are of {self.latest_count:,} tasks, so the rows need the column"
            raise InputError("", f"{cause} {self.column!r} too")
        if column is not None and not self.unnamed:
            return self._find(column)
        if column is not None and (count := column.n_unique()) > 1:
            cause = f"the rows are of {count:,} tasks, so the examples need the column"
            raise InputError("", f"{cause} {self.column!r} too")
        return np.full(frame.height, self.latest)

    def _find(self, column: pl.Series) -> Codes:
        """Two files may have been read differently: 7 in one, and "7" or 7.0 in the other."""
        if not (len(self.names) and len(column)):
            return np.full(len(column), NEW)
        if column.dtype.is_integer() and not column.has_nulls() and self._lookup:
            least, table = self._lookup
            values = column.cast(pl.Int64, strict=False).fill_null(least).to_numpy()
            return np.asarray(table.take(values - least, mode="clip"))
        text = column.cast(pl.String)
        codes = conversion.positions(text, self.names)
        if (missed := codes == NEW).any() and len(keys := self._keys(column.dtype.is_numeric())):
            asked = _key(text.filter(missed), column.dtype.is_numeric())
            found = conversion.positions(asked, keys["key"])
            codes = codes.copy()
            codes[missed] = np.where(found == NEW, NEW, keys["code"].to_numpy()[found])
        return codes

    def _keys(self, numeric: bool) -> pl.DataFrame:
        """Of names that share a key, the one that is spelled as its key comes first."""
        keys = pl.DataFrame({"key": _key(self.names, numeric), "code": np.arange(len(self.names))})
        keys = keys.sort(keys["key"] != self.names, maintain_order=True).drop_nulls()
        return keys.filter(keys["key"].is_first_distinct())

    @cached_property
    def _lookup(self) -> tuple[int, Codes] | None:
        """The codes of whole numbers from the first one on, with `NEW` at both ends."""
        keys = self._keys(True).cast({"key": pl.Int64}, strict=False).drop_nulls()
        values = keys["key"].to_numpy()
        if not len(values) or np.abs(values.astype(float)).max() > WIDEST_LOOKUP:
            return None
        table = np.full(np.ptp(values) + 3, NEW)
        table[values - values.min() + 1] = keys["code"].to_numpy()
        return int(values.min()) - 1, table


def _key(text: pl.Series, numeric: bool) -> pl.Series:
    """Among numbers, 007 is 7 and 1.10 is 1.1 as well."""
    text = text.str.replace(_PADDING, "$1$2")
    return text.str.replace(r"^0+(\d)", "$1").str.replace(r"(\.\d+?)0+$", "$1") if numeric else text
