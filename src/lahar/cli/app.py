"""The list of commands, and the one place where bad input becomes an exit status."""

import sys
from io import TextIOWrapper
from typing import Annotated

import typer

from lahar.cli.config import check
from lahar.cli.go_flags import GoCommand
from lahar.cli.options import Version
from lahar.cli.plan import plan
from lahar.cli.preflight import preflight
from lahar.cli.run import run
from lahar.cli.terminal import BAD_INPUT, tell
from lahar.crds import crd_text, policy_text
from lahar.manifests import InputError

app = typer.Typer(
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
    context_settings={"help_option_names": ["-h", "--help"]},
)
config = typer.Typer(no_args_is_help=True, help="Work with a scheduler configuration.")

app.command()(plan)
app.command(cls=GoCommand)(run)
app.command()(preflight)
app.add_typer(config, name="config")
config.command()(check)


@app.command()
def crds(
    policy: Annotated[bool, typer.Option("--policy", help="Add a policy for the rules that no CRD can hold.")] = False,
) -> None:
    """Print the PodGroup, Queue and Command CRDs, for a cluster that does not have Volcano's."""
    sys.stdout.write(f"{crd_text()}---\n{policy_text()}" if policy else crd_text())


@app.callback()
def lahar(version: Version = False) -> None:
    """A batch scheduler for Kubernetes that reads Volcano's objects and configuration."""


def main() -> None:
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="lahar")
    except InputError as error:
        tell("error", str(error))
        sys.exit(BAD_INPUT)
