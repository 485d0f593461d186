"""The FastAPI application."""

from typing import Any

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from pydantic import TypeAdapter

from ftml.schemas import Problem
from ftml.service.context import Service
from ftml.specs import KINDS, Spec
from ftml_api import (
    access,
    dashboard,
    datasets,
    events,
    experiments,
    operation,
    problems,
    reference,
    reports,
    results,
)
from ftml_api.credentials import Credentials
from ftml_api.probes import Probes


class Application(FastAPI):
    def openapi(self) -> dict[str, Any]:
        """FastAPI's document, and what it cannot see: specs, problems and the token."""
        if self.openapi_schema:
            return self.openapi_schema
        document = get_openapi(
            title=self.title, version=self.version, summary=self.summary, routes=self.routes
        )
        components = document["components"]
        unseen: dict[str, Any] = {"Spec": Spec, "Problem": Problem}
        for name, kind in unseen.items():
            schema = TypeAdapter(kind).json_schema(ref_template="#/components/schemas/{model}")
            components["schemas"] |= schema.pop("$defs") | {name: schema}
        _allow_short_methods(components["schemas"])
        if self.state.credentials.token:
            components["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
            for path, operations in document["paths"].items():
                for description in () if access.PUBLIC.fullmatch(path) else operations.values():
                    description["security"] = [{"token": []}]
        self.openapi_schema = document
        return document


def _allow_short_methods(schemas: dict[str, Any]) -> None:
    """A method may be only its type, which is also its label. Pydantic cannot see either rule."""
    for kind in [KINDS["fewshot"]]:
        methods = schemas[kind.__name__]["properties"]["methods"]
        by_type = methods["items"]["discriminator"]["mapping"]
        methods["items"] = {"anyOf": [{"type": "string", "enum": [*by_type]}, methods["items"]]}
        for target in by_type.values():
            schemas[target.rpartition("/")[2]]["properties"]["label"].pop("default", None)


def create_app(service: Service, credentials: Credentials) -> FastAPI:
    service.store.require_there()
    app = Application(
        title="ftml",
        version=operation.VERSION,
        summary="Submit meta-learning experiments, and read their results over seeds.",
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
    for module in (experiments, results, reports, events, datasets, operation, access, dashboard):
        app.include_router(module.router)
    return app
