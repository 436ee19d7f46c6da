"""Finds users' plugins: in the entry points of installed packages, and in the Python files of a folder."""

import re
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from importlib import invalidate_caches
from importlib.metadata import EntryPoint, entry_points
from importlib.util import module_from_spec, spec_from_file_location
from inspect import isclass
from itertools import chain
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from lahar.configurable.arguments import Configurable

T = TypeVar("T", bound=Configurable)

BUILT_IN = "Lahar itself"


class PluginError(Exception):
    """A plugin cannot be loaded. The message says which and why."""


class Found(NamedTuple, Generic[T]):
    """A class that was found, and words that say where."""

    kind: type[T]
    origin: str


class Broken(NamedTuple):
    """A file, an entry point or a class that cannot be used."""

    problem: str
    may_be: Callable[[str], object]
    """Says whether the plugin of some name could be the one that is lost."""


def find_plugins(base: type[T], group: str, built_in: Iterable[type[T]], folder: Path | None) -> dict[str, type[T]]:
    """Returns the classes that `discover` finds, by name. Anything that is broken raises PluginError."""
    found, broken = discover((base,), group, built_in, folder)
    if broken:
        raise PluginError(broken[0].problem)
    return {name: each.kind for name, each in found.items()}


def discover(
    bases: tuple[type[T], ...], group: str, built_in: Iterable[type[T]], folder: Path | None
) -> tuple[dict[str, Found[T]], list[Broken]]:
    """Finds the subclasses of `bases` that are built in, in the entry point group, or in the folder."""
    found = {kind.name: Found(kind, BUILT_IN) for kind in built_in}
    broken = []
    invalidate_caches()  # A package may have been installed since the last look.
    points = sorted(entry_points(group=group), key=lambda point: (point.name, point.value))
    for each in chain((_installed(bases, point) for point in points), _in_folder(bases, group, folder)):
        if isinstance(each, Broken):
            broken.append(each)
        elif not isinstance(name := getattr(each.kind, "name", None), str) or not name:
            problem = f'{each.origin}: {each.kind.__name__} needs a name, as in `name = "mine"`'
            broken.append(Broken(problem, each.kind.__name__.lower().__eq__))
        elif (first := found.setdefault(name, each)).kind is not each.kind:
            problem = f"two plugins are named {name!r}: one of {first.origin}, and one of {each.origin}"
            broken.append(Broken(problem, name.__eq__))
    return found, broken


def _installed(bases: tuple[type[T], ...], point: EntryPoint) -> Found[T] | Broken:
    origin = f"the entry point {point.name} = {point.value}"
    try:
        kind = point.load()
    except (Exception, SystemExit) as error:
        return Broken(_blame(origin, error), point.name.__eq__)
    if not (isclass(kind) and issubclass(kind, bases)):
        return Broken(f"{origin}: is no {_either(bases)} of the kind that {point.group} takes", point.name.__eq__)
    return Found(kind, f"the package {point.dist.name} {point.dist.version}" if point.dist else origin)


def _in_folder(bases: tuple[type[T], ...], group: str, folder: Path | None) -> Iterator[Found[T] | Broken]:
    try:
        files = sorted(folder.iterdir()) if folder else []
    except OSError as error:
        files = []
        yield Broken(_blame(str(folder), error), lambda _: True)
    for file in files:
        if file.suffix == ".py" and file.name[0] not in "._":
            yield from _in_file(bases, group, file)


def _in_file(bases: tuple[type[T], ...], group: str, file: Path) -> Iterator[Found[T] | Broken]:
    spec = spec_from_file_location(f"{group}_{file.stem}".replace(".", "_"), file)
    assert spec
    source, module = b"", module_from_spec(spec)

    def may_hold(name: str) -> bool:
        return name == file.stem or bool(re.search(rb"""["']%b["']""" % re.escape(name.encode()), source))

    # Type hints and dataclasses look a class's module up by its name.
    sys.modules[module.__name__] = module
    try:
        # An import would keep bytecode, which can outlive a quick edit.
        source = file.read_bytes()
        exec(compile(source, file, "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:
        yield Broken(_blame(str(file), error), may_hold)
        return
    defined = dict.fromkeys(each for each in vars(module).values() if isclass(each))
    own = [kind for kind in defined if kind.__module__ == module.__name__ and not kind.__name__.startswith("_")]
    if not (kinds := [kind for kind in own if issubclass(kind, bases)]):
        yield Broken(f"{file}: defines no {_either(bases)} of the kind that {group} takes", may_hold)
    yield from (Found(kind, str(file)) for kind in kinds)


def _either(bases: Iterable[type]) -> str:
    return " or ".join(base.__name__ for base in bases)


def _blame(origin: str, error: BaseException) -> str:
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == origin]
    place = f"{origin}:{lines[-1]}" if lines else origin
    return f"{place}: cannot be loaded: {type(error).__name__}: {error}"
