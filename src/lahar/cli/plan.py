"""`lahar plan`."""

import sys
import time
from collections import deque
from collections.abc import Sequence
from typing import Annotated

import typer

from lahar.cli.inputs import Files, Inputs, Live, Now, read_inputs
from lahar.cli.options import DefaultQueue, Kubeconfig, NodeSelector, OutputOrPage, PluginsDir, SchedulerNames
from lahar.cli.progress import showing_progress
from lahar.cli.terminal import show, warn, write_page
from lahar.cluster.drain import Drain
from lahar.cluster.reason import counted
from lahar.configurable.findings import nearest
from lahar.manifests import InputError
from lahar.objects import Node
from lahar.objects.volcano import DEFAULT_QUEUE, SCHEDULER_NAME
from lahar.report.drain import DrainReport, obstacles_to
from lahar.report.plan import Plan
from lahar.report.preview import Preview, previews_as_json
from lahar.scheduler import Configuration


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
    reading = time.perf_counter() - started
    drain = Drain(inputs.objects, _drained(inputs, without_nodes)) if without_nodes else None
    named = zip(configs or [""], inputs.configurations, strict=True)
    previews = [_preview(inputs, name, configuration, drain, reading) for name, configuration in named]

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


def _drained(inputs: Inputs, given: Sequence[str]) -> set[str]:
    """Names may come in a list, and as `kubectl get -o name` writes them."""
    names = {name.removeprefix("node/") for name in " ".join(given).replace(",", " ").split()} or {""}
    known = {each.metadata.name for each in inputs.objects if isinstance(each, Node)}
    if unknown := names - known:
        hint = f"the nearest is {nearest(min(unknown), sorted(known))!r}" if known else "the input has no nodes"
        raise InputError(f"--without-node: there is no node {min(unknown)!r}; {hint}")
    return names


def _preview(inputs: Inputs, name: str, configuration: Configuration, drain: Drain | None, reading: float) -> Preview:
    started, obstacles = time.perf_counter(), {}
    with showing_progress() as progress:
        cluster = inputs.cluster(progress=progress)
    if drain:
        surveyor = inputs.scheduler(configuration)
        deque(surveyor.survey(cluster, inputs.now), maxlen=0)
        obstacles = obstacles_to(drain, cluster, surveyor)
        drain.carry_out(cluster, inputs.now)

    loaded, scheduler = time.perf_counter(), inputs.scheduler(configuration)
    decided = Plan.of(scheduler.cycle(cluster, inputs.now))
    seconds = {"load": reading + loaded - started, "cycle": time.perf_counter() - loaded}
    report = DrainReport.of(drain, obstacles, cluster, decided) if drain else None
    return Preview(name, cluster, scheduler, decided, report, seconds)
