"""Turns what a pod asks for into one form, whether that is a claim, an extended resource or shares of cards.

A demand names no pod, so equal pods share one. Against an inventory it becomes a list of wants, each of which says
which devices would do on each node.
"""

from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from functools import partial, reduce
from typing import NamedTuple

import msgspec
import numpy as np

from lahar.cluster.devices.allocations import Consumed, Origin
from lahar.cluster.devices.catalog import Spec
from lahar.cluster.devices.inventory import Bits, Inventory, count_of
from lahar.cluster.devices.offers import CARD_CORES, CARD_MEMORY, SHARERS, Offer, share_of, without_domain
from lahar.cluster.devices.requests import CardRequest
from lahar.cluster.nodes import Mask
from lahar.objects import vgpu
from lahar.objects.devices import MOST_DEVICES, DeviceRequest, ExactRequest
from lahar.objects.resources import NOTHING, Resources


class Extended(NamedTuple):
    """The extended resources of a pod that some class can serve, each with its class and its amount."""

    resources: tuple[tuple[str, str, int], ...]


class Cards(NamedTuple):
    """The shares of cards that a pod's containers want."""

    requests: tuple[CardRequest, ...]
    use_types: str | None
    avoid_types: str | None
    marks: tuple[str, ...]
    """The pod shares no card with another that has one of these."""

    def suits(self, card: vgpu.Card) -> bool:
        def is_listed(types: str) -> bool:
            return any(each.strip().upper() in card.type.upper() for each in types.split(",") if each.strip())

        if self.use_types:
            return is_listed(self.use_types)
        return not (self.avoid_types and is_listed(self.avoid_types))

    def share(self, request: CardRequest, card: vgpu.Card) -> Consumed:
        """Returns what the container would take of the card. To have all its cores is to have it alone."""
        sharers = card.sharers if request.cores >= vgpu.ALL_CORES else 1
        amounts = {CARD_MEMORY: request.memory_of(card.memory), CARD_CORES: request.cores, SHARERS: sharers}
        return tuple(sorted((amounts | dict.fromkeys(self.marks, 1)).items()))

    def charge(self, sizes: Collection[int]) -> tuple[Resources, bool]:
        """Returns the least that it is charged on cards of these sizes, and whether that is also the most."""
        memory = {sum(each.cards * each.memory_of(size) for each in self.requests) for size in sizes or [0]}
        cards, cores = sum(each.cards for each in self.requests), sum(each.cards * each.cores for each in self.requests)
        return Resources({vgpu.NUMBER: cards, vgpu.MEMORY: min(memory), vgpu.CORES: cores}), len(memory) == 1


Asked = Spec | Extended | Cards


class DemandPart(NamedTuple):
    """What one claim of a pod asks for."""

    asked: Asked
    shared: str = ""
    """This is the claim's key, if other pods use it too or it is allocated already."""

    @property
    def origin(self) -> Origin:
        if isinstance(self.asked, Spec):
            return Origin.CLAIM
        return Origin.VGPU if isinstance(self.asked, Cards) else Origin.EXTENDED_RESOURCE


class Demand(msgspec.Struct, frozen=True, cache_hash=True):
    """All that a pod asks for in devices."""

    parts: tuple[DemandPart, ...]
    least: Resources
    """On no node would the pod be charged less than this, beyond its request."""
    is_charge_fixed: bool
    """This is true if it would not be charged more on any node either."""


class RequestOption(NamedTuple):
    """One way to meet a request."""

    name: str
    words: str
    """This names the devices in a reason, as in "devices of class h100"."""
    bits: Bits
    devices: int | None
    """It needs so many. None stands for all that match."""
    share: Callable[[Offer], Consumed | None]
    """This returns what it would take of a device that can be shared."""
    is_admin: bool = False
    class_name: str = ""


class Want(NamedTuple):
    """One request, with its alternatives in order."""

    part: int
    options: tuple[RequestOption, ...]
    applies: Mask | None = None
    """An extended resource is taken from devices only on these nodes. On the others it is a plain resource."""

    def without(self, barred: Bits) -> "Want":
        """Returns the want with these devices ruled out. A request for all cannot be met where one of them matches."""

        def left(option: RequestOption) -> Bits:
            return option.bits & ~barred if option.devices else np.where(option.bits & barred, 0, option.bits)

        return self._replace(options=tuple([each._replace(bits=left(each)) for each in self.options]))


class Tie(NamedTuple):
    """A constraint of one claim. The devices of these options must agree in an attribute, or must all differ."""

    part: int
    options: frozenset[str]
    attribute: str
    is_distinct: bool


class UnusableError(Exception):
    """A claim cannot be allocated on any node as things stand. The message ends the phrase "its claim x ..."."""


def wants_of(position: int, asked: Asked, inventory: Inventory, served: Callable[[str], Mask]) -> list[Want]:
    """Returns the wants of one part. `served` gives the nodes on which devices stand for an extended resource."""
    if isinstance(asked, Cards):
        return [Want(position, (_option_for_cards(asked, request, inventory),)) for request in asked.requests]
    if isinstance(asked, Extended):
        return [
            Want(position, (_option(resource, ExactRequest(name, count=amount), inventory),), served(resource))
            for resource, name, amount in asked.resources
        ]
    wants = [Want(position, tuple(_options(request, inventory))) for request in asked.requests]
    fewest = sum(min(option.devices or 1 for option in want.options) for want in wants)
    if fewest > MOST_DEVICES:
        raise UnusableError(f"asks for {fewest:,} devices, and one claim can have at most {MOST_DEVICES}")
    return wants


def ties_of(position: int, asked: Asked) -> Iterator[Tie]:
    if not isinstance(asked, Spec):
        return
    for each in asked.constraints:
        if not (attribute := each.match_attribute or each.distinct_attribute):
            raise UnusableError("has a kind of constraint that Lahar does not know")
        # The name of a request covers all its alternatives.
        options = [
            name
            for request in asked.requests
            for name, _ in _alternatives(request)
            if not each.requests or request.name in each.requests or name in each.requests
        ]
        yield Tie(position, frozenset(options), attribute, not each.match_attribute)


def classes_by_request(requests: tuple[DeviceRequest, ...]) -> dict[str, str]:
    return {name: each.device_class_name for request in requests for name, each in _alternatives(request)}


def charge_of(want: Want, inventory: Inventory) -> tuple[Resources, bool]:
    """Returns the least that the want is charged wherever it is met, and whether that is also the most."""
    charges = [_charge_of_option(option, inventory) for option in want.options]
    # An alternative that no node has will not be the one that is chosen.
    charges = [each for each, option in zip(charges, want.options, strict=True) if option.bits.any()] or charges
    least = reduce(Resources.at_most, (charge for charge, _ in charges))
    return least, all(is_fixed and charge == least for charge, is_fixed in charges)


def _charge_of_option(option: RequestOption, inventory: Inventory) -> tuple[Resources, bool]:
    if option.is_admin:
        return NOTHING, True
    bits, sizes = option.bits, count_of(option.bits)
    if not sizes.any():
        return inventory.charge_for_classes((option.class_name,)) * (option.devices or 1), True
    touched = [name for name, each in inventory.classes.items() if (bits & each.bits).any()]
    classes = [name for name in touched if not (bits & ~inventory.classes[name].bits).any()]
    fewest, most = (
        (option.devices, option.devices) if option.devices else (int(sizes[sizes > 0].min()), int(sizes.max()))
    )
    is_fixed = (
        not inventory.counted_capacities
        and classes == touched
        and fewest == most
        and not (bits & inventory.shareable).any()
    )
    return inventory.charge_for_classes(tuple(classes)) * fewest, is_fixed


def _alternatives(request: DeviceRequest) -> list[tuple[str, ExactRequest]]:
    if request.exactly:
        return [(request.name, request.exactly)]
    return [(f"{request.name}/{each.name}", each) for each in request.first_available]


def _options(request: DeviceRequest, inventory: Inventory) -> Iterator[RequestOption]:
    if not (alternatives := _alternatives(request)):
        raise UnusableError(f"has a kind of request that Lahar does not know ({request.name})")
    return (_option(name, each, inventory) for name, each in alternatives)


def _option(name: str, request: ExactRequest, inventory: Inventory) -> RequestOption:
    class_name, amounts, tolerations = request.device_class_name, request.capacity.requests, request.tolerations
    if request.allocation_mode not in ("", "ExactCount", "All"):
        raise UnusableError(f"has the allocation mode {request.allocation_mode}, which Lahar does not know")
    if (of_class := inventory.classes.get(class_name)) is None:
        raise UnusableError(f"names the device class {class_name}, which does not exist")
    if of_class.error:
        raise UnusableError(f"names the device class {class_name}, a selector of which fails: {of_class.error}")
    bits, error = inventory.select(request.selectors, of_class.bits)
    if error:
        raise UnusableError(f"has a selector that fails: {error}")

    if amounts:
        bits = bits & inventory.where(tuple(amounts.items()), _capacities, partial(_is_large_enough, amounts))
    untainted = inventory.where(("taints", tolerations), _taints, partial(_is_tolerated, request))
    if takes_all := request.allocation_mode == "All":
        # To have all the devices that match, it must tolerate all of them, and all must be known.
        bits = np.where((bits & ~untainted).astype(np.bool_) | inventory.partly_known, 0, bits)
    words = f"{'matching ' if request.selectors or amounts else ''}devices of class {class_name}"
    count, share = None if takes_all else request.count or 1, partial(share_of, requests=amounts)
    return RequestOption(name, words, bits & untainted, count, share, request.admin_access, class_name)


def _option_for_cards(asked: Cards, request: CardRequest, inventory: Inventory) -> RequestOption:
    def share(offer: Offer) -> Consumed | None:
        return asked.share(request, offer.card) if offer.card else None

    def suits(offer: Offer) -> bool:
        card = offer.card
        if not (card and card.is_healthy and not card.is_mig and asked.suits(card)):
            return False
        return offer.shares_left({}, asked.share(request, card)) > 0

    memory = f"{request.memory:,}" if request.percentage is None else f"{request.percentage}% of their"
    words = f"cards with {memory} vgpu-memory" + (f" and {request.cores} vgpu-cores" if request.cores else "")
    if types := asked.use_types or asked.avoid_types:
        words += f", {'' if asked.use_types else 'not '}of type {types},"
    bits = inventory.where((request[2:], asked.use_types, asked.avoid_types), _card_model, suits)
    return RequestOption(str(request.container), words, bits, request.cards, share)


def _capacities(offer: Offer) -> Hashable:
    return (offer.id.driver, offer.is_shareable, *offer.spec.capacity.items())


def _is_large_enough(amounts: Mapping[str, int], offer: Offer) -> bool:
    """On a device that cannot be shared, a request for capacity is only a filter."""
    if offer.is_shareable:
        return share_of(offer, amounts) is not None
    driver = offer.id.driver
    return all(offer.capacity.get(without_domain(driver, name), -1) >= amount for name, amount in amounts.items())


def _taints(offer: Offer) -> Hashable:
    return offer.taints


def _is_tolerated(request: ExactRequest, offer: Offer) -> bool:
    return all(any(each.tolerates(taint) for each in request.tolerations) for taint in offer.taints if taint.bars)


def _card_model(offer: Offer) -> Hashable:
    return offer.card and offer.card[1:]
