"""The errors that the library and the service have in common."""

from typing import NamedTuple


class Fault(NamedTuple):
    """One thing wrong with an input. `field` is a dotted path, or empty for the whole input."""

    field: str
    cause: str

    def __str__(self) -> str:
        return f"{self.field}: {self.cause}" if self.field else self.cause


class InputError(ValueError):
    """A spec, file or argument was refused. The message names each field and its cause.

    Args:
        field: The dotted path of the setting at fault, or an empty string for the whole input.
        cause: What is wrong with it.
        *more: Any further faults of the same input.

    Attributes:
        faults: Every fault, as a `(field, cause)` pair.

    Example:
        >>> import ftml
        >>> spec = {"kind": "regret", "data": {"synthetic": {}}, "methods": ["fal"], "seeds": 0}
        >>> try:
        ...     ftml.run(spec)
        ... except ftml.InputError as error:
        ...     print(error.faults[0].field)
        seeds
    """

    def __init__(self, field: str, cause: str, *more: Fault) -> None:
        super().__init__(field, cause, *more)
        self.faults = [Fault(field, cause), *more]

    def __str__(self) -> str:
        return "; ".join(map(str, self.faults))


class BadCheckpoint(Exception):
    """A checkpoint is lost, damaged or of a form that cannot be resumed. Its runs start again."""
