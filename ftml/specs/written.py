"""A spec as its author wrote it: without the defaults that storing it fills in."""

import copy
import io
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from ftml.components import KNOWN
from ftml.errors import InputError
from ftml.specs import KINDS, Spec
from ftml.specs.files import MAX_YAML_CHARACTERS, parse_spec_text

Document = dict[str, Any]


def require_honest_labels(spec: Spec, labels: Sequence[str] | None = None) -> None:
    """A stored spec has every label filled in, and changing a type there leaves the old one."""
    for index, method in enumerate(spec.methods):
        names = KNOWN["deep method" if spec.kind == "fewshot" else "method"]
        is_new = labels is None or method.label in labels
        if is_new and method.label != method.type and method.label in names:
            cause = f"{method.label!r} is the name of another method than {method.type!r}"
            raise InputError(f"methods.{index}.label", f"{cause}; change it, or leave it out")


def offered(written: str | None, stored: Mapping[str, Any]) -> str:
    """Text to copy and change: YAML as it was written, or else the nearest to that."""
    if written is None:
        return as_text(without_defaults(stored))
    with suppress(ValueError):
        return as_text(json.loads(written))
    return written


def as_text(document: Mapping[str, Any]) -> str:
    """YAML, unless that is too long to be read back."""
    from ruamel.yaml import YAML

    if len(text := json.dumps(document, ensure_ascii=False)) > MAX_YAML_CHARACTERS / 2:
        return f"{text}\n"
    yaml = YAML(typ="safe", pure=True)
    yaml.default_flow_style, yaml.width = None, 100
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.dump(json.loads(text), stream := io.StringIO())
    return stream.getvalue()


def extended(written: str, seeds: Sequence[int] | None, methods: Sequence[Any]) -> str:
    """The text with these seeds, and with more methods. YAML keeps its comments."""
    from ruamel.yaml import YAML

    def change(document: Any) -> Any:
        document["methods"] += methods
        if seeds is not None:
            document["seeds"] = _seeds(seeds)
        return document

    wanted = change(parse_spec_text(written))
    with suppress(ValueError):
        json.loads(written)
        return as_text(wanted)
    yaml = YAML()
    yaml.preserve_quotes, yaml.width = True, 100
    yaml.indent(mapping=2, sequence=4, offset=2)
    # An alias, for one, can carry a change to where it does not belong.
    with suppress(Exception):
        document = change(yaml.load(written))
        if isinstance(document.get("seeds"), list):
            document["seeds"] = yaml.load(json.dumps(document["seeds"]))
        yaml.dump(document, stream := io.StringIO())
        if parse_spec_text(stream.getvalue()) == wanted:
            return stream.getvalue()
    return as_text(wanted)


def without_defaults(stored: Mapping[str, Any]) -> Document:
    """The least that means the same, with the data's name standing for its latest content."""
    document: Document = copy.deepcopy({**stored, "seeds": 1})
    document["data"].pop("hash", None)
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
    kind: type[Spec] | None = KINDS.get(document.get("kind", ""))
    try:
        return kind.parse(document).model_dump(mode="json") if kind else None
    except InputError:
        return None


def _seeds(seeds: Sequence[int]) -> int | list[int]:
    return len(seeds) if list(seeds) == list(range(len(seeds))) else list(seeds)
