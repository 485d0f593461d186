"""What a worker and its own child say to each other, over a socket that only they hold."""

from pathlib import Path
from typing import Any, NamedTuple


class Job(NamedTuple):
    spec: dict[str, Any]
    dataset: Path | None
    device: str
    checkpoint: bytes | None
    checkpoint_seconds: float


class Stop(NamedTuple):
    """End the job early: at once, or after one more instalment."""

    save: bool


class Ready(NamedTuple):
    versions: dict[str, str]
    gpu_bytes: int | None


class Tick(NamedTuple):
    fraction: float


class Stopped(NamedTuple):
    """The job has ended early, as asked."""


class Failure(NamedTuple):
    cause: str
    traceback: str
    bad_checkpoint: bool = False
