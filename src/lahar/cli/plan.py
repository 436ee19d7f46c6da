"""`lahar plan`."""

import gc
import sys
import time
from datetime import datetime
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from lahar import manifests
from lahar.cli.config import load
from lahar.cli.options import DefaultQueue, Kubeconfig, NodeSelector, SchedulerNames, node_labels
from lahar.cli.progress import showing_progress
from lahar.cli.terminal import warn
from lahar.cluster import Cluster
from lahar.cluster.reason import counted
from lahar.manifests.progress import tracked
from lahar.objects import NodeMetrics, Object, Unreadable
from lahar.objects.load import Load
from lahar.objects.volcano import DEFAULT_QUEUE, SCHEDULER_NAME
from lahar.report.plan import Plan, plan_as_json
from lahar.scheduler import Scheduler
from lahar.scheduler.config.settings import Metrics

_Snapshot = tuple[list[Object | Unreadable], dict[str, Load | NodeMetrics]]


class Output(StrEnum):
    TABLE = "table"
    JSON = "json"


def _moment(text: str) -> float:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        moment = None
    if moment is None or moment.tzinfo is None:
        raise typer.BadParameter(f"{text!r} is not a time with its zone, such as 2026-01-01T12:00:00Z")
    return moment.timestamp()


def plan(
    files: Annotated[list[str], typer.Argument(help="Files, folders, or `-`.", show_default=False)] = [],
    cluster: Annotated[bool, typer.Option("--cluster", help="Add a read-only snapshot of the live cluster.")] = False,
    config: Annotated[
        str | None, typer.Option(help="The scheduler configuration. Else one among the files, or Volcano's default.")
    ] = None,
    now: Annotated[float | None, typer.Option(parser=_moment, metavar="TIME", help="Plan as of this time.")] = None,
    output: Annotated[Output, typer.Option("--output", "-o", help="A short table, or everything.")] = Output.TABLE,
    kubeconfig: Kubeconfig = None,
    scheduler_names: SchedulerNames = [SCHEDULER_NAME],
    default_queue: DefaultQueue = DEFAULT_QUEUE,
    node_selector: NodeSelector = [],
) -> None:
    """Show what one scheduling cycle would do, and change nothing."""
    if not (files or cluster):
        raise manifests.InputError("name a file or a folder, `-` for standard input, or --cluster")
    if config == "-" and "-" in files:
        raise manifests.InputError("standard input can hold the objects or --config, not both")
    # Nearly all that is made here lives until the process ends, so looking for garbage is wasted time.
    gc.disable()
    started = time.perf_counter()
    with showing_progress() as progress:
        given = manifests.read(files, progress)
    configuration = load(manifests.read_configuration(config) if config else given.configuration()).configuration
    live, loads = _snapshot(kubeconfig, configuration.metrics) if cluster else ([], {})
    state = Cluster(scheduler_names, default_queue, node_labels(node_selector))
    state.report_loads(loads)
    with showing_progress() as progress:
        items = manifests.complete(given, live, scheduler_names=scheduler_names, default_queue=default_queue)
        for item in tracked(items, "taking the objects in", progress):
            state.apply(item)
    warn(given.warnings)

    loaded = time.perf_counter()
    failures: dict[str, None] = {}
    scheduler = Scheduler(configuration, zone=None, on_plugin_failure=lambda why, _: failures.setdefault(str(why)))
    decided = Plan.of(scheduler.cycle(state, time.time() if now is None else now))
    seconds = {"load": loaded - started, "cycle": time.perf_counter() - loaded}

    warn([*failures, *decided.warnings])
    if output is Output.JSON:
        sys.stdout.buffer.write(plan_as_json(decided, seconds))
    else:
        _print_table(decided, state, seconds["cycle"])


def _print_table(decided: Plan, state: Cluster, seconds: float) -> None:
    from rich.console import Console

    from lahar.report.plan_table import plan_as_table

    # A pipe has no width, and a reason broken over lines cannot be found with grep.
    console = Console(highlight=False, width=None if sys.stdout.isatty() else 10_000)
    for part in plan_as_table(decided):
        console.print(part)
    size = f"{counted(len(state.nodes.ordered), 'node')} and {counted(len(state.pods), 'pod')}"
    console.print(f"Planned for {size} in {seconds:.2f} s. Nothing was changed.", style="dim")


def _snapshot(kubeconfig: Path | None, metrics: Metrics) -> _Snapshot:
    # These take longer to import than a small plan takes to make.
    import asyncio

    from lahar import kube
    from lahar.service.loads import LoadError, read_loads

    async def read() -> _Snapshot:
        async with kube.connect(kubeconfig) as client:
            objects = await kube.snapshot(client)
            try:
                return objects, await read_loads(metrics, client)
            except LoadError as error:
                warn([str(error)])
                return objects, {}

    try:
        return asyncio.run(read())
    except kube.KubeError as error:
        raise manifests.InputError(str(error)) from error
