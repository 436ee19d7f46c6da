"""The index behind affinity and spread: which pod selectors are in use, and how many pods they match on each node."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import TypeVar

from lahar.cluster.node import Node
from lahar.cluster.node_table import NodeTable
from lahar.cluster.pod import OCCUPANCY, Occupancy, Pod
from lahar.cluster.terms import NO_TERMS, PodSelector, Scope, Term
from lahar.objects.selectors import Requirement, Requirements, all_accept

K = TypeVar("K")
V = TypeVar("V")

_NAME_LABEL = "kubernetes.io/metadata.name"
_TERMINATING = (Occupancy.LEAVING, Occupancy.STUCK)
_LABELS_KEPT = 256
"""Once so many label keys are indexed, those that no pod has are dropped."""


class Neighbours:
    """Matches pods with selectors. Both are indexed by label, so a new one of either meets only likely matches."""

    def __init__(self, pods: Mapping[str, Pod], nodes: NodeTable) -> None:
        self.users: Counter[PodSelector] = Counter()
        """This counts the pods whose rules use each selector."""
        self.symmetric_terms: dict[PodSelector, Counter[Term]] = {}
        self.counted: set[PodSelector] = set()
        """These selectors have a meter in the node table. A selector gets one when it is first asked about."""
        self.namespace_labels: dict[str, dict[str, str]] = {}
        self._pods = pods
        self._nodes = nodes
        self._pods_by_label: dict[str, dict[str, set[Pod]]] = {}
        self._selectors_by_label: dict[tuple[str, str] | None, set[PodSelector]] = {}

    def add(self, pod: Pod) -> list[PodSelector]:
        """Indexes the pod, and returns the selectors that come into use with it."""
        for key in self._pods_by_label.keys() & pod.labels.keys():
            self._pods_by_label[key].setdefault(pod.labels[key], set()).add(pod)
        if pod.shape.terms is NO_TERMS:
            return []
        selectors = pod.shape.terms.selectors
        new = [selector for selector in selectors if selector not in self.users]
        for selector in new:
            self.symmetric_terms[selector] = Counter()
            for label in _labels_to_file_under(selector):
                self._selectors_by_label.setdefault(label, set()).add(selector)
        self.users.update(selectors)
        for term in pod.shape.terms.symmetric:
            self.symmetric_terms[term.selector][term] += 1
        return new

    def remove(self, pod: Pod) -> list[PodSelector]:
        """Forgets the pod, and returns the selectors that go out of use with it."""
        for key in self._pods_by_label.keys() & pod.labels.keys():
            _discard(self._pods_by_label[key], pod.labels[key], pod)
        if pod.shape.terms is NO_TERMS:
            return []
        for term in pod.shape.terms.symmetric:
            self.symmetric_terms[term.selector] -= Counter([term])
        selectors = pod.shape.terms.selectors
        self.users.subtract(selectors)
        unused = [selector for selector in selectors if not self.users[selector]]
        for selector in unused:
            del self.users[selector], self.symmetric_terms[selector]
            self._stop_counting(selector)
            for label in _labels_to_file_under(selector):
                _discard(self._selectors_by_label, label, selector)
        return unused

    def relabel_namespace(self, name: str, labels: dict[str, str]) -> list[PodSelector]:
        """Takes in a namespace's labels, and returns the selectors that may now match other pods."""
        if self.namespace_labels.pop(name, {}) == labels:
            affected = []
        else:
            affected = [each for each in self.users if any(scope.labels for scope in each.scopes)]
        if labels:
            self.namespace_labels[name] = labels
        for selector in affected:
            self._stop_counting(selector)
        return affected

    def selectors_matching(self, pod: Pod) -> Iterator[PodSelector]:
        for label in (None, *pod.labels.items()):
            for selector in self._selectors_by_label.get(label, ()):
                if self.matches(selector, pod):
                    yield selector

    def pods_near(self, selector: PodSelector) -> Iterable[Pod]:
        """Returns all the pods that the selector matches, in whichever namespace, and perhaps some others."""
        requirement = _narrowest(selector)
        if requirement is None:
            return self._pods.values()
        if requirement.key not in self._pods_by_label:
            if len(self._pods_by_label) >= _LABELS_KEPT:
                self._pods_by_label = {key: by_value for key, by_value in self._pods_by_label.items() if by_value}
            by_value = self._pods_by_label[requirement.key] = {}
            for pod in self._pods.values():
                if requirement.key in pod.labels:
                    by_value.setdefault(pod.labels[requirement.key], set()).add(pod)
        by_value = self._pods_by_label[requirement.key]
        return [pod for value in set(requirement.values) for pod in by_value.get(value, ())]

    def pods_with(self, namespace: str, labels: Requirements) -> list[Pod]:
        selector = PodSelector((Scope((namespace,)),), labels)
        return [
            pod for pod in self.pods_near(selector) if pod.namespace == namespace and all_accept(labels, pod.labels)
        ]

    def matches(self, selector: PodSelector, pod: Pod) -> bool:
        if not all_accept(selector.labels, pod.labels):
            return False
        if len(selector.scopes) == 1 and selector.scopes[0].labels is None:
            return pod.namespace in selector.scopes[0].names
        labels = self.namespace_labels.get(pod.namespace, {}) | {_NAME_LABEL: pod.namespace}
        return all(scope.includes(pod.namespace, labels) for scope in selector.scopes)

    def start_counting(self, selector: PodSelector) -> None:
        if selector in self.counted:
            return
        self.counted.add(selector)
        for pod in self.pods_near(selector):
            if pod.node and pod.state in OCCUPANCY and self.matches(selector, pod):
                self._count(selector, pod.node, OCCUPANCY[pod.state], 1)

    def occupy(self, pod: Pod, node: Node, occupancy: Occupancy, sign: int) -> None:
        if pod.name:
            for selector in self.selectors_matching(pod):
                if selector in self.counted:
                    self._count(selector, node, occupancy, sign)

    def _count(self, selector: PodSelector, node: Node, occupancy: Occupancy, sign: int) -> None:
        if selector.counts_terminating or occupancy not in _TERMINATING:
            self._nodes.count(selector, (node,), occupancy, sign)

    def _stop_counting(self, selector: PodSelector) -> None:
        self.counted.discard(selector)
        self._nodes.drop_meter(selector)


def _narrowest(selector: PodSelector) -> Requirement | None:
    """Returns the selector's last `In` requirement, which is likely to match the fewest pods.

    The `matchLabelKeys`, which name one job or revision, come after the general requirements.
    """
    return next((each for each in reversed(selector.labels) if each.operator == "In"), None)


def _labels_to_file_under(selector: PodSelector) -> set[tuple[str, str] | None]:
    requirement = _narrowest(selector)
    return {None} if requirement is None else {(requirement.key, value) for value in requirement.values}


def _discard(index: dict[K, set[V]], key: K, member: V) -> None:
    index[key].discard(member)
    if not index[key]:
        del index[key]
