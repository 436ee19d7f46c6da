"""`lahar plan`."""

import sys
import time
from typing import Annotated

import typer

from lahar.cli.inputs import Files, Live, Now, read_inputs
from lahar.cli.options import DefaultQueue, Kubeconfig, NodeSelector, OutputOrPage, PluginsDir, SchedulerNames
from lahar.cli.terminal import show, warn, write_page
from lahar.cluster.reason import counted
from lahar.manifests import InputError
from lahar.objects.volcano import DEFAULT_QUEUE, SCHEDULER_NAME


def plan(
    files: Files = [],
    live: Live = False,
    configs: Annotated[
        list[str],
        typer.Option(
            "--config",
            metavar="FILE",
            help="The configuration, or `default` for Volcano's. Else one among the files. Two are compared.",
            show_default=False,
        ),
    ] = [],
    without_nodes: Annotated[
        list[str],
        typer.Option("--without-node", metavar="NAME", help="Drain this node first. Repeatable.", show_default=False),
    ] = [],
    now: Now = None,
    output: Annotated[
        OutputOrPage, typer.Option("--output", "-o", help="A short table, everything, or a page.")
    ] = OutputOrPage.TABLE,
    plugins_dir: PluginsDir = None,
    kubeconfig: Kubeconfig = None,
    scheduler_names: SchedulerNames = [SCHEDULER_NAME],
    default_queue: DefaultQueue = DEFAULT_QUEUE,
    node_selector: NodeSelector = [],
) -> None:
    """Show what one scheduling cycle would do, and change nothing."""
    from lahar.cli.previews import previews_of
    from lahar.report.preview import previews_as_json

    if len(configs) > 2:
        raise InputError(f"--config: a plan compares two configurations, not {len(configs)}")
    started = time.perf_counter()
    inputs = read_inputs(
        files,
        live=live,
        configs=configs,
        now=now,
        plugins_dir=plugins_dir,
        kubeconfig=kubeconfig,
        scheduler_names=scheduler_names,
        default_queue=default_queue,
        node_selector=node_selector,
    )
    previews = previews_of(inputs, configs, without_nodes, time.perf_counter() - started)

    warn(dict.fromkeys(warning for each in previews for warning in each.plan.warnings))
    if output is OutputOrPage.JSON:
        sys.stdout.buffer.write(previews_as_json(previews))
    elif output is OutputOrPage.HTML:
        from lahar.report.pages.cluster import plan_page

        write_page(plan_page(previews, inputs.now))
    else:
        from lahar.report.plan_table import previews_as_table

        cluster, seconds = previews[0].cluster, sum(each.seconds["cycle"] for each in previews)
        size = f"{counted(len(cluster.nodes.ordered), 'node')} and {counted(len(cluster.pods), 'pod')}"
        show(previews_as_table(previews), f"Planned for {size} in {seconds:.2f} s. Nothing was changed.")
