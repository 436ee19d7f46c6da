"""`lahar config check`, which says in words what a scheduler configuration does."""

from typing import Annotated

import typer

from lahar.cli.command import Command, Group
from lahar.cli.options import PluginsDir
from lahar.cli.terminal import say

config = typer.Typer(cls=Group)


@config.callback()
def _config() -> None:
    """Check a scheduler configuration.

    Examples:
      lahar config check scheduler.conf

    Exit status: as the command's help says.
    """


@config.command(cls=Command)
def check(
    file: Annotated[
        str,
        typer.Argument(
            metavar="FILE", help="A configuration, its ConfigMap or Helm values, `-`, or `default` for Volcano's."
        ),
    ],
    plugins_dir: PluginsDir = None,
) -> None:
    """Say in words what a configuration does, and who can evict whom.

    Examples:
      lahar config check scheduler.conf
      kubectl -n volcano-system get configmap volcano-scheduler-configmap -o yaml | lahar config check -

    Exit status: 0 if it is clean, 1 if it has warnings, and 2 if it is refused.
    """
    from lahar.cli.configurations import load, named
    from lahar.report.configuration import describe_configuration

    document = named(file)
    loaded = load(document, plugins_dir)
    say(describe_configuration(loaded.configuration))
    if document.warnings or loaded.warnings:
        raise typer.Exit(1)
