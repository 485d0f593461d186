"""The public data sets, and downloading their files. This runs on the user's side only."""

import hashlib
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ftml.errors import InputError

_OMNIGLOT = "https://raw.githubusercontent.com/brendenlake/omniglot/master/python"
_MAGIC = {".zip": b"PK\x03\x04", ".gz": b"\x1f\x8b"}
MAX_DOWNLOAD_BYTES = 2_000_000_000


@dataclass(frozen=True)
class PublicFile:
    url: str
    md5: str | None = None
    """As published by the file's authors or by the libraries that load it."""

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]


@dataclass(frozen=True)
class PublicSet:
    format: str
    credit: str
    files: tuple[PublicFile, ...]


PUBLIC_SETS = {
    "omniglot": PublicSet(
        "omniglot",
        "Lake, Salakhutdinov and Tenenbaum, 2015; MIT licence",
        (
            PublicFile(f"{_OMNIGLOT}/images_background.zip", "68d2efa1b9178cc56df9314c21c6e718"),
            PublicFile(f"{_OMNIGLOT}/images_evaluation.zip", "6b91aef0f799c5bb55b94e3f2daec811"),
        ),
    ),
    "miniwiki": PublicSet(
        "miniwiki",
        "Khodak, Balcan and Talwalkar, 2019; GloVe by Pennington, Socher and Manning, 2014",
        (
            PublicFile("https://github.com/mkhodak/FMRL/raw/master/data/miniwikipedia.tar.gz"),
            PublicFile("https://nlp.stanford.edu/data/glove.6B.zip"),
        ),
    ),
    "parkinsons": PublicSet(
        "table",
        "Tsanas, Little, McSharry and Ramig, 2010; CC BY 4.0",
        (
            PublicFile(
                "https://archive.ics.uci.edu/static/public/189/parkinsons+telemonitoring.zip"
            ),
        ),
    ),
}


def download(
    file: PublicFile,
    folder: Path,
    mirror: str | None = None,
    on_progress: Callable[[float], None] = lambda fraction: None,
) -> Path:
    """The file in `folder`, downloaded unless a sound copy is there. Only a sound copy is kept."""
    import httpx

    path = folder / file.name
    if path.exists():
        if fault := _fault(file, path):
            raise InputError("", f"{path} {fault}; remove it to download it again")
        return path
    url = f"{mirror.rstrip('/')}/{file.name}" if mirror else file.url
    folder.mkdir(parents=True, exist_ok=True)
    partial = folder / f"{file.name}.{os.getpid()}.part"
    try:
        _save(url, partial, on_progress)
        if fault := _fault(file, partial):
            raise InputError("", f"the download from {url} {fault}")
        partial.replace(path)
    except httpx.HTTPStatusError as error:
        raise ConnectionError(f"{url} answered {error.response.status_code}") from None
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise ConnectionError(f"could not download {url}: {error}") from None
    finally:
        partial.unlink(missing_ok=True)
    return path


def _save(url: str, path: Path, on_progress: Callable[[float], None]) -> None:
    import httpx

    # Raw bytes: some servers label a .gz file as gzip-encoded, and it must stay compressed.
    headers = {"Accept-Encoding": "identity"}
    with (
        httpx.stream("GET", url, headers=headers, follow_redirects=True, timeout=60) as response,
        path.open("wb") as file,
    ):
        response.raise_for_status()
        total = int(response.headers.get("Content-Length", 0))
        for piece in response.iter_raw():
            file.write(piece)
            if max(total, file.tell()) > MAX_DOWNLOAD_BYTES:
                raise InputError("", f"{url} is larger than {MAX_DOWNLOAD_BYTES:,} bytes")
            on_progress(file.tell() / total if total else 0.0)


def _fault(file: PublicFile, path: Path) -> str | None:
    with path.open("rb") as content:
        suffix = Path(file.name).suffix
        if not content.read(4).startswith(_MAGIC[suffix]):
            return f"is not a {suffix} file, and may be an error page"
        if file.md5 is None:
            return None
        content.seek(0)
        digest = hashlib.file_digest(content, lambda: hashlib.md5(usedforsecurity=False))
    found = digest.hexdigest()
    return None if found == file.md5 else f"has the MD5 {found}, not the published {file.md5}"
