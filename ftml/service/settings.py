"""The service's settings. Each is read from the environment as `FTML_` and its name in capitals."""

import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import unquote

import platformdirs
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from ftml.errors import Fault, InputError

Seconds = Annotated[float, Field(gt=0, le=1e9)]
Count = Annotated[int, Field(ge=1)]
NAMED_TOKEN = "ftml_[0-9a-f]{48}"


def _known_broker(url: str) -> str:
    if url and not url.removeprefix("sqla+").startswith(("redis://", "rediss://", "sqlite:///")):
        raise ValueError("must be redis://..., rediss://... or sqlite:///PATH")
    return url


def _password(url: str) -> str:
    return url.partition("://")[2].rpartition("@")[0].partition(":")[2]


def _escaped(marks: str) -> AfterValidator:
    """A driver would cut the password at these marks, and quote a piece of it in its error."""

    def check(url: str) -> str:
        if set(marks) & set(_password(url)):
            escapes = ", ".join(f"{mark} as %{ord(mark):X}" for mark in marks)
            raise ValueError(f"in the password, write {escapes}")
        return url

    return AfterValidator(check)


class Settings(BaseModel):
    """Where the service keeps its data, how it is reached, and its limits and timings."""

    model_config = ConfigDict(frozen=True, extra="forbid", validate_default=True)

    home: Annotated[Path, AfterValidator(lambda path: path.expanduser().resolve())] = Field(
        default_factory=lambda: platformdirs.user_data_path("ftml")
    )
    database_url: Annotated[str, _escaped("@")] = Field("", repr=False)
    broker_url: Annotated[str, AfterValidator(_known_broker), _escaped("/?#[]")] = Field(
        "", repr=False
    )
    store_url: str = Field("", repr=False)
    token: str = Field("", repr=False, pattern="^[!-~]*$")

    lease_seconds: Seconds = 30
    max_attempts: Count = 3
    time_limit_seconds: Seconds = 7 * 24 * 3600
    hang_seconds: Seconds = 120
    checkpoint_seconds: Seconds = 2
    slice_seconds: Seconds = 30
    batch_megabytes: Count = 1000
    upload_megabytes: Count = 20_000
    threads: Count = 1
    log_level: Literal["debug", "info", "warning", "error"] = "info"

    @classmethod
    def from_environment(cls, **defaults: Any) -> Self:
        """The settings that the variables give. A bad value is refused by its variable's name."""
        given = {name: os.environ.get(_variable(name)) for name in cls.model_fields}
        try:
            return cls(**defaults | {name: value for name, value in given.items() if value})
        except ValidationError as error:
            first, *more = (
                Fault(_variable(str(fault["loc"][0])), fault["msg"].removeprefix("Value error, "))
                for fault in error.errors()
            )
            raise InputError(*first, *more) from None

    def environment(self) -> dict[str, str]:
        """The variables that give another process these settings."""
        return {_variable(name): str(value) for name, value in self}

    def redact(self, text: str) -> str:
        """`text` without any token, or the password of any of the three URLs."""
        for url in (self.database_url, self.broker_url, self.store_url):
            password = _password(url)
            for secret in filter(None, (password, unquote(password))):
                # A very short one is masked only inside its URL, where it cannot be a plain word.
                marks = ("", "") if len(secret) >= 8 else (":", "@")
                text = text.replace(secret.join(marks), "***".join(marks))
        text = re.sub(rf"(?<=[?&]password=)[^&\s]+|{NAMED_TOKEN}", "***", text)
        return text.replace(self.token, "***") if len(self.token) >= 8 else text


def _variable(name: str) -> str:
    return f"FTML_{name.upper()}"
