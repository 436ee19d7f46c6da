"""`lahar queues`."""

import sys
from collections import deque
from typing import Annotated

import typer

from lahar.cli.inputs import Config, Files, Live, Now, read_inputs
from lahar.cli.options import DefaultQueue, Kubeconfig, NodeSelector, Output, PluginsDir, SchedulerNames
from lahar.cli.progress import showing_progress
from lahar.cli.terminal import show, warn
from lahar.objects.volcano import DEFAULT_QUEUE, SCHEDULER_NAME
from lahar.report.text import printable


def queues(
    files: Files = [],
    live: Live = False,
    config: Config = None,
    now: Now = None,
    output: Annotated[Output, typer.Option("--output", "-o", help="For people, or for programs.")] = Output.TABLE,
    plugins_dir: PluginsDir = None,
    kubeconfig: Kubeconfig = None,
    scheduler_names: SchedulerNames = [SCHEDULER_NAME],
    default_queue: DefaultQueue = DEFAULT_QUEUE,
    node_selector: NodeSelector = [],
) -> None:
    """Show the queue tree as it stands: each queue's use, share, limits and waiting work."""
    from lahar.report.queues import queues_as_json
    from lahar.report.standing import Standing

    inputs = read_inputs(
        files,
        live=live,
        configs=[config],
        now=now,
        plugins_dir=plugins_dir,
        kubeconfig=kubeconfig,
        scheduler_names=scheduler_names,
        default_queue=default_queue,
        node_selector=node_selector,
    )
    with showing_progress() as progress:
        cluster, scheduler = inputs.cluster(progress=progress), inputs.scheduler()
    deque(scheduler.survey(cluster, inputs.now), maxlen=0)
    standing = Standing.of(cluster, scheduler, inputs.now)

    warn(f"queue {row.name}: {row.warning}" for row in standing.queues if row.warning)
    if output is Output.JSON:
        sys.stdout.buffer.write(queues_as_json(standing.queues, standing.total, inputs.now))
    else:
        from lahar.report.queues_table import queues_as_table

        show([queues_as_table(standing.queues, inputs.now), ""], printable(f"In use: {standing.use}."))
