"""Specs that the API's docs and the dashboard offer. They need no upload."""

from typing import Any

SPECS: dict[str, dict[str, Any]] = {
    "methods": {
        "summary": "Compare methods on similar generated tasks",
        "value": {
            "name": "methods",
            "kind": "regret",
            "data": {"synthetic": {"tasks": 100, "features": 10, "diameter": 0.2}},
            "methods": ["single_task", "fal", "fli_last", "omniscient"],
            "seeds": 8,
        },
    },
    "sweep": {
        "summary": "Regret against the number of samples per task",
        "value": {
            "name": "sweep",
            "kind": "regret",
            "data": {"synthetic": {"tasks": 100, "features": 10, "diameter": 0.2}},
            "methods": ["single_task", "fal", "omniscient"],
            "seeds": 8,
            "sweep": {"data.samples_per_task": [4, 8, 16, 32]},
        },
    },
    "held-out": {
        "summary": "Adapt to held-out tasks from five rows each",
        "value": {
            "name": "held-out",
            "kind": "regret",
            "data": {"synthetic": {"tasks": 100, "features": 10}, "samples_per_task": 32},
            "methods": ["single_task", "fal"],
            "seeds": 8,
            "evaluate": {"test_tasks": 0.2, "shots": 5},
        },
    },
}
