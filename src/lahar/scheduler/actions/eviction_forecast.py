"""Whether `preempt` or `reclaim` could start a job that is not admitted yet, and may have no pods."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from math import inf

from lahar.cluster import Horizon, Job, Pod
from lahar.objects.resources import Resources
from lahar.scheduler.actions.claims_ahead import actions_that_evict
from lahar.scheduler.cycle import Context
from lahar.scheduler.model.need import Need
from lahar.scheduler.model.pending_pods import PendingPods
from lahar.scheduler.model.placeholders import placeholder_needs
from lahar.scheduler.pending.job_class import JobClass
from lahar.scheduler.placement.placer import NodeMask
from lahar.scheduler.preemption.plan import Plan
from lahar.scheduler.preemption.search import VictimSearch

_MOST_PARTS = 20_000


class EvictionForecast:
    """Its plans stand until it ends, so that two jobs are not admitted on the strength of the same victims."""

    def __init__(self, context: Context) -> None:
        self.plans: list[Plan] = []
        self._context = context
        self._rules = [action.rules(context.policy) for action in actions_that_evict(context)]
        self._searches: dict[JobClass, list[VictimSearch]] = {}

    def is_possible(self, job_class: JobClass, asked: Resources) -> bool:
        """False if a count shows that no evictions could be enough."""
        ways = self._ways(job_class.any_job, job_class, asked) if self._rules and job_class.is_starving else ()
        return any(
            not search.rule_out(pending_pods, need)
            for pending_pods, need in ways
            for search in self._searches_for(job_class)
        )

    def plan(self, job: Job, job_class: JobClass, asked: Resources) -> Plan | None:
        for (pending_pods, need), search in product(self._ways(job, job_class, asked), self._searches_for(job_class)):
            plan = search.run(pending_pods, need)
            if isinstance(plan, Plan):
                if plan.victims:
                    self.plans.append(plan)
                    return plan
                plan.undo()
        return None

    def _searches_for(self, job_class: JobClass) -> list[VictimSearch]:
        if job_class not in self._searches:
            is_open = NodeMask("cordoned or not Ready", self._context.cluster.view(Horizon.LATER).is_open())
            self._searches[job_class] = [
                VictimSearch(self._context, each, [] if job_class.claim else [is_open], longest_grace=inf)
                for each in self._rules
            ]
        return self._searches[job_class]

    def _ways(self, job: Job, job_class: JobClass, asked: Resources) -> Iterator[tuple[PendingPods, Need]]:
        """Its own pods, or else each likely way to divide what it asks for into pods."""
        if job_class.claim:
            yield self._context.backlog.pending_pods(job), job_class.claim
            return
        for need in placeholder_needs(self._context.cluster, job, asked):
            if need.size <= _MOST_PARTS:
                shapes = [pod_set.shape for pod_set in need.pod_sets for _ in range(pod_set.pods)]
                pods = [
                    Pod(job.namespace, "", "", job.created, {}, "", job.priority, "", each, None) for each in shapes
                ]
                yield PendingPods(job, pods, [], lambda pod: pod.shape), need


@contextmanager
def forecasting(context: Context) -> Iterator[EvictionForecast]:
    forecast = EvictionForecast(context)
    try:
        yield forecast
    finally:
        for plan in reversed(forecast.plans):
            plan.undo()
