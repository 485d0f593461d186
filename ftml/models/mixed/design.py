"""From a row to the functions whose weights all tasks share, and those that each task varies."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from ftml.models.mixed.drift import DriftProcess
from ftml.models.mixed.observations import Array, ColumnRoles, runs
from ftml.models.mixed.splines import Spline, Surface
from ftml.models.mixed.terms import NUMBER, Terms


class Block(NamedTuple):
    """Functions whose weights have one variance."""

    kind: str
    column: int
    places: slice


@dataclass(frozen=True, eq=False)
class Design:
    """The functions of a row: linear terms, those times the time, curves, and a surface."""

    columns: ColumnRoles
    terms: Terms
    varying: Array
    """The terms whose weights vary by task. The intercept is the first."""
    timed: Array
    """The terms whose effect may grow with time."""
    curves: tuple[Spline, ...] = ()
    surface: Surface | None = None
    process: DriftProcess | None = None

    @cached_property
    def blocks(self) -> list[Block]:
        """The functions in their order, by the variance that their weights share."""

        def by_column(kind: str, columns: Array) -> list[tuple[str, int, int]]:
            return [(kind, int(columns[i]), int(n)) for i, n in zip(*runs(columns), strict=True)]

        parts = [("intercept", -1, 1), *by_column("linear", self.terms.column[1:])]
        parts = [("group" if c in self.columns.groups else kind, c, n) for kind, c, n in parts]
        parts += by_column("timed", self.terms.column[self.timed])
        parts += [(curve.shape, curve.column, curve.width) for curve in self.curves]
        parts += [("surface", -1, self.surface.width)] if self.surface else []
        edges = pairwise(accumulate((n for *_, n in parts), initial=0))
        return [Block(kind, c, slice(*e)) for (kind, c, _), e in zip(parts, edges, strict=True)]

    @cached_property
    def sizes(self) -> Array:
        """The number of functions in each block."""
        return np.array([block.places.stop - block.places.start for block in self.blocks])

    @cached_property
    def width(self) -> int:
        """The number of shared weights."""
        return int(self.blocks[-1].places.stop)

    def __call__(self, x: Array, spare: int = 0) -> Array:
        """[rows, width + spare]. The spare columns are left for targets, and are 0."""
        x, result = self.terms.read(x), np.empty((len(x), self.width + spare))
        linear, at = self.terms(x), 0
        parts = (
            [linear, linear[:, self.timed] * linear[:, self.time]] if len(self.timed) else [linear]
        )
        parts += [curve(x[:, curve.column]) for curve in self.curves]
        for part in (
            [*parts, self.surface(linear[:, self.surface.terms])] if self.surface else parts
        ):
            result[:, at : (at := at + part.shape[1])] = part
        result[:, at:] = 0
        return result

    @cached_property
    def time(self) -> Array:
        """The term of the order column, if there is one."""
        own = (self.terms.column == self.columns.order) & (self.terms.level == NUMBER)
        return np.flatnonzero(own)

    def keeping(self, kept: Array) -> "Design":
        """With only these blocks, which must include all the linear ones."""
        named = {block[:2] for block, keep in zip(self.blocks, kept, strict=True) if keep}
        timed = [("timed", int(c)) in named for c in self.terms.column[self.timed]]
        return replace(
            self,
            timed=self.timed[np.array(timed, bool)],
            curves=tuple(c for c in self.curves if (c.shape, c.column) in named),
            surface=self.surface if ("surface", -1) in named else None,
        )
