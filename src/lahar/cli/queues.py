"""`lahar queues`, which shows the queue tree with each queue's use and limits."""

from collections import deque

from lahar.cli.options import Output, Sources
from lahar.cli.terminal import show, showing_progress, warn, write


def queues(sources: Sources, output: Output = "table") -> None:
    """Show the queue tree, with each queue's use, share and limits.

    It shows the cluster as it stands, before any job that waits is started, and warns of quotas that cannot work.
    It changes nothing.

    Examples:
      lahar queues --cluster
      lahar queues dump.yaml --config scheduler.conf -o json

    Exit status: 0, or 2 for bad input or a cluster that cannot be read.
    """
    from lahar.cli.inputs import read_inputs
    from lahar.report.cluster_status import ClusterStatus, queues_as_json

    inputs = read_inputs(sources)
    with showing_progress() as progress:
        cluster, scheduler = inputs.cluster(progress=progress), inputs.scheduler()
    deque(scheduler.survey(cluster, inputs.now), maxlen=0)
    status = ClusterStatus.of(cluster, scheduler, inputs.now)

    warn(f"queue {row.name}: {problem}" for row in status.queues for problem in row.problems)
    if output == "json":
        write(queues_as_json(status))
    else:
        from lahar.report.queues_table import queues_as_table

        show(queues_as_table(status))
