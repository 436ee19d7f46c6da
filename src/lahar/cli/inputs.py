"""What `plan`, `queues` and `explain` look at: files and the live cluster, under a configuration, at a time."""

import gc
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from lahar import manifests
from lahar.cli.config import load
from lahar.cli.options import node_labels
from lahar.cli.progress import showing_progress
from lahar.cli.terminal import warn
from lahar.cluster import Cluster
from lahar.manifests import InputError
from lahar.manifests.progress import Progress, tracked, unseen
from lahar.manifests.workloads import Workload
from lahar.objects import NodeMetrics, Object, Unreadable
from lahar.objects.load import Load
from lahar.scheduler import Configuration, Scheduler
from lahar.scheduler.config.settings import Metrics

_Loads = dict[str, Load | NodeMetrics]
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


Files = Annotated[list[str], typer.Argument(help="Files, folders, or `-`.", show_default=False)]
Live = Annotated[bool, typer.Option("--cluster", help="Add a read-only snapshot of the live cluster.")]
Config = Annotated[
    str | None,
    typer.Option(metavar="FILE", help="The configuration, or `default` for Volcano's. Else one among the files."),
]
Now = Annotated[float | None, typer.Option(parser=_moment, metavar="TIME", help="As of this time.")]


@dataclass
class Inputs:
    objects: list[Object | Unreadable]
    """As a cluster would hold them: with their defaults, and with the pods and groups of workloads."""
    configurations: list[Configuration]
    """One for each `--config`, and at least one."""
    now: float
    workloads: list[Workload]
    """Those in the files, whether or not they gave any pods."""
    scheduler_names: Collection[str]
    kubeconfig: Path | None
    _empty_cluster: Callable[[], Cluster]
    _loads: _Loads
    _failures: set[str] = field(default_factory=set)

    @property
    def configuration(self) -> Configuration:
        return self.configurations[0]

    def cluster(self, objects: Sequence[Object | Unreadable] | None = None, progress: Progress = unseen) -> Cluster:
        """A fresh one, of these objects or others in their place. A cycle changes it, so each trial needs its own."""
        cluster = self._empty_cluster()
        cluster.report_loads(self._loads)
        for item in tracked(self.objects if objects is None else objects, "taking the objects in", progress):
            cluster.apply(item)
        return cluster

    def scheduler(self, configuration: Configuration | None = None) -> Scheduler:
        """A fresh one. A plugin's failure is a warning, given once however many cycles meet it."""
        return Scheduler(
            configuration or self.configuration, zone=None, on_plugin_failure=lambda why, _: self._warn_once(str(why))
        )

    def _warn_once(self, failure: str) -> None:
        if failure not in self._failures:
            self._failures.add(failure)
            warn([failure])


def read_inputs(
    files: Sequence[str],
    *,
    live: bool,
    configs: Sequence[str | None],
    now: float | None,
    kubeconfig: Path | None,
    scheduler_names: Sequence[str],
    default_queue: str,
    node_selector: Sequence[str],
    plugins_dir: Path | None = None,
) -> Inputs:
    """In `configs`, None stands for the configuration among the files, or else Volcano's default."""
    if not (files or live):
        raise InputError("name a file or a folder, `-` for standard input, or --cluster")
    if configs.count("-") + ("-" in files) > 1:
        raise InputError("standard input can hold the objects or --config, not both, and is read once")
    empty_cluster = partial(Cluster, scheduler_names, default_queue, node_labels(node_selector))
    # Nearly all that is made here lives until the process ends, so looking for garbage is wasted time.
    gc.disable()
    with showing_progress() as progress:
        given = manifests.read(files, progress)
    documents = (_document(config, given) for config in configs or [None])
    configurations = [load(document, plugins_dir=plugins_dir).configuration for document in documents]
    stored, loads = _snapshot(kubeconfig, configurations[0].metrics) if live else ([], {})
    objects = manifests.complete(given, stored, scheduler_names=scheduler_names, default_queue=default_queue)
    warn(given.warnings)
    now, workloads = time.time() if now is None else now, list(given.workloads().values())
    return Inputs(objects, configurations, now, workloads, scheduler_names, kubeconfig, empty_cluster, loads)


def _document(config: str | None, given: manifests.Manifests) -> manifests.Document | None:
    if not config:
        return given.configuration()
    return None if config == "default" else manifests.read_configuration(config)


def _snapshot(kubeconfig: Path | None, metrics: Metrics) -> tuple[list[Object | Unreadable], _Loads]:
    # These take longer to import than a small plan takes to make.
    import asyncio

    from lahar import kube
    from lahar.service.loads import LoadError, read_loads

    async def read() -> tuple[list[Object | Unreadable], _Loads]:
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
        raise InputError(str(error)) from error
