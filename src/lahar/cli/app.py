"""The list of commands. Each is the function of its name, in the module of its name."""

from collections.abc import Iterable
from importlib import import_module

import typer

from lahar.cli.go_flags import GoCommand
from lahar.cli.options import Version

COMMANDS = ("plan", "explain", "queues", "simulate", "run", "agent", "preflight", "plugins", "crds", "config")


def new_app(commands: Iterable[str] = COMMANDS) -> typer.Typer:
    """Only these commands are imported."""
    app = typer.Typer(
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode="markdown",
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_lahar)
    for name in commands:
        command = getattr(import_module(f"lahar.cli.{name}"), name)
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(cls=GoCommand if name == "run" else None)(command)
    return app


def _lahar(version: Version = False) -> None:
    """A batch scheduler for Kubernetes that reads Volcano's objects and configuration."""
