"""The PodGroups of coscheduling and of Kubernetes itself, and how a pod finds its job among the three kinds.

A job has the name of its PodGroup. For a kind other than Volcano's, a suffix is added, as in `train:coscheduling`. No
object's name has a colon in it, so groups of different kinds never share a job.
"""

from lahar.objects.meta import Api, Count, Metadata, Object, Struct, Unreadable
from lahar.objects.pod import Named, Pod
from lahar.objects.resources import Resources
from lahar.objects.volcano import GROUP_ANNOTATION, PodGroup

COSCHEDULING_LABEL = "scheduling.x-k8s.io/pod-group"
NAME_PREFIX = "podgroup-"
"""The groups that a PodGroup controller creates for plain pods have names that begin with this."""


class CoschedulingSpec(Struct, frozen=True):
    min_member: Count = 1
    min_resources: Resources | None = None

    @property
    def minimum(self) -> int:
        return max(self.min_member, 1)


class CoschedulingGroup(Object, frozen=True):
    """The gang of the coscheduling plugin in Kubernetes' scheduler-plugins. Pods join it by a label."""

    api = Api("scheduling.x-k8s.io/v1alpha1", "PodGroup", "podgroups", namespaced=True, is_optional=True)

    spec: CoschedulingSpec = CoschedulingSpec()


class GangPolicy(Struct, frozen=True):
    min_count: Count


class SchedulingPolicy(Struct, frozen=True):
    basic: Struct | None = None
    gang: GangPolicy | None = None

    def __post_init__(self) -> None:
        if (self.basic is None) == (self.gang is None):
            raise ValueError("exactly one of basic and gang is needed")


class SchedulingConstraints(Struct, frozen=True):
    topology: tuple[Struct, ...] = ()


class KubernetesGroupSpec(Struct, frozen=True):
    scheduling_policy: SchedulingPolicy
    priority_class_name: str = ""
    scheduling_constraints: SchedulingConstraints = SchedulingConstraints()
    resource_claims: tuple[Named, ...] = ()
    parent_composite_pod_group_name: str = ""

    @property
    def minimum(self) -> int:
        """Returns how many pods must start together. A `basic` group is no gang."""
        return max(self.scheduling_policy.gang.min_count, 1) if self.scheduling_policy.gang else 1


class KubernetesGroup(Object, frozen=True):
    """Kubernetes' own PodGroup. Pods join it by `spec.schedulingGroup`."""

    api = Api(
        "scheduling.k8s.io/v1beta1",
        "PodGroup",
        "podgroups",
        namespaced=True,
        is_optional=True,
        older_versions=("scheduling.k8s.io/v1alpha3", "scheduling.k8s.io/v1alpha2"),
    )

    spec: KubernetesGroupSpec


OtherGroup = CoschedulingGroup | KubernetesGroup
AnyGroup = OtherGroup | PodGroup

_SUFFIXES: dict[type[Object], str] = {CoschedulingGroup: ":coscheduling", KubernetesGroup: ":kubernetes"}
OTHER_GROUP_KINDS = (CoschedulingGroup, KubernetesGroup)
GROUP_KINDS: tuple[type[AnyGroup], ...] = (*OTHER_GROUP_KINDS, PodGroup)


def job_key(kind: type[Object], group_key: str) -> str:
    """Returns the key of the job that the PodGroup of this kind and key declares."""
    return group_key + _SUFFIXES.get(kind, "")


def job_declared_by(item: Object | Unreadable) -> str | None:
    """Returns the key of a PodGroup's job, and None for any other kind of object."""
    kind = item.kind if isinstance(item, Unreadable) else type(item)
    return job_key(kind, item.metadata.key) if kind in GROUP_KINDS else None


def group_behind(job: str) -> tuple[type[AnyGroup], Metadata]:
    """Returns the kind, name and namespace of the PodGroup that declares the job with this key."""
    namespace, _, name = job.partition("/")
    for kind in OTHER_GROUP_KINDS:
        if name.endswith(_SUFFIXES[kind]):
            return kind, Metadata(name.removesuffix(_SUFFIXES[kind]), namespace)
    return PodGroup, Metadata(name, namespace)


def lasting_uid(group: Metadata) -> str:
    """Returns the UID of the group's workload, which stays when a controller makes the group anew, or else its own."""
    return owner.uid if (owner := group.controller) else group.uid


def job_name_of(pod: Pod) -> str:
    """Returns the name of the pod's job, which is empty if the pod names no group.

    Volcano's annotation comes first, unless it names an automatic group. Volcano's controller gives one of those to
    every pod without the annotation, and the pod's own gang would then start in part.
    """
    annotated = pod.metadata.annotations.get(GROUP_ANNOTATION, "")
    if name := pod.spec.scheduling_group.pod_group_name:
        other = name + _SUFFIXES[KubernetesGroup]
    elif name := pod.metadata.labels.get(COSCHEDULING_LABEL, ""):
        other = name + _SUFFIXES[CoschedulingGroup]
    else:
        return annotated
    return annotated if annotated and not annotated.startswith(NAME_PREFIX) else other


def job_key_of(pod: Pod) -> str | None:
    name = job_name_of(pod)
    return f"{pod.metadata.namespace}/{name}" if name else None
