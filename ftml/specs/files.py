"""Specs as text: JSON, or YAML 1.2 with only the values that JSON has."""

import json
import re
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ftml.errors import InputError

if TYPE_CHECKING:
    from ruamel.yaml.nodes import Node

MAX_SPEC_BYTES = 1_000_000
# YAML is read far more slowly than JSON.
MAX_YAML_CHARACTERS = 100_000
MAX_VALUES = 200_000
MAX_DEPTH = 32

_TAG = "tag:yaml.org,2002:"
_TOO_DEEP = f"the spec is nested more than {MAX_DEPTH} levels deep"


def read_spec(path: Path | str) -> dict[str, Any]:
    with Path(path).open("rb") as file:
        content = file.read(MAX_SPEC_BYTES + 1)
    try:
        return parse_spec_text(content)
    except InputError as error:
        raise InputError("", f"{Path(path).name}: {error}") from None


def parse_spec_text(text: str | bytes) -> dict[str, Any]:
    """The mapping that a text holds. It is not yet checked as a spec."""
    if len(text) > MAX_SPEC_BYTES:
        raise InputError("", f"the spec is larger than the limit of {MAX_SPEC_BYTES:,} bytes")
    try:
        text = text.decode() if isinstance(text, bytes) else text
        document = _parse(text.removeprefix("\ufeff"))
    except UnicodeDecodeError:
        raise InputError("", "the spec is not UTF-8 text; save it as UTF-8") from None
    except RecursionError:
        raise InputError("", _TOO_DEEP) from None
    if not isinstance(document, dict):
        raise InputError("", "a spec must be a mapping of keys to values")
    return document


def _parse(text: str) -> Any:
    try:
        return json.loads(text, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        # YAML has JSON's syntax and more, but JSON's message is the better one for broken JSON.
        if re.match(r'\s*(?:\{\s*"|/[/*])', text):
            place = f"line {error.lineno}, column {error.colno}"
            cause = error.msg
            if text[error.pos :].startswith(("/", "#")):
                cause = "it cannot have comments"
            elif text[: error.pos].rstrip().endswith(",") and text[error.pos :][:1] in ("]", "}"):
                cause = "a comma cannot follow the last item"
            raise InputError("", f"{place}: not valid JSON: {cause}") from None
    except InputError:
        raise
    except ValueError:
        raise InputError("", "a number has too many digits") from None
    return _parse_yaml(text)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise InputError("", f"the key {key[:80]!r} is repeated")
    return mapping


def _parse_yaml(text: str) -> Any:
    from ruamel.yaml import YAML
    from ruamel.yaml.error import MarkedYAMLError, YAMLError

    if len(text) > MAX_YAML_CHARACTERS:
        limit = f"{MAX_YAML_CHARACTERS:,} characters"
        raise InputError("", f"the spec is larger than the limit of {limit} for YAML; use JSON")
    yaml = YAML(typ="safe", pure=True)
    yaml.max_depth = MAX_DEPTH
    yaml.composer.warn_double_anchors = False
    try:
        root = yaml.compose(text)
        return None if root is None else _Builder(yaml.constructor).build(root, 0)
    except MarkedYAMLError as error:
        cause = ", ".join(filter(None, (error.context, error.problem)))
        if "'\\t'" in cause:
            cause = "a tab is not allowed here; indent with spaces"
        elif "\xa0" in text:
            line = text.count("\n", 0, text.index("\xa0")) + 1
            cause += f"; line {line} has a no-break space, which YAML does not take for a space"
        elif "depth" in cause:
            cause = _TOO_DEEP
        elif error.context and error.context_mark:
            cause = f"{error.problem} ({error.context} from line {error.context_mark.line + 1})"
        mark = error.problem_mark or error.context_mark
        raise InputError("", f"line {mark.line + 1}, column {mark.column + 1}: {cause}") from None
    except InputError:
        raise
    # The reader lets plain errors out on an odd %YAML version, tag or escape.
    except (YAMLError, AssertionError, LookupError, OverflowError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError("", f"not valid YAML: {cause}") from None


class _Builder:
    """Makes values from YAML's nodes, counting each use of an alias in full."""

    def __init__(self, constructor: Any) -> None:
        self.constructor, self.values, self.characters = constructor, 0, 0

    def build(self, node: "Node", depth: int) -> Any:
        self.values += 1
        self.characters += len(node.value) if isinstance(node.value, str) else 0
        if self.values > MAX_VALUES or self.characters > MAX_SPEC_BYTES:
            raise InputError("", "the spec is too large once its aliases are expanded")
        if depth > MAX_DEPTH:
            raise InputError("", _TOO_DEEP)
        tag = str(node.tag).removeprefix(_TAG)
        match type(node).__name__, tag:
            case "MappingNode", "map":
                return self._mapping(node, depth)
            case "SequenceNode", "seq":
                return [self.build(item, depth + 1) for item in node.value]
            case "ScalarNode", "str" | "timestamp" | "value":
                return node.value
            case "ScalarNode", "int" | "float" | "bool" | "null":
                try:
                    return getattr(self.constructor, f"construct_yaml_{tag}")(node)
                except (ValueError, LookupError):
                    raise _at(node, f"{node.value[:40]!r} is not a valid {tag}") from None
        raise _at(node, f"the tag {tag[:80]!r} is not allowed")

    def _mapping(self, node: "Node", depth: int) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for key, value in node.value:
            if not isinstance(key.value, str):
                raise _at(key, "a key must be text")
            if key.value in own:
                raise _at(key, f"the key {key.value[:80]!r} is repeated")
            self.characters += len(key.value)
            built = self.build(value, depth + 1)
            if key.tag != f"{_TAG}merge":
                own[key.value] = built
                continue
            for source in built if isinstance(built, list) else [built]:
                if not isinstance(source, dict):
                    raise _at(key, "only mappings can be merged with <<")
                merged = source | merged
        return merged | own


def _at(node: "Node", cause: str) -> InputError:
    return InputError("", f"line {node.start_mark.line + 1}: {cause}")
