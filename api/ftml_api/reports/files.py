"""Answers that are files."""

import re

from ftml.service import experiments
from ftml.service.context import Service

MEDIA_TYPES = {
    "csv": "text/csv",
    "parquet": "application/vnd.apache.parquet",
    "md": "text/markdown",
    "tex": "text/x-tex",
    "json": "application/json",
    "png": "image/png",
    "svg": "image/svg+xml",
    "pdf": "application/pdf",
}


def answers(*formats: str) -> dict[int | str, dict[str, object]]:
    return {200: {"content": {MEDIA_TYPES[format]: {} for format in formats}}}


def download_headers(
    service: Service, experiment_id: str, what: str, format: str
) -> dict[str, str]:
    name = experiments.get(service, experiment_id).name or ""
    stem = "-".join([*re.findall(r"[A-Za-z0-9]+", name[:60]), experiment_id, what])
    media_type = MEDIA_TYPES[format]
    return {
        "Content-Type": media_type + "; charset=utf-8" * media_type.startswith("text/"),
        "Content-Disposition": f'attachment; filename="{stem}.{format}"',
        "Content-Security-Policy": "sandbox; default-src 'none'",
    }
