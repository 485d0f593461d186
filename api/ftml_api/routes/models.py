"""Routes that use a run's model. Only the processes that compute them load Polars and the model."""

from pathlib import Path
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, ConfigDict, Field, ValidationError, WithJsonSchema

from ftml.data.datasets import ReadOptions
from ftml.errors import InputError
from ftml.models.messages import Explained, ModelSummary, PredictedRows, Predictions, Question
from ftml.service.context import Service
from ftml.specs.faults import refusal
from ftml_api import offload
from ftml_api.dependencies import ExperimentId, ServiceDep
from ftml_api.offload.answers import PIECE_BYTES, Spooled
from ftml_api.offload.kinds import RequestKind
from ftml_api.routes.results import RunId
from ftml_api.rules import UPLOAD, allow
from ftml_api.upload_form import BINARY, Folder, read_fields

router = APIRouter(prefix="/v1", tags=["models"])

PREDICTIONS = RequestKind("predictions", 2, "send fewer rows")
MAX_JSON_BYTES, SHOWN_ROWS = 10_000_000, 200

OneFile = Annotated[list[Path], Field(min_length=1, max_length=1), WithJsonSchema(BINARY)]


class Files(ReadOptions):
    model_config = ConfigDict(defer_build=False)

    rows: OneFile
    examples: OneFile | None = None
    """Rows with targets, to adapt to first."""
    level: Annotated[float, Field(gt=0, lt=1)] | None = None
    """Adds intervals with this probability, if the target is a number."""


def _body(media_type: str, form: type[BaseModel]) -> dict[str, Any]:
    content = {media_type: {"schema": form.model_json_schema()}}
    return {"requestBody": {"required": True, "content": content}}


@router.post(
    "/runs/{run_id}/predict",
    response_model=Predictions,
    openapi_extra=_body("application/json", Question),
)
@allow("read", body_bytes=MAX_JSON_BYTES)
async def predict(request: Request, run_id: RunId) -> Response:
    """Predictions from the run's model of a table, after adapting it to any examples."""
    return await offload.run(request, PREDICTIONS, _predict, run_id, await request.body())


def _predict(service: Service, run_id: int, body: bytes) -> Response:
    from ftml.service import models

    try:
        question = Question.model_validate_json(body)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        if len(place := first["loc"]) > 3:
            cause = "must be a number, text, true, false or null"
            raise InputError(".".join(str(step)[:80] for step in place[:3]), cause) from None
        raise refusal(error, {}) from None
    return _answer(models.predict(service, run_id, question).model_dump_json().encode())


def _answer(content: bytes, headers: dict[str, str] | None = None) -> Response:
    headers = headers or {"Content-Type": "application/json"}
    if len(content) > PIECE_BYTES:
        return Spooled(lambda file: file.write(content), headers)
    return Response(content, headers=headers)


@router.post(
    "/runs/{run_id}/predictions",
    response_model=PredictedRows,
    responses={200: {"content": {"text/csv": {}}}},
    openapi_extra=_body("multipart/form-data", Files),
)
@allow("read", body_bytes=UPLOAD)
async def predict_file(
    request: Request, run_id: RunId, folder: Folder, format: Literal["json", "csv"] = "json"
) -> Response:
    """A file's rows with predictions: the first 200 as JSON, or all as in `ftml predict`."""
    fields = await read_fields(request, folder)
    return await offload.run(request, offload.UPLOADS, _predict_file, run_id, format, fields)


def _predict_file(service: Service, run_id: int, format: str, fields: dict[str, Any]) -> Response:
    import polars as pl

    from ftml.models.predictions import Asked, for_spreadsheets, predicted
    from ftml.service import models

    model, notes = models.model(service, run_id), list[str]()
    form = Files.parse(fields)
    asked = Asked(form.level if model.has_intervals else None, model.has_probabilities, None)
    examples = form.examples[0] if form.examples else None
    table = predicted(model, form.rows[0], examples, form, asked, notes)
    if format == "csv":
        name = f'attachment; filename="run-{run_id}-predictions.csv"'
        headers = {"Content-Type": "text/csv; charset=utf-8", "Content-Disposition": name}
        return Spooled(for_spreadsheets(table).write_csv, headers)
    shown = table.head(SHOWN_ROWS).with_columns(pl.selectors.temporal().cast(pl.String))
    rows = list(map(list, shown.iter_rows()))
    found = PredictedRows(columns=table.columns, rows=rows, total=table.height, notes=notes)
    return _answer(found.model_dump_json().encode())


@router.get("/runs/{run_id}/explain")
@allow("read")
@offload.route(offload.READS)
def explain_model(
    service: ServiceDep,
    run_id: RunId,
    theme: Literal["light", "dark"] = "light",
    width: Annotated[int | None, Query(ge=120, le=2000)] = None,
) -> Explained:
    """The coefficients of the run's model of a table, in that table's names and units."""
    from ftml.service import models

    return models.explain(service, run_id, theme, width)


@router.get("/experiments/{experiment_id}/summary")
@allow("read")
@offload.route(offload.READS)
def summarise_experiment(
    service: ServiceDep, experiment_id: ExperimentId, point: Annotated[int, Query(ge=0)] = 0
) -> ModelSummary:
    """How well a new task is predicted, beside a plain guess, and which run's model to use."""
    from ftml.service import models

    return models.summary(service, experiment_id, point)
