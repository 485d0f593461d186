"""The client's calls that read results, tables, figures and models."""

import json
from typing import IO, TYPE_CHECKING, Any, Literal, overload

from ftml.client.connection import Connection, Filter, Which, segment
from ftml.results.figure import Figure, NothingToDraw
from ftml.results.text_table import ResultTable
from ftml.schemas import (
    Curve,
    Page,
    Results,
    Run,
)

if TYPE_CHECKING:
    import polars as pl

    from ftml.results.comparison import Comparison

Content = Literal["results", "curves", "runs"]


class ResultCalls(Connection):
    def results(self, id: Which, metric: str | None = None, method: str | None = None) -> Results:
        return self._results(f"{self._path(id)}/results", metric=metric, method=method)

    @overload
    def compare(self, id: Which, baseline: str, metric: str | None = None) -> Results: ...

    @overload
    def compare(
        self, id: Which, baseline: str | None = None, metric: str | None = None, *, other: Which
    ) -> "Comparison": ...

    def compare(
        self,
        id: Which,
        baseline: str | None = None,
        metric: str | None = None,
        *,
        other: Which | None = None,
    ) -> "Results | Comparison":
        """Each method minus the one labelled `baseline`, or minus its namesake in `other`."""
        path = f"{self._path(id)}/compare"
        if other is None:
            return self._results(path, baseline=baseline, metric=metric)
        from ftml.results.comparison import Comparison

        answer = self._get(f"{path}/{segment(self._id(other))}", baseline=baseline, metric=metric)
        return Comparison.model_validate_json(answer)

    def curves(
        self,
        id: Which,
        metric: str | None = None,
        method: str | None = None,
        seed: int | None = None,
        max_points: int | None = None,
    ) -> list[Curve]:
        query = {"metric": metric, "method": method, "seed": seed, "max_points": max_points}
        return self._items(Page[Curve], f"{self._path(id)}/curves", **query)

    def runs(self, id: Which | None = None, **filters: str | float) -> list[Run]:
        """One experiment's runs, or all. `filters` are the parameters of `GET /v1/runs`."""
        id = None if id is None else self._id(id)
        return self._items(Page[Run], "/v1/runs", **{"experiment": id, "limit": 5000} | filters)

    def model(self, run_id: int) -> bytes:
        """The run's model file."""
        return self._get(f"/v1/runs/{run_id:d}/model")

    def table(
        self, id: Which, metric: str | None = None, baseline: str | None = None, **filters: Filter
    ) -> ResultTable:
        """The ranked table of final results. `filters` are `method`, `point` and `other`."""
        answer = self._get(f"{self._path(id)}/table", metric=metric, baseline=baseline, **filters)
        return ResultTable.model_validate_json(answer)

    def export(self, id: Which, content: str, format: str, **filters: Filter) -> bytes:
        """The bytes of a file.

        `results`, `curves` and `runs` are `csv` or `parquet`, the `table` is `md` or `tex`, and
        the `spec` is `json` as it is stored or `yaml` as it was written.
        """
        return self._get(f"{self._path(id)}/export", content=content, format=format, **filters)

    def export_to(
        self, file: IO[bytes], id: Which, content: str, format: str, **filters: Filter
    ) -> None:
        """Write what `export` gives into an open file, without holding it in memory."""
        query = self._query(filters | {"content": content, "format": format})
        self._download(file, f"{self._path(id)}/export", query)

    def frame(self, id: Which, content: Content = "results", **filters: Filter) -> "pl.DataFrame":
        """A Polars data frame. `filters` are the parameters of `GET .../export`."""
        import polars as pl

        return pl.read_parquet(self.export(id, content, "parquet", **filters))

    def figure(self, id: Which, kind: str | None = None, **options: Filter) -> Figure:
        """`curves`, `final`, `bounds` or `trials`. `options` are those of `GET .../figure`."""
        answer = self._get(f"{self._path(id)}/figure", kind=kind, **options)
        if not answer:
            raise NothingToDraw(f"no {kind}" if kind in ("bounds", "trials") else "nothing")
        return Figure(json.loads(answer))

    def _results(self, path: str, **query: Any) -> Results:
        first, *rest = self._pages(Results, path, **query)
        items = [item for page in (first, *rest) for item in page.items]
        return Results(items=items, tallies=first.tallies)
