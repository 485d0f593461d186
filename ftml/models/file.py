"""The model of a table from its file's contents. Each kind imports only what it needs."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from ftml.errors import InputError

if TYPE_CHECKING:
    from ftml.models.table import TableModel


def table_model(header: dict[str, Any], arrays: dict[str, NDArray[Any]]) -> "TableModel":
    """The mixed or linear model in a file's header and arrays."""
    match header.get("kind"):
        case "mixed":
            from ftml.models.mixed_model import MixedModel

            return MixedModel.of(header, arrays)
        case "regret":
            from ftml.models.linear_model import LinearModel

            with naming_plugins():
                return LinearModel.of(header, arrays)
        case "fewshot":
            cause = "this is a few-shot model; use it with `ftml predict` or `ftml.load`"
            raise InputError("", cause)
    raise InputError("", "this is not an ftml model file")


@contextmanager
def naming_plugins() -> Iterator[None]:
    """A reader takes any name that it does not know for damage. This says which one it lacks."""
    from ftml.registry import Unknown

    try:
        yield
    except InputError as error:
        unknown = error if isinstance(error, Unknown) else error.__cause__
        if not (isinstance(unknown, Unknown) and isinstance(unknown.name, str)):
            raise
        cause = f"this model needs the {unknown.role} {unknown.name!r:.80}, which is not installed"
        advice = unknown.failures or ["install its plug-in, or name its module in FTML_PLUGINS"]
        raise InputError("", "; ".join([cause, *advice])) from None
