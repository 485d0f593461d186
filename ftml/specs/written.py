"""A spec as its author wrote it: without the defaults that storing it fills in."""

import copy
import io
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from ftml.components import KNOWN
from ftml.errors import InputError
from ftml.specs import KINDS, Spec
from ftml.specs.editing import with_value
from ftml.specs.text import MAX_YAML_CHARACTERS, as_text, parse_spec_text

Document = dict[str, Any]

# These say nothing about what a run computes.
ASIDE = ("name", "device", "priority", "tags", "notes")


def require_honest_labels(spec: Spec, labels: Sequence[str] | None = None) -> None:
    """A stored spec has every label filled in, and changing a type there leaves the old one."""
    for index, method in enumerate(spec.methods):
        names = KNOWN["deep method" if spec.kind == "fewshot" else "method"]
        is_new = labels is None or method.label in labels
        if is_new and method.label != method.type and method.label in names:
            cause = f"{method.label!r} is the name of another method than {method.type!r}"
            raise InputError(f"methods.{index}.label", f"{cause}; change it, or leave it out")


def offered(written: str | None, stored: Mapping[str, Any]) -> str:
    """Text to copy and change: YAML as it was written, or else the nearest to that.

    It has the name and the priority that the experiment has now.
    """
    if written is None:
        return as_text(without_defaults(stored))
    document = parse_spec_text(written)
    text = as_text(document) if _is_json(written) else written
    for key, default in (("name", None), ("priority", 0)):
        if (value := stored.get(key, default)) != document.get(key, default):
            text = with_value(text, key, value)
    return text


def agrees(written: str, stored: Mapping[str, Any]) -> bool:
    """Whether a text means the stored spec, as far as can be told without its plug-ins."""

    def computed(document: Mapping[str, Any]) -> Document | None:
        meaning = _meaning(dict(document))
        for section in pins(meaning or {}):
            section["hash"] = None
        return meaning and {key: value for key, value in meaning.items() if key not in ASIDE}

    try:
        return computed(parse_spec_text(written)) == computed(stored)
    except InputError:
        return False


def pins(spec: Mapping[str, Any]) -> list[Document]:
    """The sections of a spec that name a data set, with `dataset` and `hash`."""
    sections = (spec.get(name) for name in ("data", "evaluate"))
    return [own for own in sections if isinstance(own, dict) and own.get("dataset") is not None]


def extended(written: str, seeds: Sequence[int] | None, methods: Sequence[Any]) -> str:
    """The text with these seeds, and with more methods."""
    from ruamel.yaml.comments import CommentedSeq

    def change(document: Document) -> None:
        document["methods"] += methods
        if seeds is not None:
            document["seeds"] = brief = _seeds(seeds)
            if isinstance(brief, list):
                document["seeds"] = CommentedSeq(brief)
                document["seeds"].fa.set_flow_style()

    return _changed(written, change)


def renamed(written: str, dataset: str, name: str) -> str:
    """The text with another name for a data set."""

    def change(document: Document) -> None:
        for section in pins(document):
            if section["dataset"] == dataset:
                section["dataset"] = name

    return _changed(written, change)


def _changed(written: str, change: Callable[[Document], None]) -> str:
    """YAML keeps its comments, unless something such as an alias carries the change astray."""
    from ruamel.yaml import YAML

    change(wanted := parse_spec_text(written))
    if not _is_json(written) and len(json.dumps(wanted)) <= MAX_YAML_CHARACTERS / 2:
        yaml = YAML()
        yaml.preserve_quotes, yaml.width = True, 100
        yaml.indent(mapping=2, sequence=4, offset=2)
        with suppress(Exception):
            change(document := yaml.load(written))
            yaml.dump(document, stream := io.StringIO())
            if parse_spec_text(stream.getvalue()) == wanted:
                return stream.getvalue()
    return as_text(wanted)


def _is_json(text: str) -> bool:
    return re.match(r'\ufeff?\s*\{\s*"', text) is not None


def without_defaults(stored: Mapping[str, Any]) -> Document:
    """The least that means the same, with the data's name standing for its latest content."""
    document: Document = copy.deepcopy({**stored, "seeds": 1})
    for section in pins(document):
        section.pop("hash", None)
    if (meaning := _meaning(document)) is not None:
        for owner, key in list(_places(document)):
            kept = dict(owner)
            del owner[key]
            if _meaning(document) != meaning:
                owner.clear()
                owner.update(kept)
    for method in document["methods"]:
        if method.get("label") == method["type"]:
            del method["label"]
    document["methods"] = [m["type"] if len(m) == 1 else m for m in document["methods"]]
    return document | {"seeds": _seeds(stored["seeds"])}


def _places(node: Any) -> Iterator[tuple[Document, str]]:
    """Each key with its mapping, the innermost first."""
    if isinstance(node, list):
        for item in node:
            yield from _places(item)
    for key, value in node.items() if isinstance(node, dict) else ():
        yield from _places(value) if key != "sweep" else ()
        yield node, key


def _meaning(document: Document) -> Document | None:
    kind = KINDS.get(str(document.get("kind")))
    try:
        return kind.parse(document).model_dump(mode="json") if kind else None
    except InputError:
        return None


def _seeds(seeds: Sequence[int]) -> int | list[int]:
    return len(seeds) if list(seeds) == list(range(len(seeds))) else list(seeds)
