"""What the readers of job lists have in common: a job as a row, and the objects that a controller would make of it."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from functools import lru_cache
from typing import NamedTuple

from lahar import limits
from lahar.manifests import InputError
from lahar.manifests.groups import group_request
from lahar.objects import Metadata, Pod, PodGroup
from lahar.objects.duration import Duration
from lahar.objects.pod import Container, PodSpec, ResourceRequirements
from lahar.objects.resources import NOTHING, Resources
from lahar.objects.volcano import GROUP_ANNOTATION, RUNTIME_ANNOTATION, PodGroupSpec
from lahar.simulation.workload import Arrival, Replicas

GPU = "nvidia.com/gpu"

MOST_SECONDS = limits.TRACE_YEARS * 365 * 86_400

_NAMESPACE = "default"


class Row(NamedTuple):
    name: str
    arrival: float
    """Unix time if it `is_dated`, and else seconds from the start."""
    duration: float
    pods: tuple[tuple[Resources, int], ...]
    """Each request, and how many pods make it."""
    estimate: float | None = None
    minimum: int | None = None
    queue: str = ""
    priority: int = 0
    is_dated: bool = False


def with_unique_names(file: str, rows: Iterable[tuple[int, Row]]) -> Iterator[Row]:
    """The rows come with their line numbers."""
    lines: dict[str, int] = {}
    for line, row in rows:
        if (earlier := lines.setdefault(row.name, line)) != line:
            raise InputError(f"{file}:{line}: line {earlier} has a job of the same name, {row.name!r:.70}")
        yield row


def priority_class(priority: int) -> str:
    return f"priority-{priority}" if priority else ""


def arrival_of(row: Row, start: float, scheduler: str) -> Arrival:
    at = round(row.arrival if row.is_dated else start + row.arrival, 3)
    created = datetime.fromtimestamp(at, UTC)
    stated = {RUNTIME_ANNOTATION: str(Duration(row.estimate))} if row.estimate else {}
    spec = _group_spec(row.pods, row.minimum, row.queue, row.priority)
    group = PodGroup(Metadata(row.name, _NAMESPACE, creation_timestamp=created, annotations=stated), spec)
    pods, number, in_group = [], 0, {GROUP_ANNOTATION: row.name}
    for request, count in row.pods:
        meta = Metadata(f"{row.name}-{number}", _NAMESPACE, creation_timestamp=created, annotations=in_group)
        pods.append(Replicas(Pod(meta, _pod_spec(request, scheduler, row.priority)), count - 1, number + 1))
        number += count
    return Arrival(at, row.duration, group, tuple(pods))


@lru_cache(maxsize=4096)
def _group_spec(pods: tuple[tuple[Resources, int], ...], least: int | None, queue: str, priority: int) -> PodGroupSpec:
    minimum = left = least or sum(count for _, count in pods)
    resources = NOTHING
    for request, count in pods:
        resources += group_request(_pod_spec(request, "", priority), min(count, left))
        left -= min(count, left)
    return PodGroupSpec(minimum, min_resources=resources, queue=queue, priority_class_name=priority_class(priority))


@lru_cache(maxsize=4096)
def _pod_spec(request: Resources, scheduler: str, priority: int) -> PodSpec:
    containers = (Container(resources=ResourceRequirements(request)),)
    return PodSpec(containers, scheduler_name=scheduler, priority=priority)
