"""Numbers the devices of each node, so that any set of them is one integer for each node.

A large cluster has tens of thousands of devices, and only a few kinds of node. So a question about devices, such as a
selector, is asked once for each kind, where two nodes are of one kind if they agree in all that the question reads.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lahar import limits
from lahar.cluster.devices.allocations import Consumed, DeviceId, Result
from lahar.cluster.devices.catalog import DeviceCatalog, verdict_of
from lahar.cluster.devices.offers import (
    CARD_CORES,
    CARD_MEMORY,
    SHARERS,
    CounterKey,
    Offer,
    offer_of_card,
    share_of,
    without_domain,
)
from lahar.cluster.label_charges import WHOLE_GPU, mig_part
from lahar.cluster.node import Node
from lahar.cluster.node_table import NodeTable
from lahar.cluster.nodes import Amounts, Classes, Mask, Nodes
from lahar.lru import LRU
from lahar.objects import vgpu
from lahar.objects.device_selectors import SelectorError
from lahar.objects.devices import CLASS_PREFIX, DeviceSelector, SliceSpec
from lahar.objects.resources import NOTHING, Resources, Tally
from lahar.objects.selectors import NodeSelector

Bits = NDArray[np.object_]
"""This has one Python integer for each node, in which each bit stands for one of the devices that the node reaches."""

Signature = Callable[[Offer], Hashable]

_ANSWERS_KEPT = 256
_KINDS_KEPT = 32
_SIGNATURES_FOR_AN_EVALUATION = 8
_MOST_SHARES = 100
_NOWHERE = (-1, -1)


def count_of(bits: Bits) -> Amounts:
    return np.fromiter(map(int.bit_count, bits), np.int64, len(bits))


def positions_in(bits: int) -> Iterator[int]:
    """Yields the position of each bit that is set, the lowest first."""
    while bits:
        lowest = bits & -bits
        yield lowest.bit_length() - 1
        bits ^= lowest


class Selection(NamedTuple):
    """The devices that some selectors match."""

    bits: Bits
    error: str | None = None
    """A selector has no answer for a device that all the earlier ones match."""


class Inventory:
    """The devices of all nodes. It is made afresh when a slice, a class or the set of nodes changes.

    The devices that several nodes can reach have the lowest bits, the same on every node. Each node's own come next.
    """

    def __init__(
        self,
        catalog: DeviceCatalog,
        table: NodeTable,
        nodes: Nodes,
        model_of: Callable[[Node], str | None],
        *,
        shares_cards: bool,
    ) -> None:
        self.nodes = table.ordered
        self.remote: list[Offer] = []
        self.local: list[list[Offer]] = [[] for _ in self.nodes]
        self.counters: dict[CounterKey, int] = {}
        self.wide: set[DeviceId] = set()
        """To take one of these devices can change what other nodes have, through the device itself or its counters."""
        self.partly_known = np.zeros(len(self.nodes), np.bool_)
        """These nodes reach a pool that is incomplete or invalid, so nobody can tell what all their devices are."""
        self._catalog = catalog
        for pool in catalog.pools():
            if not pool.is_valid:
                for spec in pool.slices:
                    self.partly_known |= _nodes_reaching(spec, nodes)
            self.counters |= pool.counters
            if pool.counters and len({offer.node for offer in pool.offers}) > 1:
                self.wide.update(offer.id for offer in pool.offers)
            for offer in pool.offers:
                if not offer.node:
                    self.remote.append(offer)
                elif (node := table.get(offer.node)) and node.facts:
                    self.local[node.index].append(offer)
        if shares_cards:
            for node in self.nodes:
                if node.facts:
                    self.local[node.index] += map(partial(offer_of_card, node.name), node.facts.cards)

        self.wide.update(offer.id for offer in self.remote)
        self.places = {offer.id: (-1, position) for position, offer in enumerate(self.remote)}
        """This gives each device's node and bit. The node is -1 for a device that several can reach."""
        for index, offers in enumerate(self.local):
            self.places.update({offer.id: (index, bit) for bit, offer in enumerate(offers, len(self.remote))})
        self.models = {node.index: model for node in self.nodes if self.local[node.index] and (model := model_of(node))}
        """The GPUs of these nodes are also charged under the name of their model."""
        self._in_reach = self._remote_in_reach(nodes)
        self._kinds: LRU[Hashable, Classes] = LRU(_KINDS_KEPT)
        self._answers: LRU[Hashable, Bits] = LRU(_ANSWERS_KEPT)
        self._verdicts: LRU[str, tuple[Bits, Bits, str]] = LRU(_ANSWERS_KEPT)
        self.counted_capacities: frozenset[str] = frozenset()
        """A whole device is charged for these of its capacities. A share is charged for all that it consumes."""
        self.evaluations = 0
        """This counts the work that selectors have cost, so that a flood can be taken in over several cycles."""
        self._different: dict[frozenset[str] | None, int] = {}
        self._charges: dict[tuple[str, ...], Resources] = {}
        self._charge_of: dict[DeviceId, Resources] = {}

    def offer(self, node: int, bit: int) -> Offer:
        remote = len(self.remote)
        return self.remote[bit] if bit < remote else self.local[node][bit - remote]

    def find(self, device: DeviceId) -> Offer | None:
        return self.offer(*place) if (place := self.places.get(device)) else None

    def reaching(self, device: DeviceId) -> Mask:
        """Returns the nodes that reach a device which is not one node's own."""
        mask: Mask = (self._in_reach >> self.places[device][1] & 1).astype(np.bool_)
        return mask

    # These methods return sets of devices.

    def where(self, question: Hashable, signature: Signature, holds: Callable[[Offer], object]) -> Bits:
        """Returns the devices for which something holds. That may read nothing of a device but its signature."""
        return self._answers.remember(question, lambda: self._ask(signature, signature, holds))

    @cached_property
    def card_sizes(self) -> set[int]:
        return {offer.card.memory for offers in self.local for offer in offers if offer.card}

    @cached_property
    def claimable(self) -> Bits:
        return self._ask(_is_card, _is_card, lambda offer: not offer.card)

    @cached_property
    def shareable(self) -> Bits:
        return self._ask(_kind_of_use, _kind_of_use, lambda offer: offer.is_shareable)

    @cached_property
    def entangled(self) -> Bits:
        """Returns the devices of which it is not enough to know whether they are in use."""
        return self._ask(
            _kind_of_use, _kind_of_use, lambda offer: offer.is_shareable or offer.counters or not offer.node
        )

    def select(self, selectors: Sequence[DeviceSelector], among: Bits) -> Selection:
        """Returns those of the devices that all the selectors match. Each is asked only about what the last left."""
        error = None
        for each in selectors:
            expression = each.cel.expression
            matching, failing, why = self._verdicts.remember(expression, partial(self._judge, expression))
            if why and error is None and ((failing & among).any() or not failing.any()):
                error = why
            among = among & matching
        return Selection(among, error)

    def evaluations_for(self, expression: str) -> int:
        """Returns how many devices differ in what the selector reads. It is evaluated once for each of those."""
        if isinstance(selector := self._catalog.selector(expression), SelectorError):
            return 0
        if selector.names not in self._different:
            signature = partial(_as_selectors_see, selector.names)
            own = chain.from_iterable(filter(None, self.kinds(selector.names, signature).values))
            self._different[selector.names] = len({*map(signature, self.remote), *own})
            self.evaluations += len(self.places) // _SIGNATURES_FOR_AN_EVALUATION
        return self._different[selector.names]

    @cached_property
    def classes(self) -> dict[str, Selection]:
        classes = sorted(self._catalog.classes.items())
        return {name: self.select(each.spec.selectors, self.claimable) for name, each in classes}

    # These methods say what queues are charged.

    @cached_property
    def extended_resources(self) -> dict[str, str]:
        return self._catalog.extended_resources()

    def charge_for_classes(self, classes: tuple[str, ...]) -> Resources:
        """Returns the charge for one device. It counts in every class that it is of, however it was asked for."""
        if classes not in self._charges:
            served = [resource for resource, name in self.extended_resources.items() if name in classes]
            self._charges[classes] = Resources(
                (key, 1) for key in (*(CLASS_PREFIX + name for name in classes), *served)
            )
        return self._charges[classes]

    def charge_for(self, results: Sequence[Result], asked_classes: Mapping[str, str]) -> Resources:
        """Returns the charge for these results. A device that has been withdrawn counts in its request's class."""
        total = Tally()
        for request, device, consumed, is_admin in results:
            if is_admin:
                continue
            if self.models and (model := self.models.get(self.places.get(device, _NOWHERE)[0])):
                total.add({model: self.gpu_part(device, consumed)})
            if not device.driver:
                amounts = dict(consumed or ())
                total.add({vgpu.NUMBER: 1, vgpu.MEMORY: amounts[CARD_MEMORY], vgpu.CORES: amounts[CARD_CORES]})
            elif device in self.places:
                total.add(charge := self._charge_for_device(device))
                if consumed:
                    total.add(_by_capacity(charge, {without_domain(device.driver, name): n for name, n in consumed}))
                elif self.counted_capacities:
                    total.add(self._capacities_counted(device))
            elif request in asked_classes:
                total.add(self.charge_for_classes((asked_classes[request],)))
        return Resources(total) if total else NOTHING

    def count(self, devices: Bits) -> int:
        """Returns how many devices these are. One that several nodes can reach counts once."""
        remote = (1 << len(self.remote)) - 1
        return (
            int(count_of(devices & ~remote).sum()) + int(np.bitwise_or.reduce(devices & remote, initial=0)).bit_count()
        )

    def totals(self, among: Bits) -> Tally:
        """Returns the amounts that these devices add to the cluster's total, counting each once."""
        total = Tally()
        total.add({CLASS_PREFIX + name: self.count(bits & among) for name, (bits, _) in self.classes.items()})
        shareable = self.shareable & self.claimable & among
        for offer in {
            self.offer(node, bit)
            for node in np.flatnonzero(shareable).tolist()
            for bit in positions_in(shareable[node])
        }:
            total.add(_by_capacity(charge := self._charge_for_device(offer.id), offer.capacity))
            # Each share is charged as one device, so the device counts for as many shares as it could be cut into.
            smallest = share_of(offer, dict.fromkeys(offer.capacity, 1)) or ()
            shares = max(min(offer.shares_left({}, smallest), _MOST_SHARES), 1)
            total.add({name: shares - 1 for name in charge if name.startswith(CLASS_PREFIX)})
        whole = self.claimable & ~self.shareable & among
        if self.counted_capacities:
            for node in np.flatnonzero(whole).tolist():
                for bit in positions_in(whole[node] >> len(self.remote) << len(self.remote)):
                    total.add(self._capacities_counted(self.offer(node, bit).id))
        for node, model in self.models.items():
            total.add({model: self.gpus_on(node, among[node])})
        return total

    def gpu_part(self, device: DeviceId, consumed: Consumed | None = None) -> int:
        """Returns how many thousandths of a GPU this much of the device is. A share counts for its largest part."""
        offer = self.find(device)
        if offer is None or not (
            offer.card
            or device.driver.startswith("gpu.")
            or any(
                name.endswith("/gpu") and not name.startswith(CLASS_PREFIX) for name in self._charge_for_device(device)
            )
        ):
            return 0
        profile = offer.attribute("profile")
        parts = [
            amount * WHOLE_GPU // max(self.counters[key], 1)
            for key, amount in offer.counters
            if "memory-slice" not in key[-1]
        ]
        size = max(parts, default=(profile and mig_part(profile.string or "")) or WHOLE_GPU)
        shares = [
            amount * size // whole
            for name, amount in consumed or ()
            if name != SHARERS and (whole := offer.capacity.get(without_domain(device.driver, name)))
        ]
        return max(*shares, 1) if shares else size

    def gpus_on(self, node: int, among: int = -1) -> int:
        """Returns the thousandths of GPUs that are a node's own. The partitions of one set of counters are one GPU."""
        offers = [offer for bit, offer in enumerate(self.local[node], len(self.remote)) if among >> bit & 1]
        sizes = {offer: size for offer in offers if (size := self.gpu_part(offer.id))}
        partitioned = {key[:-1] for offer in sizes for key, _ in offer.counters}
        return len(partitioned) * WHOLE_GPU + sum(size for offer, size in sizes.items() if not offer.counters)

    def _capacities_counted(self, device: DeviceId) -> dict[str, int]:
        amounts = _by_capacity(self._charge_for_device(device), self.offer(*self.places[device]).capacity)
        return {name: amount for name, amount in amounts.items() if name in self.counted_capacities}

    def _charge_for_device(self, device: DeviceId) -> Resources:
        if (charge := self._charge_of.get(device)) is None:
            node, bit = self.places[device]
            if node < 0:
                node = int(self.reaching(device).argmax()) if self.nodes else -1
            classes = [name for name, each in self.classes.items() if node >= 0 and each.bits[node] >> bit & 1]
            charge = self._charge_of[device] = self.charge_for_classes(tuple(classes))
        return charge

    # These methods ask each kind of node once.

    def kinds(self, key: Hashable, signature: Signature) -> Classes:
        """Sorts the nodes by the signatures of their own devices. The key names the signature."""
        return self._kinds.remember(key, lambda: Classes.of([tuple(map(signature, each)) for each in self.local]))

    def _ask(self, key: Hashable, signature: Signature, holds: Callable[[Offer], object]) -> Bits:
        kinds, answers = self.kinds(key, signature), dict[Hashable, bool]()

        def bits_of(offers: Sequence[Offer], signatures: Sequence[Hashable]) -> int:
            for offer, each in zip(offers, signatures, strict=True):
                if each not in answers:
                    answers[each] = bool(holds(offer))
            return sum(answers[each] << bit for bit, each in enumerate(signatures))

        by_kind, an_example = np.zeros(len(kinds.values), np.object_), np.zeros(len(kinds.values), np.intp)
        an_example[kinds.codes] = np.arange(len(self.local))
        for signatures, code in kinds.values.items():
            if signatures:
                by_kind[code] = bits_of(self.local[an_example[code]], signatures) << len(self.remote)
        bits: Bits = by_kind[kinds.codes]
        if self.remote:
            bits |= self._in_reach & bits_of(self.remote, list(map(signature, self.remote)))
        return bits

    def _judge(self, expression: str) -> tuple[Bits, Bits, str]:
        """Returns the devices that the selector matches, those for which it has no answer, and the first error."""
        selector, nothing = self._catalog.selector(expression), np.zeros(len(self.local), np.object_)
        if isinstance(selector, SelectorError):
            return nothing, nothing, str(selector)
        signature, verdicts = partial(_as_selectors_see, selector.names), dict[Hashable, bool | str]()
        if selector.steps * (different := self.evaluations_for(expression)) > limits.SELECTOR_TOTAL_STEPS:
            return nothing, nothing, f"it could take too long for {different:,} devices that differ in what it reads"
        self.evaluations += different

        def matches(offer: Offer) -> bool:
            verdict = verdicts[signature(offer)] = not offer.card and verdict_of(selector, offer)
            return verdict is True

        matching = self._ask(selector.names, signature, matches)
        if not (errors := [verdict for verdict in verdicts.values() if isinstance(verdict, str)]):
            return matching, nothing, ""
        failing = self._ask(selector.names, signature, lambda offer: isinstance(verdicts[signature(offer)], str))
        return matching, failing, errors[0] if failing.any() else ""

    def _remote_in_reach(self, nodes: Nodes) -> Bits:
        by_selector: dict[NodeSelector | None, int] = {}
        for bit, offer in enumerate(self.remote):
            by_selector[offer.node_selector] = by_selector.get(offer.node_selector, 0) | 1 << bit
        in_reach = np.zeros(len(self.local), np.object_)
        for selector, bits in by_selector.items():
            in_reach[nodes.matching_any(selector.node_selector_terms) if selector else slice(None)] |= bits
        return in_reach


def _nodes_reaching(spec: SliceSpec, nodes: Nodes) -> Mask:
    mask = np.zeros(len(nodes), np.bool_)
    for each in spec.devices if spec.per_device_node_selection else [spec]:
        selector = each.node_selector
        mask |= nodes.matching_any(selector.node_selector_terms) if selector else nodes.named(each.node_name)
        mask |= each.all_nodes
    return mask


def _is_card(offer: Offer) -> bool:
    return offer.card is not None


def _kind_of_use(offer: Offer) -> Hashable:
    return (offer.is_shareable, bool(offer.counters), bool(offer.node))


def _as_selectors_see(names: frozenset[str] | None, offer: Offer) -> Hashable:
    """Leaves out what the selector does not name, such as a UUID, so that the devices of one model look alike."""
    spec = offer.spec
    if names is not None and not names:
        return (offer.id.driver, offer.is_shareable)
    listed = (*spec.attributes.items(), *spec.capacity.items())
    return (
        offer.id.driver,
        offer.is_shareable,
        *[each for each in listed if names is None or each[0].rpartition("/")[2] in names],
    )


def _by_capacity(charge: Resources, thousandths: Mapping[str, int]) -> dict[str, int]:
    """Returns the amounts under Volcano's keys for a capacity, `<capacity>.deviceclass/<class>`."""
    classes = [key for key in charge if key.startswith(CLASS_PREFIX)]
    return {f"{name}.{key}": -(-amount // 1000) for key in classes for name, amount in thousandths.items()}
