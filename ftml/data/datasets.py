"""The options for reading an upload, and the description of the data set that it becomes.

The API and the client import these models, so this module imports no reader.
"""

import codecs
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from ftml.field_docs import describe_fields

ColumnType = Literal["integer", "number", "boolean", "date", "text"]


class ReadOptions(BaseModel):
    """How to read a file. Each option is needed only where a refusal asks for it."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, json_schema_extra=describe_fields, defer_build=True
    )

    format: Literal["auto", "table", "miniwiki", "images", "omniglot", "mini-imagenet"] = "auto"
    """What the files hold. Default: told from their content."""
    separator: Literal[",", ";", "|", "tab", "space"] | None = None
    """What stands between the cells of a text file."""
    decimal: Literal["point", "comma"] | None = None
    """The decimal mark, which settles numbers such as 1,234."""
    date_order: Literal["day-first", "month-first"] | None = None
    """Settles dates such as 01/02/2024."""
    header_row: Annotated[int, Field(ge=0, le=1000)] | None = None
    """The row of the file that names the columns, from 1; 0 if none does."""
    missing: Annotated[str, Field(max_length=1000)] | None = None
    """The spellings of a missing cell, separated by commas, in place of NA and the like."""
    sheet: Annotated[str, Field(min_length=1, max_length=200)] | None = None
    """The name of the sheet to read from a workbook."""
    encoding: Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,40}$")] = "utf-8"
    """The encoding of a text file, such as cp1252 or utf-16."""
    image_size: Annotated[int, Field(ge=8, le=224)] | None = None
    """The side in pixels at which pictures are stored."""

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str) -> str:
        try:
            "a".encode(name)
        except (LookupError, UnicodeError):
            raise ValueError(f"{name!r} is not a text encoding") from None
        return codecs.lookup(name).name

    @classmethod
    def parse(cls, options: Mapping[str, Any]) -> Self:
        """The options that are not None, or an `InputError` that names the bad one."""
        given = {key: value for key, value in options.items() if value is not None}
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            from ftml.specs.faults import refusal

            raise refusal(error, given) from None


class ColumnInfo(BaseModel):
    """One column of an uploaded table, as it was read."""

    model_config = ConfigDict(defer_build=True)

    name: str
    type: ColumnType
    missing: int
    """The number of empty cells."""
    example: str | None
    """The first value, as read."""


class DatasetInfo(BaseModel):
    """What an upload was read as, and the size and hash of its stored file."""

    model_config = ConfigDict(defer_build=True)

    format: Literal["table", "miniwiki", "images"]
    hash: str
    """The sha256 of the canonical file."""
    size_bytes: int
    rows: int
    """The number of rows, or of pictures."""
    columns: list[ColumnInfo] = []
    notes: list[str] = []
    """What was decided or left out while reading, and the splits of data that has them."""
