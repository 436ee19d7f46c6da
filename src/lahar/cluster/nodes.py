"""Views of the nodes as arrays, which are all that filters and scores know of the cluster.

`Nodes` shows the cluster as it is. Its subclasses show fewer nodes, or show them as they would be after some change.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cache, reduce
from math import isfinite, nan
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from lahar.cluster.neighbours import Neighbours
from lahar.cluster.node import LARGEST, Horizon, Node, NodeFacts
from lahar.cluster.node_table import NodeTable
from lahar.cluster.pod import Pod
from lahar.cluster.shape import NodeChoice, Shape, Staying
from lahar.cluster.terms import PodSelector, Term
from lahar.objects.hypernode import HyperNodeSpec
from lahar.objects.node_load import NodeMetrics
from lahar.objects.placement import Taint
from lahar.objects.quantity import PODS
from lahar.objects.selectors import NodeSelectorTerm, Requirement, Requirements

T = TypeVar("T")
Element = TypeVar("Element", bound=np.generic)

Mask = NDArray[np.bool_]
Amounts = NDArray[np.int64]
Scores = NDArray[np.float64]
Index = NDArray[np.intp] | slice

_EVERY_NODE = slice(None)
_SPARSE = 8


class NodeView:
    """One node, for plugins that would rather not think in arrays. Users know this class as `Node`.

    The same node may be shown several times, as it would be with more pods on it.
    """

    __slots__ = ("_facts", "_position", "_used")

    def __init__(self, facts: NodeFacts, position: int, used: Callable[[str], Sequence[int]]) -> None:
        self._facts, self._position, self._used = facts, position, used

    @property
    def name(self) -> str:
        return self._facts.name

    @property
    def labels(self) -> Mapping[str, str]:
        return self._facts.labels

    @property
    def taints(self) -> Sequence[Taint]:
        return self._facts.taints

    def allocatable(self, resource: str) -> int:
        return self._facts.allocatable[resource]

    def used(self, resource: str) -> int:
        return self._used(resource)[self._position]

    def free(self, resource: str) -> int:
        return self.allocatable(resource) - self.used(resource)

    def __index__(self) -> int:
        """Lets the node stand for its place in the arrays of the `Nodes` that it came from."""
        return self._position

    def __repr__(self) -> str:
        return f"<Node {self.name}>"


class Classes(NamedTuple):
    """Every node of the cluster, sorted into classes by some value: a label's, say. Volumes are sorted so too."""

    codes: NDArray[np.intp]
    """This gives each node's class. Class 0 is for the value None."""
    values: dict[Any, int]
    """This maps each value to its class."""

    @classmethod
    def of(cls, values: Iterable[Hashable]) -> "Classes":
        numbers: dict[Hashable, int] = {None: 0}
        return cls(np.array([numbers.setdefault(value, len(numbers)) for value in values], np.intp), numbers)

    def accepted_by(self, requirement: Requirement) -> Mask:
        """Returns, for each class, whether the requirement accepts its value."""
        if requirement.operator in ("Gt", "Lt"):
            return np.array([requirement.accepts(value) for value in self.values], np.bool_)
        # A label such as the host name has thousands of values, and all that are not listed fare alike.
        accepted = np.full(len(self.values), requirement.operator in ("NotIn", "Exists"))
        accepted[0] = requirement.accepts(None)
        for value in requirement.values:
            if value in self.values:
                accepted[self.values[value]] = requirement.operator in ("In", "Exists")
        return accepted

    def totals(self, per_node: NDArray[Any]) -> Scores:
        """Returns the sum of an array over each class, and 0 for class 0."""
        codes, is_nonzero = self.codes, per_node.astype(np.bool_)
        # A gang's pods are on few nodes, and finding those is much cheaper than adding up all the others.
        if np.count_nonzero(is_nonzero) < len(is_nonzero) // _SPARSE:
            where = is_nonzero.nonzero()
            codes, per_node = codes[where], per_node[where]
        totals = np.bincount(codes, per_node, len(self.values)).astype(np.float64, copy=False)
        totals[0] = 0
        return totals


class Loads(NamedTuple):
    """The latest reading of how busy each node is."""

    cpu: Scores
    """This is in percent, and so is `memory`."""
    memory: Scores
    at: Scores
    """This is the Unix time of the reading."""


class Nodes:
    """Some nodes, seen as arrays with one element for each node. The arrays that are shared are read-only."""

    def __init__(self, table: NodeTable, neighbours: Neighbours, horizon: Horizon) -> None:
        self._table = table
        self._neighbours = neighbours
        self._horizon = horizon
        self._everywhere = self

    @property
    def index(self) -> Index:
        """Returns the places of this view's nodes among those of `everywhere`."""
        return _EVERY_NODE

    @property
    def everywhere(self) -> "Nodes":
        """Returns a view of every node of the cluster."""
        return self._everywhere

    @property
    def horizon(self) -> Horizon:
        return self._horizon

    def __len__(self) -> int:
        return len(self._table.ordered)

    def __iter__(self) -> Iterator[NodeView]:
        used, ordered = cache(lambda resource: self.used(resource).tolist()), self._table.ordered
        chosen = ordered if isinstance(self.index, slice) else [ordered[index] for index in self.index.tolist()]
        return (NodeView(node.facts, position, used) for position, node in enumerate(chosen) if node.facts)

    @property
    def hypernodes(self) -> Mapping[str, HyperNodeSpec | str]:
        return self._table.hypernodes

    def pick(self, per_node: NDArray[Element]) -> NDArray[Element]:
        """Returns this view's part of an array over `everywhere`."""
        part = per_node.view()
        part.setflags(write=False)
        return part

    def allocatable(self, resource: str) -> Amounts:
        def read() -> Amounts:
            # The cap is one below that of requests, so that a request too large for a column fits no node.
            return np.array([min(node.allocatable[resource], LARGEST - 1) for node in self._facts()], np.int64)

        return self.pick(self.remember(("allocatable", resource), read))

    def used(self, resource: Hashable) -> Amounts:
        """Returns how much the nodes' pods use of a resource, or of anything else in a shape's footprint."""
        return self.pick(self._table.column(resource, self._horizon))

    def free(self, resource: str) -> Amounts:
        return self.allocatable(resource) - self.used(resource)

    def leaves_nominated_room(self, shape: Shape) -> Mask | None:
        """Returns the nodes where one more such pod would leave room for the pods that others have nominated.

        None stands for all the nodes.
        """
        table = self._table
        if not (table.foreign_nominations and (kept := table.foreign_nominations.kept_from(shape.priority))):
            return None

        def column(key: Hashable) -> Amounts:
            amounts = np.zeros(len(table.ordered), np.int64)
            for name, footprint in kept.items():
                if (node := table.get(name)) and node.facts:
                    amounts[node.index] = min(footprint[key], LARGEST)
            return amounts

        def nominated(key: Hashable) -> Amounts:
            return self.pick(self.remember(("nominated", shape.priority, key), lambda: column(key)))

        passes = np.ones(len(self), np.bool_)
        for resource, amount in shape.request.items():
            passes &= self.free(resource) - nominated(resource) >= min(amount, LARGEST)
        for port in shape.host_ports:
            for rival in port.rivals:
                passes &= nominated(rival) == 0
        # Whether the pod fits a node without any nomination is no concern of this rule.
        passes |= nominated(PODS) == 0
        return passes

    def fraction_used(self, resource: str, more: int = 0) -> Scores:
        """Returns the part of each node that its pods and so much `more` would use. It is at most 1."""
        fraction: Scores = (self.used(resource) + float(more)) / np.maximum(self.allocatable(resource), 1)
        return np.minimum(fraction, 1)

    def map(self, read: Callable[[NodeFacts], Hashable], answer: Callable[[Any], float]) -> NDArray[Any]:
        """Returns `answer(read(node))` for each node, and calls `answer` once for each distinct value.

        What `read` returns is cached under the function itself, so it must not be a new lambda.
        """
        return self._answers(self.classes(read), answer)

    def classes(self, read: Callable[[NodeFacts], Hashable]) -> Classes:
        """Sorts every node of the cluster into classes by what `read` returns for it."""
        return self.remember(read, lambda: self._classify(read))

    def domains(self, key: str) -> Classes:
        """Returns the topology domains that the values of a label make."""
        return self.remember(("label", key), lambda: self._classify(lambda node: node.labels.get(key)))

    def is_open(self) -> Mask:
        """Returns which nodes are Ready and not cordoned."""
        return self.map(_is_open, bool)

    def is_ready(self) -> Mask:
        return self.pick(self.remember("ready", lambda: np.array([node.is_ready for node in self._facts()], np.bool_)))

    def named(self, name: str) -> Mask:
        return self._accepted(self.classes(_name), Requirement("", "In", (name,)))

    def has_label(self, key: str) -> Mask:
        return self.pick(self.domains(key).codes) > 0

    def label_in(self, key: str, values: Iterable[str]) -> Mask:
        return self.matching((Requirement(key, "In", tuple(values)),))

    def label_number(self, key: str, default: float) -> Scores:
        """Returns the label's value as a number, and `default` where it is missing or is not a number."""

        def number(text: str | None) -> float:
            try:
                return value if text is not None and isfinite(value := float(text)) else float(default)
            except ValueError:
                return float(default)

        return self.pick(self.remember((key, default), lambda: self.everywhere._answers(self.domains(key), number)))

    def matching(self, requirements: Requirements) -> Mask:
        masks = [self._accepted(self.domains(requirement.key), requirement) for requirement in requirements]
        return reduce(np.logical_and, masks) if masks else np.ones(len(self), np.bool_)

    def matching_term(self, term: NodeSelectorTerm) -> Mask:
        fields = term.match_fields
        if not (term.match_expressions or fields) or any(each.key != "metadata.name" for each in fields):
            return np.zeros(len(self), np.bool_)
        mask = self.matching(term.match_expressions)
        for requirement in fields:
            mask &= self._accepted(self.classes(_name), requirement)
        return mask

    def matching_any(self, terms: Iterable[NodeSelectorTerm]) -> Mask:
        masks = [self.matching_term(term) for term in terms]
        return reduce(np.logical_or, masks) if masks else np.zeros(len(self), np.bool_)

    def chosen_by(self, choice: NodeChoice) -> Mask:
        """Returns the nodes that meet a node selector and a required node affinity."""
        selector, required = choice
        if required is None:
            return self.matching(selector)
        matching = self.matching_any(required.node_selector_terms)
        return matching & self.matching(selector) if selector else matching

    def any_has_image(self, image: str) -> bool:
        """Returns whether any node of the cluster has the image."""
        return image in self._table.nodes_with_image

    def image_size(self, image: str) -> Scores:
        """Returns the image's size in bytes on the nodes that have it, and 0 on the others."""

        def read() -> Scores:
            sizes = np.zeros(len(self._table.ordered))
            by_node = self._table.nodes_with_image.get(image, {})
            sizes[[node.index for node in by_node]] = list(by_node.values())
            return sizes

        return self.pick(self.remember(("image", image), read))

    def load(self) -> Loads:
        """Returns the latest readings as arrays, with NaN where there is none."""

        def read() -> NDArray[np.float64]:
            readings = [self._table.loads.get(node.name) for node in self._facts()]
            loads = [
                each.load(node.allocatable) if isinstance(each, NodeMetrics) else each
                for each, node in zip(readings, self._facts(), strict=True)
            ]
            return np.array([load or (nan, nan, nan) for load in loads], np.float64).reshape(-1, 3)

        return Loads(*self.pick(self.remember("load", read)).T)

    def count(self, pods: Iterable[Pod]) -> Amounts:
        """Returns how many of these pods stand on each node."""
        size, places = len(self._table.ordered), [pod.node.index for pod in pods if pod.node and pod.node.facts]
        return self.pick(np.bincount(np.array(places, np.intp), minlength=size))

    def pods_on(self, position: int) -> list[Pod]:
        """Returns the pods that occupy one node of this view."""
        return list(self._node(position).pods)

    def pods_around(self, position: int, key: str, counts: Amounts) -> list[Pod]:
        """Returns the pods on those nodes of one node's domain where `counts`, over `everywhere`, is above 0."""
        codes = self.domains(key).codes
        domain = codes[self._node(position).index]
        if not domain:
            return []
        indexes = np.flatnonzero((codes == domain) & (counts > 0))
        return [pod for index in indexes for pod in self._table.ordered[index].pods]

    def selects(self, selector: PodSelector, pod: Pod) -> bool:
        return self._neighbours.matches(selector, pod)

    def pods_matching(self, selector: PodSelector) -> Amounts:
        self._neighbours.start_counting(selector)
        return self.used(selector)

    def terms_about(self, shape: Shape) -> Sequence[Term]:
        """Returns other pods' anti-affinity terms and preferences that select the shape.

        `used(term)` counts the pods that state such a term.
        """
        return [term for selector in shape.selected_by for term in self._neighbours.symmetric_terms[selector]]

    def sum_by_domain(self, key: str, per_node: NDArray[Any]) -> Scores:
        """Returns, for each node, the sum of an array over `everywhere` across its domain, or 0 if it has no label."""
        domains = self.domains(key)
        if len(domains.values) > len(per_node):  # Each node is a domain of its own, as under the host name.
            return self.pick(per_node).astype(np.float64)
        return domains.totals(per_node).take(self.pick(domains.codes))

    @property
    def resources(self) -> frozenset[str]:
        """Returns the resources that any node of the cluster has."""
        return self.remember("resources", lambda: frozenset[str]().union(*[each.allocatable for each in self._facts()]))

    def remember(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Caches something that is worked out from the objects of all nodes, until one of them changes."""
        value: T = self._table.derived.remember(key, compute)
        return value

    def _node(self, position: int) -> Node:
        return self._table.ordered[position if isinstance(self.index, slice) else self.index[position]]

    def _facts(self) -> list[NodeFacts]:
        return [node.facts for node in self._table.ordered if node.facts]

    def _classify(self, read: Callable[[NodeFacts], Hashable]) -> Classes:
        return Classes.of(map(read, self._facts()))

    def _answers(self, classes: Classes, answer: Callable[[Any], float]) -> NDArray[Any]:
        answers = np.array([answer(value) for value in classes.values])
        return answers.take(self.pick(classes.codes))

    def _accepted(self, classes: Classes, requirement: Requirement) -> Mask:
        if requirement.operator == "In" and len(requirement.values) == 1:
            # This is the most common kind, and comparing is much cheaper than looking up each node's class.
            has_value: Mask = self.pick(classes.codes) == classes.values.get(requirement.values[0], -1)
            return has_value
        return classes.accepted_by(requirement).take(self.pick(classes.codes))


def _name(node: NodeFacts) -> str:
    return node.name


def _is_open(node: NodeFacts) -> bool:
    return node.is_open


class _Derived(Nodes):
    """A view that is made from another one."""

    def __init__(self, nodes: Nodes) -> None:
        super().__init__(nodes._table, nodes._neighbours, nodes._horizon)
        self._everywhere = nodes._everywhere


class Subset(_Derived):
    """A view of some of the nodes. Which ones they are is worked out only if a rule looks at them."""

    def __init__(self, nodes: Nodes, choose: Callable[[], NDArray[np.intp]]) -> None:
        super().__init__(nodes)
        self._choose = choose
        self._chosen: NDArray[np.intp] | None = None

    @property
    def index(self) -> NDArray[np.intp]:
        if self._chosen is None:
            self._chosen = self._choose()
        return self._chosen

    def __len__(self) -> int:
        return len(self.index)

    def pick(self, per_node: NDArray[Element]) -> NDArray[Element]:
        return per_node[self.index]


class Unloaded(_Derived):
    """A view of every node that refuses to show what is used, for a rule that says it reads only their objects."""

    def used(self, resource: Hashable) -> Amounts:
        raise LookupError("what is used or free can be read only under Depends.LOAD or Depends.CLUSTER")


class Emptied(_Derived):
    """A view of every node as it would be if each pod that can leave had left. It knows only of resources."""

    def used(self, resource: Hashable) -> Amounts:
        return super().used(Staying(resource) if isinstance(resource, str) else resource)


class Shifted(Subset):
    """A view of some nodes as they would be with so much `more` of some resources used on each."""

    def __init__(self, nodes: Nodes, index: NDArray[np.intp], more: Mapping[Hashable, Amounts]) -> None:
        super().__init__(nodes, lambda: index)
        self._more = more

    def used(self, resource: Hashable) -> Amounts:
        return super().used(resource) + self._more.get(resource, 0)


class Supposed(Subset):
    """A view of nodes as they would be with so many `more` pods of a shape on each. A node may appear several times."""

    def __init__(self, nodes: Nodes, index: NDArray[np.intp], shape: Shape, more: Amounts) -> None:
        super().__init__(nodes, lambda: index)
        self._footprint = shape.footprint
        self._more = more

    def used(self, resource: Hashable) -> Amounts:
        return super().used(resource) + self._more * min(self._footprint.get(resource, 0), LARGEST)
