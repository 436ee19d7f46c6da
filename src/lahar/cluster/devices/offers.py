"""One model for a device of a ResourceSlice and for a vGPU card, and the rules for taking a share of either."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from lahar.cluster.devices.allocations import Consumed, DeviceId
from lahar.objects import vgpu
from lahar.objects.devices import Attribute, Capacity, Device, DeviceTaint, SliceSpec
from lahar.objects.selectors import NodeSelector

CounterKey = tuple[str, str, str, str]
"""A counter goes by its driver, its pool, its set and its own name."""

SHARERS, CARD_MEMORY, CARD_CORES = "sharers", "memory", "cores"
"""These are the capacities of a card."""

_NO_DEVICE = Device("")


@dataclass(slots=True, eq=False)
class Offer:
    """A device that can be given out."""

    id: DeviceId
    spec: Device = _NO_DEVICE
    node: str = ""
    """This is empty for a device that several nodes can reach: those that match `node_selector`, or else all."""
    node_selector: NodeSelector | None = None
    is_shareable: bool = False
    capacity: Mapping[str, int] = field(default_factory=dict)
    """Names in the driver's own domain stand here without it."""
    counters: tuple[tuple[CounterKey, int], ...] = ()
    taints: tuple[DeviceTaint, ...] = ()
    card: vgpu.Card | None = None

    def attribute(self, qualified_name: str) -> Attribute | None:
        attributes = self.spec.attributes
        return attributes.get(qualified_name) or attributes.get(without_domain(self.id.driver, qualified_name))

    def shares_left(self, used: Mapping[str, int], share: Consumed) -> int:
        """Returns how many times this share can be taken beside what is used."""
        times = 2**31
        for name, amount in share:
            # A name that is no capacity of a card is a mark, which only one of its sharers may have.
            left = self.capacity.get(without_domain(self.id.driver, name), 1) - used.get(name, 0)
            # A card whose cores are all taken refuses even a pod that asks for none.
            if left < amount or (self.card and left <= 0):
                return 0
            times = min(times, left // amount) if amount else times
        return times


@dataclass(slots=True)
class SlicePool:
    """The newest slices of one pool."""

    slices: Sequence[SliceSpec]
    offers: Sequence[Offer]
    """A pool that is incomplete or invalid gives no device."""
    counters: Mapping[CounterKey, int]
    is_valid: bool


def without_domain(driver: str, name: str) -> str:
    return name.removeprefix(f"{driver}/")


def read_pool(slices: Iterable[SliceSpec]) -> SlicePool:
    """Reads all the slices of one pool, which are given in the order of their names."""
    by_generation = defaultdict[int, list[SliceSpec]](list)
    for each in slices:
        by_generation[each.pool.generation].append(each)
    newest = by_generation[max(by_generation)]
    offers = [offer for each in newest for offer in _offers_of(each)]
    sets = [counter_set for each in newest for counter_set in each.shared_counters]
    place = (newest[0].driver, newest[0].pool.name)
    counters = {
        (*place, each.name, name): int(counter.value) for each in sets for name, counter in each.counters.items()
    }
    is_valid = (
        len(newest) == newest[0].pool.resource_slice_count
        and len({offer.id for offer in offers}) == len(offers)
        and len({each.name for each in sets}) == len(sets)
        and all(key in counters for offer in offers for key, _ in offer.counters)
    )
    return SlicePool(newest, offers if is_valid else (), counters, is_valid)


def offer_of_card(node: str, card: vgpu.Card) -> Offer:
    capacity = {SHARERS: card.sharers, CARD_MEMORY: card.memory, CARD_CORES: vgpu.ALL_CORES}
    return Offer(DeviceId("", node, card.uuid), node=node, is_shareable=True, capacity=capacity, card=card)


def share_of(offer: Offer, requests: Mapping[str, int]) -> Consumed | None:
    """Returns what these requests would take of each of the device's capacities, or None if it cannot meet them."""
    driver = offer.id.driver
    asked = {without_domain(driver, name): amount for name, amount in requests.items()}
    if not asked.keys() <= offer.capacity.keys():
        return None
    consumed = []
    for name, capacity in sorted(offer.spec.capacity.items()):
        amount = _rounded(capacity, asked.get(without_domain(driver, name)))
        if amount is None or amount > capacity.value:
            return None
        consumed.append((name, int(amount)))
    return tuple(consumed)


def _rounded(capacity: Capacity, asked: int | None) -> int | None:
    """Rounds a request up to the next amount that the driver allows. Without a request or a default, it takes all."""
    policy = capacity.request_policy
    if asked is None:
        return policy.default if policy and policy.default is not None else capacity.value
    if policy and policy.valid_values:
        return min([each for each in policy.valid_values if each >= asked], default=None)
    if policy and (valid := policy.valid_range):
        least = valid.min or 0
        amount = max(asked, least)
        amount += (least - amount) % valid.step if valid.step else 0
        return amount if valid.max is None or amount <= valid.max else None
    return asked


def _offers_of(spec: SliceSpec) -> Iterator[Offer]:
    driver, pool = spec.driver, spec.pool.name
    for device in spec.devices:
        where = device if spec.per_device_node_selection else spec
        if not (where.node_name or where.node_selector or where.all_nodes):
            continue
        yield Offer(
            DeviceId(driver, pool, device.name),
            device,
            where.node_name,
            where.node_selector,
            device.allow_multiple_allocations,
            {without_domain(driver, name): int(each.value) for name, each in device.capacity.items()},
            tuple(
                ((driver, pool, each.counter_set, name), int(counter.value))
                for each in device.consumes_counters
                for name, counter in each.counters.items()
            ),
            device.taints,
        )
