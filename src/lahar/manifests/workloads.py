"""Workloads, the objects whose controllers create pods.

This module has what they all share, and Kubernetes' own Job, ReplicaSet, Deployment and StatefulSet. The workloads of
other projects have modules of their own.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Literal, NamedTuple

from msgspec.structs import replace

from lahar.manifests.names import suffix_for, uid_of
from lahar.objects import Api, Metadata, Object, Pod, PodGroup
from lahar.objects.meta import Condition, Count, OwnerReference, Struct
from lahar.objects.pod import ClaimSource, PodSpec, Volume
from lahar.objects.storage import PersistentVolumeClaim
from lahar.objects.titles import TEMPLATE_HASH


class Owner(NamedTuple):
    """Identifies a workload by API group, kind and key. A UID would not do, because a manifest has none."""

    group: str
    kind: str
    key: str


def api_group(api_version: str) -> str:
    return api_version.rpartition("/")[0]


def owner_of(metadata: Metadata) -> Owner | None:
    """Returns the workload that controls an object.

    For a Deployment's pod that is the Deployment, not its ReplicaSet.
    """
    controller = metadata.controller
    if controller is None:
        return None
    kind, name = controller.kind, controller.name
    if kind == "ReplicaSet" and TEMPLATE_HASH in metadata.labels:
        kind, name = "Deployment", name.removesuffix(f"-{metadata.labels[TEMPLATE_HASH]}")
    return Owner(api_group(controller.api_version), kind, f"{metadata.namespace}/{name}")


class TemplateSpec(PodSpec, frozen=True):
    """A pod spec inside a workload's template."""

    scheduler_name: str = ""
    """This is empty if the template names none, so that the workload can supply its own default."""

    def __post_init__(self) -> None:
        if not self.containers:
            raise ValueError("at least one container is needed")


class Template(Struct, frozen=True):
    """The metadata and spec from which a workload makes its pods."""

    spec: TemplateSpec
    metadata: Metadata = Metadata()

    def pod_spec(self, scheduler_name: str = PodSpec().scheduler_name) -> PodSpec:
        fields = {name: getattr(self.spec, name) for name in PodSpec.__struct_fields__}
        return replace(PodSpec(**fields), scheduler_name=self.spec.scheduler_name or scheduler_name)

    def marked(self, labels: dict[str, str], annotations: dict[str, str]) -> "Template":
        """Returns the template with further labels and annotations."""
        return replace(self, metadata=named(self.metadata, self.metadata.name, labels, annotations))


class Workload(Object, frozen=True):
    """An object whose controller creates pods. Each subclass says how many, and makes them."""

    @property
    def size(self) -> int:
        """Returns how many pods it wants now."""
        raise NotImplementedError

    def copies(self) -> Iterable[tuple[Struct, int]]:
        """Returns each template of pods or claims, with the number of objects that would be made from it."""
        raise NotImplementedError

    def other_copies(self) -> Iterable[tuple[object, int]]:
        """Returns what else of it is copied into its pods, Jobs or groups, each with the number of copies."""
        return ()

    def templates(self) -> Iterator[Metadata]:
        """Yields the metadata of all its templates."""
        return (each.metadata for each, _ in self.copies() if isinstance(each, Template))

    @property
    def scheduler_names(self) -> set[str]:
        raise NotImplementedError

    @property
    def deadline(self) -> int | None:
        """Its `activeDeadlineSeconds`, which serves as its run time if it states no other."""
        return None

    def pods(self) -> Iterator[Pod]:
        raise NotImplementedError

    def claims(self) -> Iterator[PersistentVolumeClaim]:
        """Yields the claims that its controller creates for the pods."""
        return iter(())

    def parts(self) -> Iterator[Object]:
        """Yields the other objects that stand between it and its pods: further workloads, and perhaps a PodGroup."""
        return iter(())

    def notes(self) -> Iterator[str]:
        """Yields what its author should know of how it is planned, such as which pods are left out."""
        return iter(())

    @property
    def delegate(self) -> Owner | None:
        """The one workload that its controller creates to run the pods, if that is known."""
        return None

    @property
    def as_owner(self) -> Owner:
        return Owner(api_group(self.api.api_version), self.api.kind, self.metadata.key)

    @property
    def reference(self) -> OwnerReference:
        """The owner reference by which its pods name their controller."""
        return OwnerReference(self.api.api_version, self.api.kind, self.metadata.name, uid_of(self), controller=True)

    def child(self, template: Metadata) -> Metadata:
        """Returns the metadata, without a name, for an object that it creates. The child is as old as the workload."""
        return Metadata(
            namespace=self.metadata.namespace,
            creation_timestamp=self.metadata.creation_timestamp,
            labels=template.labels,
            annotations=template.annotations,
            owner_references=(self.reference,),
        )


class GangWorkload(Workload, frozen=True):
    """A workload whose own controller creates its PodGroup."""

    def group(self, priority_of: Callable[[str], int]) -> PodGroup:
        raise NotImplementedError


def named(child: Metadata, name: str, labels: dict[str, str], annotations: dict[str, str]) -> Metadata:
    """Returns a child's metadata with its name, and with further labels and annotations."""
    return replace(child, name=name, labels=child.labels | labels, annotations=child.annotations | annotations)


def not_yet(what: str, cause: str) -> str:
    """Returns the note for pods that are created only after others have started."""
    return f"{what}: not planned, as {cause} holds back the pods until others have started"


def has_condition(conditions: Iterable[Condition], *types: str) -> bool:
    return any(condition.type in types and condition.status == "True" for condition in conditions)


class _Templated(Struct, frozen=True):
    """The part of a spec that all workloads with one pod template share."""

    template: Template


class _SingleTemplateWorkload(Workload, frozen=True):
    """A workload that makes all its pods from one template."""

    spec: _Templated

    def copies(self) -> list[tuple[Struct, int]]:
        return [(self.spec.template, self.size)]

    @property
    def scheduler_names(self) -> set[str]:
        return {self.spec.template.pod_spec().scheduler_name}


class JobSpec(_Templated, frozen=True):
    parallelism: Count = 1
    completions: Count | None = None
    completion_mode: Literal["NonIndexed", "Indexed"] = "NonIndexed"
    manual_selector: bool = False
    suspend: bool = False
    active_deadline_seconds: int | None = None


class JobStatus(Struct, frozen=True):
    succeeded: Count = 0
    conditions: tuple[Condition, ...] = ()

    @property
    def finished(self) -> bool:
        return has_condition(self.conditions, "Complete", "Failed", "SuccessCriteriaMet", "FailureTarget")


class Job(_SingleTemplateWorkload, frozen=True):
    """A Kubernetes Job, which runs up to `parallelism` pods until enough of them have succeeded."""

    api = Api("batch/v1", "Job", "jobs", namespaced=True)

    spec: JobSpec
    status: JobStatus = JobStatus()

    @property
    def size(self) -> int:
        if self.spec.suspend or self.status.finished:
            return 0
        if self.spec.completions is None:
            return 0 if self.status.succeeded else self.spec.parallelism
        return max(0, min(self.spec.parallelism, self.spec.completions - self.status.succeeded))

    @property
    def deadline(self) -> int | None:
        return self.spec.active_deadline_seconds

    def pods(self) -> Iterator[Pod]:
        name, suffix = self.metadata.name, suffix_for(self.as_owner)
        child, spec = self.child(self.spec.template.metadata), self.spec.template.pod_spec()
        selector = {} if self.spec.manual_selector else {"job-name": name, "controller-uid": uid_of(self)}
        selector |= {f"batch.kubernetes.io/{key}": value for key, value in selector.items()}
        indexed = self.spec.completion_mode == "Indexed"
        for index in range(self.status.succeeded, self.status.succeeded + self.size):
            position = {"batch.kubernetes.io/job-completion-index": str(index)} if indexed else {}
            yield Pod(named(child, f"{name}-{index}-{suffix}", selector | position, position), spec)


class ReplicaSetSpec(_Templated, frozen=True):
    replicas: Count = 1


class ReplicaSet(_SingleTemplateWorkload, frozen=True):
    """A fixed number of equal pods."""

    api = Api("apps/v1", "ReplicaSet", "replicasets", namespaced=True)

    spec: ReplicaSetSpec

    @property
    def size(self) -> int:
        """Returns how many pods it wants.

        One that belongs to a Deployment wants none, as they are made for the Deployment.
        """
        return 0 if self.metadata.controller else self.spec.replicas

    def pods(self) -> Iterator[Pod]:
        prefix = f"{self.metadata.name}-{suffix_for(self.as_owner)}"
        child, spec = self.child(self.spec.template.metadata), self.spec.template.pod_spec()
        return (Pod(replace(child, name=f"{prefix}-{index}"), spec) for index in range(self.size))


class DeploymentSpec(ReplicaSetSpec, frozen=True):
    paused: bool = False


class Deployment(_SingleTemplateWorkload, frozen=True):
    """A fixed number of equal pods, which it owns through a ReplicaSet."""

    api = Api("apps/v1", "Deployment", "deployments", namespaced=True)

    spec: DeploymentSpec

    @property
    def size(self) -> int:
        return 0 if self.spec.paused else self.spec.replicas

    @property
    def reference(self) -> OwnerReference:
        """A reference to the ReplicaSet that stands between a Deployment and its pods."""
        name = f"{self.metadata.name}-{suffix_for(self.spec.template)}"
        return OwnerReference(self.api.api_version, "ReplicaSet", name, uid_of(self), controller=True)

    def pods(self) -> Iterator[Pod]:
        revision = suffix_for(self.spec.template)
        child, spec = self.child(self.spec.template.metadata), self.spec.template.pod_spec()
        for index in range(self.size):
            yield Pod(named(child, f"{self.metadata.name}-{revision}-{index}", {TEMPLATE_HASH: revision}, {}), spec)


class Ordinals(Struct, frozen=True):
    """Says where the numbers of a StatefulSet's pods begin."""

    start: Count = 0


class StatefulSetSpec(ReplicaSetSpec, frozen=True):
    ordinals: Ordinals = Ordinals()
    pod_management_policy: Literal["OrderedReady", "Parallel"] = "OrderedReady"
    volume_claim_templates: tuple[PersistentVolumeClaim, ...] = ()


class StatefulSet(_SingleTemplateWorkload, frozen=True):
    """A fixed number of numbered pods, each with claims of its own."""

    api = Api("apps/v1", "StatefulSet", "statefulsets", namespaced=True)

    spec: StatefulSetSpec

    @property
    def size(self) -> int:
        return self.spec.replicas

    def pods(self) -> Iterator[Pod]:
        revision = f"{self.metadata.name}-{suffix_for(self.spec.template)}"
        child, spec = self.child(self.spec.template.metadata), self.spec.template.pod_spec()
        claims = [claim.metadata.name for claim in self.spec.volume_claim_templates]
        shared = tuple(volume for volume in spec.volumes if volume.name not in claims)
        for index in self._ordinals:
            name = f"{self.metadata.name}-{index}"
            labels = {
                "statefulset.kubernetes.io/pod-name": name,
                "apps.kubernetes.io/pod-index": str(index),
                "controller-revision-hash": revision,
            }
            own = tuple(Volume(claim, ClaimSource(f"{claim}-{name}")) for claim in claims)
            yield Pod(named(child, name, labels, {}), replace(spec, volumes=own + shared))

    def copies(self) -> list[tuple[Struct, int]]:
        return [(each, self.size) for each in (self.spec.template, *self.spec.volume_claim_templates)]

    def claims(self) -> Iterator[PersistentVolumeClaim]:
        for template in self.spec.volume_claim_templates:
            child = self.child(template.metadata)
            for index in self._ordinals:
                name = f"{template.metadata.name}-{self.metadata.name}-{index}"
                yield PersistentVolumeClaim(replace(child, name=name), template.spec)

    @property
    def _ordinals(self) -> range:
        return range(self.spec.ordinals.start, self.spec.ordinals.start + self.size)
