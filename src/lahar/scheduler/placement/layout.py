"""Checks nodes that were chosen outside a search against a job's network topology and subgroups."""

from collections.abc import Iterable, Mapping

from lahar.cluster import Job, Node, Pod
from lahar.cluster.job import SubgroupPolicy
from lahar.cluster.network import Network
from lahar.cluster.nodes import Mask
from lahar.framework.answers import Minimum
from lahar.objects.volcano import NetworkTopology
from lahar.scheduler.model.need import topology_constraint_of
from lahar.scheduler.placement.domain_counts import allowed


def is_well_laid(job: Job, assignments: Mapping[Pod, Node], minimums: Iterable[Minimum], network: Network) -> bool:
    """Whether, with these pending pods on these nodes, their subgroups would be whole and every limit kept."""

    def is_close_enough(topology: NetworkTopology | None, pods: Mapping[Pod, None]) -> bool:
        if (topology_constraint := topology_constraint_of(topology, pods)) is None:
            return True
        occupied = topology_constraint.occupied | {assignments[pod] for pod in pods if pod in assignments}
        return bool(allowed(network, topology_constraint._replace(occupied=occupied)).any())

    if subgroups := job.subgroups:
        required = {role: count for role, count in minimums if isinstance(role, SubgroupPolicy)}
        if any(
            subgroups.whole_after(subgroup_policy, assignments, 1) < count
            for subgroup_policy, count in required.items()
        ):
            return False
        for subgroup in filter(None, set(map(subgroups.of, assignments))):
            members, subgroup_policy = subgroups.members[subgroup], subgroup.policy
            ready = subgroups.ready[subgroup] + sum(pod in assignments for pod in members)
            if (subgroup_policy in required and ready < subgroup_policy.size) or not is_close_enough(
                subgroup_policy.topology, members
            ):
                return False
    return is_close_enough(job.spec.topology, job.pods)


def nodes_for_replacement(pod: Pod, network: Network) -> Mask:
    """Where the limits of its job and its subgroup let the successor of a running pod go."""
    job, nodes = pod.job, network.mask(network.whole)
    topology_constraints = [topology_constraint_of(job.spec.topology, job.pods)] if job else []
    if job and job.subgroups and (subgroup := job.subgroups.of(pod)):
        topology_constraints.append(topology_constraint_of(subgroup.policy.topology, job.subgroups.members[subgroup]))
    for topology_constraint in filter(None, topology_constraints):
        nodes &= network.mask(*allowed(network, topology_constraint, only_widest=True).nonzero()[0])
    return nodes
