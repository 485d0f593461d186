"""Swagger UI at /docs. Its files come from this server, so the page needs no other."""

from fastapi import FastAPI, Response
from fastapi.responses import HTMLResponse
from fastapi.staticfiles import StaticFiles

PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>ftml API</title>
<link rel="icon" href="static/icon.svg">
<link rel="stylesheet" href="swagger/swagger-ui.css">
<div id="reference"></div>
<script src="swagger/swagger-ui-bundle.js"></script>
<script type="module" src="static/reference.js"></script>
</html>
"""


def install(app: FastAPI) -> None:
    app.mount("/swagger", StaticFiles(packages=[("fastapi_offline", "static")]))
    app.add_api_route("/docs", _page, include_in_schema=False)


def _page() -> Response:
    return HTMLResponse(PAGE, headers={"Content-Security-Policy": "frame-ancestors 'none'"})
