"""Requests whose cost grows with the data are offloaded: they queue, and run in child processes.

So no such request can hold the API's interpreter lock, use up its memory or crash it, and one
whose client has gone can be stopped wherever it is.
"""

from ftml_api.offload.decorator import route
from ftml_api.offload.kinds import FILES, READS, SUBMISSIONS, UPLOADS
from ftml_api.offload.queues import processes, run, temporary_room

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
