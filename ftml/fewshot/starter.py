"""A first spec for a set of pictures: one that fits its classes, and takes about a minute."""

from pathlib import Path
from typing import Any

from ftml.errors import InputError
from ftml.fewshot.cost import admit_fewshot
from ftml.fewshot.sources.pictures import stored_pictures
from ftml.specs.fewshot import FewshotSpec

SECONDS = 30.0
"""As admission estimates them, which is about half of what a busy core takes."""


def first_spec(dataset: Path, name: str) -> dict[str, Any]:
    """A prototypical network beside training from scratch. Raises `InputError` if none can run."""
    index = stored_pictures(dataset, "data.dataset").index
    for ways in (5, 4, 3, 2):
        data: dict[str, Any] = {"dataset": name, "ways": ways, "shots": 1}
        data |= {"small_classes": "drop"} if min(index.counts) < 2 else {}
        protonet = {"type": "protonet", "meta_iterations": 100}
        spec = {
            "kind": "fewshot",
            "data": data,
            "methods": [protonet, {"type": "scratch", "test_steps": 10}],
        }
        spec["evaluate"] = {"episodes": 100 if index.size <= 32 else 30, "validation_episodes": 10}
        try:
            seconds = admit_fewshot(FewshotSpec.parse(spec), dataset).seconds_per_seed
        except InputError:
            continue
        protonet["meta_iterations"] = min(1_000, 10 * max(1, round(10 * SECONDS / seconds)))
        return spec
    usable = sum(count > 1 for count in index.counts)
    raise InputError(
        "data.dataset",
        f"has {usable:,} classes of two or more pictures; few-shot learning needs two such "
        "classes to train on, and two others to test on",
    )
