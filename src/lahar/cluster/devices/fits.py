"""Keeps, for one demand, which nodes have the devices for it, and refreshes that only where devices have moved.

Most demands are so many whole devices of one kind, and then a count decides. So it does for one container's shares
of cards. The others need a search on each node, whose answer is shared by all the nodes that look the same to it.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lahar.cluster.devices.allocations import Result
from lahar.cluster.devices.cards import CardRoom, CardTable
from lahar.cluster.devices.catalog import Spec
from lahar.cluster.devices.demands import Asked, Cards, RequestOption, Want, ties_of, wants_of
from lahar.cluster.devices.inventory import count_of, positions_in
from lahar.cluster.devices.offers import CARD_MEMORY, SHARERS, Offer
from lahar.cluster.devices.requests import CardSharing
from lahar.cluster.devices.search import DeviceSearch, Pick
from lahar.cluster.devices.usage import DeviceUsage, Load
from lahar.cluster.node import Horizon
from lahar.cluster.nodes import Amounts, Mask, Scores
from lahar.lru import LRU
from lahar.objects.devices import MOST_DEVICES
from lahar.objects.resources import Resources

NO_LIMIT = 2**31

_ANSWERS_KEPT = 4096
_COUNTS_FOR_ONE = 4
"""So many nodes are counted in an array in the time that it takes to count one by itself."""
_COST_OF_AN_ALTERNATIVE = 1000
"""A node loses this much for each alternative that it passes over. What a claim prefers outweighs the usual scores."""


class Answer(NamedTuple):
    """What one node can do for a demand."""

    room: int
    """It has the devices for at most so many such pods. If this is above 0, it has them for one."""
    picks: Sequence[Pick] = ()
    score: float = 0


_NO_ROOM = Answer(0)


class Fit:
    """Answers for some claims together, for as long as the inventory stands. It raises `UnusableError` for bad ones."""

    def __init__(
        self,
        asked: Sequence[Asked],
        usage: DeviceUsage,
        served: Callable[[str], Mask],
        cards: CardSharing,
        table: CardTable,
        barred: Sequence[str],
    ) -> None:
        self._usage, self._cards, self._table = usage, cards, table
        self._inventory = inventory = usage.inventory
        self._asked = asked
        self._resources: dict[int, frozenset[str]] = {}
        self.wants = [want for n, each in enumerate(asked) for want in wants_of(n, each, inventory, served)]
        for name in barred:
            self.wants = [want.without(inventory.classes[name].bits) for want in self.wants]
        self.ties = [tie for n, each in enumerate(asked) for tie in ties_of(n, each)]
        options = [option for want in self.wants for option in want.options]
        self.bits = np.bitwise_or.reduce([np.zeros(len(inventory.nodes), np.object_), *(each.bits for each in options)])
        """These are all the devices that could be of use."""
        self.is_wide = any(
            self.bits[node] >> bit & 1 if node >= 0 else (self.bits >> bit & 1).any()
            for node, bit in map(inventory.places.__getitem__, inventory.wide)
        )
        """This is true if pods on one node can use up what another node would have given."""
        self.has_scores = len(options) > len(self.wants) or bool(
            cards.weight and cards.policy and any(isinstance(each, Cards) for each in asked)
        )
        is_plain = len(options) == 1 and not (self.ties or options[0].is_admin or self.is_wide)
        self._counted = options[0] if is_plain and not (self.bits & inventory.entangled).any() else None
        self._share = None
        """This is the request, if the table of cards can count the room for it."""
        if is_plain and isinstance(only := asked[0], Cards) and not (only.marks or self.has_scores):
            self._share = only.requests[0] if table.is_complete and only.requests[0].cards <= MOST_DEVICES else None
        self._answers: LRU[Hashable, Answer] = LRU(_ANSWERS_KEPT)
        self._layouts: dict[int, int] = {}
        self._layout_numbers: dict[Hashable, int] = {}
        self._kept: dict[Horizon, tuple[int, Amounts, Scores]] = {}
        self._charges: dict[tuple[Resources, Resources], int] = {}
        self._charge_codes, self._charged_at = np.zeros(len(self.bits), np.intp), -1

    @property
    def is_counted(self) -> bool:
        """Returns whether the demand is for whole devices of one kind, so that a count of them decides."""
        return self._counted is not None

    @property
    def has_choice(self) -> bool:
        """Returns False if each node holds as many such pods whichever devices each takes."""
        return not (self._counted or (self._share and self._share.cards == 1))

    def room(self, horizon: Horizon) -> Amounts:
        """Returns the most such pods that each node has devices for. The array is shared, and must not be changed."""
        return self._refreshed(horizon)[1]

    def scores(self, horizon: Horizon) -> Scores:
        return self._refreshed(horizon)[2]

    @cached_property
    def room_when_bare(self) -> Amounts:
        if self._share:
            return self._count_shares(self._table.whole, np.arange(len(self.bits)))
        load = Load()
        if self._counted:
            return self._count_everywhere(self._counted, load)
        return np.array([self.answer(node, load).room for node in range(len(self.bits))], np.int64)

    @cached_property
    def is_ever_met(self) -> Mask:
        return self.room_when_bare > 0

    def charges(self, *, when_bare: bool) -> tuple[NDArray[np.intp], list[tuple[Resources, Resources]]]:
        """Returns a number for each node, and what a pod would be charged on the nodes of each number.

        That is one amount for its claims, and another for the devices that its own request stands for too.
        """
        if when_bare:
            return self._codes_when_bare, list(self._charges)
        changed = self._usage.changed_since(self._charged_at)
        for node in range(len(self.bits)) if changed is None else changed:
            self._charge_codes[node] = self._charge_code(node, self._usage.loads)
        self._charged_at = self._usage.position
        return self._charge_codes, list(self._charges)

    @cached_property
    def _codes_when_bare(self) -> NDArray[np.intp]:
        loads = [Load()]
        return np.array([self._charge_code(node, loads) for node in range(len(self.bits))], np.intp)

    def _charge_code(self, node: int, loads: Iterable[Load]) -> int:
        found = next(filter(None, (self.results(node, load) for load in loads)), [])
        claimed, requested = list[Result](), list[Result]()
        for asked, results in zip(self._asked, found, strict=False):
            (claimed if isinstance(asked, Spec) else requested).extend(results)
        charge = (self._inventory.charge_for(claimed, {}), self._inventory.charge_for(requested, {}))
        return self._charges.setdefault(charge, len(self._charges))

    def resources_on(self, node: int) -> frozenset[str]:
        """Returns the names under which queues count the node's devices that could be of use."""
        if (known := self._resources.get(node)) is None:
            known = self._resources[node] = self._resources_on(node)
        return known

    def _resources_on(self, node: int) -> frozenset[str]:
        inventory, bits = self._inventory, self.bits[node]
        offers = [inventory.offer(node, bit) for bit in positions_in(bits)]
        # A whole GPU may be short because its partitions are in use, and those are counted under other names.
        if counters := {key for each in offers for key, _ in each.counters}:
            offers += [each for each in inventory.local[node] if any(key in counters for key, _ in each.counters)]
        whole = [Result("", each.id, tuple(each.capacity.items()) if each.is_shareable else None) for each in offers]
        return frozenset(inventory.charge_for([each for each in whole if each.device.driver], {}))

    def competes_with(self, other: "Fit") -> bool:
        """Returns whether a pod of one could take a device, or draw on a counter, that a pod of the other needs."""
        entangled = self._inventory.entangled
        return bool(
            (self.bits & other.bits).any() or ((self.bits & entangled).any() and (other.bits & entangled).any())
        )

    def distinct(self, nodes: Sequence[int], load: Load) -> list[int]:
        """Returns one of each set of these nodes that look the same to the demand."""
        if self._counted:
            return list({(self.bits[node], load.busy(node)): node for node in nodes}.values())
        if self._share and load in self._usage.loads:
            index = np.array(nodes, np.intp)
            left = self._table.left(Horizon(self._usage.loads.index(load)))
            fitting = np.count_nonzero(self._shares_left(left, index), axis=1)
            return [int(node) for node in index[np.unique(fitting, return_index=True)[1]]]
        return list({self._state_of(node, load) if self.bits[node] else None: node for node in nodes}.values())

    def answer(self, node: int, load: Load) -> Answer:
        if self._counted:
            return Answer(self._count(self._counted, node, load))
        if not self.bits[node] and any(want.applies is None for want in self.wants):
            return _NO_ROOM
        key = self._state_of(node, load)
        if (answer := self._answers.get(key)) is None:
            answer = self._answers.put(key, self._search(node, load))
        return answer

    def results(self, node: int, load: Load, avoided: int = 0) -> list[list[Result]] | None:
        """Returns the devices for each claim, or None if the node lacks them. Those `avoided` are taken last."""
        results: list[list[Result]] = [[] for _ in self._asked]
        if option := self._counted:
            if not self._count(option, node, load):
                return None
            if (applies := self.wants[0].applies) is None or applies[node]:
                free = option.bits[node] & ~load.busy(node)
                bits = (
                    [*positions_in(free & ~avoided), *positions_in(free & avoided)] if avoided else positions_in(free)
                )
                offer = self._inventory.offer
                results[self.wants[0].part] = [
                    Result(option.name, offer(node, bit).id) for bit in islice(bits, option.devices)
                ]
            return results
        picks: Sequence[Pick] | None = self._picks(node, load, avoided) if avoided else None
        if picks is None:
            room, picks, _ = self.answer(node, load)
            if not room:
                return None
        for pick in picks:
            want = self.wants[pick.want]
            option, device = want.options[pick.option], self._inventory.offer(node, pick.bit).id
            results[want.part].append(Result(option.name, device, pick.consumed, option.is_admin))
        return results

    def free_for(self, option: RequestOption, node: int, load: Load) -> int:
        """Returns how many of the node's devices could be given for this option, each by itself."""
        bits = option.bits[node]
        if option.is_admin or not bits & self._inventory.entangled[node]:
            return int((bits if option.is_admin else bits & ~load.busy(node)).bit_count())
        free, one_device = 0, np.zeros(node + 1, np.object_)
        wants = [Want(0, (option._replace(devices=1, bits=one_device),))]
        for bit in positions_in(bits):
            one_device[node] = 1 << bit
            free += DeviceSearch(wants, (), self._inventory, load, node, "").run() is not None
        return free

    def _refreshed(self, horizon: Horizon) -> tuple[int, Amounts, Scores]:
        usage, size = self._usage, len(self.bits)
        kept = self._kept.get(horizon)
        if kept and kept[0] == usage.position:
            return kept
        changed = usage.changed_since(kept[0]) if kept else None
        _, room, scores = kept or (0, np.zeros(size, np.int64), np.zeros(size))
        load = usage.loads[horizon]
        if self._share:
            index = np.arange(size) if changed is None else np.fromiter(changed, np.intp, len(changed))
            room[index] = self._count_shares(self._table.left(horizon), index)
        elif self._counted and (changed is None or len(changed) > size // _COUNTS_FOR_ONE):
            room = self._count_everywhere(self._counted, load)
        elif self._counted:
            for node in changed or ():
                room[node] = self._count(self._counted, node, load)
        else:
            for node in range(size) if changed is None else changed:
                room[node], _, scores[node] = self.answer(node, load)
        kept = self._kept[horizon] = (usage.position, room, scores)
        return kept

    def _count(self, option: RequestOption, node: int, load: Load) -> int:
        if (applies := self.wants[0].applies) is not None and not applies[node]:
            return NO_LIMIT
        bits: int = option.bits[node]
        if option.devices is None:
            return int(0 < bits.bit_count() <= MOST_DEVICES and not bits & load.busy(node))
        return (bits & ~load.busy(node)).bit_count() // option.devices if option.devices <= MOST_DEVICES else 0

    def _count_everywhere(self, option: RequestOption, load: Load) -> Amounts:
        free = count_of(option.bits & ~load.busy_everywhere())
        needed = count_of(option.bits) if option.devices is None else min(option.devices, NO_LIMIT)
        room = np.where(np.less_equal(needed, MOST_DEVICES), free // np.maximum(needed, 1), 0)
        return room if (applies := self.wants[0].applies) is None else np.where(applies, room, NO_LIMIT)

    def _count_shares(self, left: CardRoom, nodes: NDArray[np.intp]) -> Amounts:
        assert self._share
        shares, cards = self._shares_left(left, nodes), self._share.cards
        room: Amounts = np.minimum(shares.sum(axis=1) // cards, NO_LIMIT)
        return room if cards == 1 else room * (np.count_nonzero(shares, axis=1) >= cards)

    def _shares_left(self, left: CardRoom, nodes: NDArray[np.intp]) -> Amounts:
        assert self._share
        return self._table.shares_left(self._share, left, nodes) * self._suitable_cards.take(nodes, axis=0)

    @cached_property
    def _suitable_cards(self) -> Mask:
        return self._table.among(self.bits)

    # These methods search.

    def _picks(self, node: int, load: Load, avoided: int = 0) -> list[Pick] | None:
        return DeviceSearch(self.wants, self.ties, self._inventory, load, node, self._cards.policy, avoided).run()

    def _search(self, node: int, load: Load) -> Answer:
        if (picks := self._picks(node, load)) is None:
            return _NO_ROOM
        room = NO_LIMIT
        for want in self.wants:
            if want.applies is None or want.applies[node]:
                room = min(room, sum(self._most_pods(option, node, load) for option in want.options))
        return Answer(max(room, 1), picks, self._score(picks, node, load) if self.has_scores else 0)

    def _most_pods(self, option: RequestOption, node: int, load: Load) -> int:
        """Returns a number of pods that the option cannot serve more of. It leaves out counters and constraints."""
        if option.is_admin:
            return NO_LIMIT
        places = 0
        for bit in positions_in(option.bits[node]):
            offer = self._inventory.offer(node, bit)
            if not offer.is_shareable:
                places += not load.busy(node) >> bit & 1
            elif (used := load.shares_of(offer.id)) is not None and (share := option.share(offer)) is not None:
                places += offer.shares_left(used, share)
        return places // (option.devices or option.bits[node].bit_count() or 1)

    def _score(self, picks: Sequence[Pick], node: int, load: Load) -> float:
        choices = {pick.want: pick.option for pick in picks}
        score: float = -_COST_OF_AN_ALTERNATIVE * sum(choices.values())
        for offer in (self._inventory.offer(node, pick.bit) for pick in picks):
            if offer.card and (used := load.shares_of(offer.id)) is not None:
                by_policy = {"binpack": used[CARD_MEMORY] / offer.card.memory, "spread": not used[SHARERS]}
                score += 100 * self._cards.weight * by_policy.get(self._cards.policy, 0)
        return score

    def _state_of(self, node: int, load: Load) -> Hashable:
        """Returns all that a search would read of the node. Nodes that agree in it get the same bits."""
        inventory = self._inventory
        if (layout := self._layouts.get(node)) is None:
            layout = self._layouts[node] = self._layout_numbers.setdefault(
                self._layout_of(node), len(self._layout_numbers)
            )
        busy = load.busy(node) & (self.bits[node] | inventory.entangled[node])
        shared = [
            load.shares_of(inventory.offer(node, bit).id) for bit in positions_in(busy & inventory.shareable[node])
        ]
        state = (layout, busy, *[None if each is None else frozenset(each.items()) for each in shared])
        return (*state, *load.counters.items()) if self.is_wide and inventory.counters else state

    def _layout_of(self, node: int) -> Hashable:
        """Returns the part of that which never changes. Values that are only compared stand as numbers in it."""
        inventory, numbers = self._inventory, dict[Hashable, int]({None: 0})
        offers = [inventory.offer(node, bit) for bit in positions_in(self.bits[node] | inventory.entangled[node])]

        def number(value: Hashable) -> int:
            return numbers.setdefault(value, len(numbers))

        def hardware(offer: Offer) -> Hashable:
            counters = [(number(key), amount, inventory.counters[key]) for key, amount in offer.counters]
            sizes = (
                (offer.id.driver, *offer.capacity.items(), *offer.spec.capacity.items()) if offer.is_shareable else None
            )
            return (sizes, *counters, offer.counters and offer.id in inventory.wide and offer.id)

        return (
            inventory.entangled[node],
            *[want.applies is None or bool(want.applies[node]) for want in self.wants],
            *[option.bits[node] for want in self.wants for option in want.options],
            *[number(offer.attribute(tie.attribute)) for tie in self.ties for offer in offers],
            *(map(hardware, offers) if inventory.entangled[node] else ()),
        )
