"""Defines what a job's owner has declared, in terms that belong to no one API.

Three kinds of PodGroup can declare a gang, and `podgroups.py` reads each into these values. The scheduler sees only the
values, so another kind of gang needs only another reader.
"""

from collections.abc import Mapping

from msgspec import Struct

from lahar.objects.resources import Resources
from lahar.objects.volcano import NetworkTopology, Phase, SubGroupPolicy


class JobSpec(Struct, frozen=True):
    """The minimums, queue, topology and marks of a job. The defaults describe pods that nothing declares."""

    min_member: int = 0
    min_by_role: Mapping[str, int] = {}
    min_resources: Resources | None = None
    """This is what the job's minimum takes from nodes, if the job states that."""
    quota_resources: Resources | None = None
    """This is the same minimum as it was written, under the keys that a ResourceQuota uses."""
    queue: str = ""
    priority_class: str = ""
    topology: NetworkTopology | None = None
    subgroup_policies: tuple[SubGroupPolicy, ...] = ()
    runtime: float | None = None
    """The job expects to run for so many seconds."""
    user: str = ""
    hold: str | None = None
    """This is None unless the job is held, and otherwise says why, if that is known."""
    preemptable: bool | None = None
    """This is None if the job does not say whether it may be evicted."""
    unsupported: str | None = None
    """This describes a hard rule of the job that Lahar cannot check."""
    has_eager_controller: bool = False
    """This is true if its pods are created without waiting for admission, as in Kubernetes' own workloads."""
    inherits_from_pods: bool = False
    """This is true if its pods decide its queue and its priority class, where it names none itself."""


class StoredStatus(Struct, frozen=True):
    """Holds what a scheduler has written on the job's object, and so what a new process can know of the job's past."""

    phase: Phase = Phase.PENDING
    is_inferred: bool = False
    """This is true if the object has no place for a phase, which is then worked out from the job's pods."""
    broken_since: float | None = None
    """The job has been running under its minimum since this time."""
    evicting_pods_created_by: float | None = None
    """If this is given, the job was being evicted whole, and the pods that are no younger than this were to go."""
