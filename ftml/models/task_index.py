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
from ftml.data.tables.column_types import refuse_nested
from ftml.errors import InputError

Codes = NDArray[np.int64]

UNNAMED = "\x1f"
"""The task of examples that have no task column. No table holds this name."""
NEW = -1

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
        codes, names = self._find(column), self.names
        if (new := codes == NEW).any():
            added, places = _distinct(column if new.all() else column.filter(new))
            codes, names = codes.copy(), names + added
            codes[new] = len(self.names) + places
        count = int(np.count_nonzero(np.bincount(codes)))
        return type(self)(self.column, names, int(codes[0]), count), codes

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
        if not (self.names and len(column)):
            return np.full(len(column), NEW)
        if len(column) <= conversion.FEW_CELLS:
            return self._find_each(column)
        if column.dtype in (pl.Int64, pl.Int32) and not column.has_nulls():
            values = column.to_numpy()
            least, greatest = int(values.min()), int(values.max())
            if least == greatest:
                return np.broadcast_to(self._find_each(column.head(1)), len(column))
            if greatest - least < 4 * len(column) and (known := self._integers) is not None:
                [inside] = ((least <= known) & (known <= greatest)).nonzero()
                table = np.full(greatest - least + 1, NEW)
                table[known[inside] - least] = inside
                return np.asarray(table.take(values - least if least else values))
        distinct = column.unique()
        return np.asarray(self._find_each(distinct)[conversion.positions(column, distinct)])

    def _find_each(self, column: pl.Series) -> Codes:
        texts, numeric = column.cast(pl.String).to_list(), column.dtype.is_numeric()
        codes = [self.places.get(text, NEW) for text in texts]
        if NEW in codes:
            keys = self._by_number if numeric else self._by_text
            codes = [
                keys.get(_key(text, numeric), NEW) if code == NEW and text else code
                for code, text in zip(codes, texts, strict=True)
            ]
        return np.array(codes, np.int64)

    @cached_property
    def _integers(self) -> Codes | None:
        """The names as numbers, if each is an integer that is written in the plain way."""
        texts = pl.Series(self.names, dtype=pl.String)
        numbers = texts.cast(pl.Int64, strict=False)
        plain = not numbers.has_nulls() and numbers.cast(pl.String).equals(texts)
        return numbers.to_numpy() if plain else None

    @cached_property
    def _by_number(self) -> dict[str, int]:
        return {_key(name, True): code for name, code in reversed(self.places.items()) if name}

    @cached_property
    def _by_text(self) -> dict[str, int]:
        return {_key(name, False): code for name, code in reversed(self.places.items()) if name}


def _distinct(column: pl.Series) -> tuple[list[str | None], Codes]:
    """The distinct cells as text, in the order in which they come, and each cell's place there."""
    if len(column) > conversion.FEW_CELLS:
        # A task's rows usually lie together, and then only the first of each need be looked up.
        lengths, heads = column.rle().struct.unnest()
        distinct = heads.unique(maintain_order=True)
        same = len(distinct) == len(heads)
        places = np.arange(len(heads)) if same else conversion.positions(heads, distinct)
        return distinct.cast(pl.String).to_list(), places.repeat(lengths.to_numpy())
    found: dict[str | None, int] = {}
    codes = [found.setdefault(text, len(found)) for text in column.cast(pl.String).to_list()]
    return list(found), np.array(codes, np.int64)


def _key(name: str, numeric: bool) -> str:
    """Among numbers, 007 is 7 and 1.10 is 1.1 as well."""
    found = _PADDED.fullmatch(name) or (_NUMBER.fullmatch(name) if numeric else None)
    return name if found is None else "".join(found.groups(""))
