"""Keeping files from the machine's other accounts, whatever the umask."""

import os
import stat
from contextlib import suppress
from pathlib import Path

_OWN_NAMES = ("ftml.sqlite", "broker.sqlite", "store", "cache", "token")


def make_home(home: Path) -> None:
    """Create the home, and close what ftml keeps in it.

    The folder itself is closed too, unless it also holds other things, as /tmp or a project does.
    """
    home.mkdir(parents=True, exist_ok=True, mode=0o700)
    status = home.stat()
    is_open = status.st_mode & 0o077 and not status.st_mode & stat.S_ISVTX
    if is_open and all(entry.name.startswith(_OWN_NAMES) for entry in home.iterdir()):
        close(home)


def make_folder(path: Path) -> None:
    """Create a folder of ftml's own. One that was left open is closed, with all that it holds."""
    path.mkdir(parents=True, exist_ok=True, mode=0o700)
    if path.stat().st_mode & 0o077:
        for folder, _, files in os.walk(path, topdown=False):
            for file in (Path(folder, name) for name in files):
                if not file.is_symlink():
                    close(file)
            close(Path(folder))


def close(path: Path) -> None:
    """Take every right from the group and from others. Another account's file stays as it is."""
    with suppress(OSError):
        status = path.stat()
        if status.st_mode & 0o077 and status.st_uid == os.geteuid():
            path.chmod(status.st_mode & 0o700)
