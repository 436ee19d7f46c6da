"""Finds out why a job cannot even be tried."""

from collections.abc import Iterator

from lahar import limits
from lahar.cluster import Job, Queue, Reason, State
from lahar.cluster.job import Subgroups
from lahar.cluster.reason import Unsupported
from lahar.scheduler.model.pending_pods import PendingPods
from lahar.scheduler.model.reasons import Held, Invalid, Missing, NamespaceNotAllowed, PodsBlocked, RuntimeLimit
from lahar.scheduler.placement.reasons import IncompleteSubgroup, NeedsNetworkPlugin


def defect_of(job: Job, *, knows_network: bool) -> Reason | None:
    """Returns what is wrong with the object that declares the job, or with its queue, if anything is."""
    if job.problem:
        return Invalid(job.source_kind, job.name, job.problem)
    if job.source is None or job.queue is None:
        return Missing(job.source_kind, job.name)
    if len(job.spec.quota_resources or ()) > limits.DEMANDS:
        problem = f"minResources has more than the limit of {limits.DEMANDS:,} resources"
        return Invalid(job.source_kind, job.name, problem)
    if job.spec.unsupported:
        return Unsupported(job.spec.unsupported)
    if allowlist := job.barred_by:
        return NamespaceNotAllowed(job.namespace, allowlist.queue, allowlist.namespaces)
    if job.queue.problem:
        return Invalid("Queue", job.queue.name, job.queue.problem)
    if not job.queue.exists:
        return Missing("Queue", job.queue.name)
    if job.hold is not None:
        return Held(job.hold)
    # A job that runs already may have started before the limit was set, and must still get the rest of its pods.
    if job.queue.limits.max_runtime and not job.allocated and (too_long := _over_max_runtime(job, job.queue)):
        return too_long
    if knows_network or not (job.spec.topology or job.subgroups):
        return None
    topologies = (job.spec.topology, *(policy.network_topology for policy in job.spec.subgroup_policies))
    is_limited = any(each and each.is_limit for each in topologies)
    return NeedsNetworkPlugin("a limit on its network topology") if is_limited else None


def could_start_again(job: Job, *, knows_network: bool) -> bool:
    """Returns whether new pods of a running job would get a turn. If not, to move its pods would be to stop it."""
    if defect_of(job, knows_network=knows_network) or job.queue is None:
        return False
    return job.queue.is_open and not _over_max_runtime(job, job.queue)


def _over_max_runtime(job: Job, queue: Queue) -> RuntimeLimit | None:
    most = queue.limits.max_runtime
    return RuntimeLimit(queue.name, stated, most) if most and (stated := job.runtime or 0) > most else None


def blockage_of(pending_pods: PendingPods) -> Reason | None:
    """Returns which pods or subgroups keep a job from having a next step, if that is the cause."""
    for pod in pending_pods.blocked:
        if pod.obstacle:
            return PodsBlocked(len(pending_pods.blocked), pod.name, pod.obstacle)
    subgroups = pending_pods.job.subgroups
    return min(_incomplete(subgroups), key=str, default=None) if subgroups else None


def _incomplete(subgroups: Subgroups) -> Iterator[Reason]:
    for subgroup, members in subgroups.members.items():
        pending = sum(pod.state in (State.PENDING, State.PROMISED) for pod in members)
        if pending and (usable := pending + subgroups.ready[subgroup]) < subgroup.policy.size:
            yield IncompleteSubgroup(subgroup, usable)
