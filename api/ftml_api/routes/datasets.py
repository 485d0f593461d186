"""Routes for data sets."""

from typing import Annotated, Any
from urllib.parse import quote

import fastapi
from fastapi import APIRouter, Query, Request, Response

from ftml.data.datasets import ReadOptions
from ftml.schemas import Dataset, Page, Person
from ftml.service import datasets
from ftml.service.context import Service
from ftml.service.queries import Name, PageQuery
from ftml_api import offload
from ftml_api.dependencies import ServiceDep
from ftml_api.rules import UPLOAD, Caller, allow
from ftml_api.upload_form import Folder, Upload, read_fields

router = APIRouter(prefix="/v1/datasets", tags=["data sets"])

DatasetName = Annotated[Name, fastapi.Path()]

_FORM = {"multipart/form-data": {"schema": Upload.model_json_schema()}}


@router.post(
    "", status_code=201, openapi_extra={"requestBody": {"required": True, "content": _FORM}}
)
@allow("write", body_bytes=UPLOAD)
async def add_dataset(
    request: Request, response: Response, caller: Caller, folder: Folder
) -> Dataset:
    """Read and store a data set. A name that exists gets a new version, and keeps the old ones."""
    fields = await read_fields(request, folder)
    dataset = await offload.run(request, offload.UPLOADS, _add, caller, fields)
    response.headers["Location"] = f"{router.prefix}/{quote(dataset.name, safe='')}"
    return dataset


def _add(service: Service, caller: Person, fields: dict[str, Any]) -> Dataset:
    upload = Upload.parse(fields)
    options = ReadOptions.parse(upload.model_dump(exclude={"name", "file"}))
    return datasets.add(service, upload.name, upload.file, options, caller)


@router.get("")
@allow("read")
def list_datasets(service: ServiceDep, query: Annotated[PageQuery, Query()]) -> Page[Dataset]:
    return datasets.page(service, query)


@router.get("/{name:path}")
@allow("read")
def get_dataset(
    service: ServiceDep, name: DatasetName, hash: Annotated[Name | None, Query()] = None
) -> Dataset:
    """The latest version, or the one with this `hash`."""
    return datasets.get(service, name, hash)


@router.delete("/{name:path}", status_code=204)
@allow("write")
def delete_dataset(service: ServiceDep, name: DatasetName, caller: Caller) -> None:
    """Remove every version. Refused while an experiment uses one."""
    datasets.delete(service, name, caller)
