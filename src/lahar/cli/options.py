"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

Kubeconfig = Annotated[
    Path | None, typer.Option(help="Else `$KUBECONFIG`, the pod's service account, or `~/.kube/config`.")
]
SchedulerNames = Annotated[
    list[str], typer.Option("--scheduler-name", help="The `schedulerName` of the pods to place. Repeatable.")
]
DefaultQueue = Annotated[str, typer.Option(help="The queue of PodGroups that name none.")]
