"""Which experiment a name means, in the command and the client alike."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from ftml.errors import InputError

if TYPE_CHECKING:
    from ftml.schemas import Experiment


def meant(
    reference: str, found: Sequence["Experiment"], caller: Callable[[], str], unique: bool
) -> "Experiment":
    """The first of the caller's own, or else of anyone's. With `unique`, it must be the only one.

    People who share a server also share spec files, and so names.
    """
    if len({experiment.owner for experiment in found}) > 1:
        name = caller()
        found = [experiment for experiment in found if experiment.owner == name] or found
    if unique and len(found) > 1:
        raise ambiguous(reference, found)
    return found[0]


def ambiguous(reference: str, found: Sequence["Experiment"]) -> InputError:
    ids = ", ".join(experiment.id for experiment in found[:5])
    return InputError("", f"{reference!r} fits {len(found)} experiments; give an id: {ids}")
