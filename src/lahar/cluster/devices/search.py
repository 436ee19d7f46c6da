"""Chooses devices for all of a pod's open claims on one node.

Like kube-scheduler's, this is a depth-first search that keeps the first full answer, so an earlier alternative wins
whenever it leaves room for the rest. Unlike that one, it counts before it tries, tries only one of several equal
devices, and is bounded by steps and not by the clock.
"""

from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from lahar.cluster.devices.allocations import Consumed
from lahar.cluster.devices.demands import RequestOption, Tie, Want
from lahar.cluster.devices.inventory import Inventory, positions_in
from lahar.cluster.devices.offers import CARD_MEMORY, SHARERS, CounterKey, Offer
from lahar.cluster.devices.usage import Load
from lahar.objects.devices import MOST_DEVICES
from lahar.objects.resources import Tally

_MOST_STEPS = 2000
"""A step looks at one device. A node that has given no answer after so many does not fit."""


class Pick(NamedTuple):
    """One device for one want."""

    want: int
    option: int
    bit: int
    consumed: Consumed | None


class DeviceSearch:
    """One search on one node. It leaves the load as it is, and keeps its own picks beside that."""

    def __init__(
        self,
        wants: Sequence[Want],
        ties: Sequence[Tie],
        inventory: Inventory,
        load: Load,
        node: int,
        card_policy: str,
        avoided: int = 0,
    ) -> None:
        """The devices whose bits are in `avoided` are tried last."""
        self._wants, self._ties, self._inventory, self._load, self._node = wants, ties, inventory, load, node
        self._card_policy, self._avoided = card_policy, avoided
        self._open = [n for n, want in enumerate(wants) if want.applies is None or want.applies[node]]
        self._shareable: int = inventory.shareable[node]
        self._busy = load.busy(node)
        self._picks: list[Pick] = []
        self._steps = _MOST_STEPS + len(wants) ** 2

    def run(self) -> list[Pick] | None:
        return self._picks if self._meet(0) else None

    def _meet(self, depth: int) -> bool:
        """Meets the open wants from this one on, or leaves the picks as they were."""
        if depth == len(self._open):
            return True
        if not self._could_be_enough(self._open[depth:]):
            return False
        position = self._open[depth]
        want = self._wants[position]
        in_claim = sum(self._wants[pick.want].part == want.part for pick in self._picks)
        for choice, option in enumerate(want.options):
            count = option.devices or option.bits[self._node].bit_count()
            available = self._available(want, option)
            if not count or in_claim + count > MOST_DEVICES or available.bit_count() < count:
                continue
            ties = [tie for tie in self._ties if tie.part == want.part and option.name in tie.options]
            if self._take(depth, choice, ties, self._in_order(option, available), count):
                return True
        return False

    def _take(self, depth: int, choice: int, ties: Sequence[Tie], bits: Sequence[int], count: int) -> bool:
        """Takes so many of these devices for one option, and then meets the later wants."""
        if not count:
            return self._meet(depth + 1)
        position, failed = self._open[depth], set[Hashable]()
        option = self._wants[position].options[choice]
        for place, bit in enumerate(bits[: len(bits) - count + 1]):
            self._steps -= 1
            if self._steps < 0:
                return False
            offer = self._inventory.offer(self._node, bit)
            pick = Pick(position, choice, bit, option.share(offer) if offer.is_shareable else None)
            if not (self._keeps(ties, offer) and (option.is_admin or self._has_room(pick, offer))):
                continue
            if failed and self._likeness(bit, offer) in failed:
                continue
            self._picks.append(pick)
            if self._take(depth, choice, ties, bits[place + 1 :], count - 1):
                return True
            self._picks.pop()
            failed.add(self._likeness(bit, offer))
        return False

    # These methods count.

    def _available(self, want: Want, option: RequestOption) -> int:
        """Returns the devices that match, without those of which somebody has the whole.

        Admin access ignores what other claims have, and is ignored by them. No claim has a whole device twice.
        """
        bits: int = option.bits[self._node]
        taken = 0 if option.is_admin else self._busy
        for pick in self._picks:
            if self._wants[pick.want].part == want.part or not (option.is_admin or self._option_of(pick).is_admin):
                taken |= 1 << pick.bit
        return bits & ~(taken & ~self._shareable)

    def _could_be_enough(self, positions: Sequence[int]) -> bool:
        """Returns False if one of these wants has too few devices left, or all of them together have."""
        whole, needed = 0, 0
        for position in positions:
            self._steps -= 1
            want = self._wants[position]
            options = [(option, self._available(want, option)) for option in want.options]
            options = [(option, bits) for option, bits in options if bits.bit_count() >= (option.devices or 1)]
            if not options:
                return False
            if not any(option.is_admin or bits & self._shareable for option, bits in options):
                needed += min(option.devices or 1 for option, _ in options)
                for _, bits in options:
                    whole |= bits
        return whole.bit_count() >= needed and self._steps >= 0

    # These methods judge one device.

    def _keeps(self, ties: Sequence[Tie], offer: Offer) -> bool:
        for tie in ties:
            if (value := offer.attribute(tie.attribute)) is None:
                return False
            for earlier in self._tied(tie):
                if (earlier.attribute(tie.attribute) == value) == tie.is_distinct:
                    return False
        return True

    def _tied(self, tie: Tie) -> Iterator[Offer]:
        for pick in self._picks:
            if self._wants[pick.want].part == tie.part and self._option_of(pick).name in tie.options:
                yield self._inventory.offer(self._node, pick.bit)

    def _has_room(self, pick: Pick, offer: Offer) -> bool:
        if offer.is_shareable:
            used = self._shares_of(pick.bit, offer)
            if used is None or pick.consumed is None or not offer.shares_left(used, pick.consumed):
                return False
        if not offer.counters:
            return True
        # A device draws on its counters once, however many share it.
        picked = {each.bit for each in self._picks if not self._option_of(each).is_admin}
        if pick.bit in picked or self._busy >> pick.bit & 1:
            return True
        drawn = self._drawn_by([bit for bit in picked if not self._busy >> bit & 1])
        used_up, limits = self._load.counters, self._inventory.counters
        return all(used_up.get(key, 0) + drawn.get(key, 0) + amount <= limits[key] for key, amount in offer.counters)

    def _drawn_by(self, bits: Sequence[int]) -> dict[CounterKey, int]:
        drawn: dict[CounterKey, int] = {}
        for bit in bits:
            for key, amount in self._inventory.offer(self._node, bit).counters:
                drawn[key] = drawn.get(key, 0) + amount
        return drawn

    def _shares_of(self, bit: int, offer: Offer) -> Tally | None:
        used = self._load.shares_of(offer.id)
        for pick in self._picks:
            if used is not None and pick.bit == bit and not self._option_of(pick).is_admin:
                used = Tally(used)
                used.add(dict(pick.consumed or ()))
        return used

    def _likeness(self, bit: int, offer: Offer) -> Hashable:
        """Returns all that this search reads of a device. Where one has failed, so would an equal one."""
        matches = [option.bits[self._node] >> bit & 1 for n in self._open for option in self._wants[n].options]
        values = [offer.attribute(tie.attribute) for tie in self._ties]
        picks = [(pick.want, pick.consumed) for pick in self._picks if pick.bit == bit]
        used = self._load.shares_of(offer.id) if offer.is_shareable else None
        sizes = (*offer.capacity.items(), *offer.spec.capacity.items(), used is None, *(used or {}).items())
        return (*matches, *values, *picks, self._busy >> bit & 1, offer.counters, offer.is_shareable and sizes)

    def _in_order(self, option: RequestOption, available: int) -> list[int]:
        bits = list(positions_in(available))
        if not option.class_name:
            bits = self._cards_in_order(bits)
        return sorted(bits, key=lambda bit: self._avoided >> bit & 1) if self._avoided else bits

    def _cards_in_order(self, bits: list[int]) -> list[int]:
        def used(bit: int, capacity: str) -> int:
            return (self._shares_of(bit, self._inventory.offer(self._node, bit)) or Tally())[capacity]

        if self._card_policy == "binpack":
            return sorted(bits, key=lambda bit: -used(bit, CARD_MEMORY))
        if self._card_policy == "spread":
            return sorted(bits, key=lambda bit: used(bit, SHARERS))
        return bits[::-1]

    def _option_of(self, pick: Pick) -> RequestOption:
        return self._wants[pick.want].options[pick.option]
