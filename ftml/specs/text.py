"""Specs as text: JSON, or YAML 1.2 with only the values that JSON has."""

import io
import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from ftml.errors import Fault, InputError
from ftml.specs.faults import without_comma

if TYPE_CHECKING:
    from ruamel.yaml import YAML
    from ruamel.yaml.nodes import Node

MAX_SPEC_BYTES = 1_000_000
# YAML is read far more slowly than JSON.
MAX_YAML_CHARACTERS = 100_000
MAX_VALUES = 200_000
MAX_DEPTH = 32

_TAG = "tag:yaml.org,2002:"
_TOO_DEEP = f"the spec is nested more than {MAX_DEPTH} levels deep"


class Located(Fault):
    """A fault with its place in a spec's text."""

    line: int | None
    file: str

    @classmethod
    def at(cls, line: int | None, fault: Fault, file: str = "") -> Self:
        placed = cls(*fault)
        placed.line, placed.file = line, file
        return placed

    def __str__(self) -> str:
        place = self.file, f"line {self.line}" * bool(self.line)
        return ": ".join(filter(None, (*place, super().__str__())))


def read_spec(path: Path | str) -> dict[str, Any]:
    with spec_file(path) as document:
        return document


@contextmanager
def spec_file(path: Path | str) -> Iterator[dict[str, Any]]:
    """The mapping that a file holds. A refusal raised in the block gains the file and its lines."""
    with Path(path).open("rb") as file:
        content = file.read(MAX_SPEC_BYTES + 1)
    with located(content, Path(path).name):
        yield parse_spec_text(content)


@contextmanager
def located(text: str | bytes, name: str = "") -> Iterator[None]:
    """Give each fault of a refusal raised in the block the line of its field in `text`."""
    try:
        yield
    except InputError as error:
        root = outline(text.decode(errors="replace") if isinstance(text, bytes) else text)
        for index, fault in enumerate(error.faults):
            line = fault.line if isinstance(fault, Located) else _line_of(fault.field, root)
            error.faults[index] = Located.at(line, fault, name if line or not fault.field else "")
        raise


def outline(text: str) -> "Node | None":
    """The text's nodes with their places. JSON is YAML too, once it has no tabs."""
    if len(text) <= MAX_YAML_CHARACTERS:
        with suppress(Exception):  # Such a text has been refused already, in better words.
            root: Node | None = _reader().compose(text.replace("\t", " "))
            return root
    return None


def _line_of(path: str, node: "Node | None") -> int | None:
    """The line of as much of a dotted path as was written. A sweep's keys hold dots themselves."""
    line = None
    while node and isinstance(node.value, list):
        if type(node).__name__ == "MappingNode":
            entries = [(str(key.value), key, value) for key, value in node.value]
        else:
            entries = [(str(index), item, item) for index, item in enumerate(node.value)]
        fitting = [entry for entry in entries if f"{path}.".startswith(f"{entry[0]}.")]
        if not fitting:
            break
        step, start, node = max(fitting, key=lambda entry: len(entry[0]))
        line, path = start.start_mark.line + 1, path[len(step) + 1 :]
    return line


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
            cause = error.msg
            if text[error.pos :].startswith(("/", "#")):
                cause = "it cannot have comments"
            elif text[: error.pos].rstrip().endswith(",") and text[error.pos :][:1] in ("]", "}"):
                cause = "a comma cannot follow the last item"
            raise _on(error.lineno, f"not valid JSON at column {error.colno}: {cause}") from None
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


def _reader() -> "YAML":
    from ruamel.yaml import YAML

    yaml = YAML(typ="safe", pure=True)
    yaml.max_depth = MAX_DEPTH
    yaml.composer.warn_double_anchors = False
    return yaml


def _parse_yaml(text: str) -> Any:
    from ruamel.yaml.error import MarkedYAMLError, YAMLError

    from ftml.specs.syntax import explain

    if len(text) > MAX_YAML_CHARACTERS:
        limit = f"{MAX_YAML_CHARACTERS:,} characters"
        raise InputError("", f"the spec is larger than the limit of {limit} for YAML; use JSON")
    yaml = _reader()
    try:
        root = yaml.compose(text)
        return None if root is None else _Builder(yaml.constructor).build(root, 0)
    except MarkedYAMLError as error:
        line, cause = explain(error, text)
        raise _on(line, _TOO_DEEP if "depth" in cause else cause) from None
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
                _refuse_split_numbers(node.value, r"0\d\d")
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
        _refuse_split_numbers([part for pair in node.value for part in pair], r"\d+")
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


def _refuse_split_numbers(nodes: list["Node"], rest: str) -> None:
    """Between brackets a comma ends a value, so `[20,000]` would be read as 20 and 0."""
    for left, right in pairwise(nodes):
        touching = left.end_mark.index + 1 == right.start_mark.index
        if touching and left.tag == right.tag == f"{_TAG}int" and re.fullmatch(rest, right.value):
            raise _at(left, without_comma(f"{left.value},{right.value}"))


def _at(node: "Node", cause: str) -> InputError:
    return _on(node.start_mark.line + 1, cause)


def _on(line: int, cause: str) -> InputError:
    error = InputError("", cause)
    error.faults = [Located.at(line, error.faults[0])]
    return error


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
