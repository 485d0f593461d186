"""Finding and importing plug-ins, and saying which code they are.

They are imported only when a name is asked for that is not built in, so a spec that uses none
neither waits for them nor can be harmed by them. A spec never says what to import.
"""

import importlib
import os
import sys
import threading
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from functools import cache
from importlib.metadata import entry_points
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ftml.components import KNOWN, Component, Section, is_plugin
from ftml.errors import InputError
from ftml.runtime import source_files
from ftml.schemas import InstalledPlugin, Plugin, Plugins

GROUP = "ftml.plugins"

_lock = threading.RLock()
_sources: dict[type[Component], tuple[dict[str, source_files.SourceFile], str]] = {}
"""The source of each plug-in's class and its hash, as they were when it was imported."""


def modules() -> list[str]:
    """Those that packages declare, and those that FTML_PLUGINS names."""
    return list(dict.fromkeys([*_declared(), *_named()]))


@cache
def _declared() -> dict[str, str | None]:
    """Each module, with the version of its package."""
    return {e.module: e.dist.version if e.dist else None for e in entry_points(group=GROUP)}


def _named() -> list[str]:
    return os.environ.get("FTML_PLUGINS", "").replace(",", " ").split()


def look_beside(spec: Path) -> None:
    """Let this process, and those that it starts, find FTML_PLUGINS's modules beside a spec."""
    folder = spec.absolute().parent
    if near := [module for module in _named() if _lies_in(folder, module)]:
        os.environ["FTML_PLUGIN_PATH"] = str(folder)
    for module in filter(sys.modules.__contains__, near):
        load_module(module)  # Refused, if it came from beside another spec.


def load() -> list[str]:
    """Import every plug-in, and give the errors of those that fail. They define nothing."""
    failures = []
    for module in modules():
        try:
            load_module(module)
        except InputError as error:
            failures.append(str(error))
    return failures


def load_module(module: str) -> None:
    # The built-in classes take their names first, so that no plug-in can replace one.
    import ftml.convex
    import ftml.fewshot  # noqa: F401

    with _lock, redirect_stdout(sys.stderr):
        known, imported = set(_classes()), set(sys.modules)
        try:
            _import(module)
            for cls in filter(is_plugin, set(_classes()) - known):
                cls.model_json_schema()
                describe(cls)
        except (Exception, SystemExit) as error:
            _forget(set(_classes()) - known, set(sys.modules) - imported)
            cause = _explain(error)
            raise InputError("", f"the plug-in {module!r} failed to import: {cause}") from error


def _import(module: str) -> None:
    if not all(step.isidentifier() for step in module.split(".")) or module.endswith(".py"):
        raise ValueError("give a module's name, as `mine` for mine.py")
    folder = Path(os.environ.get("FTML_PLUGIN_PATH", "")).absolute()
    near = module not in _declared() and _lies_in(folder, module)
    # Last, so that no other file in the folder can stand in for a library.
    if near and str(folder) not in sys.path:
        sys.path.append(str(folder))
    if module not in sys.modules:
        importlib.invalidate_caches()
    if _top(module) not in sys.modules and not find_spec(_top(module)):
        cause = f"No module named {_top(module)!r} is installed, or lies in {folder}"
        raise ModuleNotFoundError(f"{cause}; FTML_PLUGIN_PATH can name another folder")
    file = getattr(importlib.import_module(module), "__file__", None)
    if near and not (file and Path(file).resolve() == near.resolve()):
        raise ImportError(
            f"{near} is hidden by {file or 'a module of Python'}; rename or remove one"
        )


def _lies_in(folder: Path, module: str) -> Path | None:
    stem = folder / module.replace(".", "/").lstrip("/")
    return next(filter(os.path.isfile, (stem / "__init__.py", Path(f"{stem}.py"))), None)


def _forget(classes: set[type[Component]], imported: set[str]) -> None:
    classes = set(filter(is_plugin, classes))
    for cls in classes:
        _sources.pop(cls, None)
        for name in cls.names():
            KNOWN[cls.role].pop(name, None)
    for name in imported:
        if any(_top(name) == _top(cls.__module__) for cls in classes):
            del sys.modules[name]


def _explain(error: BaseException) -> str:
    """The error in one line, with the last place that is neither ftml's nor Python's own."""
    text = f"{type(error).__name__}: {error}"
    if isinstance(error, SyntaxError):
        return f"SyntaxError: {error.msg} ({error.filename}, line {error.lineno})"
    ours = {"ftml", "pydantic", *sys.stdlib_module_names}
    places = [
        f" ({frame.f_code.co_filename}, line {line})"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if _top(frame.f_globals.get("__name__", "")) not in ours
    ]
    return " ".join(text.split()) + "".join(places[-1:])


def _top(module: str) -> str:
    return module.partition(".")[0]


def _classes() -> list[type[Component]]:
    return [cls for named in list(KNOWN.values()) for cls in list(named.values())]


def defined_by(module: str) -> list[type[Component]]:
    """The classes of a module or package that has been loaded."""
    found = (cls for cls in _classes() if f"{cls.__module__}.".startswith(f"{module}."))
    return list(dict.fromkeys(found))


def describe(cls: type[Component], name: str | None = None) -> Plugin:
    if cls not in _sources:
        _sources[cls] = (own := _read(cls)), source_files.digest(own)
    top = _top(cls.__module__)
    versions = [version for module, version in _declared().items() if _top(module) == top]
    version = versions[0] if versions else getattr(sys.modules.get(top), "__version__", None)
    return Plugin(
        role=cls.role,
        name=name or cls.names()[0],
        source=cls.__module__,
        version=version and str(version),
        hash=_sources[cls][1],
    )


def _read(cls: type[Component]) -> dict[str, source_files.SourceFile]:
    """Its base may be another plug-in's."""
    bases = (base for base in cls.__mro__ if issubclass(base, Component) and is_plugin(base))
    found = map(source_files.read, {base.__module__ for base in bases})
    return {name: source for own in found for name, source in own.items()}


def loaded() -> tuple[Plugin, ...]:
    classes = filter(is_plugin, _classes())
    return ordered(describe(cls, name) for cls in classes for name in cls.names())


def installed() -> Plugins:
    failures = load()
    return Plugins(items=list(map(_documented, loaded())), failures=failures)


def _documented(plugin: Plugin) -> InstalledPlugin:
    cls = KNOWN[plugin.role][plugin.name]
    properties = cls.model_json_schema()["properties"]
    settings = {name: own for name, own in properties.items() if name not in ("type", "label")}
    description = " ".join((cls.__doc__ or "").partition("\n\n")[0].split())
    return InstalledPlugin(**dict(plugin), settings=settings, description=description)


def any_defined() -> bool:
    return any(map(is_plugin, _classes()))


def used_by(section: Section) -> tuple[Plugin, ...]:
    """The plug-ins in a spec that has no sweep, or in a part of one."""
    found = {(type(part), part.type) for part in _parts(section) if is_plugin(type(part))}
    return ordered(describe(*pair) for pair in found)


def ordered(found: Iterable[Plugin]) -> tuple[Plugin, ...]:
    return tuple(sorted(set(found), key=lambda plugin: (plugin.title, plugin.edition)))


def _parts(value: Any) -> Iterator[Component]:
    if isinstance(value, Component):
        yield value
    if isinstance(value, Section):
        value = [vars(value)[name] for name in type(value).model_fields if name != "seeds"]
    for inner in value if isinstance(value, list) else ():
        if isinstance(inner, Section | list):
            yield from _parts(inner)


def require_unchanged(used: Iterable[Plugin]) -> None:
    """Someone who has edited a plug-in does not mean the code from before."""
    for plugin in ordered(used):
        with suppress(OSError):
            if source_files.digest(_read(KNOWN[plugin.role][plugin.name])) == plugin.hash:
                continue
        cause = f"{plugin.title} has been changed or removed since the server imported it"
        raise InputError("", f"{cause}; restart the server and its workers")


def hashed() -> dict[str, source_files.SourceFile]:
    """By name, every module that is part of a plug-in."""
    return {name: source for own, _ in [*_sources.values()] for name, source in own.items()}


@contextmanager
def answerable() -> Iterator[None]:
    """An exception from a plug-in's own checks or estimates refuses the spec, with its place."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        theirs, frames = hashed(), traceback.walk_tb(error.__traceback__)
        if names := [name for f, _ in frames if (name := f.f_globals.get("__name__")) in theirs]:
            raise InputError("", f"the plug-in {names[0]!r} raised {_explain(error)}") from error
        raise


class LateImports:
    """For `sys.meta_path`. A module that a plug-in imports late must be the one that was hashed."""

    def __init__(self) -> None:
        self._hashed = hashed()

    def find_spec(self, name: str, *_: Any) -> None:
        if (source := self._hashed.get(name)) and source.path.read_bytes() != source.content:
            raise ImportError(f"{source.path} has changed since the worker started; restart it")
