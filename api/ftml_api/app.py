"""The FastAPI application."""

import json
from typing import Any

from fastapi import Depends, FastAPI
from fastapi.openapi.utils import get_openapi
from pydantic import TypeAdapter

from ftml import plugins
from ftml.schemas import ProblemDetails
from ftml.service.context import Service
from ftml.specs import Spec
from ftml_api import access, dashboard, problems, reference, reports, rules
from ftml_api.credentials import Credentials
from ftml_api.probes import Probes
from ftml_api.routes import (
    datasets,
    drafts,
    events,
    experiments,
    models,
    operation,
    people,
    results,
    sharing,
    trials,
)

SCHEMAS = "#/components/schemas/"


class Application(FastAPI):
    def openapi(self) -> dict[str, Any]:
        """FastAPI's document, and what it cannot see: specs, problems and the token."""
        if self.openapi_schema:
            return self.openapi_schema
        document = get_openapi(
            title=self.title, version=self.version, summary=self.summary, routes=self.routes
        )
        components = document["components"]
        plugins.load()
        _add_schema(components["schemas"], "Problem", ProblemDetails)
        _add_schema(components["schemas"], "Spec", Spec)
        if self.state.credentials.token:
            components["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
            for path, operations in document["paths"].items():
                for description in () if rules.PUBLIC.fullmatch(path) else operations.values():
                    description["security"] = [{"token": []}]
        self.openapi_schema = document
        return document


def _add_schema(schemas: dict[str, Any], name: str, kind: Any) -> None:
    """A plug-in's class may have the name of one of the API's own, such as `Run`."""
    schema = TypeAdapter(kind).json_schema(ref_template=SCHEMAS + "{model}")
    parts = schema.pop("$defs")
    renamed = {part: f"{name}.{part}" for part in parts if part in schemas or part == name}
    text = json.dumps(
        {renamed.get(part, part): own for part, own in parts.items()} | {name: schema}
    )
    for old, new in renamed.items():
        text = text.replace(f'"{SCHEMAS}{old}"', f'"{SCHEMAS}{new}"')
    schemas |= json.loads(text)


def create_app(service: Service, credentials: Credentials) -> FastAPI:
    service.store.require_there()
    app = Application(
        title="ftml",
        version=operation.VERSION,
        summary="Submit meta-learning experiments, and read their results over seeds.",
        dependencies=[Depends(rules.enforce)],
        responses=problems.DOCUMENTED,
        generate_unique_id_function=lambda route: route.name,
        docs_url=None,
        redoc_url=None,
        # A redirect would name the host and scheme that a proxy used, and not the caller's.
        redirect_slashes=False,
    )
    app.state.service = service
    app.state.probes = Probes(service)
    app.state.credentials = credentials
    app.add_middleware(access.Gate, settings=service.settings, credentials=credentials)
    problems.install(app)
    reference.install(app)
    for module in (
        experiments,
        results,
        trials,
        models,
        reports,
        sharing,
        events,
        datasets,
        drafts,
        people,
        operation,
        access,
        dashboard,
    ):
        app.include_router(module.router)
    return app
