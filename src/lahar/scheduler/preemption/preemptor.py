"""Gathers what every search for victims must know of the job that it is for."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from lahar.cluster import Pod, Reason, Shape
from lahar.framework.views import Claim
from lahar.objects.quantity import PODS
from lahar.objects.resources import NOTHING, Resources
from lahar.scheduler.model.constraints import Constraints, NodeMask, QueueCheck
from lahar.scheduler.model.need import Need
from lahar.scheduler.model.pending_pods import PendingPods
from lahar.scheduler.preemption.rules import PreemptionRules


class Piece(NamedTuple):
    """Holds pods of the preemptor that are placed together."""

    pods: Sequence[tuple[Pod, Shape]]
    subgroup: Need | None = None
    """This is given if the pods must share a domain of their own."""
    is_snug: bool = False
    """If this is true, they get the smallest domain that holds them, and not the cheapest."""

    @property
    def kind(self) -> Hashable:
        """Pieces of one kind can stand in for each other."""
        return (self.subgroup and self.subgroup.topology_constraint, *(shape for _, shape in self.pods))


def pieces_of(pending_pods: PendingPods, need: Need) -> list[Piece]:
    """Splits the need into pieces. A soft topology makes none, since nobody is evicted for what is only a wish."""
    if not need.parts:
        return [Piece(pending_pods.pods_for(need))]
    return [Piece(pending_pods.pods_for(each), each if each.is_limited else None) for each in need.pieces()]


class Preemptor(NamedTuple):
    """A job with the pods that are to start, in the order in which they are tried, and the rules that hold for it."""

    pending_pods: PendingPods
    need: Need
    claim: Claim
    pieces: Sequence[Piece]
    masks: Sequence[NodeMask]
    check_queue: QueueCheck
    """It judges the queue as that will be once the victims that stand have gone."""

    @classmethod
    def of(
        cls,
        pending_pods: PendingPods,
        need: Need,
        rules: PreemptionRules,
        constraints: Constraints,
        charge: Resources = NOTHING,
    ) -> "Preemptor":
        """The need must leave no choice of pods, and no plan may stand. The pods count for at least this `charge`."""
        claim, pieces = claim_of(pending_pods, need), pieces_of(pending_pods, need)
        claim = claim._replace(request=claim.request.at_least(charge)) if charge else claim
        return cls(pending_pods, need, claim, pieces, constraints.masks, _queue_check(claim, need, rules, constraints))


def claim_of(pending_pods: PendingPods, need: Need) -> Claim:
    """Returns what plugins are shown of a preemption: the job, its queue, and the pods that are tried first."""
    need = need.pinned(need.pod_sets)
    assert pending_pods.job.queue
    return Claim(
        pending_pods.job, pending_pods.job.queue, [pod for pod, _ in pending_pods.pods_for(need)], need.first_choice()
    )


def _queue_check(claim: Claim, need: Need, rules: PreemptionRules, constraints: Constraints) -> QueueCheck:
    check_queue, check_growth, queue = constraints.check_queue, constraints.check_growth, claim.queue
    if rules.is_joint:
        return lambda more: check_queue(more) or rules.refusal_of_share(claim._replace(request=more))
    # The grounds for reclaim already keep a queue within its share.
    if check_growth is None or rules.is_reclaim:
        return check_queue
    before = Resources(queue.allocated)

    def refuse(request: Resources) -> Reason | None:
        if limit := check_queue(request):
            return limit
        growing = [name for name in request if name != PODS and queue.allocated[name] + request[name] > before[name]]
        return check_growth(Resources({name: request[name] for name in growing}), need.shapes) if growing else None

    return refuse
