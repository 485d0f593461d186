"""The code and the hardware that compute a run."""

import json
import platform
import subprocess
from contextlib import suppress
from functools import cache
from importlib.metadata import distribution, version
from pathlib import Path

from ftml.runtime import source_files

LIBRARIES = ("torch", "numpy", "numba")


@cache
def versions() -> dict[str, str]:
    """Of ftml, Python and the libraries that compute.

    `source` is a hash of ftml's own code, which also tells apart copies that have no `commit`.
    """
    package = Path(__file__).parents[1]
    found = {"ftml": version("ftml-meta")}
    if commit := checked_out(package) or _installed_commit():
        found["commit"] = commit
    found["source"] = source_files.digest(source_files.package("ftml", package))[:12]
    found["python"] = platform.python_version()
    return found | {name: version(name) for name in LIBRARIES}


def checked_out(package: Path) -> str | None:
    """The commit of the clone that a package lies at the top of, marked if its code has changed."""

    def git(*words: str) -> str:
        command = ["git", "--no-optional-locks", *words]
        done = subprocess.run(command, cwd=package, capture_output=True, check=True, timeout=10)
        return done.stdout.decode().strip()

    if (package.parent / ".git").exists():
        with suppress(OSError, subprocess.SubprocessError):
            return git("rev-parse", "HEAD") + "-modified" * bool(git("status", "--porcelain", "."))
    return None


def _installed_commit() -> str | None:
    """pip keeps the commit of what it installed from a repository."""
    origin = json.loads(distribution("ftml-meta").read_text("direct_url.json") or "{}")
    commit: str | None = origin.get("vcs_info", {}).get("commit_id")
    return commit


@cache
def hardware(device: str) -> str:
    """The processor's model, after the card's if the device is one."""
    processor = f"{_processor()} ({platform.machine()}, {platform.system()})"
    if not device.startswith("cuda"):
        return processor
    import torch

    return f"{torch.cuda.get_device_name(device)}; {processor}"


def _processor() -> str:
    with suppress(OSError), Path("/proc/cpuinfo").open() as lines:
        for line in lines:
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or "unknown processor"
