"""The list of commands. Each is the function of its name, in the module of its name.

Those modules import what is slow to load, such as NumPy and the API client, only when their command runs. Help and
completion need none of it, and the agent, which runs on every node, does without NumPy.
"""

from collections.abc import Iterable
from importlib import import_module

import typer

from lahar.cli.command import Command, Group, with_groups_spread
from lahar.cli.go_flags import GoCommand
from lahar.cli.options import Version

COMMANDS = (
    "jobs",
    "explain",
    "hold",
    "release",
    "priority",
    "plan",
    "queues",
    "usage",
    "maintenance",
    "simulate",
    "run",
    "controller",
    "agent",
    "preflight",
    "plugins",
    "crds",
    "config",
)


def new_app(commands: Iterable[str] = COMMANDS) -> typer.Typer:
    """Returns the application with these commands. The modules of the others are not imported."""
    app = typer.Typer(
        cls=Group,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_lahar)
    for name in commands:
        command = getattr(import_module(f"lahar.cli.{name}"), name)
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(cls=GoCommand if name in ("run", "controller") else Command)(with_groups_spread(command))
    return app


def _lahar(version: Version = False) -> None:
    """A batch scheduler for Kubernetes that reads Volcano's objects and configuration.

    Results go to standard output, and warnings and progress to standard error. Each command has its own --help.

    Examples:
      lahar jobs
      lahar explain job/sweep
      lahar plan cluster.yaml job.yaml

    Exit status: 0 on success, 1 as a command's help says, and 2 for bad input.
    """
