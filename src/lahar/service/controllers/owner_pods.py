"""Sorts pods by the PodGroup that the controller makes for them: that of their owner, or of their gang in a set."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from lahar.manifests.groups import group_name_for
from lahar.manifests.sets import is_name_of_a_gang, set_of
from lahar.objects import Metadata, Pod, PodGroup
from lahar.objects.disruption_budget import is_active
from lahar.objects.podgroups import NAME_PREFIX, job_name_of
from lahar.objects.volcano import GROUP_ANNOTATION

_REVISION_LABEL = "controller-revision-hash"


@dataclass(slots=True, eq=False)
class OwnerPods:
    """The live pods of one owner or gang, or one pod that has neither, and what the controller knows of their group."""

    key: str
    """This is the key of their PodGroup."""
    members: dict[str, float] = field(default_factory=dict)
    """This has the creation time of each pod, by its key."""
    newcomers: dict[str, Pod] = field(default_factory=dict)
    """These members do not name the group yet. They are the only pods that are kept whole."""
    bound: set[str] = field(default_factory=set)
    """These members name the group and have a node. While there is one, the group keeps its queue and guards."""
    revision: str = ""
    """This is the last newcomer's. A StatefulSet or DaemonSet keeps its group when its template changes."""
    deleted_group: PodGroup | None = None
    """This is the group as it last was, if it has been deleted and not yet created again."""
    is_outdated: bool = False
    """This is true if the group may no longer describe the workload."""
    awaited_until: float = 0
    """We have created the group, and until this monotonic time wait for the watch to show it."""
    problem: str = ""
    """This is the last refusal that the pods were told of."""

    @property
    def name(self) -> str:
        return self.key.partition("/")[2]

    @property
    def template_pod(self) -> Pod | None:
        """Returns the newcomer from which the group is made: the oldest of the latest revision."""
        return min(self.newcomers.values(), key=self._seniority, default=None)

    @property
    def youngest(self) -> Metadata:
        return self._youngest_of(self.members)

    @property
    def youngest_bound(self) -> Metadata:
        return self._youngest_of(self.bound)

    def _youngest_of(self, keys: Collection[str]) -> Metadata:
        namespace, _, name = max(keys, key=lambda key: (self.members[key], key)).partition("/")
        return Metadata(name, namespace)

    def _seniority(self, pod: Pod) -> tuple[bool, float, str]:
        meta = pod.metadata
        return (meta.labels.get(_REVISION_LABEL, "") != self.revision, meta.created, meta.name)


class OwnerIndex:
    """Finds an owner's pods by the key of their group, or of any one of them."""

    def __init__(self, scheduler_names: Collection[str]) -> None:
        self._scheduler_names = scheduler_names
        self._by_group: dict[str, OwnerPods] = {}
        self._by_pod: dict[str, OwnerPods] = {}

    def __iter__(self) -> Iterator[OwnerPods]:
        return iter(self._by_group.values())

    def of_group(self, key: str) -> OwnerPods | None:
        return self._by_group.get(key)

    def of_pod(self, key: str) -> OwnerPods | None:
        return self._by_pod.get(key)

    def file(self, pod: Pod, chosen: str = "") -> OwnerPods | None:
        """Files a new or changed pod with the others of its group. Returns None if it is not the controller's business.

        A newcomer of a set is filed only once the name of its group has been `chosen`.
        """
        key, group = pod.metadata.key, self._group_of(pod, chosen)
        if (pods := self._by_pod.get(key)) and pods.key != group:
            self.remove(key)
        if group is None:
            return None
        if (pods := self._by_group.get(group)) is None:
            pods = self._by_group[group] = OwnerPods(group)
        self._by_pod[key] = pods
        pods.members[key] = pod.metadata.created
        pods.bound.discard(key)
        if pod.metadata.annotations.get(GROUP_ANNOTATION):
            pods.newcomers.pop(key, None)
            if pod.spec.node_name:
                pods.bound.add(key)
            return pods
        revision = pod.metadata.labels.get(_REVISION_LABEL, "")
        if key not in pods.newcomers and revision != pods.revision:
            pods.revision, pods.is_outdated = revision, True
        pods.newcomers[key] = pod
        return pods

    def remove(self, key: str) -> None:
        if pods := self._by_pod.pop(key, None):
            del pods.members[key]
            pods.newcomers.pop(key, None)
            pods.bound.discard(key)
            if not pods.members:
                del self._by_group[pods.key]

    def _group_of(self, pod: Pod, chosen: str) -> str | None:
        named = job_name_of(pod)
        if pod.spec.scheduler_name not in self._scheduler_names or (named and not named.startswith(NAME_PREFIX)):
            return None
        if not is_active(pod):
            return None
        name = group_name_for(pod)
        if set_of(pod.metadata):
            name = named if is_name_of_a_gang(named) else name if named else chosen or self._chosen_earlier(pod)
        return f"{pod.metadata.namespace}/{name}" if name and named in ("", name) else None

    def _chosen_earlier(self, pod: Pod) -> str:
        pods = self._by_pod.get(pod.metadata.key)
        earlier = pods.newcomers.get(pod.metadata.key) if pods else None
        return pods.name if pods and earlier and earlier.metadata.uid == pod.metadata.uid else ""
