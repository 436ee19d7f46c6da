"""Sees to it that no victim is needless. With the preemptor's nodes fixed, it puts back every pod that can stay."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial

from lahar.cluster import Cluster, Horizon, Job, Node, Pod, State
from lahar.cluster.job import Subgroup, Subgroups
from lahar.framework.answers import SortKey
from lahar.framework.policy import Policy
from lahar.objects.resources import Tally
from lahar.scheduler.model.proposal import Assignment, Proposal
from lahar.scheduler.placement.attempt import assign_all, in_passes
from lahar.scheduler.placement.placer import Placer


class Reprieve:
    """Tries the victims of one proposal, one after another, as kube-scheduler does on a single node."""

    def __init__(
        self,
        cluster: Cluster,
        placer: Placer,
        policy: Policy,
        assignments: Sequence[Assignment],
        proposal: Proposal,
        has_queue_room: Callable[[], bool],
    ) -> None:
        self._cluster, self._placer, self._policy = cluster, placer, policy
        self._assignments, self._proposal, self._has_queue_room = assignments, proposal, has_queue_room
        self._looking_around = list(filter(placer.counts.looks_around, {each.shape for each in assignments}))
        self._assignments_on: dict[Node | None, list[Assignment]] = {}
        for assignment in assignments:
            self._assignments_on.setdefault(assignment.node, []).append(assignment)

    def preemptor_fits(self) -> bool:
        """Returns whether the preemptor still fits. A victim may have been the neighbour that one of its pods needs."""
        return not self._looking_around or self._fit(self._assignments)

    def put_back(self, cost_of_job: Callable[[Job, Sequence[Pod]], SortKey]) -> None:
        """Tries the costliest job first. If it cannot stay whole, its subgroups are tried, and then its single pods."""
        jobs = self._proposal.victims_by_job()
        for job in sorted(jobs, key=lambda job: cost_of_job(job, jobs[job]), reverse=True):
            if not self._try(job, jobs[job]) and len(jobs[job]) > 1:
                for sets in (self._by_subgroup(job, jobs[job]), [[pod] for pod in jobs[job]]):
                    left = [pods for pods in sets if pods[0] in self._proposal.victims]
                    in_passes(sorted(left, key=partial(cost_of_job, job), reverse=True), partial(self._try, job))

    def _by_subgroup(self, job: Job, pods: Sequence[Pod]) -> list[list[Pod]]:
        sets: dict[Subgroup, list[Pod]] = {}
        for pod in pods:
            if job.subgroups and (subgroup := job.subgroups.of(pod)):
                sets.setdefault(subgroup, []).append(pod)
        return list(sets.values())

    def _try(self, job: Job, pods: Sequence[Pod]) -> bool:
        self._placer.work.pause()
        if not self._have_room(pods):
            return False
        grounds = {pod: self._proposal.victims[pod] for pod in pods}
        self._proposal.reprieve(pods)
        if self._may_stay(job, pods):
            return True
        for pod, ground in grounds.items():
            self._proposal.take([pod], ground)
        return False

    def _may_stay(self, job: Job, pods: Sequence[Pod]) -> bool:
        if not self._policy.is_whole(job) and not self._proposal.victims.keys().isdisjoint(job.pods):
            return False
        if job.subgroups and self._is_subgroup_in_part(job, job.subgroups, pods[0]):
            return False
        beside = [
            assignment for node in {pod.node for pod in pods} for assignment in self._assignments_on.get(node, ())
        ]
        if not (self._has_queue_room() and self._fit(beside)):
            return False
        # To place a large gang again is slow, and most victims mean nothing to its pods on other nodes.
        is_noticed = any(self._placer.is_affected_by(shape, pod) for shape in self._looking_around for pod in pods)
        return not is_noticed or self._fit(self._assignments)

    def _is_subgroup_in_part(self, job: Job, subgroups: Subgroups, returned: Pod) -> bool:
        if (subgroup := subgroups.of(returned)) is None or subgroups.ready[subgroup] >= subgroup.policy.size:
            return False
        is_gang = any(role == subgroup.policy for role, _ in self._policy.floors(job))
        return is_gang and not self._proposal.victims.keys().isdisjoint(subgroups.members[subgroup])

    def _have_room(self, returning: Sequence[Pod]) -> bool:
        """Returns whether the nodes have the resources for these pods. Most victims fail this, and it moves nothing."""
        more: defaultdict[Node, Tally] = defaultdict(Tally)
        for pod in returning:
            if pod.node and pod.node in self._assignments_on:
                more[pod.node].add(pod.shape.request)
        return all(
            self._cluster.nodes.used_on(resource, node, Horizon.LATER) + amount <= node.facts.allocatable[resource]
            for node, amounts in more.items()
            for resource, amount in amounts.items()
            if node.facts and any(resource in assignment.shape.request for assignment in self._assignments_on[node])
        )

    def _fit(self, assignments: Sequence[Assignment]) -> bool:
        """Returns whether these pods of the preemptor would still get their nodes, by placing them there again."""
        with self._proposal.transaction.nested() as again:
            for assignment in assignments:
                again.move(assignment.pod, State.PENDING, None)
            if fits := assign_all(again, self._placer, assignments, State.TENTATIVE):
                again.commit()
        return fits
