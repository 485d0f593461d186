"""The route for reading an experiment's trials."""

from typing import Annotated

from fastapi import APIRouter, Query

from ftml.schemas import Page, Trial
from ftml.service import trials
from ftml.service.trials import TrialQuery
from ftml_api import offload
from ftml_api.dependencies import ExperimentId, ServiceDep
from ftml_api.rules import allow

router = APIRouter(prefix="/v1", tags=["results"])


@router.get("/experiments/{experiment_id}/trials")
@allow("read")
@offload.route(offload.READS)
def list_trials(
    service: ServiceDep, experiment_id: ExperimentId, query: Annotated[TrialQuery, Query()]
) -> Page[Trial]:
    """The trials that have begun, with their settings and validation scores."""
    return trials.page(service, experiment_id, query)
