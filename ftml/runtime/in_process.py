"""Running a spec in this process, with no service."""

import json
import os
import warnings
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from ftml import plugins
from ftml.data.datasets import DatasetInfo, ReadOptions
from ftml.errors import InputError
from ftml.results.bundle import DataRecord
from ftml.results.in_memory import DataFolder
from ftml.results.report import Report
from ftml.runtime.computing import compute
from ftml.specs import parse_spec
from ftml.specs.text import spec_file
from ftml.specs.written import require_honest_labels

AnyPath = str | os.PathLike[str]


def run(
    spec: Mapping[str, Any] | AnyPath,
    data: Any = None,
    *,
    test_data: Any = None,
    device: str | None = None,
    compiled: bool = True,
    **options: str | int,
) -> Report:
    """Run an experiment in this process, and return its results.

    Args:
        spec: The experiment, as a mapping or as the path of a YAML or JSON file.
        data: The data set that the spec names in `data.dataset`: a file, a list of files, or a
            Polars or pandas frame. Leave it out for generated tasks.
        test_data: The second set of pictures, if the spec names one in `evaluate.dataset`.
        device: `"cpu"`, `"cuda"` or `"cuda:N"`, in place of the spec's `device`.
        compiled: If false, your own convex methods, losses and geometries run as plain Python,
            where a debugger can follow them.
        **options: How to read `data`, with the options of `ftml data add`, such as
            `separator=";"`. Notes on how a file was read are issued as warnings.

    Returns:
        A `Report` with every run's curves, final metrics and model.

    Raises:
        InputError: If the spec or the data is refused. A run that diverges raises nothing, and
            is marked as failed in the report.

    Example:
        >>> import ftml
        >>> spec = {
        ...     "kind": "regret",
        ...     "data": {"synthetic": {"tasks": 50}},
        ...     "methods": ["fal", "single_task"],
        ...     "seeds": 8,
        ... }
        >>> report = ftml.run(spec)
        >>> tasks, regret = report.runs("fal").curve("regret")
        >>> regret.shape  # one row for each seed
        (8, 50)
    """
    with ExitStack() as reading:
        if isinstance(spec, Mapping):
            document, written = dict(spec), _as_json(spec)
        else:
            plugins.look_beside(Path(spec))
            document = reading.enter_context(spec_file(Path(spec)))
            written = Path(spec).read_text(encoding="utf-8-sig")
        parsed = parse_spec(document)
        require_honest_labels(parsed)
    if (data is None) != (parsed.data.dataset is None):
        cause = "pass the file or frame that `data.dataset` names, and nothing for generated tasks"
        raise InputError("data", cause)
    folder, stored = DataFolder(), []
    if parsed.data.dataset is not None:
        stored.append(DataRecord(name=parsed.data.dataset, info=_store(data, folder, options)))
        parsed = parsed.pinned(stored[0].info.hash)
    other = parsed.test_data if parsed.kind == "fewshot" else None
    if (test_data is None) != (other is None):
        raise InputError(
            "test_data", "pass the files that `evaluate.dataset` names, if it names any"
        )
    if other and other.dataset and parsed.kind == "fewshot":
        stored.append(DataRecord(name=other.dataset, info=_store(test_data, folder, options)))
        parsed = parsed.with_test_hash(stored[-1].info.hash)
    return Report.of(compute(parsed, folder, stored, written, device, compiled))


def _as_json(document: Mapping[str, Any]) -> str | None:
    """A mapping may hold objects, such as a plug-in's method, that have no text."""
    try:
        return json.dumps(dict(document))
    except (TypeError, ValueError):
        return None


def _store(data: Any, folder: DataFolder, options: Mapping[str, str | int]) -> DatasetInfo:
    from ftml.data.uploads import ingest, ingest_frame  # Generated tasks need no Polars.

    files, draft = [data] if isinstance(data, str | os.PathLike) else data, folder.path / "draft"
    if isinstance(files, Sequence) and all(isinstance(file, str | os.PathLike) for file in files):
        settings = ReadOptions.parse({key: str(value) for key, value in options.items()})
        info = ingest([Path(file) for file in files], draft, settings)
    elif options:
        raise InputError(next(iter(options)), "is only for files")
    else:
        info = ingest_frame(data, draft)
    for note in info.notes:
        warnings.warn(note, stacklevel=3)
    draft.rename(folder.path / info.hash)
    return info
