"""Chooses and builds the PodGroups for the pods of a JobSet or a LeaderWorkerSet, live and in a plan alike."""

import re
from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from lahar import limits
from lahar.manifests import jobset, leader_worker_set
from lahar.manifests.gangs import SetWorkload
from lahar.manifests.groups import (
    MIN_MEMBER_ANNOTATION,
    group_for,
    group_name_for,
    request_of_first,
    stated_minimum,
    stated_queue,
)
from lahar.manifests.jobset import JobSet
from lahar.manifests.leader_worker_set import LeaderWorkerSet
from lahar.manifests.names import uid_of
from lahar.manifests.workloads import Owner, api_group, owner_of
from lahar.objects import Metadata, Pod, PodGroup
from lahar.objects.literals import GO_BOOLEANS
from lahar.objects.podgroups import NAME_PREFIX, job_name_of

GANG_ANNOTATION = "lahar.sh/gang"
"""On a set, or on any of its templates, `false` gives each Job or StatefulSet of the set a group of its own."""

SET_KINDS: tuple[type[SetWorkload], ...] = (JobSet, LeaderWorkerSet)

_GROUP_NAME = re.compile(rf"{NAME_PREFIX}[0-9a-f-]{{36}}[.0-9]*")


class Membership(NamedTuple):
    """Says which set an object belongs to, and for a LeaderWorkerSet which replica."""

    kind: type[SetWorkload]
    key: str
    replica: str = ""

    @property
    def owner(self) -> Owner:
        return Owner(api_group(self.kind.api.api_version), self.kind.api.kind, self.key)


def set_of(metadata: Metadata) -> Membership | None:
    """Reads the labels that the controller of a set puts on its pods, and on their Jobs or StatefulSets."""
    labels = metadata.labels
    if name := labels.get(jobset.NAME_LABEL):
        return Membership(JobSet, f"{metadata.namespace}/{name}")
    if name := labels.get(leader_worker_set.NAME_LABEL):
        replica = labels.get(leader_worker_set.REPLICA_LABEL, "")
        return Membership(LeaderWorkerSet, f"{metadata.namespace}/{name}", replica)
    return None


def owners_of(metadata: Metadata) -> list[Owner]:
    """Returns the workload that controls an object, and the set that it belongs to."""
    membership = set_of(metadata)
    return [each for each in (owner_of(metadata), membership and membership.owner) if each]


def is_name_of_a_gang(name: str) -> bool:
    """Says whether the name is like those of the groups that are made for a set on a cluster."""
    return _GROUP_NAME.fullmatch(name) is not None


def splits_its_set(pod: Pod, chosen: str = "") -> bool:
    """Says whether a pod of a set is in the group of its own Job or StatefulSet, or has had that group `chosen`.

    The set's gang could never count such a pod. It comes from before an upgrade, or from Volcano's controller.
    """
    is_lasting = pod.status.phase != "Failed" and not pod.metadata.deletion_timestamp
    return is_lasting and (job_name_of(pod) or chosen) == group_name_for(pod)


class SetGroups:
    """The PodGroups of one set."""

    def __init__(self, workload: SetWorkload) -> None:
        self.workload = workload
        self._gang_of = workload.gang_finder()
        self._templates = list(workload.templates())
        marks = (each.annotations.get(GANG_ANNOTATION, "") for each in (workload.metadata, *self._templates))
        self._opts_out = any(GO_BOOLEANS.get(mark) is False for mark in marks)

    def name_for(self, pod: Pod, has_group: Callable[[str], bool], *, is_split: bool) -> str:
        """Returns the name of the group that a pod is to join. `is_split` says whether any pod `splits_its_set`."""
        own, gang = group_name_for(pod), self._gang_of(pod)
        if gang is None or self._opts_out or is_split:
            return own
        name = f"{NAME_PREFIX}{uid_of(self.workload)}{gang.suffix}"
        # A Job that has a group keeps it, since that holds the Job's place in line and any hold.
        return own if isinstance(self.workload, JobSet) and has_group(own) and not has_group(name) else name

    def laid_under(self, owner: Metadata) -> Metadata:
        """Returns the metadata of one of its Jobs or StatefulSets, over that of a set which opts out."""
        if not self._opts_out:
            return owner
        meta = self.workload.metadata
        passed = {key: value for key, value in meta.annotations.items() if key != MIN_MEMBER_ANNOTATION}
        return replace(owner, labels=meta.labels | owner.labels, annotations=passed | owner.annotations)

    def group_for(self, pod: Pod, default_queue: str, *, is_split: bool) -> PodGroup | None:
        """Returns the group of the pod's gang. It has a minimum of 1 if the set has since opted out, or is split."""
        if (gang := self._gang_of(pod)) is None:
            return None
        meta, templates = self.workload.metadata, [template for template, _ in gang.members]
        stated = [template.metadata for template in templates]
        size = min(sum(pods for _, pods in gang.members), limits.COUNT)
        minimum = 1 if self._opts_out or is_split else min(stated_minimum(meta, *stated) or size, size)
        # All templates are laid over the pod, so that the group is the same whichever pod it is made from.
        labels, annotations = dict(pod.metadata.labels), dict(pod.metadata.annotations)
        for each in reversed(stated):
            labels |= each.labels
            annotations |= each.annotations
        sample = replace(pod.metadata, labels=labels, annotations=annotations)
        group = group_for(replace(pod, metadata=sample), meta, default_queue, self.workload.deadline)
        classes = (template.spec.priority_class_name for template in templates)
        spec = replace(
            group.spec,
            min_member=minimum,
            min_resources=request_of_first(minimum, [(template.pod_spec(), pods) for template, pods in gang.members]),
            queue=stated_queue(*stated, pod.metadata, meta, *self._templates) or default_queue,
            priority_class_name=next(filter(None, classes), pod.spec.priority_class_name),
        )
        name = f"{NAME_PREFIX}{uid_of(self.workload)}{gang.suffix}"
        metadata = replace(group.metadata, name=name, owner_references=(self.workload.reference,))
        return replace(group, metadata=metadata, spec=spec)
