"""Enforces ResourceQuotas in a replay. The API server refuses a pod that has no room, and its controller retries."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from lahar.manifests.quotas import Quotas
from lahar.objects import Pod, ResourceQuota
from lahar.objects.pod import PodSpec
from lahar.objects.podgroups import job_key_of
from lahar.scheduler import Configuration
from lahar.simulation.scenario import Arrival, Scenario


def heeds_quotas(configuration: Configuration) -> bool:
    """Returns whether the `resourcequota` plugin makes jobs wait for quota.

    Without it, only the API server enforces it.
    """
    return any(entry.kind.name == "resourcequota" for tier in configuration.tiers for entry in tier)


class QuotaGate:
    """Lets pods be created in the order of their jobs' arrival, as their quotas have room for them."""

    def __init__(self, scenario: Scenario) -> None:
        quotas = [each for each in scenario.initial if isinstance(each, ResourceQuota)]
        self._namespaces = {quota.metadata.namespace for quota in quotas}
        coming = (each.pod for arrival in scenario.arrivals for each in arrival.pods)
        existing = [each for each in scenario.initial if isinstance(each, Pod) and not each.status.has_finished]
        existing += filter(_exists, coming)
        self._quotas = Quotas(quotas, existing)
        self._charged: defaultdict[str | None, list[PodSpec]] = defaultdict(list)
        for pod in existing:
            self._charged[job_key_of(pod)].append(pod.spec)
        self._waiting: defaultdict[str, dict[str, deque[Pod]]] = defaultdict(dict)
        """The pods that are yet to be created, by namespace and job."""
        self.refusals: dict[str, str] = {}
        """For each job that has pods yet to be created, why the next of them is refused."""

    def covers(self, namespace: str) -> bool:
        return namespace in self._namespaces

    def submit(self, arrival: Arrival) -> list[Pod]:
        """Takes an arriving job, and returns those of its pods that can be created at once."""
        namespace, pods = arrival.group.metadata.namespace, list(_each_pod(arrival))
        self._waiting[namespace][arrival.key] = deque(pod for pod in pods if not _exists(pod))
        return [*filter(_exists, pods), *self._create(namespace, [arrival.key])]

    def release(self, namespace: str, job: str) -> list[Pod]:
        """Frees the quota of a job that has ended, and returns the pods that can now be created."""
        for spec in self._charged.pop(job, ()):
            self._quotas.refund(namespace, spec)
        self._waiting[namespace].pop(job, None)
        self.refusals.pop(job, None)
        return list(self._create(namespace, list(self._waiting[namespace])))

    def _create(self, namespace: str, jobs: Iterable[str]) -> Iterator[Pod]:
        # Room only shrinks meanwhile, so a spec that was refused once need not be tried again.
        refused: dict[int, str] = {}
        for job in jobs:
            pods = self._waiting[namespace][job]
            while pods:
                spec = pods[0].spec
                if refusal := refused.get(id(spec)) or self._quotas.charge(namespace, spec):
                    refused[id(spec)] = self.refusals[job] = refusal
                    break
                self._charged[job].append(spec)
                yield pods.popleft()
            else:
                del self._waiting[namespace][job]
                self.refusals.pop(job, None)


def _exists(pod: Pod) -> bool:
    """Returns whether the pod comes from a dump. If so it has already passed its quotas, and their status counts it."""
    return bool(pod.metadata.resource_version)


def _each_pod(arrival: Arrival) -> Iterator[Pod]:
    for pod, copies, first in arrival.pods:
        yield pod
        for number in range(first, first + copies):
            yield replace(pod, metadata=replace(pod.metadata, name=f"{arrival.group.metadata.name}-{number}"))
