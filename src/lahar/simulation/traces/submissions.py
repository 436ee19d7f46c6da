"""Reads jobs that are written as manifests. Annotations say when each arrives and how long it runs."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from datetime import UTC, datetime
from typing import TypeVar

from msgspec.structs import replace

from lahar.cluster import Cluster
from lahar.manifests import InputError, Manifests
from lahar.manifests.names import some_of, title
from lahar.manifests.sets import owners_of
from lahar.objects import Object, Pod, PodGroup, Unreadable
from lahar.objects.podgroups import AnyGroup, job_key, job_key_of
from lahar.objects.volcano import Phase, PodGroupStatus
from lahar.simulation.scenario import Arrival, Replicas, Scenario
from lahar.simulation.traces.rows import YEARS, moment, seconds

ARRIVAL = "lahar.sh/arrival"
DURATION = "lahar.sh/duration"
CHECKPOINT = "lahar.sh/checkpoint"
START = datetime(2026, 1, 1, tzinfo=UTC).timestamp()
"""The time at which a scenario without any dates begins."""

_BEFORE_PODS = ("", Phase.PENDING, Phase.INQUEUE)

T = TypeVar("T", bound=Object)


class Submissions:
    """Sorts the manifests' jobs into those that will arrive, which have no bound pod, and those there already."""

    def __init__(
        self, objects: Sequence[Object | Unreadable], given: Manifests, scheduler_names: Collection[str]
    ) -> None:
        pods: defaultdict[str | None, list[Pod]] = defaultdict(list)
        for pod in objects:
            if isinstance(pod, Pod) and pod.spec.scheduler_name in scheduler_names:
                pods[job_key_of(pod)].append(pod)
        workloads = given.workloads()
        workloads |= {each.delegate: each for each in workloads.values() if each.delegate}
        jobs = []
        for group in objects:
            if isinstance(group, AnyGroup) and (its := pods.pop(job_key(type(group), group.metadata.key), None)):
                owners = (*owners_of(group.metadata), *owners_of(its[0].metadata))
                workload = next(filter(None, map(workloads.get, owners)), None)
                jobs.append(_WrittenJob(group, its, workload, given))
        if orphans := [title(pod) for its in pods.values() for pod in its if not pod.spec.node_name]:
            given.warnings.append(f"{some_of(orphans)}: not replayed, as the PodGroup is not in the input")
        with_pods = {job.key for job in jobs}
        waiting = (each for each in objects if isinstance(each, PodGroup) and each.status.phase in _BEFORE_PODS)
        if podless := [title(group) for group in waiting if group.metadata.key not in with_pods]:
            given.warnings.append(
                f"{some_of(podless)}: not replayed, as neither pods nor a workload that wants some are in the input"
            )
        self._objects = objects
        self._coming = [job for job in jobs if job.is_new]
        self._initial = [job for job in jobs if not job.is_new]
        self._last_start = _last_start(objects)

    def start(self) -> float:
        """Returns the moment from which times are counted, unless a trace has dates of its own."""
        first = min((date for job in self._coming if (date := job.date) is not None), default=0)
        return max(first, self._last_start) or START

    def scenario(self, traced: Sequence[Arrival], start: float, default_duration: float | None) -> Scenario:
        _refuse_name_clashes(self._objects, traced)
        gone = {id(each) for job in self._coming for each in (job.group, *job.pods)}
        return Scenario(
            [each for each in self._objects if id(each) not in gone],
            [*traced, *(job.arrival(start, self._last_start, default_duration) for job in self._coming)],
            {job.key: duration for job in self._initial if (duration := job.duration()) is not None},
            default_duration=default_duration,
            checkpoints={job.key: each for job in (*self._initial, *self._coming) if (each := job.checkpoint())},
        )


def _last_start(objects: Sequence[Object | Unreadable]) -> float:
    """Returns when the newest bound pod started, as a dump cannot be older. It is 0 if none has a likely date."""
    bound = (pod for pod in objects if isinstance(pod, Pod) and pod.spec.node_name)
    dates = (pod.status.start_time or pod.metadata.creation_timestamp for pod in bound)
    return max((date.timestamp() for date in dates if date and date.year in YEARS), default=0)


def _refuse_name_clashes(objects: Sequence[Object | Unreadable], traced: Sequence[Arrival]) -> None:
    written = {each.metadata.key for each in objects if isinstance(each, PodGroup)}
    written |= {each.metadata.key.rpartition("-")[0] for each in objects if isinstance(each, Pod)}
    if not written:
        return
    for arrival in traced:
        if (key := arrival.group.metadata.key) in written:
            raise InputError(f"job {key} of the trace, or a pod of it, has a namesake among the manifests")


class _WrittenJob:
    """One job among the manifests: its PodGroup, its pods, and any workload that they came from."""

    def __init__(self, group: AnyGroup, pods: list[Pod], workload: Object | None, given: Manifests) -> None:
        self.group, self.pods = group, pods
        self.key = job_key(type(group), group.metadata.key)
        self.is_new = all(
            pod.status.phase == "Pending" and not (pod.spec.node_name or pod.metadata.deletion_timestamp)
            for pod in pods
        )
        self._parts: list[Object] = [*([workload] if workload else []), group, *pods]
        self._given = given

    @property
    def date(self) -> float | None:
        """Returns when it was submitted, if it ever was."""
        dates = (part.metadata.creation_timestamp for part in self._parts)
        try:
            return next((moment(date.isoformat()) for date in dates if date), None)
        except ValueError as error:
            raise self._error(self._parts[0], f"creationTimestamp: {error}") from error

    def arrival(self, start: float, last_start: float, default_duration: float | None) -> Arrival:
        """Returns its arrival. A job that was waiting in a dump arrives at the dump's time, and keeps its age."""
        duration = default_duration if (stated := self.duration()) is None else stated
        if duration is None:
            advice = f"with an annotation such as {DURATION}: 90m, or with --default-duration"
            raise self._error(self._parts[0], f"say for how long it runs, {advice}")
        after = self._annotated(ARRIVAL)
        date = self.date if after is None else None
        created = round(date or start + (after or 0), 3)
        group = _created(self.group, created)
        if isinstance(group, PodGroup):
            group = replace(group, status=PodGroupStatus())
        pods = tuple(Replicas(_created(pod, created)) for pod in self.pods)
        return Arrival(max(created, last_start) if date else created, duration, group, pods)

    def duration(self) -> float | None:
        """Returns how long it really runs: its annotation, or else the run time that it tells the scheduler."""
        if (duration := self._annotated(DURATION)) is not None:
            return duration
        alone = Cluster([pod.spec.scheduler_name for pod in self.pods])
        for part in (self.group, *self.pods):
            alone.apply(part)
        return alone.jobs[self.key].runtime

    def checkpoint(self) -> float | None:
        return self._annotated(CHECKPOINT)

    def _annotated(self, key: str) -> float | None:
        for part in self._parts:
            if (text := part.metadata.annotations.get(key)) is not None:
                try:
                    return seconds(text.strip())
                except ValueError as error:
                    raise self._error(part, f"annotation {key}: {text!r:.40}: {error}") from error
        return None

    def _error(self, about: Object, cause: str) -> InputError:
        """Returns an error that names an object which is in a file, as the group and pods may have been generated."""
        for part in (about, *self._parts):
            if manifest := self._given.objects.get((type(part), part.metadata.key)):
                return InputError(f"{manifest.origin}: {title(part)}: {cause}")
        return InputError(f"{title(about)}: {cause}")


def _created(item: T, at: float) -> T:
    return replace(item, metadata=replace(item.metadata, creation_timestamp=datetime.fromtimestamp(at, UTC)))
