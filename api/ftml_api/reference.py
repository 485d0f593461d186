"""Swagger UI at /docs. Its files come from this server, so the page needs no other."""

from fastapi import FastAPI, Response
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.staticfiles import StaticFiles


def install(app: FastAPI) -> None:
    app.mount("/swagger", StaticFiles(packages=[("fastapi_offline", "static")]))
    app.add_api_route("/docs", _page, include_in_schema=False)


def _page() -> Response:
    return get_swagger_ui_html(
        openapi_url="openapi.json",
        title="ftml API",
        swagger_js_url="swagger/swagger-ui-bundle.js",
        swagger_css_url="swagger/swagger-ui.css",
        swagger_favicon_url="static/icon.svg",
    )
