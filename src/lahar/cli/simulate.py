"""`lahar simulate`, which replays a workload on a virtual clock under one or more configurations."""

import gc
import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from lahar import limits
from lahar.cli.options import Configs, DefaultQueue, PluginsDir, SchedulerNames, option
from lahar.cli.terminal import show, showing_progress, tell, warn, write, write_page
from lahar.objects.resources import Resources
from lahar.objects.volcano import DEFAULT_QUEUE, SCHEDULER_NAME
from lahar.simulation.scenario import QueueSet, ScenarioOptions, TraceFormat

if TYPE_CHECKING:
    from lahar.report.simulation import Run
    from lahar.scheduler import Configuration

_RESOURCE = re.compile(r"cpu|memory|pods|ephemeral-storage|hugepages-.+|.+/.+")
"""The names of the resources that a pod may ask for."""


def _node_size(text: str) -> Resources:
    pairs = [[word.strip() for word in item.split("=")] for item in text.split(",") if item.strip()]
    if not pairs or any(len(pair) != 2 or not pair[0] for pair in pairs):
        raise typer.BadParameter("write it like cpu=64,memory=512Gi,nvidia.com/gpu=8")
    for name, _ in pairs:
        if not _RESOURCE.fullmatch(name):
            raise typer.BadParameter(f"{name!r} is no resource: write it like cpu=64,memory=512Gi,nvidia.com/gpu=8")
    try:
        return Resources.parse(dict(pairs))
    except ValueError as error:
        raise typer.BadParameter(str(error)) from error


_MODEL_NODES = re.compile(r"([A-Za-z0-9][\w.-]{0,62})=([1-9]\d{0,8})", re.ASCII)


def _model_nodes(texts: Sequence[str]) -> list[tuple[str, int]]:
    found = [_MODEL_NODES.fullmatch(item.strip()) for text in texts for item in text.split(",")]
    pairs = [(each[1], int(each[2])) for each in found if each]
    if len(pairs) < len(found) or sum(nodes for _, nodes in pairs) > limits.ADDED_NODES:
        advice = f"write it like NVIDIA-L4=8, for at most {limits.ADDED_NODES:,} nodes in all"
        raise typer.BadParameter(advice, param_hint="'--model-nodes'")
    return pairs


def _columns(texts: Sequence[str]) -> dict[str, str]:
    """Parses the values of `--column`. A column's name may have a comma, so only one before `name=` ends an item."""
    pairs = [item.partition("=") for text in texts for item in re.split(r",(?= *\w+ *=)", text)]
    columns = {ours.strip().lower(): theirs.strip() for ours, _, theirs in pairs}
    if not all(map(all, columns.items())) or len(columns) < len(pairs):
        advice = "write it like duration=run_time, with Lahar's column first, and each of those once"
        raise typer.BadParameter(advice, param_hint="'--column'")
    return columns


def _length_of_time(text: str) -> float:
    from lahar.simulation.traces.rows import seconds

    try:
        return seconds(text.strip())
    except ValueError as error:
        raise typer.BadParameter(str(error)) from error


def simulate(
    files: Annotated[
        list[str],
        typer.Argument(metavar="FILE", help="A trace (CSV, SWF or sacct), and manifests of nodes, queues or jobs."),
    ],
    trace_format: Annotated[
        TraceFormat | None, option("Of the first file, if its name does not tell.", None, "--format")
    ] = None,
    columns: Annotated[
        list[str], option("Take one of Lahar's columns from one of yours. Repeatable.", "COLUMN=YOURS", "--column")
    ] = [],
    default_duration: Annotated[
        float | None, option("Of jobs in manifests that state none.", "DURATION", parser=_length_of_time)
    ] = None,
    default_checkpoint: Annotated[
        float | None, option("Between the checkpoints of jobs that state none.", "DURATION", parser=_length_of_time)
    ] = None,
    nodes: Annotated[int | None, option("Add so many equal nodes.", "N", min=1, max=limits.ADDED_NODES)] = None,
    model_nodes: Annotated[list[str], option("Add so many nodes with this model of GPU. Repeatable.", "MODEL=N")] = [],
    model_label: Annotated[
        str | None, option("The label that names a model. Else nvidia.com/gpu.product.", "LABEL")
    ] = None,
    node_size: Annotated[
        Resources | None,
        option(
            "Of those nodes. Else cpu=1 for SWF, and cpu=64,memory=512Gi,nvidia.com/gpu=8 for the rest.",
            "NAME=AMOUNT,...",
            parser=_node_size,
        ),
    ] = None,
    rack_size: Annotated[int | None, option("Put those nodes in racks of so many.", "N", min=1)] = None,
    configs: Configs = [],
    queue_sets: Annotated[list[str], option("Replay with this file's Queues. Repeatable.", "FILE", "--queues")] = [],
    plugins_dir: PluginsDir = None,
    scheduler_names: SchedulerNames = [SCHEDULER_NAME],
    default_queue: DefaultQueue = DEFAULT_QUEUE,
    output: Annotated[
        Literal["table", "json", "html", "csv"],
        option("For people, for programs, as a page, or a row for each job.", None, "--output", "-o"),
    ] = "table",
) -> None:
    """Replay a workload on a virtual clock, and show waits, use and fairness.

    With --config or --queues several times, it shows them side by side. Any file may be gzipped.

    Examples:
      lahar simulate jobs.csv --nodes 50
      lahar simulate sacct.txt nodes.json --queues today.yaml --queues proposed.yaml
      lahar simulate trace.swf.gz --config default --config mine.yaml -o html > simulation.html

    Exit status: 0, also if jobs never finish, 1 if a replay was killed, or 2 for bad input.
    """
    options = ScenarioOptions(
        format=trace_format,
        nodes=nodes,
        node_size=node_size,
        scheduler_names=scheduler_names,
        default_queue=default_queue,
        model_nodes=_model_nodes(model_nodes),
        model_label=model_label,
        columns=_columns(columns),
        rack_size=rack_size,
        default_duration=default_duration,
        default_checkpoint=default_checkpoint or 0,
        queue_sets=queue_sets,
    )
    runs = _replay(files, configs, options, plugins_dir)
    for run in runs:
        warn(f"{run.config}: {warning}" for warning in run.warnings)
    if output == "json":
        from lahar.report.simulation import runs_as_json

        write(runs_as_json(runs))
    elif output == "csv":
        from lahar.report.simulation import jobs_as_csv

        write(jobs_as_csv(runs))
    elif output == "html":
        from lahar.report.pages.simulation import simulation_page

        write_page(simulation_page(runs))
    else:
        from lahar.report.simulation_table import runs_as_table

        show(runs_as_table(runs))


def _replay(
    files: Sequence[str], configs: Sequence[str], options: ScenarioOptions, plugins_dir: Path | None
) -> list["Run"]:
    from lahar.cli.configurations import check_standard_input, chosen, with_vgpu
    from lahar.cluster import Cluster
    from lahar.simulation.replay import Replay
    from lahar.simulation.side_by_side import ReplayError, run_all
    from lahar.simulation.traces.loading import read_scenario
    from lahar.simulation.traces.racks import with_racks

    check_standard_input(*files, *configs, *options.queue_sets)
    with showing_progress() as progress:
        scenario, given = read_scenario(files, options, progress)
    warn(dict.fromkeys(given.warnings))
    for note in scenario.notes:
        tell("note", note)
    configurations = chosen(configs, given, plugins_dir)
    if scenario.needs_cards:
        configurations = [(name, with_vgpu(name, each)) for name, each in configurations]
    if scenario.needs_racks:
        configurations = [(name, with_racks(name, each, scenario, tell)) for name, each in configurations]
    # The scenario lives until the process ends, so the collector need not walk it again and again.
    gc.freeze()

    def replay(
        name: str, configuration: "Configuration", queues: QueueSet | None, progress: Callable[[float], None]
    ) -> "Run":
        cluster = Cluster(options.scheduler_names, options.default_queue)
        if queues is None:
            return Replay(scenario, name, configuration, cluster).run(progress)
        title = queues.name if len(configurations) == 1 else f"{name} + {queues.name}"
        run = Replay(scenario.under(queues), title, configuration, cluster).run(progress)
        return run._replace(compared=(name, queues.name))

    try:
        with showing_progress() as progress:
            sets: Sequence[QueueSet | None] = scenario.queue_sets or [None]
            tasks = [partial(replay, *each, queues) for each in configurations for queues in sets]
            return run_all(tasks, partial(progress, f"replaying {len(scenario.arrivals):,} jobs"))
    except ReplayError:
        tell("error", "a replay ended without a result; if memory ran out, give one --config at a time")
        raise typer.Exit(1) from None
