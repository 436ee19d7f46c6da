"""What all workloads share: a template for pods, and the way from a pod back to its owner."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from lahar.manifests.names import uid_of
from lahar.objects import Metadata, Object, Pod, PodGroup
from lahar.objects.meta import OwnerReference, Struct
from lahar.objects.pod import PodSpec
from lahar.objects.storage import PersistentVolumeClaim

TEMPLATE_HASH = "pod-template-hash"


class Owner(NamedTuple):
    """A workload as its pods know it: by name, since a manifest has no UID."""

    group: str
    kind: str
    key: str


def api_group(api_version: str) -> str:
    return api_version.rpartition("/")[0]


def owner_of(metadata: Metadata) -> Owner | None:
    controller = metadata.controller
    if controller is None:
        return None
    kind, name = controller.kind, controller.name
    if kind == "ReplicaSet" and TEMPLATE_HASH in metadata.labels:
        kind, name = "Deployment", name.removesuffix(f"-{metadata.labels[TEMPLATE_HASH]}")
    return Owner(api_group(controller.api_version), kind, f"{metadata.namespace}/{name}")


class TemplateSpec(PodSpec, frozen=True):
    scheduler_name: str = ""
    """Empty if unstated, as a Volcano Job then has a say."""

    def __post_init__(self) -> None:
        if not self.containers:
            raise ValueError("at least one container is needed")


class Template(Struct, frozen=True):
    spec: TemplateSpec
    metadata: Metadata = Metadata()

    def pod_spec(self, scheduler_name: str = PodSpec().scheduler_name) -> PodSpec:
        fields = {name: getattr(self.spec, name) for name in PodSpec.__struct_fields__}
        return replace(PodSpec(**fields), scheduler_name=self.spec.scheduler_name or scheduler_name)


class Workload(Object, frozen=True):
    """An object that stands for pods."""

    @property
    def size(self) -> int:
        """How many pods it wants now."""
        raise NotImplementedError

    def copies(self) -> Iterable[tuple[Struct, int]]:
        """Each template of pods or claims, and how many would be made of it."""
        raise NotImplementedError

    @property
    def scheduler_names(self) -> set[str]:
        raise NotImplementedError

    @property
    def deadline(self) -> int | None:
        """Its `activeDeadlineSeconds`."""
        return None

    def pods(self) -> Iterator[Pod]:
        raise NotImplementedError

    def claims(self) -> Iterator[PersistentVolumeClaim]:
        """Those that its controller creates for the pods."""
        return iter(())

    @property
    def as_owner(self) -> Owner:
        return Owner(api_group(self.api.api_version), self.api.kind, self.metadata.key)

    @property
    def reference(self) -> OwnerReference:
        """What its pods name as their controller."""
        return OwnerReference(self.api.api_version, self.api.kind, self.metadata.name, uid_of(self), controller=True)

    def child(self, template: Metadata) -> Metadata:
        """The metadata, but for the name, of something that it creates. That is as old as the workload itself."""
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
    return replace(child, name=name, labels=child.labels | labels, annotations=child.annotations | annotations)
