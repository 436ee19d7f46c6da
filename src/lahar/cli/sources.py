"""The flags with which `plan`, `queues` and `explain` are told what to look at."""

from datetime import datetime
from typing import Annotated, NamedTuple

import typer

from lahar.cli.options import (
    Configs,
    DefaultQueue,
    Kubeconfig,
    NodeSelector,
    PluginsDir,
    SchedulerNames,
    option,
    switch,
)
from lahar.objects.volcano import DEFAULT_QUEUE, SCHEDULER_NAME

_YEARS = range(1970, 3000)


def _moment(text: str) -> float:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        moment = None
    if moment is None or moment.tzinfo is None:
        raise typer.BadParameter(f"{text!r} is not a time with its zone, such as 2026-01-01T12:00:00Z")
    if moment.year not in _YEARS:
        raise typer.BadParameter(f"{text!r} is not in the years {_YEARS[0]} to {_YEARS[-1]}")
    return moment.timestamp()


class Sources(NamedTuple):
    files: Annotated[
        list[str], typer.Argument(metavar="FILE", help="Manifests or a dump, a folder of them, or `-` for a pipe.")
    ] = []
    live: Annotated[bool, switch("Read the live cluster.", "--cluster")] = False
    kubeconfig: Kubeconfig = None
    configs: Configs = []
    plugins_dir: PluginsDir = None
    now: Annotated[float | None, option("As of this time, such as 2026-01-01T12:00:00Z.", "TIME", parser=_moment)] = (
        None
    )
    scheduler_names: SchedulerNames = [SCHEDULER_NAME]
    default_queue: DefaultQueue = DEFAULT_QUEUE
    node_selector: NodeSelector = []
