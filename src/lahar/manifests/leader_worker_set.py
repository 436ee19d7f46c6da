"""LeaderWorkerSet: the StatefulSets and pods that its controller makes of it, and the gang of each replica."""

from collections.abc import Callable, Iterator
from typing import Annotated, Literal

import msgspec
from msgspec.structs import replace

from lahar import limits
from lahar.manifests.gangs import Gang, SetWorkload, alone_in_domain, destination_of
from lahar.manifests.workloads import Ordinals, StatefulSet, StatefulSetSpec, Template, named, not_yet
from lahar.objects import Api, Pod
from lahar.objects.literals import as_integer
from lahar.objects.meta import Count, Struct
from lahar.objects.storage import PersistentVolumeClaim

_PREFIX = "leaderworkerset.sigs.k8s.io/"
NAME_LABEL = f"{_PREFIX}name"
REPLICA_LABEL = f"{_PREFIX}group-index"
_WORKER_LABEL = f"{_PREFIX}worker-index"
_REPLICA_KEY_LABEL = f"{_PREFIX}group-key"
_SIZE_ANNOTATION = f"{_PREFIX}size"
_EXCLUSIVE_ANNOTATION = f"{_PREFIX}exclusive-topology"


class LeaderWorkerTemplate(Struct, frozen=True):
    worker_template: Template
    leader_template: Template | None = None
    size: Annotated[int, msgspec.Meta(ge=1, le=limits.COUNT)] = 1
    volume_claim_templates: tuple[PersistentVolumeClaim, ...] = ()


class LeaderWorkerSetSpec(Struct, frozen=True):
    leader_worker_template: LeaderWorkerTemplate
    replicas: Count = 1
    startup_policy: Literal["LeaderCreated", "LeaderReady"] = "LeaderCreated"


class LeaderWorkerSet(SetWorkload, frozen=True):
    """A number of replicas, each of one leader and its workers."""

    api = Api("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "leaderworkersets", namespaced=True)

    spec: LeaderWorkerSetSpec

    @property
    def size(self) -> int:
        return self.spec.replicas * (1 + self._first_workers)

    def copies(self) -> list[tuple[Struct, int]]:
        replicas, claims = self.spec.replicas, self.spec.leader_worker_template.volume_claim_templates
        pods: list[tuple[Struct, int]] = [(self._leader, replicas), (self._worker, replicas * self._first_workers)]
        return pods + [(claim, self.size) for claim in claims]

    @property
    def scheduler_names(self) -> set[str]:
        return {template.pod_spec().scheduler_name for template in (self._leader, self._worker)}

    def other_copies(self) -> list[tuple[object, int]]:
        return [(self.metadata, self.spec.replicas)]

    def gang_finder(self) -> Callable[[Pod], Gang | None]:
        are_apart = bool(self._delay) or destination_of(self._leader) != destination_of(self._worker)

        def gang_of(pod: Pod) -> Gang | None:
            replica = as_integer(pod.metadata.labels.get(REPLICA_LABEL))
            # During a rollout, only the pod knows the size of its own replica.
            size = as_integer(pod.metadata.annotations.get(_SIZE_ANNOTATION)) or self.spec.leader_worker_template.size
            if replica is None or replica < 0 or size < 1:
                return None
            leader, workers = (self._leader, 1), (self._worker, size - 1)
            if not are_apart:
                return Gang(f".{replica}", [leader, workers])
            is_leader = pod.metadata.labels.get(_WORKER_LABEL) == "0"
            return Gang(f".{replica}", [leader]) if is_leader else Gang(f".{replica}.1", [workers])

        return gang_of

    def has_replica(self, suffix: str) -> bool:
        return (as_integer(suffix.removeprefix(".").partition(".")[0]) or 0) < self.spec.replicas

    def parts(self) -> Iterator[StatefulSet]:
        """Yields the StatefulSet of all the leaders, and then that of each replica's workers."""
        yield self._stateful_set(self.metadata.name, self._leader, range(self.spec.replicas))
        for replica in range(self.spec.replicas if self._first_workers else 0):
            yield self._stateful_set(f"{self.metadata.name}-{replica}", self._worker, range(1, self._first_workers + 1))

    def pods(self) -> Iterator[Pod]:
        leaders, *others = self.parts()
        topology_key = self.metadata.annotations.get(_EXCLUSIVE_ANNOTATION)
        for replica, pod in enumerate(leaders.pods()):
            leader = self._numbered(pod, replica, 0)
            yield alone_in_domain(leader, topology_key, _REPLICA_KEY_LABEL) if topology_key else leader
        for replica, workers in enumerate(others):
            yield from (self._numbered(pod, replica, worker) for worker, pod in enumerate(workers.pods(), start=1))

    def notes(self) -> Iterator[str]:
        if self._delay and self.spec.leader_worker_template.size > 1:
            yield not_yet("the workers", self._delay)

    @property
    def _leader(self) -> Template:
        return self.spec.leader_worker_template.leader_template or self._worker

    @property
    def _worker(self) -> Template:
        return self.spec.leader_worker_template.worker_template

    @property
    def _delay(self) -> str:
        """Names the setting, if any, under which workers are created only once their leader has started."""
        if self.spec.startup_policy == "LeaderReady":
            return "LeaderReady"
        return "exclusive-topology" if _EXCLUSIVE_ANNOTATION in self.metadata.annotations else ""

    @property
    def _first_workers(self) -> int:
        return 0 if self._delay else self.spec.leader_worker_template.size - 1

    def _stateful_set(self, name: str, template: Template, ordinals: range) -> StatefulSet:
        stated = self.spec.leader_worker_template
        template = template.marked({NAME_LABEL: self.metadata.name}, {_SIZE_ANNOTATION: str(stated.size)})
        spec = StatefulSetSpec(
            template, len(ordinals), Ordinals(ordinals.start), "Parallel", stated.volume_claim_templates
        )
        return StatefulSet(replace(self.child(self.metadata), name=name), spec)

    def _numbered(self, pod: Pod, replica: int, worker: int) -> Pod:
        key = f"{self.metadata.name}-{replica}"
        labels = {REPLICA_LABEL: str(replica), _WORKER_LABEL: str(worker), _REPLICA_KEY_LABEL: key}
        return replace(pod, metadata=named(pod.metadata, pod.metadata.name, labels, {}))
