"""The kinds of heavy request. Each has a queue, so that none holds up another."""

from typing import NamedTuple


class Queue(NamedTuple):
    holds: str
    at_once: int
    advice: str
    """What to try when one of its requests takes too much memory."""


READS = Queue("requests for results", 2, "ask for one metric or method, or for fewer points")
FILES = Queue("figures and exports", 1, READS.advice)
UPLOADS = Queue("uploads", 2, "send fewer rows or columns")
SUBMISSIONS = Queue("submissions", 2, "use fewer of the table's rows or columns")
