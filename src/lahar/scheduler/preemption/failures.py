"""What a claimant is told when it may not search for victims, or finds none."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from lahar.cluster import Pod, Reason
from lahar.cluster.priority_bands import PriorityBand
from lahar.framework.policy import Policy
from lahar.framework.views import Claim
from lahar.scheduler.model.need import Need
from lahar.scheduler.preemption import reasons
from lahar.scheduler.preemption.rules import PreemptionRules

_GUARDS_NAMED = 3


def objection_to(claim: Claim, need: Need, rules: PreemptionRules, policy: Policy) -> Reason | None:
    if not (claim.job.may_preempt and any(pod_set.shape.may_preempt for pod_set in need.pod_sets)):
        return reasons.NEVER_PREEMPTS
    if not all(pod.may_preempt_now for pod in claim.pods):
        return reasons.BIND_WAS_REFUSED
    return None if rules.may_claim(claim) else _not_owed(claim, policy)


def no_victims(bands: Sequence[PriorityBand], protected: Mapping[Pod, Reason]) -> Reason:
    # That most pods give no ground is no news, so guards come first.
    counts = Counter(protected.values())
    named = sorted(counts, key=lambda why: (why is reasons.NO_GROUND, -counts[why], str(why)))[:_GUARDS_NAMED]
    examples = [
        reasons.Protected(counts[why], _first(pod for pod, its in protected.items() if its == why).mention, why)
        for why in named
    ]
    return reasons.NoVictims(sum(queue.placed[priority] for queue, priority in bands), tuple(examples))


def _first(pods: Iterable[Pod]) -> Pod:
    return min(pods, key=lambda pod: pod.key)


def _not_owed(claim: Claim, policy: Policy) -> Reason:
    queue, share = claim.queue, policy.share_of(claim.queue, {})
    for resource, amount in claim.request.scarce_first():
        if share and (wanted := queue.allocated[resource] + amount) > (owed := share.deserved.get(resource, 0)):
            return reasons.NotOwed(queue.name, resource, wanted, owed)
    return reasons.NO_SHARE_LEFT
