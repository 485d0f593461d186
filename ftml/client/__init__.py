"""A typed client of the HTTP API."""

from ftml.client.models import Models
from ftml.client.results import Reading
from ftml.client.server import Server
from ftml.client.sharing import Sharing
from ftml.client.tuning import Tuning
from ftml.transport import ApiError

__all__ = ["ApiError", "Client"]


class Client(Models, Sharing, Reading, Tuning, Server):
    """Talks to the server at `url` with the bearer `token`. Default: FTML_URL and FTML_TOKEN.

    With no address, it finds the `ftml serve` of FTML_HOME. With no token, it sends the home's,
    but only to a server that proves to hold it already.

    An experiment may be given by its name. Your own come before other people's. Of several the
    newest is meant, but a call that would change it is refused.

    A refusal raises `ApiError`, and a server that cannot be reached raises `ConnectionError`.
    """
