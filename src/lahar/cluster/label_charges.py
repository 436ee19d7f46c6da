"""Charges a pod by the labels of the node that it gets, so that queues can have a quota for each model of GPU.

An H100 and an L4 are both one `nvidia.com/gpu`, and most pods do not say which they want. So a pod that gets a node is
also charged under another name, such as `gpu.lahar.sh/NVIDIA-L4`. Only the names that some queue uses are charged, and
a cluster without such quotas pays nothing.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

import msgspec

from lahar.cluster.allocator import Surcharges
from lahar.cluster.node import Node, NodeFacts
from lahar.cluster.node_table import NodeTable
from lahar.cluster.nodes import Classes, Nodes
from lahar.cluster.pod import OCCUPANCY, Occupancy, Pod, State
from lahar.cluster.queue import Queue
from lahar.lru import LRU
from lahar.objects.devices import CLASS_PREFIX
from lahar.objects.resources import NOTHING, Resources, Tally

MODEL_LABEL = "nvidia.com/gpu.product"
WHOLE_GPU = 1000

_CHARGES_KEPT = 4096
_MIG_SLICES = re.compile(r"(?:nvidia\.com/mig-)?(?:\dc\.)?([1-7])g\.\d")


class LabelCharge(NamedTuple):
    """Says that what pods hold on the nodes with one label is also charged under another name."""

    label: str
    value: str
    resource: str | None
    """None stands for GPUs, in thousandths: whole ones, shares of cards, and the devices of claims."""
    name: str


_Rules = tuple[LabelCharge, ...]


class _Place(msgspec.Struct, frozen=True, cache_hash=True):
    """All that a charge depends on in a node."""

    rules: _Rules
    from_devices: frozenset[str]
    """Devices are charged by their own ledger, which knows how much of a GPU each is."""


def mig_part(profile: str) -> int:
    """Returns the thousandths of a GPU that a MIG profile stands for, or 0 if it is none. A GPU has seven slices."""
    return int(found[1]) * WHOLE_GPU // 7 if (found := _MIG_SLICES.match(profile)) else 0


def gpus_in(amounts: Resources, without: Iterable[str] = ()) -> int:
    """Returns the thousandths of GPUs among the resources that device plugins offer."""
    names = amounts.keys() - without
    return sum(amounts[name] * (WHOLE_GPU if name.endswith("/gpu") else mig_part(name)) for name in names)


class LabelCharges:
    """Keeps each placed pod's charge by label, and the cluster's totals under the same names."""

    def __init__(self, table: NodeTable, nodes: Nodes) -> None:
        self.rules: _Rules = ()
        self.model_label = MODEL_LABEL
        self.total = Tally()
        """This is the part of the table's total that stands under these names."""
        self._table, self._nodes = table, nodes
        self._rules_for: Callable[[Sequence[Queue]], Iterable[LabelCharge]] = lambda _: ()
        self._by_label: dict[tuple[str, str], list[LabelCharge]] = {}
        self._labels: list[str] = []
        self._places: dict[Node, _Place] = {}
        self._offered: dict[Node, Resources] = {}
        """This is what each of those nodes has under these names. No pod is charged for more."""
        self._charges: LRU[tuple[Resources, _Place], Resources] = LRU(_CHARGES_KEPT)
        self._is_stale, self._nodes_version = False, -1

    def configure(self, rules_for: Callable[[Sequence[Queue]], Iterable[LabelCharge]], model_label: str | None) -> None:
        self._rules_for, self.model_label, self._is_stale = rules_for, model_label or MODEL_LABEL, True

    def model_of(self, node: Node) -> str | None:
        """Returns the name under which GPUs on this node are charged, if any queue has a quota for them."""
        place = self._read(node.facts) if self.rules else None
        return next((rule.name for rule in place.rules if rule.resource is None), None) if place else None

    @property
    def is_in_use(self) -> bool:
        return bool(self._places)

    def renew_rules(self, queues: Iterable[Queue], *, have_changed: bool) -> bool:
        """Asks the plugins for their rules if that is due. Returns whether any node may be charged differently now."""
        if have_changed or self._is_stale:
            rules = tuple(sorted(set(self._rules_for([queue for queue in queues if queue.exists])), key=repr))
            self._is_stale = False
            if rules != self.rules:
                self.rules, self._by_label, self._nodes_version = rules, {}, -1
                self._labels = sorted({rule.label for rule in rules})
                self._table.forget_answers()
                for rule in rules:
                    self._by_label.setdefault((rule.label, rule.value), []).append(rule)
        if self._nodes_version == self._table.version or not (self.rules or self._places):
            return False
        return any(self._read(node.facts) != self._places.get(node) for node in {*self._table, *self._places})

    def settle(self) -> list[Pod]:
        """Brings the charges and the totals up to date with the nodes. Returns the pods whose charges have changed."""
        table, changed = self._table, []
        if not (self.rules or self._places) or (self._nodes_version == table.version and not table.closed):
            return []
        if self._nodes_version != table.version:
            self._nodes_version, places, offered = table.version, self._places, self._offered
            self._places = {node: place for node in table.ordered if (place := self._read(node.facts))}
            self._offered = {
                node: self._charge(node.facts.allocatable, place) for node, place in self._places.items() if node.facts
            }
            for node in table:
                is_same = (places.get(node), offered.get(node)) == (self._places.get(node), self._offered.get(node))
                if not is_same:
                    for pod in node.pods:
                        self.move(pod, pod.state, node)
                        changed.append(pod)
        total = Tally()
        for node, amounts in self._offered.items():
            if node.is_open:
                total.add(amounts)
            else:
                for pod in node.pods:
                    total.add(pod.label_charge, OCCUPANCY[pod.state] is not Occupancy.NOMINATED)
        # No node lists the devices of a class, so the cluster's total has to stand for a group's.
        total.update(
            {
                rule.name: most
                for rule in self.rules
                if rule.resource and CLASS_PREFIX in rule.resource and (most := table.total[rule.resource])
            }
        )
        table.total.add(self.total, -1)
        table.total.add(total)
        self.total = total
        return changed

    def move(self, pod: Pod, state: State, node: Node | None) -> None:
        """Charges the pod for its new node. It is called before the pod's record changes."""
        place = self._places.get(node) if node and state in OCCUPANCY else None
        charge = self._charge(pod.shape.request, place) if place else NOTHING
        # Anybody can create a pod on a node with any request, but it cannot hold more than the node has.
        if charge and node and state > State.BINDING:
            charge = charge.at_most(self._offered[node]).beyond(NOTHING)
        if place and pod.device_charge:
            charge += self._for_devices(pod.device_charge, place)
        self._count(pod, pod.state, pod.label_charge, -1)
        self._count(pod, state, charge, 1)
        pod.set_label_charge(charge)

    def surcharges(self, request: Resources, device_charge: Resources) -> Surcharges | None:
        """Returns what a pod would be charged on each node, or None if that is nothing on all."""
        if not self.rules:
            return None
        return self._nodes.remember(
            (LabelCharge, request, device_charge), partial(self._surcharges, request, device_charge)
        )

    def _surcharges(self, request: Resources, device_charge: Resources) -> Surcharges | None:
        places = self._nodes.remember(
            LabelCharge, lambda: Classes.of([self._read(each.facts) for each in self._table.ordered])
        )
        amounts = [
            self._charge(request, place) + self._for_devices(device_charge, place) if place else NOTHING
            for place in places.values
        ]
        return Surcharges(places.codes, amounts) if any(amounts) else None

    def _count(self, pod: Pod, state: State, charge: Resources, sign: int) -> None:
        if charge and (occupancy := OCCUPANCY[state]) is not Occupancy.NOMINATED:
            self._table.used.add(charge, sign)
            if pod.job is None and occupancy is not Occupancy.LEAVING:
                self._table.unqueued.add(charge, sign)

    def _read(self, node: NodeFacts | None) -> _Place | None:
        if node is None:
            return None
        rules = [rule for label in self._labels for rule in self._by_label.get((label, node.labels.get(label, "")), ())]
        return _Place(tuple(rules), frozenset(node.from_devices)) if rules else None

    @staticmethod
    def _for_devices(charge: Resources, place: _Place) -> dict[str, int]:
        """Returns what is charged by label for a pod's devices. Their ledger has charged them by model already."""
        return {rule.name: charge[rule.resource] for rule in place.rules if rule.resource and charge[rule.resource]}

    def _charge(self, amounts: Resources, place: _Place) -> Resources:
        if (known := self._charges.get((amounts, place))) is None:
            gpus = gpus_in(amounts, without=place.from_devices)
            charges = ((rule.name, amounts[rule.resource] if rule.resource else gpus) for rule in place.rules)
            known = self._charges.put((amounts, place), Resources(each for each in charges if each[1]))
        return known
