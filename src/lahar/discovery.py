"""Finds users' plugins: in the entry points of installed packages, and in the Python files of a folder."""

import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib.metadata import entry_points
from importlib.util import module_from_spec, spec_from_file_location
from inspect import isclass
from itertools import chain
from pathlib import Path
from typing import TypeVar

from lahar.configurable.arguments import Configurable

T = TypeVar("T", bound=Configurable)


class PluginError(Exception):
    """A plugin cannot be loaded. The message says which and why."""


def find_plugins(base: type[T], group: str, built_in: Iterable[type[T]], folder: Path | None) -> dict[str, type[T]]:
    """The subclasses of `base` by name: those built in, those of the entry point group, and those in the folder."""
    kinds: dict[str, type[T]] = {}
    origins: dict[str, str] = {}
    own = (("Lahar itself", kind) for kind in built_in)
    for origin, kind in chain(own, _installed(base, group), _in_folder(base, group, folder) if folder else ()):
        name = getattr(kind, "name", None)
        if not (name and isinstance(name, str)):
            raise PluginError(f'{origin}: {kind.__name__} needs a name, as in `name = "mine"`')
        if name in kinds:
            raise PluginError(f"two plugins are named {name!r}: one of {origins[name]}, and one of {origin}")
        kinds[name], origins[name] = kind, origin
    return kinds


def _installed(base: type[T], group: str) -> Iterator[tuple[str, type[T]]]:
    for point in sorted(entry_points(group=group), key=lambda point: (point.name, point.value)):
        origin = f"the entry point {point.name} = {point.value}"
        with _blaming(origin):
            kind = point.load()
        if not (isclass(kind) and issubclass(kind, base)):
            raise PluginError(f"{origin}: is no {base.__name__} of the kind that {group} takes")
        yield origin, kind


def _in_folder(base: type[T], group: str, folder: Path) -> Iterator[tuple[str, type[T]]]:
    with _blaming(str(folder)):
        files = sorted(path for path in folder.iterdir() if path.suffix == ".py" and path.name[0] not in "._")
    for file in files:
        spec = spec_from_file_location(f"{group}_{file.stem}".replace(".", "_"), file)
        assert spec is not None
        assert spec.loader is not None
        # Type hints and dataclasses look a class's module up by its name.
        sys.modules[spec.name] = module = module_from_spec(spec)
        with _blaming(str(file)):
            spec.loader.exec_module(module)
        defined = dict.fromkeys(
            each for each in vars(module).values() if isclass(each) and each.__module__ == spec.name
        )
        kinds = [kind for kind in defined if issubclass(kind, base) and not kind.__name__.startswith("_")]
        if not kinds:
            raise PluginError(f"{file}: defines no {base.__name__} of the kind that {group} takes")
        yield from ((str(file), kind) for kind in kinds)


@contextmanager
def _blaming(origin: str) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == origin]
        place = f"{origin}:{lines[-1]}" if lines else origin
        raise PluginError(f"{place}: cannot be loaded: {type(error).__name__}: {error}") from error
