"""The plugins and actions that a configuration can name: those built in, and users' own."""

from pathlib import Path
from typing import TYPE_CHECKING

from lahar.configurable.arguments import Configurable
from lahar.plugin import Action, Plugin
from lahar.plugins import BUILT_IN
from lahar.scheduler import ConfigurationError, load_configuration
from lahar.scheduler.config.loader import ACTIONS, Loaded, names_in

if TYPE_CHECKING:
    from lahar.discovery import Broken, Found

ENTRY_POINTS = "lahar.plugins"

_BUILT_IN: dict[str, type[Configurable]] = {**ACTIONS, **{kind.name: kind for kind in BUILT_IN}}


def survey(folder: Path | None) -> "tuple[dict[str, Found[Configurable]], list[Broken]]":
    """Finds every plugin and action by name, and lists what cannot be loaded."""
    # This import is lazy, since reading packages' metadata takes a good part of the time of a small plan.
    from lahar.discovery import discover

    bases: tuple[type[Configurable], ...] = (Plugin, Action)
    return discover(bases, ENTRY_POINTS, _BUILT_IN.values(), folder)


def load(document: object, folder: Path | None) -> Loaded:
    """Checks a parsed configuration, or raises ConfigurationError.

    Users' code is loaded only if the file names something that is not built in.
    """
    notes = _notes_on(folder) if folder else []
    kinds: list[type[Configurable]] = list(BUILT_IN)
    if wanted := sorted(names_in(document) - _BUILT_IN.keys()):
        found, broken = survey(folder)
        for each in broken:
            if name := next(filter(each.may_be, wanted), None):
                raise ConfigurationError(f"{name!r:.60} cannot be used", each.problem)
        notes += [f"a plugin that it does not name is skipped: {each.problem}" for each in broken]
        kinds += [each.kind for name, each in found.items() if name not in _BUILT_IN]
    loaded = load_configuration(document, kinds)
    return loaded._replace(warnings=notes + loaded.warnings)


def _notes_on(folder: Path) -> list[str]:
    if not folder.is_dir():
        return [f"{folder}: there is no such folder of plugins"]
    return [f"{file}: is skipped, as Go plugins cannot be loaded" for file in sorted(folder.glob("*.so"))]
