"""A typed client of the HTTP API."""

from ftml.client.models import ModelCalls
from ftml.client.results import ResultCalls
from ftml.client.server import ServerCalls
from ftml.client.sharing import SharingCalls
from ftml.client.transport import ApiError
from ftml.client.tuning import TuningCalls

__all__ = ["ApiError", "Client"]


class Client(ModelCalls, SharingCalls, ResultCalls, TuningCalls, ServerCalls):
    """Talks to the server at `url` with the bearer `token`. Default: FTML_URL and FTML_TOKEN.

    With no address, it finds the `ftml serve` of FTML_HOME. With no token, it sends the home's,
    but only to a server that proves to hold it already.

    An experiment may be given by its name. Your own come before other people's. Of several the
    newest is meant, but a call that would change it is refused.

    A refusal raises `ApiError`, and a server that cannot be reached raises `ConnectionError`.
    """
