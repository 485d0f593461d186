"""The dashboard's files. They hold no data, so they need no token; the page asks the API."""

import functools
import hashlib
import io
import json
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from subprocess import CalledProcessError

from fastapi import APIRouter, Request, Response

from ftml.results.statistics import summarise
from ftml.service.errors import NotFound
from ftml_api.dashboard import bundle
from ftml_api.examples import SPECS

FILES = {path.name: path for path in (Path(__file__).parent / "static").iterdir()}
MEDIA_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".json": "application/json",
    ".svg": "image/svg+xml",
}
POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)

router = APIRouter(include_in_schema=False)


def warm_up() -> None:
    """Load in the background what the first visit would otherwise wait for."""

    def load() -> None:
        _examples()
        summarise([0, 1])  # It imports SciPy.
        with suppress(CalledProcessError):  # Ctrl-C reached the child, or a visit will report it.
            bundle.script()

    threading.Thread(target=load, name="warm-up", daemon=True).start()


@router.api_route("/", methods=["GET", "HEAD"])
def dashboard(request: Request) -> Response:
    return static_file(request, "index.html")


@router.get("/static/{name}")
def static_file(request: Request, name: str) -> Response:
    if name == "vega.js":
        return _answer(request, name, bundle.version(), bundle.script)
    if name == "setup.json":
        setup = {"needs_token": bool(request.app.state.credentials.token), "examples": _examples()}
        content = json.dumps(setup).encode()
    elif name in FILES:
        content = FILES[name].read_bytes()
    else:
        raise NotFound("file", name[:80])
    return _answer(request, name, hashlib.sha256(content).hexdigest(), lambda: content)


def _answer(request: Request, name: str, version: str, content: Callable[[], bytes]) -> Response:
    headers = {
        "ETag": f'"{version}"',
        "Cache-Control": "no-cache",
        "Content-Security-Policy": POLICY,
    }
    # The header is a list, and a proxy that compresses a file marks its tag as weak, with W/.
    if headers["ETag"] in request.headers.get("If-None-Match", ""):
        return Response(status_code=304, headers=headers)
    return Response(content(), headers=headers, media_type=MEDIA_TYPES[Path(name).suffix])


@functools.cache
def _examples() -> list[dict[str, object]]:
    return [{"summary": spec["summary"], "text": _yaml(spec["value"])} for spec in SPECS.values()]


def _yaml(spec: object) -> str:
    from ruamel.yaml import YAML

    writer, text = YAML(), io.StringIO()
    writer.default_flow_style = None
    writer.dump(spec, text)
    return text.getvalue()
