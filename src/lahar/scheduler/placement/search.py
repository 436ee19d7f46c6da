"""The gang search: it finds nodes for all that a job's next step needs, or for none of it."""

from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np

from lahar.cluster import Cluster, Horizon, Job, Reason, State
from lahar.cluster.job import Charged
from lahar.cluster.transaction import Transaction
from lahar.objects.resources import NOTHING
from lahar.scheduler.model.constraints import BackfillCheck, Constraints, NodeMask, QueueCheck
from lahar.scheduler.model.need import Need, PodSet
from lahar.scheduler.model.pending_pods import PendingPods
from lahar.scheduler.model.proposal import Proposal, would_fit
from lahar.scheduler.model.reasons import NoNodeFits, OverShare
from lahar.scheduler.model.work import Work
from lahar.scheduler.placement.attempt import Attempt, ways_to_try
from lahar.scheduler.placement.backtracking import Backtracking, Steps, is_worth_backtracking
from lahar.scheduler.placement.domain_search import DomainSearch
from lahar.scheduler.placement.domains import usable_pod_sets
from lahar.scheduler.placement.placer import Placer


class GangSearch:
    """Places a need under its constraints, and otherwise says why that cannot be done."""

    def __init__(self, cluster: Cluster, placer: Placer, work: Work, *, explains: bool) -> None:
        """Unless it `explains`, it does not try a need that a count rules out just to learn how far it would get."""
        self.cluster, self.placer, self.work = cluster, placer, work
        self._explains = explains
        self.steps = Steps()

    def place(self, pods: PendingPods, need: Need, constraints: Constraints) -> Proposal | Reason:
        """Returns a proposal in which the pods stand on their nodes, or the reason why the listed order failed."""
        backfill = constraints.backfill
        if backfill and not constraints.refusal_of(pods.job, need):
            if refusal := backfill.known_refusal():
                return refusal
            if not self.lacks_room(need, constraints.masks):
                return backfill.refusal_by_count(constraints.masks) or self._backfill(pods, need, constraints, backfill)
        return self._within_limits(pods, need, constraints, constraints.masks)

    def would_fit(self, pods: PendingPods, need: Need, constraints: Constraints) -> bool:
        """Returns whether `place` would succeed. Where a count is proof, no node is scored for that."""
        if constraints.backfill or constraints.limit_mask or need.leaves_choice or not self.is_a_count(need):
            return would_fit(self.place(pods, need, constraints))
        return not (constraints.refusal_of(pods.job, need) or self.lacks_room(need, constraints.masks))

    def lacks_room(self, need: Need, masks: Sequence[NodeMask] = ()) -> bool:
        """Returns True only if a count proves that no order can succeed until room is freed or a node changes."""
        if len(need.shapes) == 1:
            shape = need.shapes[0]
            if self.placer.counts.total_room(shape, Horizon.LATER) < need.fewest:
                return True
            if len(need.pod_sets) == 1 and not (masks or need.has_layout or shape.terms.anti_affinity):
                return False
        return not self.placer.counts.could_hold(need, self.placer.counts.rooms(need, Horizon.LATER, masks))

    def refusal_of_first_pod(self, need: Need, masks: Sequence[NodeMask] = ()) -> Reason | None:
        """Returns what the search would say, if a count shows that not one of the need's equal pods has room."""
        shape, placer = need.shapes[0], self.placer
        if len(need.pod_sets) > 1 or need.has_layout:
            return None
        if placer.counts.total_room(shape, Horizon.LATER) and (
            not masks or placer.counts.rooms(need, Horizon.LATER, masks)[shape].any()
        ):
            return None
        if not self._explains:
            return NoNodeFits(0, need.size, shape.request, (), ())
        obstacles = placer.obstacles(shape, Horizon.NOW, masks)
        return placer.filter_failure(shape) or NoNodeFits(
            0, need.size, shape.request, obstacles, placer.stuck_pods(shape)
        )

    def is_a_count(self, need: Need) -> bool:
        """Returns whether the search succeeds exactly when the nodes' room adds up to the need's size."""
        return len(need.shapes) == 1 and not need.has_layout and self.placer.counts.minds_only_room(need.shapes[0])

    def _backfill(
        self, pods: PendingPods, need: Need, constraints: Constraints, backfill: BackfillCheck
    ) -> Proposal | Reason:
        """Places a job that will still be running when a reserved job is due to start."""
        outcome = self._within_limits(pods, need, constraints, [*constraints.masks, *backfill.preferred_nodes()])
        if isinstance(outcome, Reason):
            # A search on all the nodes shows whether the reservation is to blame, and whether its job could move.
            outcome = self._within_limits(pods, need, constraints, constraints.masks)
        if isinstance(outcome, Proposal) and (refusal := backfill.refusal_of(outcome)):
            outcome.rollback()
            return refusal
        return outcome

    def _within_limits(
        self, pods: PendingPods, need: Need, constraints: Constraints, masks: Sequence[NodeMask]
    ) -> Proposal | Reason:
        """Asks whether the job may have that much, and then looks for nodes."""
        if refusal := constraints.refusal_of(pods.job, need):
            return refusal
        if constraints.limit_mask:
            return self._by_flavor(pods, need, constraints, masks)
        return self._if_allowed(pods, need, constraints, masks)

    def _if_allowed(
        self, pods: PendingPods, need: Need, constraints: Constraints, masks: Sequence[NodeMask]
    ) -> Proposal | Reason:
        """Looks for nodes, and then asks whether the job may have what its pods are charged on them."""
        outcome = self._avoiding_refusals(pods, need, constraints.check_queue, masks)
        if isinstance(outcome, Proposal) and (
            refusal := self.refusal_of_placed(pods.job, need, constraints, outcome.transaction)
        ):
            return refusal
        return outcome

    def _by_flavor(
        self, pods: PendingPods, need: Need, constraints: Constraints, masks: Sequence[NodeMask]
    ) -> Proposal | Reason:
        """Places pods whose charge depends on their nodes, first where their queue has room of its own."""
        assert constraints.limit_mask
        assert pods.job.queue
        search, limited = partial(self._if_allowed, pods, need, constraints), [*masks, constraints.limit_mask]
        if self.lacks_room(need, masks):
            return search(masks)
        if constraints.first_choice and isinstance(outcome := search([*limited, constraints.first_choice]), Proposal):
            return outcome
        if isinstance(outcome := search(limited), Proposal):
            return outcome
        # A node may have devices of a class in which the queue has room, beside those that are chosen first.
        if full := self.placer.flavors.full_classes(need, pods.job.queue):
            with self.cluster.devices.without_classes(full):
                if isinstance(other := search(limited), Proposal):
                    return other
        # More nodes would not help a job that only a limit keeps from the room that there is.
        rooms = self.placer.counts.rooms(need, Horizon.LATER, masks)
        refusal = self.placer.flavors.refusal(need, pods.job.queue, rooms)
        unlimited = partial(self._avoiding_refusals, pods, need, constraints.check_queue, masks)
        return refusal if refusal and (self.is_a_count(need) or would_fit(unlimited())) else outcome

    def refusal_of_placed(
        self, job: Job, need: Need, constraints: Constraints, placed: Transaction, *, is_replayed: bool = False
    ) -> Reason | None:
        """Returns why the job may not have what its pods have been given, and then leaves them off their nodes.

        Only the outcome of a search shows which pods it has chosen, and what they are charged on their nodes. If it
        `is_replayed`, they were put on nodes that were chosen earlier, without any mask.
        """
        is_unforeseen = constraints.limit_mask and (is_replayed or any(shape.allocators for shape in need.shapes))
        is_limited = job.unevictable or (job.queue and job.queue.user_limiters)
        if not (is_unforeseen or (is_limited and (need.leaves_choice or constraints.limit_mask))):
            return None
        charges = [Charged(pod.charge, pod.is_preemptable) for pod in placed.pods]
        total = sum((each.charge for each in charges), NOTHING)
        if total == need.least and not need.leaves_choice:
            return None
        chosen = placed.suspend()
        # A share is judged by the least charge alone, which is also what room is kept from borrowers for.
        if (refusal := constraints.check_queue(total)) and not isinstance(refusal, OverShare):
            return refusal
        if constraints.job_limits and (refusal := constraints.job_limits.refuse(job, [(each, 1) for each in charges])):
            return refusal
        placed.resume(chosen)
        return None

    def _avoiding_refusals(
        self, pods: PendingPods, need: Need, check_queue: QueueCheck, masks: Sequence[NodeMask]
    ) -> Proposal | Reason:
        """Tries first without the nodes to which a bind of this job has been refused."""
        if pods.refused_nodes:
            untried = np.array([node.name not in pods.refused_nodes for node in self.cluster.nodes.ordered], np.bool_)
            outcome = self._find_nodes(pods, need, check_queue, [*masks, NodeMask("that refused it", untried)])
            if isinstance(outcome, Proposal):
                return outcome
        return self._find_nodes(pods, need, check_queue, masks)

    def _find_nodes(
        self, pods: PendingPods, need: Need, check_queue: QueueCheck, masks: Sequence[NodeMask]
    ) -> Proposal | Reason:
        """Tries each way on the room that is free now, and then on the room that terminating pods will free."""
        self.work.searches += 1
        if need.has_layout:
            return self._find_domain(pods, need, check_queue, masks)
        # A shape that is new costs a score for every node, which is wasted if it fits none.
        if (masks or not self.placer.rankings.has(need.shapes[0])) and (
            refusal := self.refusal_of_first_pod(need, masks)
        ):
            return refusal
        if need.size == len(need.pod_sets) == 1 and (proposal := self._place_one_pod(pods, need.pod_sets[0], masks)):
            return proposal
        if not (self._explains or need.leaves_choice) and self.lacks_room(need):
            return NoNodeFits(0, need.size, need.pod_sets[0].shape.request, (), ())

        # While the cluster is full, only terminating pods free room, and a try at what is free now would be wasted.
        if self.cluster.nodes.leaving and self._must_wait(need):
            attempt = Attempt(self.cluster, self.placer, pods, need, Horizon.LATER, check_queue, masks)
            if attempt.complete(need.pod_sets):
                return Proposal(attempt.transaction, Horizon.LATER)
            attempt.transaction.rollback()

        reason = None
        for horizon in self._horizons():
            for pod_sets, domain in ways_to_try(self.cluster, self.placer, need, horizon, masks):
                attempt = Attempt(self.cluster, self.placer, pods, need, horizon, check_queue, [*masks, *domain])
                if attempt.complete(pod_sets):
                    return Proposal(attempt.transaction, horizon)
                is_first = reason is None
                reason = reason or attempt.reason(pod_sets)
                attempt.transaction.rollback()
                if is_first and self.lacks_room(need, masks):
                    return reason
            if proposal := self._backtrack(pods, need, check_queue, masks, horizon):
                return proposal
        assert reason
        return reason

    def _backtrack(
        self, pods: PendingPods, need: Need, check_queue: QueueCheck, masks: Sequence[NodeMask], horizon: Horizon
    ) -> Proposal | None:
        """Tries other arrangements, once the nodes with the best scores have failed."""
        counts = self.placer.counts
        if not (
            is_worth_backtracking(self.placer, need)
            and counts.could_hold(need, room := counts.rooms(need, horizon, masks))
        ):
            return None
        choice = need.choice(usable_pod_sets(counts.network, need, room)) if need.parts else need
        if choice is None or (need.parts and check_queue(choice.least)):
            return None
        transaction, state = self.cluster.transaction(), State.BINDING if horizon is Horizon.NOW else State.PROMISED
        search = Backtracking(self.cluster, self.placer, pods, choice, horizon, masks, self.steps)
        gang = dict.fromkeys(pod for pod, shape in pods.pods_for(choice) if shape.allocators)
        with transaction.undone_if_abandoned(), self.cluster.devices.leaving_room_for(gang):
            is_placed = search.place(transaction, state, check_queue if choice.leaves_choice else None)
        return Proposal(transaction, horizon) if is_placed else None

    def _must_wait(self, need: Need) -> bool:
        return all(self.placer.counts.is_too_large(shape, Horizon.NOW) for shape in need.shapes)

    def _place_one_pod(self, pods: PendingPods, pod_set: PodSet, masks: Sequence[NodeMask]) -> Proposal | None:
        """Places a step of one pod. Most steps are such, and they leave no order to choose."""
        transaction = self.cluster.transaction()
        choose = partial(self.placer.choose, pod_set.shape, Horizon.NOW, masks)
        is_placed = transaction.place(pods.next_pods(pod_set, 0, 1), State.BINDING, choose)
        return Proposal(transaction, Horizon.NOW) if is_placed else None

    def _find_domain(
        self, pods: PendingPods, need: Need, check_queue: QueueCheck, masks: Sequence[NodeMask]
    ) -> Proposal | Reason:
        """Places a need that has a network topology or subgroups."""
        search_at = partial(DomainSearch, self.cluster, self.placer, pods, check_queue)
        for horizon in self._horizons():
            if transaction := search_at(horizon).place(need, masks):
                return Proposal(transaction, horizon)
            if proposal := self._backtrack(pods, need, check_queue, masks, horizon):
                return proposal
        outcome = search_at(Horizon.NOW).last_try(need, masks)
        return outcome if isinstance(outcome, Reason) else Proposal(outcome, Horizon.NOW)

    def _horizons(self) -> Iterable[Horizon]:
        return Horizon if self.cluster.nodes.leaving else (Horizon.NOW,)
