"""Enforces ResourceQuotas as the API server does: it creates no pod that would take its namespace past one."""

from collections import defaultdict
from collections.abc import Iterable

from lahar.manifests.groups import group_request
from lahar.manifests.names import title
from lahar.objects import Pod, ResourceQuota
from lahar.objects.core import ScopeRequirement
from lahar.objects.pod import PodSpec
from lahar.objects.quantity import CPU, MEMORY, format_quantity, is_extended, resource_of
from lahar.objects.resources import Tally
from lahar.objects.selectors import Requirement


class Quotas:
    """The ResourceQuotas of all namespaces, with how much of each is used."""

    def __init__(self, quotas: Iterable[ResourceQuota], existing: Iterable[Pod]) -> None:
        self._by_namespace: defaultdict[str, list[_Account]] = defaultdict(list)
        for quota in sorted(quotas, key=lambda each: each.metadata.name):
            self._by_namespace[quota.metadata.namespace].append(_Account(quota))
        for pod in existing:
            for account in self._by_namespace.get(pod.metadata.namespace, ()):
                account.count_existing(pod)

    def charge(self, namespace: str, pod: PodSpec) -> str | None:
        """Charges a new pod to its quotas, or returns the reason for which one of them refuses it."""
        accounts = self._accounts_of(namespace, pod)
        for account in accounts:
            if refusal := account.refusal(pod):
                return f"{title(account.quota)} {refusal}"
        for account in accounts:
            account.used.add(group_request(pod, 1))
        return None

    def refund(self, namespace: str, pod: PodSpec) -> None:
        for account in self._accounts_of(namespace, pod):
            account.used.add(group_request(pod, 1), -1)

    def _accounts_of(self, namespace: str, pod: PodSpec) -> list["_Account"]:
        return [each for each in self._by_namespace.get(namespace, ()) if _is_in_scope(pod, each.quota)]


class _Account:
    """One ResourceQuota and its usage."""

    def __init__(self, quota: ResourceQuota) -> None:
        self.quota = quota
        self.used = Tally(quota.status.used.beyond({}))
        # Kubernetes enforces a quota on a device only if its key begins with `requests.`.
        hard = quota.spec.hard.items()
        self._hard = {
            key: most for key, most in hard if not is_extended(key) or key.startswith(("requests.", "count/"))
        }
        self._not_in_status = self._hard.keys() - quota.status.used.keys()

    def count_existing(self, pod: Pod) -> None:
        """Counts an existing pod under the keys that the status lacks. A hand-written quota has no status."""
        if self._not_in_status and not pod.status.has_finished and _is_in_scope(pod.spec, self.quota):
            asked = group_request(pod.spec, 1)
            self.used.add({key: asked[key] for key in self._not_in_status})

    def refusal(self, pod: PodSpec) -> str | None:
        asked = group_request(pod, 1)
        for key, most in self._hard.items():
            if resource_of(key) in (CPU, MEMORY) and not _states(pod, key):
                return f"needs every container to state its {key}"
            if asked[key] and self.used[key] + asked[key] > most:
                return f"allows no more than {format_quantity(key, most)} {key}"
        return None


def _states(pod: PodSpec, key: str) -> bool:
    """Returns whether the pod states the amount that this quota key needs, either for itself or in every container."""
    if pod.resources.requests or pod.resources.limits:
        return True
    stated = (each.resources for each in pod.init_containers + pod.containers)
    return all(resource_of(key) in (each.limits if key.startswith("limits.") else each.requests) for each in stated)


def _is_in_scope(pod: PodSpec, quota: ResourceQuota) -> bool:
    scopes = (*map(ScopeRequirement, quota.spec.scopes), *quota.spec.scope_selector.match_expressions)
    return all(_matches(pod, scope) for scope in scopes)


def _matches(pod: PodSpec, scope: ScopeRequirement) -> bool:
    match scope.scope_name:
        case "PriorityClass":
            return Requirement("", scope.operator, scope.values).accepts(pod.priority_class_name or None)
        case "Terminating" | "NotTerminating":
            return (pod.active_deadline_seconds is not None) == (scope.scope_name == "Terminating")
        case "BestEffort" | "NotBestEffort":
            return _is_best_effort(pod) == (scope.scope_name == "BestEffort")
        case "CrossNamespacePodAffinity":
            rules = (pod.affinity.pod_affinity, pod.affinity.pod_anti_affinity)
            terms = [term for rule in rules for term in rule.required]
            terms += [each.pod_affinity_term for rule in rules for each in rule.preferred]
            return any(term.namespaces or term.namespace_selector is not None for term in terms)
    return False


def _is_best_effort(pod: PodSpec) -> bool:
    stated = (pod.resources, *(each.resources for each in pod.init_containers + pod.containers))
    return not any(each.requests[name] or each.limits[name] for each in stated for name in (CPU, MEMORY))
