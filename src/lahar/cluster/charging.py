"""Decides what a job is charged to: which queue, at which priority, and how much of its namespace's ResourceQuotas.

A PodGroup names the queue and the priority, but its owner can edit or delete it at any time. So the pods have a say
too. They stay charged to the queue in which they started, and they must carry a system priority class themselves.
"""

from collections.abc import Collection, Mapping
from math import inf

from lahar import objects
from lahar.cluster.job import Job
from lahar.cluster.pod import CHARGED, DEMANDING, OCCUPANCY, Pod, State
from lahar.cluster.queue import NO_QUEUE, Allowlist, Queue
from lahar.objects import ResourceQuota
from lahar.objects.job_priorities import JobPriority
from lahar.objects.quantity import CPU, PODS
from lahar.objects.resources import NOTHING, Resources
from lahar.objects.volcano import QUEUE_ANNOTATION

SYSTEM_CLASS_PREFIX = "system-"
"""Kubernetes reserves these names for its own priority classes."""

_NOT_OF_REQUESTS = ("limits.", "count/")


def started_pods(job: Job) -> list[Pod]:
    """Returns the job's pods that occupy a node which this scheduler chose."""
    return [pod for pod in job.pods if pod.node and pod.is_ours and pod.state in OCCUPANCY]


def queue_of(job: Job, queues: Mapping[str, Queue], default: str) -> tuple[str | None, Allowlist | None]:
    """Returns the name of the job's queue. If an allowlist bars its namespace, returns `NO_QUEUE` and that list."""
    started = started_pods(job)
    name = (job.spec.queue or _queue_named_by_pods(job) or default) if job.source else None
    recorded = _recorded_queue(started)
    if recorded and (name is None or (recorded in queues and queues[recorded].exists)):
        name = recorded
    if name is None:
        return (NO_QUEUE if started else None), None
    # A barred job is charged to no queue, or a tenant could use up the capability of one that it may not use.
    if job.allocated and name in queues and (allowlist := queues[name].list_without(job.namespace)):
        return NO_QUEUE, allowlist
    return name, None


def _queue_named_by_pods(job: Job) -> str | None:
    """Returns the queue that the job inherits from its pods. If they disagree, the first name counts."""
    pods = job.pods if job.spec.inherits_from_pods else ()
    return min(filter(None, (pod.annotations.get(QUEUE_ANNOTATION) for pod in pods)), default=None)


def _recorded_queue(started: list[Pod]) -> str | None:
    """Returns the queue in which these pods started. If one was moved in from another job, the largest pod decides."""
    # A pod that is about to end is charged to nobody, and must not take its successors into its queue.
    pods = [pod for pod in started if pod.queue and (pod.deletion_deadline is None or pod.state is State.LINGERING)]
    if len({pod.queue for pod in pods}) < 2:
        return pods[0].queue if pods else None

    def size(pod: Pod) -> tuple[int, int, str]:
        request = pod.shape.request
        return (sum(amount for name, amount in request.items() if "/" in name), request[CPU], pod.key)

    return max(pods, key=size).queue


def priority_of(
    job: Job,
    classes: Mapping[str, objects.PriorityClass],
    default: objects.PriorityClass | None,
    given: JobPriority | None,
) -> tuple[int, bool]:
    """Returns the job's priority, and whether it may preempt. A class that an operator has `given` it comes first."""
    if given and job.source and given.is_for(job.source.metadata) and (chosen := classes.get(given.priority_class)):
        return chosen.value, chosen.preemption_policy != "Never"
    if job.source is None and not job.spec.priority_class:
        return max([pod.shape.priority for pod in started_pods(job)], default=0), True
    name = job.spec.priority_class
    if job.spec.inherits_from_pods and job.pods and not name:
        # The lowest pod decides, or one small pod of a high class would lift a whole gang.
        name = min([(pod.shape.priority, pod.priority_class) for pod in job.pods])[1]
    # Kubernetes keeps its own classes from tenants by a quota on pods, which does not see a PodGroup.
    is_earned = not name.startswith(SYSTEM_CLASS_PREFIX) or {pod.priority_class for pod in job.pods} == {name}
    priority_class = classes.get(name, default) if is_earned else default
    if priority_class is None:
        return 0, True
    return priority_class.value, priority_class.preemption_policy != "Never"


class Quotas:
    """The ResourceQuotas of all namespaces."""

    def __init__(self) -> None:
        self.heeded: set[str] = set()
        """A plugin has read the quotas of these namespaces. A change to any other quota cannot alter a decision."""
        self.changes = 0
        self._by_namespace: dict[str, dict[str, ResourceQuota]] = {}

    def of(self, namespace: str) -> Collection[ResourceQuota]:
        """Returns the namespace's quotas, and notes that changes to them matter from now on."""
        if quotas := self._by_namespace.get(namespace):
            self.heeded.add(namespace)
        return quotas.values() if quotas else ()

    def apply(self, key: str, quota: ResourceQuota | None) -> bool:
        """Takes in a quota or its removal, and returns whether that could alter a decision."""
        namespace = key.partition("/")[0]
        quotas = self._by_namespace.pop(namespace, {})
        quotas.pop(key, None)
        if quota:
            quotas[key] = quota
        if quotas:
            self._by_namespace[namespace] = dict(sorted(quotas.items()))
        is_news = namespace in self.heeded
        if is_news:
            self.changes += 1
        if not quotas:
            self.heeded.discard(namespace)
        return is_news


def already_counted(job: Job) -> Resources:
    """Returns what a quota's `used` already includes of the job, which is the pods that exist.

    The pods of a job that comes from a manifest exist only if they run.
    """
    return of_pods(job, bound_only=job.created == inf)


def of_pods(job: Job, *, bound_only: bool = False) -> Resources:
    """Returns what the job's pods ask for, under the keys that a ResourceQuota uses."""
    if bound_only:
        requests, pods = job.allocated, job.count(*CHARGED)
    else:
        requests, pods = job.demand, job.count(*DEMANDING)
    if not pods:
        return NOTHING
    # Pods' limits are not kept, so each pod is taken to have an equal part of those that its PodGroup states.
    stated, parts = job.spec.quota_resources or NOTHING, max(job.spec.min_member, 1)
    amounts = {key: amount * pods // parts for key, amount in stated.items() if key.startswith(_NOT_OF_REQUESTS)}
    amounts |= {f"requests.{name}": amount for name, amount in requests.items()}
    return Resources(amounts | requests | {f"count/{PODS}": pods})
