"""The source files behind a module, and their hash, which is the same on every machine."""

import ast
import hashlib
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple


class SourceFile(NamedTuple):
    path: Path
    content: bytes


def read(module: str) -> dict[str, SourceFile]:
    """By name, the modules of its top-level package, and those beside it that they import.

    In a folder of installed packages, the neighbours are libraries and are left out.
    """
    top = module.partition(".")[0]
    own, package = (
        vars(sys.modules[name]) if name in sys.modules else {} for name in (module, top)
    )
    if not own.get("__file__"):
        return {}
    places = [Path(place) for place in package.get("__path__") or [own["__file__"]]]
    found = {module: _source(Path(own["__file__"]))}
    for place in places:
        found.update(_modules(top, place))
    root, seen, new = places[0].parent, {top, "ftml"}, dict(found)
    while new and not any(root.glob("*.dist-info")):
        names = set(_imports(new.values())) - seen
        near = ((name, root / (name + end)) for name in names for end in ("", ".py"))
        new = dict(pair for name, place in near for pair in _modules(name, place))
        seen, found = seen | names, found | new
    return found


def package(name: str, folder: Path) -> dict[str, SourceFile]:
    """By name, the modules of one package alone."""
    return dict(_modules(name, folder))


def digest(sources: dict[str, SourceFile]) -> str:
    contents = sorted((name, source.content) for name, source in sources.items())
    return hashlib.sha256(repr(contents).encode()).hexdigest()


def _source(path: Path) -> SourceFile:
    return SourceFile(path, path.read_bytes())


def _modules(name: str, place: Path) -> Iterator[tuple[str, SourceFile]]:
    if place.suffix == ".py" and place.is_file():
        yield name, _source(place)
    for path in place.rglob("*.py") if place.is_dir() else ():
        steps = path.relative_to(place).with_suffix("").parts
        # An editor's backups and a notebook's checkpoints cannot be imported.
        if all(step.isidentifier() for step in steps):
            yield ".".join((name, *steps)).removesuffix(".__init__"), _source(path)


def _imports(sources: Iterable[SourceFile]) -> Iterator[str]:
    for source in sources:
        try:
            tree = ast.parse(source.content)
        except (SyntaxError, ValueError):
            continue
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                yield node.module.partition(".")[0]
