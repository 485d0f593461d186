"""The ranked table, and what there is to show."""

from typing import Annotated

from fastapi import APIRouter, Query

from ftml import metrics
from ftml.results.charts import themes
from ftml.results.ranking import split_of
from ftml.results.text_table import ResultTable
from ftml.schemas import Resource
from ftml.service import reports
from ftml.service.reports import TableQuery
from ftml.service.results import StoredResults
from ftml_api import offload
from ftml_api.dependencies import ExperimentId, ServiceDep
from ftml_api.rules import allow

router = APIRouter()


class Metric(Resource):
    name: str
    title: str


class Look(Resource):
    """How every figure of the experiment draws a method."""

    label: str
    colour: str
    dark_colour: str
    shape: str


class Contents(Resource):
    """What an experiment has to show so far."""

    points: list[str]
    """The sweep's points in order, as text."""
    methods: list[Look]
    curves: list[Metric]
    """The metrics that have curves, the main one first."""
    bounded: list[Metric]
    """Those of them that have a bound."""
    finals: list[Metric]
    """The metrics that have final values, the main one first."""


@router.get("/contents")
@allow("read")
@offload.route(offload.READS)
def get_contents(service: ServiceDep, experiment_id: ExperimentId) -> Contents:
    """The sweep points, methods and metrics that the table and the figures can show."""
    source = StoredResults(service, experiment_id)
    drawn = source.curve_metrics()
    split = split_of(metrics.split_at(source.document, point) for point in source.points)
    per_task = drawn if source.document["kind"] == "regret" else ()
    light, dark = themes.THEMES["light"], themes.THEMES["dark"]
    return Contents(
        points=list(map(metrics.point_text, source.points)),
        methods=[
            Look(label=m, colour=light.colour(i), dark_colour=dark.colour(i), shape=themes.shape(i))
            for i, m in enumerate(source.methods)
        ],
        curves=[Metric(name=name, title=metrics.title(name)) for name in metrics.ordered(drawn)],
        bounded=[Metric(name=name, title=metrics.title(name)) for name in metrics.bounded(drawn)],
        finals=[
            Metric(name=name, title=metrics.final_title(name, split, per_task))
            for name in metrics.ordered(source.final_metrics())
        ],
    )


@router.get("/table")
@allow("read")
@offload.route(offload.READS)
def get_table(
    service: ServiceDep, experiment_id: ExperimentId, query: Annotated[TableQuery, Query()]
) -> ResultTable:
    """Final results as a ranked table of text, or their differences from the `other` experiment."""
    return reports.table(service, experiment_id, **dict(query))
