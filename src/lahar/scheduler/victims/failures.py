"""What a claimant is told when it may not search for victims, or finds none."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from lahar.cluster import Pod, Reason
from lahar.cluster.strata import Stratum
from lahar.scheduler.contracts.views import Claim
from lahar.scheduler.policy import Policy
from lahar.scheduler.victims import reasons
from lahar.scheduler.victims.rules import ClaimRules
from lahar.scheduler.waiting.need import Need

_GUARDS_NAMED = 3


def objection_to(claim: Claim, need: Need, rules: ClaimRules, policy: Policy) -> Reason | None:
    if not (claim.job.may_preempt and any(run.shape.may_preempt for run in need.runs)):
        return reasons.NEVER_PREEMPTS
    if not all(pod.may_claim for pod in claim.pods):
        return reasons.BIND_WAS_REFUSED
    return None if rules.may_claim(claim) else _not_owed(claim, policy)


def no_victims(strata: Sequence[Stratum], spared: Mapping[Pod, Reason]) -> Reason:
    # That most pods give no ground is no news, so guards come first.
    counts = Counter(spared.values())
    named = sorted(counts, key=lambda why: (why is reasons.NO_GROUND, -counts[why], str(why)))[:_GUARDS_NAMED]
    examples = [
        reasons.Spared(counts[why], _first(pod for pod, its in spared.items() if its == why).mention, why)
        for why in named
    ]
    return reasons.NoVictims(sum(queue.placed[priority] for queue, priority in strata), tuple(examples))


def _first(pods: Iterable[Pod]) -> Pod:
    return min(pods, key=lambda pod: pod.key)


def _not_owed(claim: Claim, policy: Policy) -> Reason:
    queue, share = claim.queue, policy.share_of(claim.queue, {})
    for resource, amount in claim.request.scarce_first():
        if share and (wanted := queue.allocated[resource] + amount) > (owed := share.deserved.get(resource, 0)):
            return reasons.NotOwed(queue.name, resource, wanted, owed)
    return reasons.NO_SHARE_LEFT
