"""Requests whose cost grows with the data. They wait in queues, and run in child processes.

So no such request can hold the API's interpreter lock, use up its memory or crash it, and one
whose client has gone can be stopped wherever it is.
"""

from ftml_api.heavy.decorator import route
from ftml_api.heavy.kinds import FILES, READS, SUBMISSIONS, UPLOADS
from ftml_api.heavy.queues import processes, run, temporary_room

__all__ = [
    "FILES",
    "READS",
    "SUBMISSIONS",
    "UPLOADS",
    "processes",
    "route",
    "run",
    "temporary_room",
]
