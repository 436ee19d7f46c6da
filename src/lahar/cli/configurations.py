"""Finds and loads the scheduler's configuration, in the same way for every command."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from lahar import catalog
from lahar.cli.terminal import tell, warn
from lahar.framework.hooks import ON_BY_DEFAULT
from lahar.framework.policy import PluginEntry
from lahar.manifests import Document, InputError, Manifests, read_configuration
from lahar.manifests.names import some_of
from lahar.manifests.sources import File
from lahar.plugins.deviceshare import DeviceShare
from lahar.scheduler import Configuration, ConfigurationError
from lahar.scheduler.config.loader import DEFAULT, Loaded
from lahar.simulation.scenario import GPU

DEFAULT_DOCUMENT = Document("default", DEFAULT)


def named(name: str) -> Document:
    """Reads the configuration that the user named. If it is only a part of the file, a note says which part."""
    document = DEFAULT_DOCUMENT if name == DEFAULT_DOCUMENT.origin else read_configuration(name)
    if document.origin != File(name).name:
        tell("note", f"the configuration is the one in {document.origin}")
    return document


def chosen(names: Sequence[str], given: Manifests, plugins_dir: Path | None) -> list[tuple[str, Configuration]]:
    """Returns the configurations to use, with their names.

    There is one for each `--config`. Without that flag it is the one among the files, or else Volcano's default.
    """
    if names:
        return [(name, load(named(name), plugins_dir).configuration) for name in names]
    if document := given.configuration():
        tell("note", f"the configuration is the one in {document.origin}")
    else:
        document = DEFAULT_DOCUMENT
        if lookalikes := [each.origin for each in given.configurations.lookalikes]:
            advice = "not taken for the configuration, as it may be another scheduler's: to use it, give --config"
            tell("note", f"{some_of(lookalikes)}: {advice}")
    return [(document.origin, load(document, plugins_dir).configuration)]


def load(document: Document, plugins_dir: Path | None, warn: Callable[[Iterable[str]], None] = warn) -> Loaded:
    """Checks a configuration and finds its plugins.

    It gives the warnings to `warn`, and raises InputError for errors.
    """
    warn(document.warnings)
    try:
        loaded = catalog.load(document.content, plugins_dir)
    except ConfigurationError as error:
        raise InputError(f"{document.origin}: {error}") from error
    warn(f"{document.origin}: {warning}" for warning in loaded.warnings)
    return loaded


def with_vgpu(name: str, configuration: Configuration) -> Configuration:
    """Returns the configuration with vGPU turned on in `deviceshare`. If that is a change, a note says so."""
    tiers = configuration.tiers
    if naming := sorted({entry.kind.name for tier in tiers for entry in tier if GPU in repr(entry.arguments)}):
        warn([f"{name}: {GPU} in the arguments of {' and '.join(naming)} does not apply to vGPU cards"])
    stated = next((entry for tier in tiers for entry in tier if entry.kind is DeviceShare), None)
    if stated and stated.arguments.get("is_on"):
        return configuration
    tell("note", f"{name}: deviceshare.VGPUEnable is turned on, as the trace's jobs use vGPU cards")
    entry = stated or PluginEntry(DeviceShare, {}, frozenset(ON_BY_DEFAULT))
    turned_on = entry._replace(arguments={**entry.arguments, "is_on": True})
    others = (tuple(each for each in tier if each is not stated) for tier in tiers)
    return configuration._replace(tiers=(*others, (turned_on,)))


def check_standard_input(*names: str) -> None:
    if names.count("-") > 1:
        raise InputError("`-` is named twice, and standard input can be read only once")
