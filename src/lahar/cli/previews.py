"""Runs the cycles that `lahar plan` shows: one for each configuration, after any drain."""

import time
from collections import deque
from collections.abc import Sequence

from lahar.cli.inputs import Inputs
from lahar.cli.terminal import showing_progress
from lahar.configurable.spelling import nearest
from lahar.manifests import InputError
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
    """Returns the nodes that `--without-node` names. A value may list several, also as `kubectl get -o name` does."""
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
        scheduler = inputs.scheduler(configuration)
        deque(scheduler.survey(cluster, inputs.now), maxlen=0)
        obstacles = obstacles_to(drain, cluster, scheduler)
        drain.carry_out(cluster, inputs.now)

    loaded, scheduler = time.perf_counter(), inputs.scheduler(configuration)
    decided = Plan.of(scheduler.cycle(cluster, inputs.now), cluster.title_of)
    seconds = {"load": reading + loaded - started, "cycle": time.perf_counter() - loaded}
    report = DrainReport.of(drain, obstacles, cluster, decided) if drain else None
    return Preview(printable(name), cluster, scheduler, decided, report, seconds, inputs.left_out)
