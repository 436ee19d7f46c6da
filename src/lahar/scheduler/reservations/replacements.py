"""Finds and keeps room for the pods that are to replace moved ones, and that no controller has created yet.

A stand-in is a copy of the moved pod that is nominated for a node. It is part of the cluster and of its job, so every
rule about it holds, and its queue is charged for it. Like a nomination it ends with its cycle, and is made anew in the
next from the cluster's record of the move.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from math import inf

from lahar.cluster import Job, Pod, State
from lahar.cluster.transaction import Transaction
from lahar.framework.answers import Minimum
from lahar.framework.policy import Policy
from lahar.scheduler.model.constraints import Constraints
from lahar.scheduler.model.need import Need
from lahar.scheduler.model.pending_pods import PendingPods
from lahar.scheduler.model.proposal import Assignment, Proposal
from lahar.scheduler.placement.attempt import assign_all
from lahar.scheduler.placement.search import GangSearch


class Replacements:
    """Puts stand-ins on nodes, in a transaction of the caller's or in the one that lasts until the cycle ends."""

    def __init__(self, search: GangSearch, policy: Policy) -> None:
        self._search, self._cluster, self._policy = search, search.cluster, policy
        self._kept = self._cluster.transaction()

    def find_room(
        self,
        job: Job,
        victims: Sequence[Pod],
        constraints: Callable[[Need], Constraints],
        transaction: Transaction | None = None,
    ) -> dict[Pod, str] | None:
        """Places a stand-in for each of the job's victims, and returns their nodes. It places all of them or none."""
        cluster = self._cluster
        with (transaction or self._kept).nested() as attempt:
            stand_ins = {victim: cluster.add_stand_in(victim, attempt) for victim in victims}
            pending = sorted(stand_ins.values(), key=self._policy.pod_order)
            minimums = [each for each in self._policy.preemption_minimums(job) if each.role is not None]
            minimums.append(Minimum(None, job.ready() + len(pending)))
            with cluster.transaction() as supposed:
                _suppose_deleted(victims, supposed)
                pods = PendingPods(job, pending, minimums, cluster.shape_of)
                need = next(iter(pods.needs()), None)
                outcome = self._search.place(pods, need, constraints(need)) if need else None
            if not isinstance(outcome, Proposal):
                return None
            with outcome:
                nodes = {victim: pod.node.name for victim, pod in stand_ins.items() if pod.node}
            # The search may have counted on a neighbour that is about to leave, so the nodes are checked again.
            if len(nodes) < len(victims) or not self._assign(stand_ins, nodes, attempt):
                return None
            attempt.commit()
        return nodes

    def keep(self, nodes: Mapping[Pod, str], transaction: Transaction | None = None) -> bool:
        """Keeps room on these nodes for the replacements of one job's victims. Returns False if one would not fit."""
        with (transaction or self._kept).nested() as attempt:
            stand_ins = {victim: self._cluster.add_stand_in(victim, attempt) for victim in nodes}
            if fits := self._assign(stand_ins, nodes, attempt):
                attempt.commit()
        return fits

    def end(self) -> None:
        """Takes the stand-ins out of the cluster."""
        self._kept.rollback()

    def _assign(self, stand_ins: Mapping[Pod, Pod], names: Mapping[Pod, str], transaction: Transaction) -> bool:
        cluster = self._cluster
        assignments = [
            Assignment(pod, cluster.shape_of(pod), node)
            for victim, pod in stand_ins.items()
            if not pod.obstacle and (node := cluster.nodes.get(names[victim]))
        ]
        is_complete = len(assignments) == len(stand_ins)
        return is_complete and assign_all(transaction, self._search.placer, assignments, State.PROMISED)


def _suppose_deleted(victims: Sequence[Pod], transaction: Transaction) -> None:
    """Shows queued victims as deleted, since until then they would tie their gang to its domain of the network."""
    for pod in victims:
        if pod.deletion_deadline is None:
            pod.deletion_deadline = inf
            transaction.on_rollback(partial(setattr, pod, "deletion_deadline", None))
