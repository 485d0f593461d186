"""Routes that write a spec for the caller to read, change and submit. They store nothing."""

from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic import BaseModel, ConfigDict

from ftml.errors import InputError
from ftml.schemas import Dataset, Resource
from ftml.service import datasets, experiments
from ftml.service.queries import Name
from ftml.specs import written
from ftml.specs.editing import with_value
from ftml.specs.text import as_text, parse_spec_text
from ftml_api import offload
from ftml_api.dependencies import ExperimentId, ServiceDep
from ftml_api.rules import allow

router = APIRouter(prefix="/v1", tags=["drafts"])

_MINIWIKI = {
    "loss": "logistic",
    "methods": ["auto", "fal", "single_task"],
    "seeds": 8,
    "evaluate": {},
}


class Wish(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    dataset: Name
    hash: Name | None = None
    """A version other than the latest."""
    task: Name | None = None
    """This column and the target are required for a table."""
    target: Name | None = None
    order: Name | None = None
    loss: Name | None = None
    """Default: the one that suits the target's values."""
    drop: list[str] | None = None
    """Columns to leave out, beside those that cannot be features."""


class Use(Resource):
    """Whether a column is a feature."""

    name: str
    used: bool
    usable: bool
    reason: str | None
    """Why it is not used, or why it may mislead."""


class SpecDraft(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    text: str
    """YAML that runs as it is."""
    loss: str | None = None
    columns: list[Use] = []
    cautions: list[str] = []


@router.post("/drafts")
@allow("read")
@offload.route(offload.SUBMISSIONS)
def draft_first_spec(service: ServiceDep, wish: Wish) -> SpecDraft:
    """A first spec that suits a data set."""
    dataset = datasets.get(service, wish.dataset, wish.hash)
    path, about = service.store.dataset(dataset.hash), {}
    spec: dict[str, Any]
    if dataset.info.format == "images":
        from ftml.fewshot import starter

        spec = starter.first_spec(path, dataset.name)
    elif dataset.info.format == "miniwiki":
        spec = {"kind": "regret", "data": {"dataset": dataset.name, "scale": "none"}} | _MINIWIKI
    elif wish.task is None or wish.target is None:
        raise InputError("target" if wish.task else "task", "is required for a table")
    else:
        from ftml.data.tasks.grouping import release_large_table
        from ftml.models import first_settings

        try:
            found = first_settings.first_spec(
                path, dataset.name, wish.task, wish.target, wish.order, wish.drop, wish.loss
            )
        finally:
            release_large_table()
        spec, about = found.spec, found.model_dump(exclude={"spec"}) | {"loss": found.spec["loss"]}
    return SpecDraft(text=as_text(_named(spec, dataset, wish.target)), **about)


def _named(spec: dict[str, Any], dataset: Dataset, target: str | None) -> dict[str, Any]:
    pin = {"hash": dataset.hash} if dataset.hash != dataset.versions[0].hash else {}
    name = f"{target} from {dataset.name}" if target else dataset.name
    return {"name": None} | spec | {"name": name[:200], "data": spec["data"] | pin}


@router.get("/experiments/{experiment_id}/draft")
@allow("read")
@offload.route(offload.READS)
def draft_copy(
    service: ServiceDep,
    experiment_id: ExperimentId,
    hash: Annotated[Name | None, Query(description="The data's version. Default: latest.")] = None,
) -> SpecDraft:
    """The spec as it was written, under a new name."""
    experiment = experiments.get(service, experiment_id)
    text = written.offered(experiment.written_spec, experiment.spec)
    if experiment.name:
        text = with_value(text, "name", f"{experiment.name.removesuffix(' (copy)')[:193]} (copy)")
    if name := experiment.spec["data"].get("dataset"):
        dataset = datasets.get(service, name, hash)
        if dataset.hash != (parse_spec_text(text)["data"].get("hash") or dataset.versions[0].hash):
            text = with_value(text, "data.hash", dataset.hash)
    return SpecDraft(text=text)
