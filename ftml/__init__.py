"""Meta-learning experiments built on Follow-the-Meta-Regularized-Leader.

For experiments, `run` computes a spec in this process and returns a `Report`, and `Client` submits
one to a server. For predictions, `fit` makes a model from a table, `load` opens a saved model, and
`Regressor` and `Classifier` offer the same model to scikit-learn. To write your own method, see
`ftml.convex` and `ftml.fewshot`.
"""

import importlib
from typing import TYPE_CHECKING, Any

from ftml.errors import InputError

if TYPE_CHECKING:
    from ftml.client import Client
    from ftml.models.estimators import Classifier, Regressor
    from ftml.models.fitting import fit
    from ftml.models.loading import load
    from ftml.results.report import Report
    from ftml.runtime.in_process import run

__all__ = ["Classifier", "Client", "InputError", "Regressor", "Report", "fit", "load", "run"]

_HOMES = {
    "Classifier": "ftml.models.estimators",
    "Client": "ftml.client",
    "Regressor": "ftml.models.estimators",
    "Report": "ftml.results.report",
    "fit": "ftml.models.fitting",
    "load": "ftml.models.loading",
    "run": "ftml.runtime.in_process",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that the command and the API never pay for torch."""
    if name not in _HOMES:
        raise AttributeError(f"module 'ftml' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)
