"""The form of an upload. It is parsed from a file, so the API itself only saves the bytes."""

import re
from pathlib import Path, PurePosixPath
from typing import Annotated, Any

from fastapi import HTTPException
from pydantic import ConfigDict, Field, WithJsonSchema
from python_multipart import multipart
from python_multipart.exceptions import FormParserError

from ftml.data.datasets import ReadOptions
from ftml.service.queries import Name

MAX_FILES = 1000
BINARY = {"type": "string", "format": "binary", "contentMediaType": "application/octet-stream"}


class Upload(ReadOptions):
    """The fields of the form that uploads a data set."""

    model_config = ConfigDict(defer_build=False)

    name: Name
    """What specs will call the data set."""
    file: Annotated[list[Annotated[Path, WithJsonSchema(BINARY)]], Field(min_length=1)]
    """Repeat the field to send several files."""


def read_form(body: Path, content_type: str, folder: Path) -> Upload:
    """The upload in a saved request body. Its files are written below `folder`."""
    return Upload.parse(read_fields(body, content_type, folder))


def read_fields(body: Path, content_type: str, folder: Path) -> dict[str, Any]:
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
        files.append(_keep(part, folder / str(len(files))))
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
    try:
        parser = multipart.create_form_parser(
            {"Content-Type": content_type.encode("latin-1")}, on_field, on_file, config=config
        )
        parser.on_end = lambda: ends.append(True)
        with body.open("rb") as file:
            while piece := file.read(1 << 20):
                parser.write(piece)
        parser.finalize()
        if not ends:
            raise FormParserError("it is cut short")
    except ValueError as error:
        raise HTTPException(400, f"the body is not a valid form: {error}") from None
    return fields


def _text(content: bytes | None) -> str:
    return (content or b"").decode(errors="replace")


def _keep(part: multipart.File, folder: Path) -> Path:
    """Move a part to `folder`, under a harmless form of its name that keeps the suffix."""
    name = PurePosixPath(_text(part.file_name).replace("\\", "/")).name
    name = re.sub(r"[^\w.() +-]", "_", name)[-60:].strip(". ") or "upload"
    folder.mkdir()
    if part.in_memory:
        part.flush_to_disk()
    part.close()
    return Path(_text(part.actual_file_name)).rename(folder / name)
