"""Receiving uploads. The API saves each file as it arrives, and leaves reading it to a child."""

import re
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import Annotated, Any

from fastapi import Depends, HTTPException, Request
from pydantic import ConfigDict, Field, WithJsonSchema
from python_multipart import multipart
from python_multipart.exceptions import FormParserError
from starlette.concurrency import run_in_threadpool

from ftml.data.datasets import ReadOptions
from ftml.service.queries import Name
from ftml_api import offload
from ftml_api.offload.answers import PIECE_BYTES

MAX_FILES = 1000
BINARY = {"type": "string", "format": "binary", "contentMediaType": "application/octet-stream"}


class Upload(ReadOptions):
    """The fields of the form that uploads a data set."""

    model_config = ConfigDict(defer_build=False)

    name: Name
    """What specs will call the data set."""
    file: Annotated[list[Annotated[Path, WithJsonSchema(BINARY)]], Field(min_length=1)]
    """Repeat the field to send several files."""


def _folder() -> Iterator[Path]:
    with offload.temporary_room(), tempfile.TemporaryDirectory(prefix="ftml-") as folder:
        yield Path(folder)


# A private folder for a request's files, which is removed once the answer has been sent.
Folder = Annotated[Path, Depends(_folder)]


async def read_body(request: Request, write: Callable[[bytes], object]) -> None:
    """Give the body to `write` in a thread, in pieces large enough to be worth the switch."""
    pieces, size = [], 0
    async for piece in request.stream():
        pieces.append(piece)
        size += len(piece)
        if size >= PIECE_BYTES:
            await run_in_threadpool(write, b"".join(pieces))
            pieces, size = [], 0
    await run_in_threadpool(write, b"".join(pieces))


async def read_fields(request: Request, folder: Path) -> dict[str, Any]:
    """The form's fields. Files are written below `folder`, and listed under their field's name."""
    fields: dict[str, Any] = {}
    files: list[Path] = []
    ends: list[bool] = []

    def on_field(field: multipart.Field) -> None:
        if field.value:
            fields[_text(field.field_name)] = _text(field.value)

    def on_file(part: multipart.File) -> None:
        if len(files) == MAX_FILES:
            raise FormParserError(f"it has more than the limit of {MAX_FILES:,} files")
        files.append(_keep(part, folder))
        name = _text(part.field_name)
        fields[name] = (
            [*fields[name], files[-1]] if isinstance(fields.get(name), list) else files[-1:]
        )

    config = {
        "UPLOAD_DIR": str(folder),
        "UPLOAD_DELETE_TMP": False,
        "MAX_MEMORY_FILE_SIZE": 0,
        "MAX_FIELDS": 100,
        "MAX_FIELD_SIZE": 10_000,
    }
    headers = {"Content-Type": request.headers.get("content-type", "").encode("latin-1")}
    try:
        parser = multipart.create_form_parser(headers, on_field, on_file, config=config)
        parser.on_end = lambda: ends.append(True)
        await _feed(parser, request)
        if not ends:
            raise FormParserError("it is cut short")
    except ValueError as error:
        raise HTTPException(400, f"the body is not a valid form: {error}") from None
    return fields


async def _feed(parser: multipart.FormParser, request: Request) -> None:
    """The parser never closes a file that is cut short, so no reference to one may outlast this."""

    def write(piece: bytes) -> None:
        try:
            parser.write(piece)
        except (OSError, ValueError) as error:
            raise error.with_traceback(None) from None

    try:
        await read_body(request, write)
        parser.finalize()
    finally:
        parser.parser = None


def _text(content: bytes | None) -> str:
    return (content or b"").decode(errors="replace")


def _keep(part: multipart.File, folder: Path) -> Path:
    """Move a part to `folder`, under a harmless form of its name that keeps the suffix."""
    name = PurePosixPath(_text(part.file_name).replace("\\", "/")).name
    name = re.sub(r"[^\w.() +-]", "_", name)[-60:].strip(". ") or "upload"
    if (folder / name).exists():
        folder = Path(tempfile.mkdtemp(dir=folder))
    if part.in_memory:
        part.flush_to_disk()
    part.close()
    return Path(_text(part.actual_file_name)).rename(folder / name)
