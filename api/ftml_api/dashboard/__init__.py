"""The dashboard's files. They hold no data, so they need no token; the page asks the API."""

import functools
import hashlib
import json
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from subprocess import CalledProcessError

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool

from ftml.service.errors import NotFound
from ftml.specs.text import as_text
from ftml_api.dashboard import bundle
from ftml_api.examples import SPECS

STATIC = Path(__file__).parent / "static"
FILES = {path.relative_to(STATIC).as_posix(): path for path in sorted(STATIC.rglob("*.*"))}
# Only the editor and the API's reference need these.
LOADED_LATER = ("parts/code.js", "vendor/codemirror.js", "reference.js")
MEDIA_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".json": "application/json",
    ".svg": "image/svg+xml",
    ".txt": "text/plain",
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
        with suppress(CalledProcessError):  # Ctrl-C reached the child, or a visit will report it.
            bundle.script()

    threading.Thread(target=load, name="warm-up", daemon=True).start()


@router.api_route("/", methods=["GET", "HEAD"])
async def dashboard(request: Request) -> Response:
    page = FILES["index.html"].read_text().replace("<!-- modules -->", _preloads())
    page = page.replace('="static/', f'="static/@{_edition()}/')
    return _file(request, "index.html", page.encode())


@router.get("/static/@{edition}/{name:path}")
async def lasting_file(request: Request, edition: str, name: str) -> Response:
    """This address changes whenever any file does, so a browser need never ask for it again."""
    if name == "vega.js":
        response = await run_in_threadpool(chart_library, request)
    else:
        response = await static_file(request, name)
    if edition == _edition():
        response.headers["Cache-Control"] = "max-age=31536000, immutable"
    return response


@router.get("/static/vega.js")
def chart_library(request: Request) -> Response:
    return _answer(request, "vega.js", bundle.version(), bundle.script)


@router.get("/static/setup.json")
def setup(request: Request) -> Response:
    known = {"needs_token": bool(request.app.state.credentials.token), "examples": _examples()}
    return _file(request, "setup.json", json.dumps(known).encode())


@router.get("/static/{name:path}")
async def static_file(request: Request, name: str) -> Response:
    """A page asks for dozens at once, and each is read sooner than a thread could take it."""
    if name not in FILES:
        raise NotFound("file", name[:80])
    return _file(request, name, FILES[name].read_bytes())


def _file(request: Request, name: str, content: bytes) -> Response:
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


def _edition() -> str:
    return _digest(tuple(path.stat().st_mtime_ns for path in FILES.values()))


@functools.lru_cache(1)
def _digest(modified: tuple[int, ...]) -> str:
    """Of the contents, so that all servers behind one proxy agree on it."""
    contents = [bundle.version().encode(), *(path.read_bytes() for path in FILES.values())]
    return hashlib.sha256(b"\0".join(contents)).hexdigest()[:12]


def _preloads() -> str:
    """With these the browser fetches every module at once, and not one import after another."""
    modules = [*(n for n in FILES if n.endswith(".js") and n not in LOADED_LATER), "vega.js"]
    return "".join(f'<link rel="modulepreload" href="static/{name}">' for name in modules)


@functools.cache
def _examples() -> list[dict[str, object]]:
    return [{"summary": spec["summary"], "text": as_text(spec["value"])} for spec in SPECS.values()]
