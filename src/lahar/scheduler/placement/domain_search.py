"""Searches for a job with a network topology or with subgroups: a domain for the job, and in it one for each part."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from lahar.cluster import Cluster, Horizon, Reason
from lahar.cluster.transaction import Transaction
from lahar.scheduler.model.constraints import NodeMask, QueueCheck
from lahar.scheduler.model.need import Need, PodSet, TopologyConstraint
from lahar.scheduler.model.pending_pods import PendingPods
from lahar.scheduler.model.reasons import NoNodeFits
from lahar.scheduler.placement.attempt import Attempt, in_passes, ways_to_try
from lahar.scheduler.placement.domains import (
    fewest_below,
    limit_of,
    lowest_above,
    roomiest,
    roomy,
    tightest_first,
    usable_pod_sets,
)
from lahar.scheduler.placement.placer import Placer
from lahar.scheduler.placement.reasons import Confinement, NoDomain, NoDomainFits, UnknownTier, faults_up_to

_CHOICES_TRIED = 8
_PODS_TRIED = 1000
"""Small choices are cheap, so more of them are tried, up to this many pods in all."""


class DomainSearch:
    """Places one job's need at one horizon. A subgroup is placed by the same search, inside the job's domain."""

    def __init__(
        self,
        cluster: Cluster,
        placer: Placer,
        pending_pods: PendingPods,
        check_queue: QueueCheck,
        horizon: Horizon,
    ) -> None:
        self._cluster, self._placer = cluster, placer
        self._pending_pods, self._check_queue, self._horizon = pending_pods, check_queue, horizon
        self._network = placer.counts.network
        self._stuck: PodSet | None = None
        """The latest try failed for these pods."""

    def place(self, need: Need, masks: Sequence[NodeMask]) -> Transaction | None:
        """Tries the domains that a count shows to have room, the best first, and returns None if all fail."""
        if need.topology_constraint is None:
            return self._place_inside(need, masks)
        for tries, domain in enumerate(self._domains(need, need.topology_constraint, masks)):
            if transaction := self._place_inside(need, [*masks, *domain]):
                return transaction
            # What no count sees, such as a missing neighbour, need not be found out in every domain.
            if not tries and not any(self._placer.choose(shape, self._horizon, masks) for shape in need.shapes):
                break
        self._stuck = need.pod_sets[0]
        return None

    def last_try(self, need: Need, masks: Sequence[NodeMask]) -> Transaction | Reason:
        """Tries the roomiest domain, whatever the counts say, to learn what stands in the way there."""
        network, constraint = self._network, need.topology_constraint
        if constraint is None:
            return self._last_try_inside(need, masks)
        if (limit := limit_of(network, constraint.topology)) is None:
            return UnknownTier(
                constraint.topology.highest_tier_name, tuple(network.tiers_by_name), faults_up_to(network, 0)
            )
        subgroup = None if need.parts else need.pod_sets[0].subgroup
        tier, faults = network.describe(limit), faults_up_to(network, limit)
        # Other masks are left out of the count, so that they show as obstacles if they are what keeps it out.
        placer, outer = self._placer, [mask for mask in masks if mask.is_domain]
        when_empty = placer.counts.within(outer, {shape: placer.counts.room_when_empty(shape) for shape in need.shapes})
        if (best := roomiest(network, need, placer.counts.rooms(need, self._horizon, outer), when_empty)) is None:
            return NoDomain(subgroup, tier, len(constraint.node_indexes), faults)
        outcome = self._last_try_inside(need, [*masks, self._placer.mask_around(best)])
        if not isinstance(outcome, NoNodeFits) or best == network.whole:
            return outcome
        wider = lowest_above(network, limit, need, constraint, self._placer.counts.rooms(need, self._horizon, masks))
        name, is_occupied = network.domains[best].name, bool(constraint.node_indexes)
        confinement = Confinement(subgroup, tier, name, is_occupied, outcome.placed, outcome.needed, wider)
        return NoDomainFits.around(outcome, confinement, faults)

    def _domains(
        self, need: Need, constraint: TopologyConstraint, masks: Sequence[NodeMask]
    ) -> Iterator[Sequence[NodeMask]]:
        network, room = self._network, self._placer.counts.rooms(need, self._horizon, masks)
        ranked = tightest_first(network, need, constraint, room, self._placer.domain_scores)
        for domain in roomy(network, need, room, ranked):
            mask = self._placer.mask_around(domain)
            if fewest := fewest_below(network, domain, need, constraint, room):
                yield [mask, mask._replace(allowed=fewest[1], shapes=frozenset(fewest[:1]))]
            yield [mask]

    def _place_inside(self, need: Need, masks: Sequence[NodeMask]) -> Transaction | None:
        """Places the need within the masks. Where there is a choice, a subgroup that fails is left out of the next."""
        if not need.parts:
            return self._place_pods(need, masks)
        pod_sets = usable_pod_sets(self._network, need, self._placer.counts.rooms(need, self._horizon, masks))
        lacking = {part.subgroup for part in need.parts if part.lacking}
        for _ in range(max(_CHOICES_TRIED, _PODS_TRIED // need.size)):
            if (choice := need.choice(pod_sets)) is None:
                break
            self._stuck = choice.pod_sets[-1]
            is_refused = need.leaves_choice and self._check_queue(choice.least)
            if transaction := None if is_refused else self._place_pieces(choice, masks):
                return transaction
            stuck = self._stuck
            pod_sets = [
                pod_set
                for pod_set in pod_sets
                if pod_set.subgroup != stuck.subgroup or not (pod_set.subgroup in lacking or pod_set.kind == stuck.kind)
            ]
        return None

    def _place_pieces(self, need: Need, masks: Sequence[NodeMask]) -> Transaction | None:
        """Places each piece in turn. One that finds no room after the others gets one try ahead of them."""
        pieces, transaction = need.pieces(), self._cluster.transaction()

        def place(piece: Need) -> bool:
            with transaction.undone_if_abandoned():
                self._placer.work.pause()
                if placed := self.place(piece, masks):
                    transaction.absorb(placed)
            return placed is not None

        if in_passes(pieces, place):
            return transaction
        transaction.rollback()
        stuck = self._stuck
        again = sorted(pieces, key=lambda piece: stuck not in piece.pod_sets)
        if again != pieces and in_passes(again, place):
            return transaction
        transaction.rollback()
        self._stuck = stuck
        return None

    def _place_pods(self, need: Need, masks: Sequence[NodeMask]) -> Transaction | None:
        for pod_sets, company in ways_to_try(self._cluster, self._placer, need, self._horizon, masks):
            attempt = self._attempt(need, [*masks, *company])
            if attempt.complete(pod_sets):
                return attempt.transaction
            self._stuck = attempt.left_behind(pod_sets)[0]
            attempt.transaction.rollback()
        return None

    def _last_try_inside(self, need: Need, masks: Sequence[NodeMask]) -> Transaction | Reason:
        if not need.parts:
            attempt = self._attempt(need, masks)
            if attempt.complete(need.pod_sets):
                return attempt.transaction
            reason = attempt.reason(need.pod_sets)
            attempt.transaction.rollback()
            return reason
        choice, transaction = need.pinned(need.pod_sets), self._cluster.transaction()
        if refusal := self._check_queue(choice.least):
            return refusal
        for piece in choice.pieces():
            with transaction.undone_if_abandoned():
                outcome = self.place(piece, masks) or self.last_try(piece, masks)
            if isinstance(outcome, NoNodeFits):
                outcome = replace(outcome, placed=outcome.placed + len(transaction.pods), needed=choice.size)
            if isinstance(outcome, Reason):
                transaction.rollback()
                return outcome
            transaction.absorb(outcome)
        return transaction

    def _attempt(self, need: Need, masks: Sequence[NodeMask]) -> Attempt:
        return Attempt(self._cluster, self._placer, self._pending_pods, need, self._horizon, self._check_queue, masks)
