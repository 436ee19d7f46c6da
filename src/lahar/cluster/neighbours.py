"""The index behind affinity and spread: which pod selectors are in use, and how many pods they match on each node."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from operator import attrgetter
from typing import TypeVar

from lahar.cluster.node import Node
from lahar.cluster.node_table import NodeTable
from lahar.cluster.pod import OCCUPANCY, TERMINATING, Occupancy, Pod
from lahar.cluster.terms import NO_TERMS, PodSelector, Scope, Term
from lahar.objects.selector_index import NAMESPACE_KEY, SelectorIndex, in_namespaces
from lahar.objects.selectors import Requirements, all_accept

K = TypeVar("K")
V = TypeVar("V")

_NAME_LABEL = "kubernetes.io/metadata.name"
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
        self._pods_by_namespace: dict[str, set[Pod]] = {}
        self._selectors = SelectorIndex[PodSelector]()

    def add(self, pod: Pod) -> list[PodSelector]:
        """Indexes the pod, and returns the selectors that come into use with it."""
        self._pods_by_namespace.setdefault(pod.namespace, set()).add(pod)
        for key in self._pods_by_label.keys() & pod.labels.keys():
            self._pods_by_label[key].setdefault(pod.labels[key], set()).add(pod)
        if pod.shape.terms is NO_TERMS:
            return []
        selectors = pod.shape.terms.selectors
        new = [selector for selector in selectors if selector not in self.users]
        for selector in new:
            self.symmetric_terms[selector] = Counter()
            self._selectors.add(selector, _requirements_of(selector))
        self.users.update(selectors)
        for term in pod.shape.terms.symmetric:
            self.symmetric_terms[term.selector][term] += 1
        return new

    def remove(self, pod: Pod) -> list[PodSelector]:
        """Forgets the pod, and returns the selectors that go out of use with it."""
        _discard(self._pods_by_namespace, pod.namespace, pod)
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
            self._selectors.discard(selector)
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
        return (each for each in self._selectors.likely(pod.labels, pod.namespace) if self.matches(each, pod))

    def pods_near(self, selector: PodSelector) -> Iterable[Pod]:
        """Returns all the pods that the selector matches, and perhaps some others.

        They are the pods that meet one of its requirements, whichever leaves the fewest.
        """
        options: list[list[Collection[Pod]]] = [[self._pods.values()]]
        for requirement in _requirements_of(selector):
            if requirement.operator == "In":
                by_value = self._pods_by(requirement.key)
                options.append([by_value.get(value, ()) for value in set(requirement.values)])
        return [pod for pods in min(options, key=lambda option: sum(map(len, option))) for pod in pods]

    def pods_with(self, namespace: str, labels: Requirements) -> list[Pod]:
        selector = PodSelector((Scope((namespace,)),), labels)
        return sorted((pod for pod in self.pods_near(selector) if self.matches(selector, pod)), key=attrgetter("name"))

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

    def _pods_by(self, key: str) -> Mapping[str, set[Pod]]:
        """Returns the pods by their value of a label. A label is indexed when it is first asked about."""
        if key == NAMESPACE_KEY:
            return self._pods_by_namespace
        if key not in self._pods_by_label:
            if len(self._pods_by_label) >= _LABELS_KEPT:
                self._pods_by_label = {key: by_value for key, by_value in self._pods_by_label.items() if by_value}
            by_value = self._pods_by_label[key] = {}
            for pod in self._pods.values():
                if key in pod.labels:
                    by_value.setdefault(pod.labels[key], set()).add(pod)
        return self._pods_by_label[key]

    def _count(self, selector: PodSelector, node: Node, occupancy: Occupancy, sign: int) -> None:
        if selector.counts_terminating or occupancy not in TERMINATING:
            self._nodes.count(selector, (node,), occupancy, sign)

    def _stop_counting(self, selector: PodSelector) -> None:
        self.counted.discard(selector)
        self._nodes.drop_meter(selector)


def _requirements_of(selector: PodSelector) -> Requirements:
    """Returns the selector's requirements on labels, and one for each scope that lists all its namespaces."""
    return (*selector.labels, *[in_namespaces(*scope.names) for scope in selector.scopes if scope.labels is None])


def _discard(index: dict[K, set[V]], key: K, member: V) -> None:
    index[key].discard(member)
    if not index[key]:
        del index[key]
