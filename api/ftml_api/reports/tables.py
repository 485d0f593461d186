"""The ranked table, and what there is to show."""

from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import BaseModel, ConfigDict

from ftml import metrics
from ftml.results.ranking import Table
from ftml.schemas import Resource
from ftml.service import curves, experiments, reports, results
from ftml.service.context import Service
from ftml.service.queries import Name
from ftml_api import heavy
from ftml_api.dependencies import ExperimentId, ServiceDep

router = APIRouter()


class ReportQuery(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    metric: Name | None = None


class TableQuery(ReportQuery):
    baseline: Name | None = None
    """Add the paired differences from the method with this label."""


class Metric(Resource):
    name: str
    title: str


class Contents(Resource):
    """What an experiment has to show so far."""

    points: list[str]
    """The sweep's points in order, as text."""
    curves: list[Metric]
    """The metrics that have curves, the main one first."""
    bounded: list[Metric]
    """Those of them that have a bound."""
    finals: list[Metric]
    """The metrics that have final values, the main one first."""


@router.get("/contents")
@heavy.route(heavy.READS)
def get_contents(service: ServiceDep, experiment_id: ExperimentId) -> Contents:
    """The sweep points and metrics that the table and the figures can show."""
    drawn = curves.curve_metrics(service, experiment_id)
    finals = results.metric_names(service, experiment_id)

    def titled(names: list[str]) -> list[Metric]:
        return [Metric(name=name, title=metrics.title(name)) for name in names]

    return Contents(
        points=list(map(metrics.point_text, layout_of(service, experiment_id).points)),
        curves=titled(metrics.ordered(drawn)),
        bounded=titled(metrics.bounded(drawn)),
        finals=titled(metrics.ordered(finals)),
    )


@router.get("/table")
@heavy.route(heavy.READS)
def get_table(
    service: ServiceDep, experiment_id: ExperimentId, query: Annotated[TableQuery, Query()]
) -> Table:
    """Final results as a ranked table of text. A method with a failed seed has no rank."""
    return reports.table(service, experiment_id, query.metric, query.baseline)


def layout_of(service: Service, experiment_id: str) -> experiments.Layout:
    with service.database.read() as connection:
        return experiments.layout(connection, experiment_id)
