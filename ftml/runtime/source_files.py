"""The source files behind a module, and their hash, which is the same on every machine."""

import ast
import hashlib
import sys
from collections.abc import Iterator
from functools import cache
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
        names = {name for source in new.values() for name in _imports(source.content)} - seen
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


@cache
def _imports(content: bytes) -> frozenset[str]:
    """Every class of a package has the same files, and parsing them is the slow part."""
    try:
        tree = ast.parse(content)
    except (SyntaxError, ValueError):
        return frozenset()
    modules = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            modules += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            modules.append(node.module)
    return frozenset(module.partition(".")[0] for module in modules)
