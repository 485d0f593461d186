"""The table of a stored experiment."""

from typing import Any

from ftml.results import views
from ftml.results.text_table import ResultTable
from ftml.service.context import Service
from ftml.service.results import Stored


def table(
    service: Service,
    experiment_id: str,
    metric: str | None = None,
    baseline: str | None = None,
    other: str | None = None,
    **part: Any,
) -> ResultTable:
    """Its ranking, or its difference from the `other` experiment. `part` is of a `View`."""
    source = Stored(service, experiment_id)
    view = views.TableView.parse(metric=metric, baseline=baseline, **part)
    found = views.table(source, view, Stored(service, other) if other else None)
    models = source.model_runs()
    for row in found.rows:
        row.model_run = models.get((row.point, row.method))
    return found
