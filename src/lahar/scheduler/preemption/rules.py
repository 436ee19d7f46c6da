"""Says who may be evicted by one action, by asking the plugins."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import compress, groupby
from math import inf
from operator import attrgetter
from typing import Literal

from lahar.cluster import Job, Pod, Queue, Reason
from lahar.cluster.priority_bands import Bands, PriorityBand
from lahar.framework.answers import Ground
from lahar.framework.hooks import Switch
from lahar.framework.policy import Policy
from lahar.framework.views import Claim
from lahar.objects.quantity import PODS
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
        self.is_joint = False
        self.is_gang_action = whole_bundles is not None
        switch = None if self.is_gang_action else Switch.RECLAIMABLE if self.is_reclaim else Switch.PREEMPTABLE
        self.policy = policy
        self.hook = f"{kind}_ground"
        self.tiers = policy.by_tier(self.hook, switch)
        self._first_judges = next(filter(None, self.tiers), [])
        self._may_reclaim = policy.hooks("may_reclaim", Switch.PREEMPTIVE) if self.is_reclaim else []
        self._victim_order = policy.hooks("victim_order")
        # A key that goes by branch has the names of ancestors in it. Such a plugin's `victim_order` says who is equal.
        self._tells_victims_apart = [
            not (each.plugin.orders_by_branch and "victim_order" in each.hooks) for each in policy.queue_orderers
        ]
        self.guards = Guards(policy, switch, for_preemptor=True)
        self.against_whole_gangs = reasons.NO_WHOLE_BUNDLE if whole_bundles is False else None
        if switch and self._gang_has_last_word(switch):
            self.against_whole_gangs = reasons.GANG_SWITCH

    def _gang_has_last_word(self, switch: Switch) -> bool:
        """Returns whether no other tier than `gang`'s gives grounds. Only then does Volcano never take a gang."""
        for position, plugins in enumerate(self.policy.by_tier("minimums", switch)):
            if plugins and not any(self.tiers[:position] + self.tiers[position + 1 :]):
                return True
        return False

    def about(self, victim: Job, for_queue: Queue) -> "PreemptionRules":
        """Returns the rules that hold for this job as a victim."""
        return self

    def refusal_of_share(self, claim: Claim) -> Reason | None:
        """Returns why the preemptor's own queue must lose more before these rules hold."""
        return None

    def is_entitled(self, claim: Claim) -> bool:
        """Returns whether the plugins let this job take from others at all."""
        return all(hook(claim) for hook in self._may_reclaim)

    def ground(self, claim: Claim, victims: Sequence[Pod]) -> Ground | None:
        """Says why the victims may be evicted, or returns None if the plugins' vote gives no ground."""
        ground = self.policy.ground(self.tiers, self.hook, claim, victims)
        if ground and self.is_reclaim and (job := victims[0].job) and job.queue and not job.queue.exists:
            return reasons.LeftWithoutQueue()
        return ground

    def never_reclaims(self, pod: Pod) -> bool:
        """Returns whether the pod is sure to stay, whichever job of another queue asks for its room."""
        is_guarded = self.guards.of_owner([pod]) or self.guards.of_min_runtime(pod.job)
        return bool(is_guarded) or any(judge.shields_from_reclaim(pod) for judge in self._first_judges)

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
        # Among queues that are equal in that order, the lower job priority pays first.
        for equals in self._in_equal_runs(claim, order):
            placed = [
                PriorityBand(queue, priority) for queue in equals for priority, pods in queue.placed.items() if pods
            ]
            for band in sorted(placed, key=attrgetter("priority")):
                if band.priority < too_high and not self._is_shielded(claim, *band):
                    yield band

    def with_equals(self, searched: tuple[PriorityBand, ...], bands: Bands) -> tuple[PriorityBand, ...]:
        """Returns the first few of the bands, with any further ones that must be searched together with them."""
        return searched

    def ranks(self, claim: Claim, bands: Sequence[PriorityBand]) -> dict[Queue, int]:
        """Returns the place of each of these bands' queues in the order of losing pods. Equal queues share one."""
        queues = list(dict.fromkeys(band.queue for band in bands))
        return {queue: rank for rank, equals in enumerate(self._in_equal_runs(claim, queues)) for queue in equals}

    def leaves_below_share(self, claim: Claim, queue: Queue, held: Mapping[str, int], lost: Mapping[str, int]) -> bool:
        """Returns whether another queue that holds so much would lose more than it has borrowed."""
        if self.is_reclaim and queue is not claim.queue and (deserved := self.policy.deserved(queue)):
            for name, _ in claim.request.scarce_first():
                if name != PODS and held[name] > deserved.get(name, inf):
                    return held[name] - lost[name] < deserved[name]
        return False

    def why_nobody(self, claim: Claim, queues: Iterable[Queue]) -> str:
        """Says why the preemptor has no band to take from."""
        if not self._first_judges:
            return f"no plugin gives a ground for {self.action}"
        if self.is_reclaim:
            is_alone = not any(queue.placed_pods and queue is not claim.queue for queue in queues)
            return "no other queue runs a pod" if is_alone else "every other queue is within its share"
        if any(pods and priority < claim.job.priority for priority, pods in claim.queue.placed.items()):
            return f"{' and '.join(each.name for each in self._first_judges)} let it preempt no job of its queue"
        return f"no job of a priority below {claim.job.priority} runs in its queue"

    def _in_equal_runs(self, claim: Claim, order: list[Queue]) -> Iterator[list[Queue]]:
        """Splits queues that are in the order of losing pods into runs that differ only in age and name."""
        if len(order) < 2:
            return iter([order])
        keys = self.policy.queue_keys()

        def standing(queue: Queue) -> object:
            return (
                queue.exists,
                list(compress(keys[queue], self._tells_victims_apart)),
                [hook(claim, queue) for hook in self._victim_order],
            )

        return (list(equals) for _, equals in groupby(order, standing))

    def _is_shielded(self, claim: Claim, queue: Queue, priority: int) -> bool:
        for judge in self._first_judges:
            if judge.shields(claim, queue, priority):
                return True
        return not self._first_judges
