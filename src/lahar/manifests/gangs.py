"""Defines what JobSet and LeaderWorkerSet share. Each is a **set**: a workload whose gangs span several pod owners.

The operator of a set creates no PodGroup, so the PodGroup controller does. It makes a gang only of pods that are
created together. Pods that are created once others have started form a further gang, or each would wait for the other.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from lahar.manifests.workloads import Template, Workload
from lahar.objects import Pod
from lahar.objects.meta import Struct
from lahar.objects.placement import PodAffinityTerm
from lahar.objects.podgroups import job_name_of
from lahar.objects.selectors import LabelSelector, Requirement


class Gang(NamedTuple):
    """The pods of a set that start together."""

    suffix: str
    """This ends the name of the gang's PodGroup."""
    members: Sequence[tuple[Template, int]]
    """Each template is listed with the number of its pods that the gang needs."""


class SetWorkload(Workload, frozen=True):
    """A JobSet or a LeaderWorkerSet."""

    spec: Struct

    def gang_finder(self) -> Callable[[Pod], Gang | None]:
        """Returns a function that finds a pod's gang. It gives None for a pod that is not of this set."""
        raise NotImplementedError

    def has_replica(self, suffix: str) -> bool:
        """Says whether the gang with this suffix is of a replica that the set still wants."""
        return True


def destination_of(template: Template) -> tuple[str, str]:
    """Returns the scheduler and the group that a template names. Pods that differ in either never join one gang."""
    pod = Pod(template.metadata, template.pod_spec())
    return pod.spec.scheduler_name, job_name_of(pod)


def alone_in_domain(pod: Pod, topology_key: str, label: str, namespaces: LabelSelector | None = None) -> Pod:
    """Returns the pod with the rules that give one domain to the pods with its value of this label alone."""
    own, affinity = (pod.metadata.labels[label],), pod.spec.affinity

    def term(*requirements: Requirement) -> PodAffinityTerm:
        return PodAffinityTerm(topology_key, LabelSelector(match_expressions=requirements), (), namespaces)

    near = (*affinity.pod_affinity.required, term(Requirement(label, "In", own)))
    apart = (*affinity.pod_anti_affinity.required, term(Requirement(label, "Exists"), Requirement(label, "NotIn", own)))
    affinity = replace(
        affinity,
        pod_affinity=replace(affinity.pod_affinity, required=near),
        pod_anti_affinity=replace(affinity.pod_anti_affinity, required=apart),
    )
    return replace(pod, spec=replace(pod.spec, affinity=affinity))
