"""Answers that are files."""

import re
import unicodedata
from collections.abc import Iterator, Sequence

from ftml.results.views import View
from ftml.service import experiments
from ftml.service.context import Service

MEDIA_TYPES = {
    "csv": "text/csv",
    "parquet": "application/vnd.apache.parquet",
    "md": "text/markdown",
    "tex": "text/x-tex",
    "json": "application/json",
    "yaml": "application/yaml",
    "zip": "application/zip",
    "ftml": "application/octet-stream",
    "png": "image/png",
    "svg": "image/svg+xml",
    "pdf": "application/pdf",
}


def answers(*formats: str) -> dict[int | str, dict[str, object]]:
    return {200: {"content": {MEDIA_TYPES[format]: {} for format in formats}}}


def choices(view: View) -> Iterator[str]:
    """What was chosen, so that two downloads of one experiment get two names."""
    given = view.model_dump(exclude_none=True)
    yield from [given["metric"]] if "metric" in given else ()
    yield from view.method[:3]
    words = {"point": "point", "baseline": "minus ", "other": "against "}
    yield from (f"{word}{given[name]}" for name, word in words.items() if name in given)


def download_headers(
    service: Service, experiment_id: str, parts: Sequence[str], format: str
) -> dict[str, str]:
    name = experiments.get(service, experiment_id).name or ""
    text = " ".join([name[:60], experiment_id, *(part[:30] for part in parts)])
    letters = unicodedata.normalize("NFKD", text)  # So that "ü" loses only its dots.
    text = "".join(letter for letter in letters if not unicodedata.combining(letter))
    stem = "-".join(re.findall(r"[A-Za-z0-9_]+", text))[:200]
    media_type = MEDIA_TYPES[format]
    return {
        "Content-Type": media_type + "; charset=utf-8" * media_type.startswith("text/"),
        "Content-Disposition": f'attachment; filename="{stem}.{format}"',
        "Content-Security-Policy": "sandbox; default-src 'none'",
    }
