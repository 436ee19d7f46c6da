"""Whether `preempt` or `reclaim` could start a job that is not admitted yet, and may have no pods."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from math import inf

from lahar.cluster import Horizon, Job, Pod
from lahar.objects.resources import Resources
from lahar.scheduler.actions.claims_ahead import actions_that_evict
from lahar.scheduler.admission.unborn_pods import placeholder_needs
from lahar.scheduler.context import Context
from lahar.scheduler.placement.placer import Fence
from lahar.scheduler.victims.plan import Plan
from lahar.scheduler.victims.search import VictimSearch
from lahar.scheduler.waiting.lineup import Lineup
from lahar.scheduler.waiting.need import Need
from lahar.scheduler.waiting.twins import Twins

_MOST_PARTS = 20_000


class EvictionForecast:
    """Its plans stand until it ends, so that two jobs are not admitted on the strength of the same victims."""

    def __init__(self, context: Context) -> None:
        self.plans: list[Plan] = []
        self._context = context
        self._rules = [action.rules(context.policy) for action in actions_that_evict(context)]
        self._searches: dict[Twins, list[VictimSearch]] = {}

    def is_possible(self, twins: Twins, asked: Resources) -> bool:
        """False if a count shows that no evictions could be enough."""
        ways = self._ways(twins.any_job, twins, asked) if self._rules and twins.is_starving else ()
        return any(not search.rule_out(lineup, need) for lineup, need in ways for search in self._searches_for(twins))

    def plan(self, job: Job, twins: Twins, asked: Resources) -> Plan | None:
        for (lineup, need), search in product(self._ways(job, twins, asked), self._searches_for(twins)):
            plan = search.run(lineup, need)
            if isinstance(plan, Plan):
                if plan.victims:
                    self.plans.append(plan)
                    return plan
                plan.undo()
        return None

    def _searches_for(self, twins: Twins) -> list[VictimSearch]:
        if twins not in self._searches:
            is_open = Fence("cordoned or not Ready", self._context.cluster.view(Horizon.LATER).is_open())
            self._searches[twins] = [
                VictimSearch(self._context, each, [] if twins.claim else [is_open], longest_grace=inf)
                for each in self._rules
            ]
        return self._searches[twins]

    def _ways(self, job: Job, twins: Twins, asked: Resources) -> Iterator[tuple[Lineup, Need]]:
        """Its own pods, or else each likely way to divide what it asks for into pods."""
        if twins.claim:
            yield self._context.backlog.lineup(job), twins.claim
            return
        for need in placeholder_needs(self._context.cluster, job, asked):
            if need.size <= _MOST_PARTS:
                shapes = [run.shape for run in need.runs for _ in range(run.pods)]
                pods = [
                    Pod(job.namespace, "", "", job.created, {}, "", job.priority, "", each, None) for each in shapes
                ]
                yield Lineup(job, pods, [], lambda pod: pod.shape), need


@contextmanager
def forecasting(context: Context) -> Iterator[EvictionForecast]:
    forecast = EvictionForecast(context)
    try:
        yield forecast
    finally:
        for plan in reversed(forecast.plans):
            plan.undo()
