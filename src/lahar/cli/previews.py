"""Runs the cycles that `lahar plan` shows: one for each configuration, after any drain."""

import time
from collections import deque
from collections.abc import Sequence

from lahar.cli.inputs import Inputs
from lahar.cli.node_names import is_selector, nodes_named, nodes_selected
from lahar.cli.terminal import showing_progress
from lahar.objects import Node
from lahar.report.drain import Drain, DrainReport, obstacles_to
from lahar.report.plan import Plan
from lahar.report.preview import Preview
from lahar.report.text import printable
from lahar.scheduler import Configuration


def previews_of(inputs: Inputs, names: Sequence[str], without_nodes: Sequence[str], reading: float) -> list[Preview]:
    """Returns a preview for each configuration. `reading` is how many seconds it took to read the inputs."""
    drain = Drain(inputs.objects, _drained(inputs, without_nodes)) if without_nodes else None
    named = zip(names or [""], inputs.configurations, strict=True)
    return [_preview(inputs, name, configuration, drain, reading) for name, configuration in named]


def _drained(inputs: Inputs, given: Sequence[str]) -> set[str]:
    """Returns the nodes that the values of `--without-node` name or select."""
    flag, nodes = (
        "--without-node",
        {each.metadata.name: each.metadata.labels for each in inputs.objects if isinstance(each, Node)},
    )
    chosen = (
        nodes_selected(flag, text, nodes) if is_selector(text) else nodes_named(flag, [text], nodes) for text in given
    )
    return set[str]().union(*chosen)


def _preview(inputs: Inputs, name: str, configuration: Configuration, drain: Drain | None, reading: float) -> Preview:
    started, obstacles = time.perf_counter(), {}
    with showing_progress() as progress:
        cluster = inputs.cluster(progress=progress)
    if drain:
        scheduler = inputs.scheduler(configuration)
        deque(scheduler.survey(cluster, inputs.now), maxlen=0)
        obstacles = obstacles_to(drain, cluster, scheduler)
        drain.carry_out(cluster, inputs.now)

    loaded, scheduler = time.perf_counter(), inputs.scheduler(configuration)
    decided = Plan.of(scheduler.cycle(cluster, inputs.now), cluster.title_of)
    seconds = {"load": reading + loaded - started, "cycle": time.perf_counter() - loaded}
    report = DrainReport.of(drain, obstacles, cluster, decided) if drain else None
    return Preview(printable(name), cluster, scheduler, decided, report, seconds, inputs.left_out)
