"""The list of commands."""

import sys
from typing import Annotated

import typer

from lahar.cli.agent import agent
from lahar.cli.config import check
from lahar.cli.explain import explain
from lahar.cli.go_flags import GoCommand
from lahar.cli.options import new_app
from lahar.cli.plan import plan
from lahar.cli.plugins import plugins
from lahar.cli.preflight import preflight
from lahar.cli.queues import queues
from lahar.cli.run import run
from lahar.cli.simulate import simulate
from lahar.crds import crd_text, policy_text

app = new_app()
config = typer.Typer(no_args_is_help=True, help="Work with a scheduler configuration.")

app.command()(plan)
app.command()(explain)
app.command()(simulate)
app.command()(queues)
app.command(cls=GoCommand)(run)
app.command()(agent)
app.command()(preflight)
app.command()(plugins)
app.add_typer(config, name="config")
config.command()(check)


@app.command()
def crds(
    policy: Annotated[bool, typer.Option("--policy", help="Add a policy for the rules that no CRD can hold.")] = False,
) -> None:
    """Print the PodGroup, Queue, Command and HyperNode CRDs, for a cluster that does not have Volcano's."""
    sys.stdout.write(f"{crd_text()}---\n{policy_text()}" if policy else crd_text())
