"""The client's calls that read results, tables, figures and models."""

import json
from typing import IO, TYPE_CHECKING, Any, Literal, overload

from ftml.client.connection import Connection, Filter, Which, segment
from ftml.results.figure import Figure, Format, NothingToDraw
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
        """Give the mean over seeds of each final metric, with its 95% interval.

        Args:
            id: The experiment, its id or its name.
            metric: Only this metric. Default: all.
            method: Only the method with this label.

        Example:
            >>> import ftml
            >>> (item,) = ftml.Client().results("demo", "task_averaged_regret", "fal").items
            >>> item.n, item.ci_low < item.mean < item.ci_high
            (8, True)
        """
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
        """Give each method's difference from a baseline, or from another experiment.

        Differences are paired by seed wherever a seed means the same tasks on both sides.

        Args:
            id: The experiment, its id or its name.
            baseline: The label of the method to subtract. With `other`, it is a method of that
                experiment, and by default each method faces the one with the same label.
            metric: Only this metric. Default: all.
            other: An experiment to compare with.

        Example:
            >>> import ftml
            >>> found = ftml.Client().compare("demo", "single_task", "task_averaged_regret")
            >>> next(item.ci_high for item in found.items if item.method == "fal") < 0
            True
        """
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
        """Give the mean curves with their 95% bands. They can be read while the runs go on.

        Args:
            id: The experiment, its id or its name.
            metric: Only this metric. Default: all.
            method: Only the method with this label.
            seed: This seed's own curves, in place of the means.
            max_points: Thin each curve to this many evenly spaced points.

        Example:
            >>> import ftml
            >>> (curve,) = ftml.Client().curves("demo", "regret", "fal", max_points=2)
            >>> curve.x
            [1, 500]
        """
        query = {"metric": metric, "method": method, "seed": seed, "max_points": max_points}
        return self._items(Page[Curve], f"{self._path(id)}/curves", **query)

    def runs(self, id: Which | None = None, **filters: str | float) -> list[Run]:
        """List runs, each of which is one method with one seed, with their final metrics.

        Args:
            id: The experiment, its id or its name. Default: all experiments.
            **filters: `method`, `state` and `seed`; `metric` with `min` and `max`; and `sort`,
                which is `id`, `method`, `state` or a metric, with a leading `-` to reverse it.

        Example:
            >>> import ftml
            >>> [run.seed for run in ftml.Client().runs("demo", method="fal")]
            [0, 1, 2, 3, 4, 5, 6, 7]
        """
        id = None if id is None else self._id(id)
        return self._items(Page[Run], "/v1/runs", **{"experiment": id, "limit": 5000} | filters)

    def model(self, run_id: int) -> bytes:
        """Download a run's model file, which `ftml.load` opens.

        Args:
            run_id: The `id` of one of `runs`.

        Example:
            >>> import ftml
            >>> client = ftml.Client()
            >>> (run,) = client.runs("demo", method="fal", seed=0)
            >>> with open("fal.ftml", "wb") as file:
            ...     size = file.write(client.model(run.id))
            >>> model = ftml.load("fal.ftml")
        """
        return self._get(f"/v1/runs/{run_id:d}/model")

    def table(
        self, id: Which, metric: str | None = None, baseline: str | None = None, **filters: Filter
    ) -> ResultTable:
        """Rank the methods in a table, which can be printed or saved as Markdown or LaTeX.

        Args:
            id: The experiment, its id or its name.
            metric: The metric to rank by. Default: the main one.
            baseline: Add the paired differences from the method with this label.
            **filters: `method` and `point` keep only those rows, and `other` compares with another
                experiment.

        Example:
            >>> import ftml
            >>> table = ftml.Client().table("demo", baseline="single_task")
            >>> table.rows[-1].method
            'single_task'
            >>> table.save("ranking.tex")
        """
        answer = self._get(f"{self._path(id)}/table", metric=metric, baseline=baseline, **filters)
        return ResultTable.model_validate_json(answer)

    def export(self, id: Which, content: str, format: str, **filters: Filter) -> bytes:
        """Give results, curves, runs, the table or the spec as the bytes of a file.

        Args:
            id: The experiment, its id or its name.
            content: `"results"`, `"curves"`, `"runs"`, `"table"` or `"spec"`.
            format: `"csv"` or `"parquet"` for the first three, and `"md"` or `"tex"` for the table.
                For the spec, `"yaml"` is the text that was submitted and `"json"` has every default
                filled in.
            **filters: Those of `metric`, `method`, `point`, `baseline`, `other` and `max_points`
                that apply to the content.

        Example:
            >>> import ftml
            >>> ftml.Client().export("demo", "results", "csv").splitlines()[0]
            b'"method","metric","n","failed","mean","ci_low","ci_high"'
        """
        return self._get(f"{self._path(id)}/export", content=content, format=format, **filters)

    def export_to(
        self, file: IO[bytes], id: Which, content: str, format: str, **filters: Filter
    ) -> None:
        """Write what `export` gives into a file, without holding it in memory.

        Args:
            file: A file that is open for writing bytes.
            id: The experiment, its id or its name.
            content: As for `export`.
            format: As for `export`.
            **filters: As for `export`.

        Example:
            >>> import ftml
            >>> with open("runs.csv", "wb") as file:
            ...     ftml.Client().export_to(file, "demo", "runs", "csv", method="fal")
        """
        query = self._query(filters | {"content": content, "format": format})
        self._download(file, f"{self._path(id)}/export", query)

    def frame(self, id: Which, content: Content = "results", **filters: Filter) -> "pl.DataFrame":
        """Give final results, mean curves or runs as a Polars data frame.

        Args:
            id: The experiment, its id or its name.
            content: `"results"`, `"curves"` or `"runs"`.
            **filters: As for `export`.

        Example:
            >>> import ftml
            >>> ftml.Client().frame("demo", "curves", metric="regret", method="fal").height
            500
        """
        import polars as pl

        return pl.read_parquet(self.export(id, content, "parquet", **filters))

    def figure(self, id: Which, kind: str | None = None, **options: Filter) -> Figure:
        """Give a figure, which shows itself in a notebook and can be changed or saved.

        Args:
            id: The experiment, its id or its name.
            kind: `"curves"`, `"final"`, `"bounds"` or `"trials"`. Default: `"final"` if there is a
                sweep, and else `"curves"`.
            **options: Those of `ftml plot`: `metric`, `method`, `point`, `against`, `other`,
                `scale`, `theme`, `title`, `width` and `height`.

        Example:
            >>> import ftml
            >>> figure = ftml.Client().figure("demo", "curves", title="Regret falls")
            >>> figure.spec["title"]["text"]
            'Regret falls'
        """
        answer = self._get(f"{self._path(id)}/figure", kind=kind, **options)
        if not answer:
            raise NothingToDraw(f"no {kind}" if kind in ("bounds", "trials") else "nothing")
        return Figure(json.loads(answer))

    def figure_file(
        self, id: Which, format: Format, kind: str | None = None, **options: Filter
    ) -> bytes:
        """Have the server draw a figure, and give the bytes of its file.

        Args:
            id: The experiment, its id or its name.
            format: `"png"`, `"svg"` or `"pdf"`.
            kind: As for `figure`.
            **options: As for `figure`.

        Example:
            >>> import ftml
            >>> ftml.Client().figure_file("demo", "svg", "final")[:4]
            b'<svg'
        """
        return self._get(f"{self._path(id)}/figure", format=format, kind=kind, **options)

    def _results(self, path: str, **query: Any) -> Results:
        first, *rest = self._pages(Results, path, **query)
        items = [item for page in (first, *rest) for item in page.items]
        return Results(items=items, tallies=first.tallies)
