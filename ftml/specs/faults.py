"""Pydantic's errors, reworded as the field that a user wrote, the cause and the likely mend."""

import difflib
import re
from collections.abc import Collection, Iterator
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from ftml.components import KNOWN, Component
from ftml.errors import Fault, InputError

MAX_FAULTS = 20

Models = list[type[BaseModel]]

_KINDS = {
    "missing": "is required",
    "model_type": "must be a mapping of keys to values",
    "model_attributes_type": "must be a mapping of keys to values",
    "dict_type": "must be a mapping of keys to values",
    "int_type": "must be a whole number",
    "float_type": "must be a number",
    "bool_type": "must be true or false",
    "list_type": "must be a list, such as [a, b]",
    "string_type": "must be text; put it in quotes",
}


def refusal(
    error: ValidationError, document: Any, model: type[BaseModel] | None = None
) -> InputError:
    """With the `model` that refused the document, an unknown key is told what it may have meant."""
    roots = [model] if model else []
    first, *more = (_fault(details, document, roots) for details in error.errors()[:MAX_FAULTS])
    return InputError(*first, *more)


def unknown_key(document: dict[str, Any], key: str) -> InputError | None:
    """The refusal of a misspelling of `key`, if the document has one in its place."""
    near = [] if key in document else _nearest(key, [str(written) for written in document])
    return InputError(_sendable(near[0]), f"unknown key; did you mean `{key}`?") if near else None


def without_comma(number: str) -> str:
    thousands = re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+", number)
    meant = number.replace(",", "" if thousands else ".")
    return f"a number cannot hold a comma; write {meant[:40]} for {number[:40]}"


def _fault(details: ErrorDetails, document: Any, roots: Models) -> Fault:
    path, given = _path(details["loc"], document), details["input"]
    cause = details["msg"].removeprefix("Value error, ").replace("Input should", "must")
    cause = _KINDS.get(details["type"], cause)
    if isinstance(error := details.get("ctx", {}).get("error"), InputError):
        field, cause = error.faults[0]
        path.append(field)
    if details["type"] == "extra_forbidden":
        given, cause = path[-1], "; ".join(["unknown key", *_hints(path, document, roots)][:2])
    if isinstance(given, str) and re.fullmatch(r"[a-z_]+:\S.*", given):
        cause += "; put a space after the colon"
    elif isinstance(given, str) and re.fullmatch(r"-?\d+(,\d+)+", given):
        cause = without_comma(given)
    return Fault(_sendable(".".join(path)), _sendable(cause))


def _hints(path: list[str], node: Any, models: Models) -> Iterator[str]:
    """Where an unknown key belongs, or which key it resembles."""
    *steps, key = path
    outer: dict[str, str] = {}
    for depth, step in enumerate(steps):
        if isinstance(node, dict):
            outer |= dict.fromkeys(_keys(models), ".".join(steps[:depth]))
            models, node = _inside(models, step), node.get(step)
        else:
            node = node[int(step)]
    if isinstance(node, dict) and "type" in node:
        named = [m for m in models if issubclass(m, Component) and node["type"] in m.names()]
        models = [*named] or models
    if key in outer:
        place = f"in `{outer[key]}`" if outer[key] else "at the top level"
        yield f"it belongs {place}, so indent it less"
    if homes := [name for name in _keys(models) if key in _keys(_inside(models, name))]:
        yield f"it belongs inside {' or '.join(f'`{name}`' for name in homes)}, so indent it there"
    yield from (f"did you mean `{near}`?" for near in _nearest(key, _keys(models)))


def _keys(models: Models) -> list[str]:
    return list(dict.fromkeys(key for model in models for key in model.model_fields))


def _inside(models: Models, key: str) -> Models:
    """The models that the value at `key` may be."""

    def within(annotation: Any) -> Models:
        if isinstance(annotation, type) and issubclass(annotation, Component):
            return list(KNOWN[annotation.role].values())
        if isinstance(annotation, type) and issubclass(annotation, BaseModel):
            return [annotation]
        return [model for part in get_args(annotation) for model in within(part)]

    fields = (model.model_fields[key] for model in models if key in model.model_fields)
    return [model for field in fields for model in within(field.annotation)]


def _nearest(word: str, others: Collection[str]) -> list[str]:
    folded = {other[:80].lower(): other[:80] for other in others}
    return [folded[near] for near in difflib.get_close_matches(word.lower(), folded, 1, 0.7)]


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
