"""Changing one value in a spec's text, and leaving its comments and layout alone."""

import json
from typing import Any

from ftml.errors import InputError
from ftml.specs.text import as_text, outline, parse_spec_text


def with_value(text: str, path: str, value: str | int | None) -> str:
    """The text with `value` at a dotted path, whose last key may be new."""
    *steps, key = path.split(".")
    wanted = section = parse_spec_text(text)
    for step in steps:
        section = section[step]
    section[key] = value
    try:
        spliced = _spliced(text, steps, key, json.dumps(value, ensure_ascii=False))
        if parse_spec_text(spliced) == wanted:
            return spliced
    except (InputError, LookupError, AttributeError):
        pass  # An alias or a merge holds the value, or the text is too long to outline.
    return as_text(wanted)


def _spliced(text: str, steps: list[str], key: str, value: str) -> str:
    node: Any = outline(text)
    for step in steps:
        node = _entries(node)[step]
    if old := _entries(node).get(key):
        return text[: old.start_mark.index] + value + text[old.end_mark.index :]
    first = node.value[0][0]
    name = json.dumps(key) if first.style else key
    gap = ", " if node.flow_style else "\n" + " " * first.start_mark.column
    return f"{text[: first.start_mark.index]}{name}: {value}{gap}{text[first.start_mark.index :]}"


def _entries(mapping: Any) -> dict[str, Any]:
    return {key.value: value for key, value in mapping.value}
