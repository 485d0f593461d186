"""A bundle: one zip file with an experiment's spec, data, results and models.

docs/sharing.md describes its format. Whatever is read from one is untrusted.
"""

from ftml.results.bundle.reading import Bundle, opened
from ftml.results.bundle.records import BundleHeader, DataRecord, Machine, RunRecord, TrialRecord
from ftml.results.bundle.writing import write

__all__ = [
    "Bundle",
    "BundleHeader",
    "DataRecord",
    "Machine",
    "RunRecord",
    "TrialRecord",
    "opened",
    "write",
]
