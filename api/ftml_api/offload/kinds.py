"""The kinds of offloaded request. Each has its own queue, so that none holds up another."""

from typing import NamedTuple


class RequestKind(NamedTuple):
    holds: str
    at_once: int
    advice: str
    """What to try when one of its requests takes too much memory."""


READS = RequestKind("requests for results", 2, "ask for one metric or method, or for fewer points")
FILES = RequestKind("figures and exports", 1, READS.advice)
UPLOADS = RequestKind("uploads", 2, "send fewer rows or columns")
SUBMISSIONS = RequestKind("submissions", 2, "use fewer of the table's rows or columns")
