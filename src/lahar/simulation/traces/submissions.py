"""Jobs written as manifests, which say in annotations when they come and for how long they run."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from datetime import UTC, datetime
from typing import TypeVar

from msgspec.structs import replace

from lahar.cluster import Cluster
from lahar.manifests import InputError, Manifests
from lahar.manifests.names import some_of, title
from lahar.manifests.workloads import owner_of
from lahar.objects import Object, Pod, PodGroup, Unreadable
from lahar.objects.volcano import GROUP_ANNOTATION, PodGroupStatus
from lahar.simulation.traces.rows import START
from lahar.simulation.traces.table import moment, seconds
from lahar.simulation.workload import Arrival, Replicas, Workload

ARRIVAL = "lahar.sh/arrival"
DURATION = "lahar.sh/duration"

T = TypeVar("T", Pod, PodGroup)


def split_off_jobs(
    objects: Sequence[Object | Unreadable],
    given: Manifests,
    traced: Sequence[Arrival],
    start: float | None,
    scheduler_names: Collection[str],
) -> Workload:
    """A job none of whose pods is bound yet joins those of the trace. Any other is there from the start.

    `start` is the moment from which the trace counts, if there is one.
    """
    pods: defaultdict[str, list[Pod]] = defaultdict(list)
    for pod in objects:
        if isinstance(pod, Pod) and pod.spec.scheduler_name in scheduler_names:
            pods[f"{pod.metadata.namespace}/{pod.metadata.annotations.get(GROUP_ANNOTATION)}"].append(pod)
    workloads = given.workloads()
    jobs = [
        _Written(group, pods[group.metadata.key], workloads.get(owner) if owner else None, given)
        for group in objects
        if isinstance(group, PodGroup) and group.metadata.key in pods
        for owner in [owner_of(group.metadata)]
    ]
    _refuse_namesakes(objects, traced)
    coming = [job for job in jobs if job.is_new]
    if start is None:
        start = min((job.date for job in coming if job.date is not None), default=START)
    arrivals = [job.arrival(start) for job in coming]
    written = {each.metadata.key for each in objects if isinstance(each, PodGroup)}
    orphans = [title(pod) for key, its in pods.items() if key not in written for pod in its if not pod.spec.node_name]
    if orphans:
        given.warnings.append(f"{some_of(orphans)}: not replayed, as the PodGroup is not in the input")
    gone = {id(each) for job in coming for each in (job.group, *job.pods)}
    durations = {job.group.metadata.key: job.duration() for job in jobs if not job.is_new}
    return Workload(
        [each for each in objects if id(each) not in gone],
        [*traced, *arrivals],
        {key: duration for key, duration in durations.items() if duration is not None},
    )


def _refuse_namesakes(objects: Sequence[Object | Unreadable], traced: Sequence[Arrival]) -> None:
    written = {each.metadata.key for each in objects if isinstance(each, PodGroup)}
    written |= {each.metadata.key.rpartition("-")[0] for each in objects if isinstance(each, Pod)}
    for arrival in traced if written else ():
        if (key := arrival.group.metadata.key) in written:
            raise InputError(f"job {key} of the trace, or a pod of it, has a namesake among the manifests")


class _Written:
    def __init__(self, group: PodGroup, pods: list[Pod], workload: Object | None, given: Manifests) -> None:
        self.group, self.pods = group, pods
        self.is_new = all(
            pod.status.phase == "Pending" and not (pod.spec.node_name or pod.metadata.deletion_timestamp)
            for pod in pods
        )
        self._parts: list[Object] = [*([workload] if workload else []), group, *pods]
        self._given = given

    @property
    def date(self) -> float | None:
        """When it was submitted, if it ever was."""
        dates = (part.metadata.creation_timestamp for part in self._parts)
        try:
            return next((moment(date.isoformat()) for date in dates if date), None)
        except ValueError as error:
            raise self._error(self._parts[0], f"creationTimestamp: {error}") from error

    def arrival(self, start: float) -> Arrival:
        if (duration := self.duration()) is None:
            raise self._error(self._parts[0], f"say for how long it runs, with an annotation such as {DURATION}: 90m")
        after = self._annotated(ARRIVAL)
        at = round((self.date or start) if after is None else start + after, 3)
        group = replace(_created(self.group, at), status=PodGroupStatus())
        return Arrival(at, duration, group, tuple(Replicas(_created(pod, at)) for pod in self.pods))

    def duration(self) -> float | None:
        """If it does not say how long it really takes, it takes as long as it tells the scheduler."""
        if (duration := self._annotated(DURATION)) is not None:
            return duration
        alone = Cluster([pod.spec.scheduler_name for pod in self.pods])
        for part in (self.group, *self.pods):
            alone.apply(part)
        return alone.jobs[self.group.metadata.key].runtime

    def _annotated(self, key: str) -> float | None:
        for part in self._parts:
            if (text := part.metadata.annotations.get(key)) is not None:
                try:
                    return seconds(text.strip())
                except ValueError as error:
                    raise self._error(part, f"annotation {key}: {text!r:.40}: {error}") from error
        return None

    def _error(self, about: Object, cause: str) -> InputError:
        """A group or a pod may have been made for something that was written."""
        for part in (about, *self._parts):
            if manifest := self._given.objects.get((type(part), part.metadata.key)):
                return InputError(f"{manifest.origin}: {title(part)}: {cause}")
        return InputError(f"{title(about)}: {cause}")


def _created(item: T, at: float) -> T:
    return replace(item, metadata=replace(item.metadata, creation_timestamp=datetime.fromtimestamp(at, UTC)))
