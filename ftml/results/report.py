"""What `ftml.run` returns: results in memory, with a server's tables, figures and comparisons."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from ftml import metrics
from ftml.errors import InputError
from ftml.results import saved, verification, views
from ftml.results.atomic import drafted
from ftml.results.figure import Figure
from ftml.results.in_memory import InMemory, Runs
from ftml.results.text_table import ResultTable
from ftml.runtime.computing import compute
from ftml.schemas import Curve, Results
from ftml.specs import written

if TYPE_CHECKING:
    import polars as pl


class Report(InMemory):
    """The results of an experiment, as `ftml.run` returns them. It prints as the ranked table.

    Attributes:
        spec: The spec that was run, with every default filled in.
        methods: The labels of its methods.
        points: The settings at each point of its sweep.
        header: When and by what it was computed. `header.machines` has the versions and hardware.

    Example:
        >>> import ftml
        >>> data = {"synthetic": {"tasks": 12, "features": 4}, "samples_per_task": 4}
        >>> spec = {"kind": "regret", "data": data, "methods": ["single_task", "fal"], "seeds": 3}
        >>> report = ftml.run(spec)
        >>> report.frame(metric="task_averaged_regret")["method"].to_list()
        ['single_task', 'fal']
        >>> report.runs("fal").succeeded
        [0, 1, 2]
        >>> {item.n for item in report.results().items}
        {3}
        >>> report.table().save("ranking.tex")
        >>> report.compare("single_task").headers[-1]
        'Verdict'
        >>> [(curve.method, len(curve.mean)) for curve in report.curves("regret")]
        [('single_task', 12), ('fal', 12)]
        >>> report.plot("curves", metric="regret").spec["description"]
        'Regret...'
        >>> report.save("report.zip")
        >>> ftml.Report.load("report.zip").verify().agrees
        True
    """

    @classmethod
    def of(cls, results: InMemory) -> Self:
        return cls(results.spec, results.groups, results.header, results.folder)

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        """Open a bundle that `save` or a server wrote. Nothing in it is run.

        Args:
            path: The zip file.

        Raises:
            InputError: The bundle is damaged, or needs a plug-in that is not installed.
        """
        return cls.of(saved.load(Path(path)))

    def runs(self, method: str, point: Mapping[str, Any] | None = None) -> Runs:
        """Give a method's outcomes and curves, seed by seed.

        Args:
            method: The method's label.
            point: With a sweep, the settings of one point, such as `{"data.samples_per_task": 4}`.

        Raises:
            InputError: The spec has no such method or point.
        """
        for group in self.groups:
            if group.method == method and group.point == (point or {}):
                return group
        raise InputError("method", f"the spec has no method {method!r} at the point {point or {}}")

    def results(self) -> Results:
        """Give the mean over seeds of every final metric, with its 95% interval."""
        return self.finals().results()

    def curves(self, metric: str | None = None) -> list[Curve]:
        """Give the mean curve of each method at each sweep point, with its 95% band.

        Args:
            metric: The metric to follow. Default: the main one.
        """
        return list(self.mean_curves(metrics.choose(self.curve_metrics(), metric), None, None))

    def frame(self, **options: Any) -> "pl.DataFrame":
        """Give the final results as a Polars frame, with a row for each method, point and metric.

        Args:
            **options: `metric`, `method` and `point` keep only those rows. With `baseline`, the
                label of a method, the rows are paired differences from that method.
        """
        from ftml.results.export import results_frame

        return results_frame(views.results(self, views.TableView.parse(**options)).items)

    def table(self, metric: str | None = None, **options: Any) -> ResultTable:
        """Rank the methods in a table, which can be printed or saved as Markdown or LaTeX.

        Args:
            metric: The metric to rank by. Default: the main one.
            **options: `method` and `point` keep only those rows. `baseline`, the label of a
                method, adds the paired differences from that method.
        """
        return views.table(self, views.TableView.parse(metric=metric, **options))

    def compare(self, other: "Report | str | None" = None, **options: Any) -> ResultTable:
        """Tabulate differences, each with a verdict on whether it is clear at the 95% level.

        Args:
            other: The label of the method to subtract from the others, by default the first. Or
                another report, whose methods are subtracted from those with the same labels here.
            **options: Those of `table`.
        """
        if isinstance(other, Report):
            return views.table(self, views.TableView.parse(**options), other)
        return self.table(**{"baseline": other or self.methods[0]} | options)

    def plot(
        self, kind: str | None = None, other: "Report | None" = None, **options: Any
    ) -> Figure:
        """Draw a figure, which shows itself in a notebook and can be saved as PNG, SVG or PDF.

        Args:
            kind: `"curves"`, `"final"`, `"bounds"` or `"trials"`. Default: `"final"` if there is a
                sweep, and else `"curves"`.
            other: A report whose methods are drawn as well.
            **options: Those of `ftml plot`: `metric`, `method`, `point`, `against`, `scale`,
                `theme`, `title`, `width` and `height`.
        """
        return views.figure(self, views.FigureView.parse(kind=kind, **options), other)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the spec, data, results and models as a bundle, for `load` or `ftml import`.

        Args:
            path: The zip file to write.
        """
        with drafted(path) as file:
            saved.save(self, file)

    def verify(
        self, tolerance: float = verification.TOLERANCE, device: str | None = None
    ) -> verification.Verification:
        """Run the spec again, and report how its numbers differ from these.

        Args:
            tolerance: The largest relative difference that still counts as agreement.
            device: The device to run on, in place of the spec's.
        """
        again = compute(self.spec, self.folder, self.header.data, None, device)
        return verification.verify(self, again, tolerance)

    @property
    def written_spec(self) -> str:
        """The spec as YAML, without the defaults that `spec` has filled in."""
        return written.offered(self.header.written_spec, self.document)

    def __repr__(self) -> str:
        return repr(self.table())

    def _repr_markdown_(self) -> str:
        return self.table().markdown()
