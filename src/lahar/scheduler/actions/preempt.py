"""`preempt` and `gangpreempt` evict for a job within its own queue."""

from collections.abc import Iterator
from typing import Annotated

from lahar.cluster import Job
from lahar.cluster.states import EVICTABLE
from lahar.configurable.arguments import Key
from lahar.framework.policy import Policy
from lahar.scheduler.actions.action import NO_ERROR_CACHE
from lahar.scheduler.actions.claiming import Claiming, PreemptionAction
from lahar.scheduler.actions.loop import in_fixed_order
from lahar.scheduler.cycle import Context
from lahar.scheduler.model.decisions import Decision
from lahar.scheduler.preemption.rules import PreemptionRules

_SAMPLING_ARGUMENTS = (
    "enableTopologyAwarePreemption",
    "topologyAwarePreemptWorkerNum",
    "minCandidateNodesPercentage",
    "minCandidateNodesAbsolute",
    "maxCandidateNodesAbsolute",
)
NO_DOMAINS = {"maxDomains": "the search considers every domain"}


class Preempt(PreemptionAction):
    """Evicts pods of a waiting job's own queue, and then lets a job's pods displace its lesser ones."""

    name = "preempt"
    inert_arguments = NO_ERROR_CACHE | dict.fromkeys(
        _SAMPLING_ARGUMENTS, "the search always covers every node and filter"
    )

    def rules(self, policy: Policy) -> PreemptionRules:
        return PreemptionRules(policy, "preempt")

    def run(self, context: Context) -> Iterator[Decision]:
        yield from super().run(context)
        claiming = Claiming(context, self)
        running = [job_class for job_class in context.backlog.claimants() if job_class.any_job.allocated]
        for job, _ in in_fixed_order(context.policy, running):
            yield from _within(job, context, claiming)


def _within(job: Job, context: Context, claiming: Claiming) -> Iterator[Decision]:
    while (job_class := context.backlog.claim_of(job)) and job_class.claim and job_class.claim.size == 1:
        need, commits = job_class.claim.pinned(job_class.claim.pod_sets), context.commits
        [(next_pod, _)] = context.backlog.pending_pods(job).pods_for(need)
        if any(pod.state in EVICTABLE and pod.priority < next_pod.priority for pod in job.pods):
            yield from claiming.serve_inside(job, job_class, need)
        if context.commits == commits:
            return


class GangPreempt(PreemptionAction):
    """Evicts jobs of lower priority in a waiting job's own queue. No plugin's switch applies to it."""

    name = "gangpreempt"
    whole_bundles: Annotated[bool, Key("allowWholeBundle")] = True
    """Whether a gang may be taken whole."""
    inert_arguments = NO_DOMAINS

    def rules(self, policy: Policy) -> PreemptionRules:
        return PreemptionRules(policy, "preempt", whole_bundles=self.whole_bundles)
