"""Routes for data sets."""

import re
import shutil
import tempfile
import threading
from pathlib import Path, PurePosixPath
from typing import Annotated
from urllib.parse import quote

import fastapi
from fastapi import APIRouter, File, Query, Response, UploadFile
from pydantic import ConfigDict, Field

from ftml.data.datasets import ReadOptions
from ftml.schemas import Dataset, Page
from ftml.service import datasets
from ftml.service.queries import Name, PageQuery
from ftml_api.dependencies import ServiceDep

router = APIRouter(prefix="/v1/datasets", tags=["data sets"])

DatasetName = Annotated[Name, fastapi.Path()]

_reading = threading.Semaphore(2)


class Upload(ReadOptions):
    model_config = ConfigDict(defer_build=False)

    name: Name
    """What specs will call the data set."""
    file: Annotated[list[UploadFile], Field(min_length=1)]
    """Repeat the field to send several files."""


@router.post("", status_code=201)
def add_dataset(
    service: ServiceDep, upload: Annotated[Upload, File()], response: Response
) -> Dataset:
    """Read and store a data set. A name that exists gets a new version, and keeps the old ones."""
    options = ReadOptions.parse(
        upload.model_dump(include=set(ReadOptions.model_fields), exclude_defaults=True)
    )
    with _reading, tempfile.TemporaryDirectory(prefix="ftml-") as folder:
        paths = [_keep(part, Path(folder, str(index))) for index, part in enumerate(upload.file)]
        dataset = datasets.add(service, upload.name, paths, options)
    response.headers["Location"] = f"{router.prefix}/{quote(dataset.name, safe='')}"
    return dataset


def _keep(part: UploadFile, folder: Path) -> Path:
    """Write a part to `folder`, under a harmless form of its name that keeps the suffix."""
    name = PurePosixPath((part.filename or "").replace("\\", "/")).name
    name = re.sub(r"[^\w.() +-]", "_", name)[-60:].strip(". ") or "upload"
    folder.mkdir()
    with (folder / name).open("wb") as copy, part.file:
        shutil.copyfileobj(part.file, copy, 2**20)
    return folder / name


@router.get("")
def list_datasets(service: ServiceDep, query: Annotated[PageQuery, Query()]) -> Page[Dataset]:
    return datasets.page(service, query)


@router.get("/{name:path}")
def get_dataset(service: ServiceDep, name: DatasetName) -> Dataset:
    return datasets.get(service, name)


@router.delete("/{name:path}", status_code=204)
def delete_dataset(service: ServiceDep, name: DatasetName) -> None:
    """Remove every version. Refused while an experiment uses one."""
    datasets.delete(service, name)
