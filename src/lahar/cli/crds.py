"""`lahar crds`."""

import sys
from typing import Annotated

import typer

from lahar.crds import crd_text, policy_text


def crds(
    policy: Annotated[bool, typer.Option("--policy", help="Add a policy for the rules that no CRD can hold.")] = False,
) -> None:
    """Print the PodGroup, Queue, Command and HyperNode CRDs, for a cluster that does not have Volcano's."""
    sys.stdout.write(f"{crd_text()}---\n{policy_text()}" if policy else crd_text())
