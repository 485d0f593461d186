"""What a worker and its own child say to each other, over a socket that only they hold."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from ftml.runtime.progress import Assignment
    from ftml.schemas import Plugin


class Job(NamedTuple):
    spec: dict[str, Any]
    dataset: Path | None
    device: str
    checkpoint: bytes | None
    checkpoint_seconds: float
    has_plugins: bool
    assignment: "Assignment | None" = None


class Stop(NamedTuple):
    """End the job early: at once, or after sending a checkpoint."""

    save: bool


class Importing(NamedTuple):
    """If the child dies now, this plug-in is to blame. None once all are imported."""

    module: str | None


class Ready(NamedTuple):
    versions: dict[str, str]
    gpu_bytes: int | None
    plugins: "tuple[Plugin, ...]" = ()
    plugin_failures: tuple[str, ...] = ()
    hardware: str | None = None


class ProgressUpdate(NamedTuple):
    fraction: float


class Stopped(NamedTuple):
    """The job has ended early, as asked."""


class Failure(NamedTuple):
    cause: str
    traceback: str
    bad_checkpoint: bool = False
    refused: bool = False
    """The spec or a plug-in's code is at fault, so another attempt would end the same way."""
