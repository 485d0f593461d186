"""The public data sets, and downloading their files. This runs on the user's side only."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ftml.errors import InputError

_OMNIGLOT = "https://raw.githubusercontent.com/brendenlake/omniglot/master/python"
_MAGIC = {".zip": b"PK\x03\x04", ".gz": b"\x1f\x8b"}
MAX_DOWNLOAD_BYTES = 2_000_000_000


@dataclass(frozen=True)
class PublicFile:
    """One file of a public data set."""

    url: str
    md5: str | None = None
    """As published by the file's authors or by the libraries that load it."""

    @property
    def name(self) -> str:
        """The file's name, both in the cache and on a mirror."""
        return self.url.rpartition("/")[2]


@dataclass(frozen=True)
class PublicSet:
    """A public data set: the `--format` that reads it, whom to credit, and its files."""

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
    import pooch

    url = f"{mirror.rstrip('/')}/{file.name}" if mirror else file.url

    def transfer(url: str, path: str, _: object) -> None:
        _save(url, Path(path), on_progress)

    pooch.get_logger().setLevel("WARNING")
    checksum = file.md5 and f"md5:{file.md5}"
    try:
        return Path(pooch.retrieve(url, checksum, file.name, folder, downloader=transfer))
    except ValueError as error:
        raise InputError("", f"{url}: {error}") from None


def _save(url: str, path: Path, on_progress: Callable[[float], None]) -> None:
    """Pooch's own transfer has no limit on size, and expands a .gz that is labelled as encoded."""
    import httpx

    headers, suffix = {"Accept-Encoding": "identity"}, Path(url).suffix
    try:
        with (
            httpx.stream("GET", url, headers=headers, follow_redirects=True, timeout=60) as answer,
            path.open("w+b") as file,
        ):
            if not answer.is_success:
                raise ConnectionError(f"{url} answered {answer.status_code}")
            total = int(answer.headers.get("Content-Length", 0))
            for piece in answer.iter_raw():
                file.write(piece)
                if max(total, file.tell()) > MAX_DOWNLOAD_BYTES:
                    raise ValueError(f"the file is larger than {MAX_DOWNLOAD_BYTES:,} bytes")
                on_progress(file.tell() / total if total else 0.0)
            file.seek(0)
            if not file.read(4).startswith(_MAGIC[suffix]):
                raise ValueError(f"the download is not a {suffix} file, and may be an error page")
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise ConnectionError(f"could not download {url}: {error}") from None
