"""Why a job cannot even be tried."""

from lahar.cluster import Job, Reason
from lahar.cluster.reason import Unsupported
from lahar.scheduler.need import Lineup
from lahar.scheduler.reasons import Invalid, Missing, NamespaceNotAllowed, PodsBlocked


def defect_of(job: Job) -> Reason | None:
    if job.problem:
        return Invalid("PodGroup", job.name, job.problem)
    if job.queue is None:
        return Missing("PodGroup", job.name)
    if job.queue.problem:
        return Invalid("Queue", job.queue.name, job.queue.problem)
    if not job.queue.exists:
        return Missing("Queue", job.queue.name)
    if guests := job.barred_by:
        return NamespaceNotAllowed(job.namespace, guests.queue, guests.namespaces)
    topology = job.spec.network_topology
    if (
        topology
        and topology.mode != "soft"
        and (topology.highest_tier_allowed is not None or topology.highest_tier_name)
    ):
        return Unsupported("a limit on its network topology")
    return Unsupported("subgroups") if job.spec.sub_group_policy else None


def blockage_of(lineup: Lineup) -> Reason | None:
    for pod in lineup.blocked:
        if pod.obstacle:
            return PodsBlocked(len(lineup.blocked), pod.name, pod.obstacle)
    return None
