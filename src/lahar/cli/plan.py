"""`lahar plan`."""

import sys
import time
from typing import Annotated

import typer

from lahar.cli.inputs import Config, Files, Live, Now, read_inputs
from lahar.cli.options import DefaultQueue, Kubeconfig, NodeSelector, Output, SchedulerNames
from lahar.cli.progress import showing_progress
from lahar.cli.terminal import warn
from lahar.cluster import Cluster
from lahar.cluster.reason import counted
from lahar.objects.volcano import DEFAULT_QUEUE, SCHEDULER_NAME
from lahar.report.plan import Plan, plan_as_json


def plan(
    files: Files = [],
    live: Live = False,
    config: Config = None,
    now: Now = None,
    output: Annotated[Output, typer.Option("--output", "-o", help="A short table, or everything.")] = Output.TABLE,
    kubeconfig: Kubeconfig = None,
    scheduler_names: SchedulerNames = [SCHEDULER_NAME],
    default_queue: DefaultQueue = DEFAULT_QUEUE,
    node_selector: NodeSelector = [],
) -> None:
    """Show what one scheduling cycle would do, and change nothing."""
    started = time.perf_counter()
    inputs = read_inputs(
        files,
        live=live,
        configs=[config],
        now=now,
        kubeconfig=kubeconfig,
        scheduler_names=scheduler_names,
        default_queue=default_queue,
        node_selector=node_selector,
    )
    with showing_progress() as progress:
        state = inputs.cluster(progress=progress)

    loaded = time.perf_counter()
    decided = Plan.of(inputs.scheduler().cycle(state, inputs.now))
    seconds = {"load": loaded - started, "cycle": time.perf_counter() - loaded}

    warn(decided.warnings)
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
