"""The tasks that a model knows, and which of them each row of a table belongs to."""

import itertools
import re
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ftml.data import conversion
from ftml.data.distinct import distinct
from ftml.data.tables.column_types import refuse_nested
from ftml.errors import InputError
from ftml.models.formula import NEW as NEW
from ftml.models.formula import RowTasks

Codes = NDArray[np.int64]

UNNAMED = "\x1f"
"""The task of examples that have no task column. No table holds this name."""

# What a whole number or a day gains when a file is read as fractions or as moments.
_PADDED = re.compile(r"(-?\d+)\.0+|(\d{4}-\d\d-\d\d)[ T]00:00:00(?:\.0+)?")
_NUMBER = re.compile(r"0*(\d+)(?:(\.\d*[1-9])0*)?")


@dataclass(frozen=True, eq=False)
class TaskIndex:
    """It gives each task a code, counting from 0, and never changes."""

    column: str | None
    names: list[str | None] = field(default_factory=list)
    """In the order of their codes."""
    latest: int = NEW
    """The first task of the last examples."""
    latest_count: int = 0
    """The number of tasks in the last examples."""
    integers: Codes | None = None
    """The names as numbers, if they came as such. It only saves parsing them."""

    @classmethod
    def of(cls, column: str | None, stored: dict[str, Any]) -> Self:
        names = pl.Series(stored["names"], dtype=pl.String).to_list()
        latest, count = int(stored["latest"]), int(stored["latest_count"])
        if len(set(names)) < len(names) or not NEW <= latest < len(names):
            raise ValueError("the tasks do not fit together")
        return cls(column, names, latest, count)

    def stored(self) -> dict[str, Any]:
        return {"names": self.names, "latest": self.latest, "latest_count": self.latest_count}

    @cached_property
    def places(self) -> dict[str | None, int]:
        """The code of each name."""
        return dict(zip(self.names, itertools.count()))

    @property
    def unnamed(self) -> bool:
        """Whether the last examples had no task column."""
        return self.latest != NEW and self.names[self.latest] == UNNAMED

    def cells(self, frame: pl.DataFrame) -> pl.Series | None:
        """The frame's task column, if it has one."""
        found = None if self.column is None else conversion.optional(frame, self.column)
        if found is not None:
            refuse_nested(found.name, found.dtype)
        return found

    def with_examples(self, frame: pl.DataFrame) -> tuple[Self, Codes]:
        """The index with these rows' tasks, and each row's code in it."""
        if not frame.height:
            return self.without_examples(), np.zeros(0, np.int64)
        if (column := self.cells(frame)) is None:
            code = self.places.get(UNNAMED, len(self.names))
            names = self.names + [UNNAMED] * (code == len(self.names))
            return type(self)(self.column, names, code, 1), np.full(frame.height, code)
        if not self.names:
            names, codes, integers = _named(column)
            return type(self)(self.column, names, 0, len(names), integers), codes
        codes, names = self._find(column).codes, self.names
        if (new := codes == NEW).any():
            added, places, _ = _named(column if new.all() else column.filter(new))
            codes, names = codes.copy(), names + added
            codes[new] = len(self.names) + places
        count = int(np.count_nonzero(np.bincount(codes)))
        return type(self)(self.column, names, int(codes[0]), count), codes

    def without_examples(self) -> Self:
        """Rows with no task column are then of a new task."""
        return replace(self, latest=NEW, latest_count=0)

    def codes(self, frame: pl.DataFrame) -> Codes:
        """Each row's task, or `NEW`."""
        return self.find(frame).codes

    def find(self, frame: pl.DataFrame) -> RowTasks:
        """The rows' tasks. Only one task can go without a name, on either side."""
        column = self.cells(frame)
        if column is None and self.latest_count > 1 and frame.height:
            cause = f"the examples are of {self.latest_count:,} tasks, so the rows need the column"
            raise InputError("", f"{cause} {self.column!r} too")
        if column is not None and not self.unnamed:
            return self._find(column)
        if column is not None and (count := column.n_unique()) > 1:
            cause = f"the rows are of {count:,} tasks, so the examples need the column"
            raise InputError("", f"{cause} {self.column!r} too")
        return RowTasks.all_of(self.latest, frame.height)

    def _find(self, column: pl.Series) -> RowTasks:
        """Two files may have been read differently: 7 in one, and "7" or 7.0 in the other."""
        if not (self.names and len(column)):
            return RowTasks.all_of(NEW, len(column))
        if len(column) <= conversion.FEW_CELLS:
            return RowTasks(self._find_each(column))
        whole = column.dtype in (pl.Int64, pl.Int32) and not column.has_nulls()
        if whole and (by_key := self._by_integer) is not None:
            return RowTasks(column.to_numpy(), *by_key)
        found, places = _factorised(column)
        return RowTasks(places, np.r_[NEW, self._find_each(found), NEW], -1)

    def _find_each(self, column: pl.Series) -> Codes:
        texts, numeric = _texts(column), column.dtype.is_numeric()
        codes = [self.places.get(text, NEW) for text in texts]
        if NEW in codes:
            keys = self._by_number if numeric else self._by_text
            codes = [
                keys.get(_key(text, numeric), NEW) if code == NEW and text else code
                for code, text in zip(codes, texts, strict=True)
            ]
        return np.array(codes, np.int64)

    @cached_property
    def _by_integer(self) -> tuple[Codes, int] | None:
        """A table of codes and its first key, if the names are integers that lie close together."""
        if (numbers := self.integers) is None:
            texts = pl.Series(self.names, dtype=pl.String)
            parsed = texts.cast(pl.Int64, strict=False)
            if parsed.has_nulls() or not parsed.cast(pl.String).equals(texts):
                return None
            numbers = parsed.to_numpy()
        first, last = int(numbers.min()) - 1, int(numbers.max()) + 1
        if last - first > 16 * len(numbers) + 2**12 or max(-first, last) >= 2**63:
            return None
        table = np.full(last - first + 1, NEW)
        table[numbers - np.int64(first)] = np.arange(len(numbers))
        return table, first

    @cached_property
    def _by_number(self) -> dict[str, int]:
        return {_key(name, True): code for name, code in reversed(self.places.items()) if name}

    @cached_property
    def _by_text(self) -> dict[str, int]:
        return {_key(name, False): code for name, code in reversed(self.places.items()) if name}


def _named(column: pl.Series) -> tuple[list[str | None], Codes, Codes | None]:
    """The distinct cells as text, each cell's place there, and the same as integers if known."""
    if len(column) <= conversion.FEW_CELLS:
        seen: dict[str | None, int] = {}
        codes = [seen.setdefault(text, len(seen)) for text in _texts(column)]
        return list(seen), np.array(codes, np.int64), None
    found, places = _factorised(column)
    whole = found.dtype == pl.Int64 and not found.has_nulls()
    return _texts(found), places, found.to_numpy() if whole else None


def _factorised(column: pl.Series) -> tuple[pl.Series, Codes]:
    """The distinct cells, in the order in which they come, and each cell's place among them."""
    # A task's rows usually lie together, and then only the first of each need be looked up.
    lengths, heads = column.rle().struct.unnest()
    found, places = distinct(heads)
    return found, places.repeat(lengths.to_numpy())


def _texts(column: pl.Series) -> list[str | None]:
    return (column if type(column.dtype) is pl.String else column.cast(pl.String)).to_list()


def _key(name: str, numeric: bool) -> str:
    """Among numbers, 007 is 7 and 1.10 is 1.1 as well."""
    found = _PADDED.fullmatch(name) or (_NUMBER.fullmatch(name) if numeric else None)
    return name if found is None else "".join(found.groups(""))
