"""The scheduler's configuration, as every command finds and loads it."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from lahar import catalog
from lahar.cli.terminal import tell, warn
from lahar.manifests import Document, InputError, Manifests, read_configuration
from lahar.manifests.names import some_of
from lahar.manifests.sources import File
from lahar.scheduler import Configuration, ConfigurationError
from lahar.scheduler.config.loader import DEFAULT, Loaded

VOLCANO_S = Document("default", DEFAULT)


def named(name: str) -> Document:
    """It says which part of the file was taken, if that is not the whole."""
    document = VOLCANO_S if name == VOLCANO_S.origin else read_configuration(name)
    if document.origin != File(name).name:
        tell("note", f"the configuration is the one in {document.origin}")
    return document


def chosen(names: Sequence[str], given: Manifests, plugins_dir: Path | None) -> list[tuple[str, Configuration]]:
    """With their names: one for each `--config`, or else the one among the files, or else Volcano's."""
    if names:
        return [(name, load(named(name), plugins_dir).configuration) for name in names]
    if document := given.configuration():
        tell("note", f"the configuration is the one in {document.origin}")
    else:
        document = VOLCANO_S
        if lookalikes := [each.origin for each in given.configurations.lookalikes]:
            doubt = "not taken for the configuration, as it may be another scheduler's: to use it, give --config"
            tell("note", f"{some_of(lookalikes)}: {doubt}")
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
