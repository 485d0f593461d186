"""Pydantic's errors, reworded as the field that a user wrote and the cause."""

from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from ftml.errors import Fault, InputError

MAX_FAULTS = 20


def refusal(error: ValidationError, document: Any) -> InputError:
    first, *more = (_fault(details, document) for details in error.errors()[:MAX_FAULTS])
    return InputError(*first, *more)


def _fault(details: ErrorDetails, document: Any) -> Fault:
    path = _path(details["loc"], document)
    context = details.get("ctx", {})
    cause = details["msg"].removeprefix("Value error, ").replace("Input should", "must")
    match details["type"]:
        case "value_error" if isinstance(context["error"], InputError):
            field, cause = context["error"].faults[0]
            path.append(field)
        case "extra_forbidden":
            cause = "unknown key"
        case "missing":
            cause = "is required"
        case "model_type" | "model_attributes_type":
            cause = "must be a mapping of keys to values"
    return Fault(_sendable(".".join(path)), _sendable(cause))


def _path(location: tuple[int | str, ...], node: Any) -> list[str]:
    """The location without the steps that pydantic adds for the members of a union."""
    path = []
    for step in location:
        if isinstance(node, dict):
            node = node.get(step)
        elif isinstance(node, list) and isinstance(step, int):
            node = node[step]
        else:
            break
        path.append(str(step)[:80])
    return path


def _sendable(text: str) -> str:
    """A lone surrogate in a user's key cannot be sent back as UTF-8."""
    return text.encode(errors="backslashreplace").decode()
