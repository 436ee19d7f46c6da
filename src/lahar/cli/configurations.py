"""The scheduler's configuration, as every command finds and loads it."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from lahar import catalog
from lahar.cli.terminal import warn
from lahar.manifests import Document, InputError, Manifests, read_configuration
from lahar.scheduler import Configuration, ConfigurationError
from lahar.scheduler.config.loader import DEFAULT, Loaded

VOLCANO_S = Document("default", DEFAULT)


def named(name: str) -> Document:
    return VOLCANO_S if name == VOLCANO_S.origin else read_configuration(name)


def chosen(names: Sequence[str], given: Manifests, plugins_dir: Path | None) -> list[tuple[str, Configuration]]:
    """With their names: one for each `--config`, or else the one among the files, or else Volcano's."""
    if names:
        return [(name, load(named(name), plugins_dir).configuration) for name in names]
    document = given.configuration() or VOLCANO_S
    return [(document.origin, load(document, plugins_dir).configuration)]


def load(document: Document, plugins_dir: Path | None, warn: Callable[[Iterable[str]], None] = warn) -> Loaded:
    warn(document.warnings)
    try:
        loaded = catalog.load(document.content, plugins_dir)
    except ConfigurationError as error:
        raise InputError(f"{document.origin}: {error}") from error
    warn(f"{document.origin}: {warning}" for warning in loaded.warnings)
    return loaded


def check_standard_input(*names: str) -> None:
    if names.count("-") > 1:
        raise InputError("`-` is named twice, and standard input can be read only once")
