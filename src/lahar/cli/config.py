"""`lahar config check`, and the loading of a configuration for every command."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated

import typer

from lahar import catalog
from lahar.cli.options import PluginsDir
from lahar.cli.terminal import warn
from lahar.manifests import Document, InputError, read_configuration
from lahar.report.configuration import describe_configuration
from lahar.report.text import printable
from lahar.scheduler import ConfigurationError
from lahar.scheduler.config.loader import DEFAULT, Loaded

config = typer.Typer(no_args_is_help=True, help="Work with a scheduler configuration.")


@config.command()
def check(
    file: Annotated[str, typer.Argument(help="The configuration, bare or in its ConfigMap, or `-`.")],
    plugins_dir: PluginsDir = None,
) -> None:
    """Say in words what a configuration does. Exit 0 if it is clean, 1 if it has warnings, 2 if it is refused."""
    document = read_configuration(file)
    loaded = load(document, plugins_dir=plugins_dir)
    for line in describe_configuration(loaded.configuration):
        print(printable(line))
    if document.warnings or loaded.warnings:
        raise typer.Exit(1)


def load(
    document: Document | None, warn: Callable[[Iterable[str]], None] = warn, *, plugins_dir: Path | None = None
) -> Loaded:
    """No document means Volcano's built-in configuration."""
    if document is None:
        return catalog.load(DEFAULT, None)
    warn(document.warnings)
    try:
        loaded = catalog.load(document.content, plugins_dir)
    except ConfigurationError as error:
        raise InputError(f"{document.origin}: {error}") from error
    warn(f"{document.origin}: {warning}" for warning in loaded.warnings)
    return loaded
