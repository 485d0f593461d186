"""A typed client of the HTTP API."""

from ftml.client.administration import ServerCalls
from ftml.client.models import ModelCalls
from ftml.client.results import ResultCalls
from ftml.client.sharing import SharingCalls
from ftml.client.transport import ApiError
from ftml.client.tuning import TuningCalls

__all__ = ["ApiError", "Client"]


class Client(ModelCalls, SharingCalls, ResultCalls, TuningCalls, ServerCalls):
    """A connection to an ftml server, for submitting experiments and reading their results.

    Wherever a method takes an experiment, you may pass the object, its id or its name. Among
    experiments with the same name, your own come before other people's and the newest is meant.
    A call that would change an experiment refuses a name that is ambiguous.

    Any method raises `ApiError` if the server refuses the request, and `ConnectionError` if the
    server cannot be reached.

    Args:
        url: The server's address. Default: FTML_URL, or else the `ftml serve` of FTML_HOME.
        token: The bearer token. Default: FTML_TOKEN, or else the token of FTML_HOME, which is
            sent only to a server that proves that it already holds it.

    Example:
        >>> import ftml
        >>> data = {"synthetic": {"tasks": 12, "features": 4}, "samples_per_task": 4}
        >>> spec = {"kind": "regret", "data": data, "methods": ["single_task", "fal"], "seeds": 3}
        >>> with ftml.Client() as client:
        ...     experiment = client.wait(client.submit(spec))
        ...     results = client.results(experiment, metric="task_averaged_regret")
        >>> experiment.state
        'succeeded'
        >>> [(item.method, item.n) for item in results.items]
        [('single_task', 3), ('fal', 3)]
    """
