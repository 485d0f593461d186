"""The table and the figures of a stored experiment."""

from typing import Any

from pydantic import BaseModel, ConfigDict

from ftml.results import views
from ftml.results.figure import Figure
from ftml.results.text_table import ResultTable
from ftml.service.context import Service
from ftml.service.queries import Name
from ftml.service.results import StoredResults


class Beside(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    other: Name | None = None
    """The id of an experiment to compare with."""


class TableQuery(Beside, views.TableView):
    pass


def table(
    service: Service,
    experiment_id: str,
    metric: str | None = None,
    baseline: str | None = None,
    other: str | None = None,
    **part: Any,
) -> ResultTable:
    """Its ranking, or its difference from the `other` experiment. `part` is of a `View`."""
    source = StoredResults(service, experiment_id)
    view = views.TableView.parse(metric=metric, baseline=baseline, **part)
    found = views.table(source, view, StoredResults(service, other) if other else None)
    models = source.model_runs()
    for row in found.rows:
        row.model_run = models.get((row.point, row.method))
    return found


def figure(
    service: Service, experiment_id: str, view: views.FigureView, other: str | None = None
) -> Figure:
    """One of its figures, with the methods of the `other` experiment if one is given."""
    source = StoredResults(service, experiment_id)
    return views.figure(source, view, StoredResults(service, other) if other else None)
