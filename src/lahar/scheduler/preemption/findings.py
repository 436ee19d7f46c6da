"""Gathers what a search for victims has met, and sums that up as the reason why it failed."""

from collections.abc import Iterable
from functools import partial
from heapq import nsmallest
from operator import attrgetter

import numpy as np

from lahar.cluster import Pod, Queue, Reason
from lahar.cluster.nodes import Mask
from lahar.cluster.priority_bands import Bands, pods_in
from lahar.framework.policy import Policy
from lahar.framework.views import Claim
from lahar.objects.quantity import IN_GROUP, MODEL_PREFIX, PODS
from lahar.scheduler.preemption import reasons
from lahar.scheduler.preemption.candidates import Candidates
from lahar.scheduler.preemption.prices import PriceList, Prices
from lahar.scheduler.preemption.rules import PreemptionRules

_GUARDS_NAMED = 3


class Findings:
    """The pods that may not go, each with the reason."""

    def __init__(self, rules: PreemptionRules, prices: Prices) -> None:
        self.unreclaimable: set[Queue] = set()
        self._rules, self._prices = rules, prices
        self._protected: dict[Pod, Reason] = {}
        self._priced: dict[PriceList, Mask] = {}

    def add(self, candidates: Candidates) -> None:
        self._protected |= candidates.pool.protected
        self._priced |= candidates.priced

    def include(self, why: Reason) -> bool:
        return any(each is why for each in self._protected.values())

    def refusal(self, claim: Claim, bands: Bands, queues: Iterable[Queue]) -> Reason:
        """Says why the search has failed. Preemptors that have met the same guards share the answer."""
        rules, every_band = self._rules, tuple(bands)
        if not (every_band or self.unreclaimable):
            is_owed_nothing = not_owed(claim, rules.policy, only_named=True) if rules.is_reclaim else None
            return is_owed_nothing or reasons.NoVictims(0, (), rules.why_nobody(claim, queues))
        if self._protected or not (self._priced or self.unreclaimable):
            summary = self._summary(claim.queue)
        else:
            # Guards only tighten within a run, so an earlier summary stays true.
            seen = [(prices, nodes.tobytes()) for prices, nodes in self._priced.items()]
            key = (claim.queue, frozenset(self.unreclaimable), *seen)
            summary = self._prices.refusals.remember(key, partial(self._summary, claim.queue))
        return reasons.NoVictims(pods_in(every_band), summary)

    def _summary(self, for_queue: Queue) -> tuple[reasons.Protected, ...]:
        running = (pod for queue in self.unreclaimable for job in queue.jobs for pod in job.pods if pod.node)
        protected: dict[Pod, Reason] = dict.fromkeys(running, reasons.NOT_RECLAIMABLE)
        for prices, nodes in self._priced.items():
            protected |= prices.guarded_pods(np.flatnonzero(nodes).tolist(), for_queue)
        pods: dict[Reason, list[Pod]] = {}
        for pod, why in (protected | self._protected).items():
            pods.setdefault(why, []).append(pod)
        # That most pods give no ground is no news, so guards come first.
        named = nsmallest(_GUARDS_NAMED, pods, key=lambda why: (why is reasons.NO_GROUND, -len(pods[why]), str(why)))
        return tuple(
            [reasons.Protected(len(pods[why]), min(pods[why], key=attrgetter("key")).mention, why) for why in named]
        )


def not_owed(claim: Claim, policy: Policy, *, only_named: bool = False) -> Reason | None:
    """Returns the first resource in which the preemptor would take its queue beyond its share."""
    queue = claim.queue
    if (deserved := policy.deserved(queue)) is not None:
        # A share by model is what decides, although the same GPUs are also asked for under other names.
        models = [each for each in claim.request.items() if each[0].startswith(MODEL_PREFIX) and each[0] in deserved]
        for resource, amount in (*models, *claim.request.scarce_first()):
            if IN_GROUP in resource or (only_named and (resource == PODS or resource not in deserved)):
                continue
            if (wanted := queue.allocated[resource] + amount) > (owed := deserved.get(resource, 0)):
                return reasons.NotOwed(queue.name, resource, wanted, owed)
    return None
