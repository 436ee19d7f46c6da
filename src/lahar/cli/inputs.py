"""Gathers what `plan`, `queues`, `usage` and `explain` look at: the objects, a configuration and the time."""

import gc
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from lahar import manifests
from lahar.cli.configurations import check_standard_input, chosen
from lahar.cli.options import Sources, node_labels
from lahar.cli.terminal import showing_progress, tell, warn
from lahar.cluster import Cluster
from lahar.cluster.events import LoadsMeasured
from lahar.manifests import InputError
from lahar.manifests.feedback import Progress, ignore_progress, tracked
from lahar.manifests.workloads import Workload
from lahar.objects import Node, NodeMetrics, Object, Pod, Unreadable
from lahar.objects.history import HistoryMap
from lahar.objects.node_load import Load
from lahar.scheduler import Configuration, Scheduler
from lahar.simulation.quotas import heeds_quotas

_Loads = dict[str, Load | NodeMetrics]


@dataclass
class Inputs:
    """All that was read from files and from the live cluster. Any number of clusters can be built from it."""

    objects: list[Object | Unreadable]
    """The objects as a cluster would hold them: with their defaults, and with the pods and groups of workloads."""
    configurations: list[Configuration]
    """There is one for each `--config`, and always at least one."""
    now: float
    workloads: list[Workload]
    """The workloads in the files, whether or not they gave any pods."""
    left_out: Mapping[str, str]
    """For the title of each object in the files whose pods may be missing from `objects`, the reason."""
    scheduler_names: Collection[str]
    kubectl_flags: Sequence[str]
    """With these flags kubectl reaches the same cluster."""
    own_namespace: str | None
    is_configuration_assumed: bool
    _empty_cluster: Callable[[], Cluster]
    _loads: _Loads
    _failures: set[str] = field(default_factory=set)

    @property
    def configuration(self) -> Configuration:
        return self.configurations[0]

    def cluster(
        self, objects: Sequence[Object | Unreadable] | None = None, progress: Progress = ignore_progress
    ) -> Cluster:
        """Builds a new cluster from these objects, or from others. A cycle changes it, so each needs its own."""
        cluster = self._empty_cluster()
        cluster.apply(LoadsMeasured(self._loads))
        for item in tracked(self.objects if objects is None else objects, "taking the objects in", progress):
            cluster.apply(item)
        return cluster

    def scheduler(self, configuration: Configuration | None = None) -> Scheduler:
        """Makes a new scheduler. A plugin's failure gives one warning, however many cycles meet it."""
        return Scheduler(
            configuration or self.configuration, zone=None, on_plugin_failure=lambda why, _: self._warn_once(str(why))
        )

    def _warn_once(self, failure: str) -> None:
        if failure not in self._failures:
            self._failures.add(failure)
            warn([failure])


def read_inputs(sources: Sources, most_configs: int = 1, *, with_archives: bool = False) -> Inputs:
    """Reads the files and the live cluster that the flags name, and prints the warnings about them.

    `with_archives` reads the past periods of the history too, and makes it an error if any of it cannot be read.
    """
    if (flags := sources.connection.kubectl_flags) and not sources.live:
        raise InputError(f"{flags[0].partition('=')[0]} is for the cluster that --cluster reads: give that too")
    if not (sources.files or sources.live):
        raise InputError("name a file or a folder, `-` for standard input, or --cluster")
    if len(sources.configs) > most_configs:
        raise InputError(f"--config: this command takes at most {most_configs}, not {len(sources.configs)}")
    check_standard_input(*sources.files, *sources.configs)
    node_labels(sources.node_selector)  # A slip in it is told before anything is read.
    # Nearly all that is made here lives until the process ends, so looking for garbage is wasted time.
    gc.disable()
    with showing_progress() as progress:
        given = manifests.read(sources.files, progress)
    if sources.live:
        from lahar.cli import live

        if not (sources.configs or given.configuration()):
            sources = live.adopt_scheduler(sources, given.configurations)
    names, queue = sources.scheduler_names, sources.default_queue
    empty_cluster = partial(_new_cluster, sources, node_labels(sources.node_selector))
    configurations = [each for _, each in chosen(sources.configs, given, sources.plugins_dir)]
    metrics, further = configurations[0].metrics, given.needed_kinds() if sources.files else []
    stored, loads, namespace = live.snapshot(sources.connection, metrics, further) if sources.live else ([], {}, None)
    if with_archives and sources.live:
        stored += live.history(sources.connection, stored, names)
    enforces_quotas = not any(map(heeds_quotas, configurations))
    objects = manifests.complete(
        given, stored, scheduler_names=names, default_queue=queue, enforces_quotas=enforces_quotas
    )
    if (problems := list(_unreadable_history(objects))) and with_archives:
        raise InputError(problems[0])
    warn([*given.warnings, *(f"{problem}, so it is left out" for problem in problems)])
    is_assumed = sources.live and not (sources.configs or given.configuration())
    if is_assumed and not with_archives:
        tell("note", "this assumes Volcano's default configuration, as it found no other: give yours with --config")
    if not sources.live and _has(objects, Pod) and not _has(objects, Node):
        warn(["there are no nodes: name a file of Node manifests too, or add --cluster"])
    now, workloads = time.time() if sources.now is None else sources.now, list(given.workloads().values())
    return Inputs(
        objects,
        configurations,
        now,
        workloads,
        given.left_out,
        names,
        flags,
        namespace,
        is_assumed,
        empty_cluster,
        loads,
    )


def _new_cluster(sources: Sources, labels: set[tuple[str, str]]) -> Cluster:
    cluster = Cluster(sources.scheduler_names, sources.default_queue, labels)
    # The pods of a live cluster wait for their claims to be made, as they do under `lahar run`.
    cluster.devices.awaits_claims = sources.live
    return cluster


def _unreadable_history(objects: Sequence[Object | Unreadable]) -> Iterator[str]:
    for each in objects:
        try:
            if isinstance(each, HistoryMap):
                each.content()
        except ValueError as error:
            yield f"the history in ConfigMap {each.metadata.key} cannot be read: {error}"


def _has(objects: Sequence[Object | Unreadable], kind: type[Object]) -> bool:
    return any(isinstance(each, kind) for each in objects)
