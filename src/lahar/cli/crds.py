"""`lahar crds`, which prints the CRDs and the admission policies."""

from typing import Annotated

from lahar.cli.options import switch
from lahar.cli.terminal import write


def crds(
    policy: Annotated[bool, switch("Add admission policies for the rules that no CRD can hold.", "--policy")] = False,
) -> None:
    """Print the CRDs, for a cluster that does not have Volcano's.

    They are PodGroup, Queue, Command, HyperNode, and the Volcano Job, which needs `lahar controller`.

    Examples:
      lahar crds | kubectl apply -f -

    Exit status: 0, or 2 for a bad flag.
    """
    from lahar.crds import crd_text, policy_text

    write(f"{crd_text()}---\n{policy_text()}" if policy else crd_text())
