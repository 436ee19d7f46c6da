"""`lahar simulate`."""

import gc
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from lahar import limits, manifests
from lahar.cli.config import load
from lahar.cli.options import DefaultQueue, OutputOrPage, PluginsDir, SchedulerNames
from lahar.cli.progress import showing_progress
from lahar.cli.terminal import show, tell, warn, write_page
from lahar.cluster import Cluster
from lahar.manifests import InputError
from lahar.objects.resources import Resources
from lahar.objects.volcano import DEFAULT_QUEUE, SCHEDULER_NAME
from lahar.report.simulation import Run, runs_as_json
from lahar.scheduler import Configuration
from lahar.simulation.options import Format, Options


def _node_size(text: str) -> Resources:
    pairs = [[word.strip() for word in item.split("=")] for item in text.split(",") if item.strip()]
    if not pairs or any(len(pair) != len(("name", "amount")) or not pair[0] for pair in pairs):
        raise typer.BadParameter("write it like cpu=64,memory=512Gi,nvidia.com/gpu=8")
    try:
        return Resources.parse(dict(pairs))
    except ValueError as error:
        raise typer.BadParameter(str(error)) from error


def simulate(
    files: Annotated[
        list[str],
        typer.Argument(
            metavar="TRACE...",
            help="A `.swf` or `.csv` trace, and manifests of nodes, queues or jobs. Any may be gzipped.",
            show_default=False,
        ),
    ],
    configs: Annotated[
        list[str],
        typer.Option(
            "--config",
            metavar="FILE",
            help="A scheduler configuration, or `default` for Volcano's. Repeat it to compare several.",
            show_default=False,
        ),
    ] = [],
    nodes: Annotated[int | None, typer.Option(min=1, max=limits.ADDED_NODES, help="Add so many equal nodes.")] = None,
    node_size: Annotated[
        Resources | None,
        typer.Option(
            parser=_node_size,
            metavar="NAME=AMOUNT,...",
            help="Of those nodes. Else `cpu=1` for SWF, and `cpu=64,memory=512Gi,nvidia.com/gpu=8` for the rest.",
        ),
    ] = None,
    trace_format: Annotated[
        Format | None, typer.Option("--format", help="Of the first file, if its name does not tell.")
    ] = None,
    output: Annotated[
        OutputOrPage, typer.Option("--output", "-o", help="A short table, everything, or a page.")
    ] = OutputOrPage.TABLE,
    plugins_dir: PluginsDir = None,
    scheduler_names: SchedulerNames = [SCHEDULER_NAME],
    default_queue: DefaultQueue = DEFAULT_QUEUE,
) -> None:
    """Replay a workload on a virtual clock, and compare what configurations make of it."""
    runs = _replay(files, configs, Options(trace_format, nodes, node_size, scheduler_names, default_queue), plugins_dir)
    for run in runs:
        warn(f"{run.config}: {warning}" for warning in run.warnings)
    if output is OutputOrPage.JSON:
        sys.stdout.buffer.write(runs_as_json(runs))
    elif output is OutputOrPage.HTML:
        from lahar.report.pages.simulation import simulation_page

        write_page(simulation_page(runs))
    else:
        from lahar.report.simulation_table import runs_as_table

        show(runs_as_table(runs))


def _replay(files: Sequence[str], configs: Sequence[str], options: Options, plugins_dir: Path | None) -> list[Run]:
    from lahar.simulation.replay import Replay
    from lahar.simulation.side_by_side import ReplayError, run_all
    from lahar.simulation.traces.loading import read_workload

    if [*files, *configs].count("-") > 1:
        raise InputError("standard input can be read only once")
    checked = partial(load, plugins_dir=plugins_dir)
    named = [(name, checked(None if name == "default" else manifests.read_configuration(name))) for name in configs]
    with showing_progress() as progress:
        workload, given = read_workload(files, options, progress)
    warn(given.warnings)
    if not named:
        document = given.configuration()
        named = [(document.origin if document else "default", checked(document))]
    # The workload lives until the process ends, so the collector need not walk it again and again.
    gc.freeze()

    def replay(name: str, configuration: Configuration, progress: Callable[[float], None]) -> Run:
        cluster = Cluster(options.scheduler_names, options.default_queue)
        return Replay(workload, name, configuration, cluster).run(progress)

    try:
        with showing_progress() as progress:
            tasks = [partial(replay, name, loaded.configuration) for name, loaded in named]
            return run_all(tasks, partial(progress, f"replaying {len(workload.arrivals):,} jobs"))
    except ReplayError:
        tell("error", "a replay ended without a result; if memory ran out, give one --config at a time")
        raise typer.Exit(1) from None
