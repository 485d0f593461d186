"""Meta-learning experiments built on Follow-the-Meta-Regularized-Leader.

`run` computes a spec in this process, `Client` talks to a server, and `load` opens a model file.
"""

import importlib
from typing import TYPE_CHECKING, Any

from ftml.errors import InputError

if TYPE_CHECKING:
    from ftml.client import Client
    from ftml.model import load
    from ftml.notebook import run
    from ftml.results.report import Report

__all__ = ["Client", "InputError", "Report", "load", "run"]

_HOMES = {
    "Client": "ftml.client",
    "Report": "ftml.results.report",
    "load": "ftml.model",
    "run": "ftml.notebook",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that the command and the API never pay for torch."""
    if name not in _HOMES:
        raise AttributeError(f"module 'ftml' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)
