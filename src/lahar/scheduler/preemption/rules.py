"""Says who may be evicted by one action, by asking the plugins."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from math import inf
from operator import attrgetter
from typing import Literal

from lahar.cluster import Pod, Queue
from lahar.cluster.priority_bands import PriorityBand
from lahar.framework.answers import Ground
from lahar.framework.hooks import Switch
from lahar.framework.policy import Policy
from lahar.framework.views import Claim
from lahar.scheduler.evictions import Guards
from lahar.scheduler.preemption import reasons


class PreemptionRules:
    """Says who may be evicted by one action. A victim needs a ground, and there must be no guard against it."""

    def __init__(
        self, policy: Policy, action: str, kind: Literal["preempt", "reclaim"], *, whole_bundles: bool | None = None
    ) -> None:
        """Only the gang actions give `whole_bundles`. No plugin's switch applies to those."""
        self.action = action
        self.is_reclaim = kind == "reclaim"
        self.is_gang_action = whole_bundles is not None
        switch = None if self.is_gang_action else Switch.RECLAIMABLE if self.is_reclaim else Switch.PREEMPTABLE
        self.policy = policy
        self.hook = f"{kind}_ground"
        self.tiers = policy.by_tier(self.hook, switch)
        self._first_judges = next(filter(None, self.tiers), [])
        self._may_reclaim = policy.hooks("may_reclaim", Switch.PREEMPTIVE) if self.is_reclaim else []
        self._victim_order = policy.hooks("victim_order")
        self.guards = Guards(policy, switch, for_preemptor=True)
        self.against_whole_gangs = reasons.NO_WHOLE_BUNDLE if whole_bundles is False else None
        if switch and self._gang_has_last_word(switch):
            self.against_whole_gangs = reasons.GANG_SWITCH

    def _gang_has_last_word(self, switch: Switch) -> bool:
        """Returns whether no tier after `gang` gives grounds. Volcano then never takes a gang, so nor does Lahar."""
        tiers_of_gang = self.policy.by_tier("minimums", switch)
        return any(plugins and not any(self.tiers[position + 1 :]) for position, plugins in enumerate(tiers_of_gang))

    def is_entitled(self, claim: Claim) -> bool:
        """Returns whether the plugins let this job take from others at all."""
        return all(hook(claim) for hook in self._may_reclaim)

    def ground(self, claim: Claim, victims: Sequence[Pod]) -> Ground | None:
        """Says why the victims may be evicted, or returns None if the plugins' vote gives no ground."""
        ground = self.policy.ground(self.tiers, self.hook, claim, victims)
        if ground and self.is_reclaim and (job := victims[0].job) and job.queue and not job.queue.exists:
            return reasons.LeftWithoutQueue()
        return ground

    def may_take_nomination(self, claim: Claim, nominated: Sequence[Pod]) -> bool:
        """Returns whether the preemptor could evict these nominated pods, had they started."""
        return (
            not self.guards.of_owner(nominated)
            and self.ground(claim, nominated) is not None
            and not self.guards.of_plugins(nominated, claim.queue)
        )

    def bands(self, claim: Claim, queues: Iterable[Queue]) -> Iterator[PriorityBand]:
        """Yields the priority bands in which victims may be found, in the order in which they are to lose pods.

        Pods that are left without a queue count against nobody's limits, so they go first, under `preempt` too.
        """
        order = list(filter(attrgetter("placed_pods"), queues))
        if not self.is_reclaim:
            order = [queue for queue in order if queue is claim.queue or not queue.exists]
        elif claim.queue in order:
            order.remove(claim.queue)
        if len(order) > 1:
            self.policy.queue_keys().sort(order)
            order.reverse()
            for hook in reversed(self._victim_order):
                order.sort(key=partial(hook, claim))
            order.sort(key=attrgetter("exists"))
        # The gang actions take only lower priorities, whatever the plugins say.
        too_high = claim.job.priority if self.is_gang_action and not self.is_reclaim else inf
        for queue in order:
            for priority, pods in sorted(queue.placed.items()):
                if pods and priority < too_high and not self._is_shielded(claim, queue, priority):
                    yield PriorityBand(queue, priority)

    def _is_shielded(self, claim: Claim, queue: Queue, priority: int) -> bool:
        for judge in self._first_judges:
            if judge.shields(claim, queue, priority):
                return True
        return not self._first_judges
