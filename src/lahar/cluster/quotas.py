"""Namespaces' ResourceQuotas, and jobs in their terms."""

from collections.abc import Collection
from math import inf

from lahar.cluster.job import Job
from lahar.cluster.states import CHARGED, DEMANDING
from lahar.objects import ResourceQuota
from lahar.objects.quantity import PODS
from lahar.objects.resources import NOTHING, Resources

_NOT_OF_REQUESTS = ("limits.", "count/")


class Quotas:
    def __init__(self) -> None:
        self.heeded: set[str] = set()
        """The namespaces whose quotas a plugin has read. A change to any other's is no news."""
        self.changes = 0
        self._by_namespace: dict[str, dict[str, ResourceQuota]] = {}

    def of(self, namespace: str) -> Collection[ResourceQuota]:
        if quotas := self._by_namespace.get(namespace):
            self.heeded.add(namespace)
        return quotas.values() if quotas else ()

    def apply(self, key: str, quota: ResourceQuota | None) -> bool:
        """Says whether that is news."""
        namespace = key.partition("/")[0]
        quotas = self._by_namespace.pop(namespace, {})
        quotas.pop(key, None)
        if quota:
            quotas[key] = quota
        if quotas:
            self._by_namespace[namespace] = dict(sorted(quotas.items()))
        is_news = namespace in self.heeded
        self.changes += is_news
        if not quotas:
            self.heeded.discard(namespace)
        return is_news


def already_counted(job: Job) -> Resources:
    """What a quota's `used` holds of the job: its pods that exist. Those of a manifest exist only if they run."""
    return of_pods(job, bound_only=job.created == inf)


def of_pods(job: Job, *, bound_only: bool = False) -> Resources:
    requests, pods = (job.allocated, job.count(*CHARGED)) if bound_only else (job.demand, job.count(*DEMANDING))
    if not pods:
        return NOTHING
    # Pods' limits are not kept, so each pod is taken to have an equal part of those that its PodGroup states.
    stated, parts = job.spec.quota_resources or NOTHING, max(job.spec.min_member, 1)
    amounts = {key: amount * pods // parts for key, amount in stated.items() if key.startswith(_NOT_OF_REQUESTS)}
    amounts |= {f"requests.{name}": amount for name, amount in requests.items()}
    return Resources(amounts | requests | {f"count/{PODS}": pods})
