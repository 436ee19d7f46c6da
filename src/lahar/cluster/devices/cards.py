"""Shows what is left of every vGPU card as arrays, with a row for each node and a column for each of its cards.

Most pods want one share of one card. For those, a few operations on the arrays replace a search on each node.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lahar.cluster.devices.inventory import Bits
from lahar.cluster.devices.offers import CARD_CORES, CARD_MEMORY, SHARERS
from lahar.cluster.devices.requests import CardRequest
from lahar.cluster.devices.usage import DeviceUsage
from lahar.cluster.node import Horizon
from lahar.cluster.nodes import Amounts, Mask
from lahar.objects import vgpu

_MOST_CARDS = 32
_LARGEST = 2**48
_MOST_PERCENT = 200
_CAPACITIES = (CARD_MEMORY, CARD_CORES, SHARERS)


class CardRoom(NamedTuple):
    """Amounts for each card of some nodes. They are 0 where there is no card, or none that can be given out."""

    memory: Amounts
    cores: Amounts
    sharers: Amounts


class CardTable:
    """The cards of one inventory. It catches up with the loads when it is read."""

    def __init__(self, usage: DeviceUsage) -> None:
        self._usage, inventory = usage, usage.inventory
        cards = [[offer for offer in offers if offer.card] for offers in inventory.local]
        # A node's cards come after all its other devices.
        self._first_bits = [
            len(inventory.remote) + len(offers) - len(own) for offers, own in zip(inventory.local, cards, strict=True)
        ]
        self.is_complete = all(
            len(own) <= _MOST_CARDS and all(max(offer.capacity.values()) < _LARGEST for offer in own) for own in cards
        )
        """This is false if some node lists more cards, or larger ones, than the arrays hold. They are then empty."""
        self._ids = [[offer.id for offer in own] if self.is_complete else [] for own in cards]
        self._whole = np.zeros((len(_CAPACITIES), len(cards), max(map(len, self._ids), default=0)), np.int64)
        for node, own in enumerate(cards if self.is_complete else ()):
            for column, offer in enumerate(own):
                if offer.card and offer.card.is_healthy and not offer.card.is_mig:
                    self._whole[:, node, column] = [offer.capacity[name] for name in _CAPACITIES]
        self.whole = CardRoom(*self._whole)
        """This is what the cards have when nobody uses them."""
        self._left = [self._whole.copy() for _ in Horizon]
        self._views = [CardRoom(*left) for left in self._left]
        self._positions = [-1 for _ in Horizon]

    def left(self, horizon: Horizon) -> CardRoom:
        """Returns what is not in use. The arrays are shared, and a later call changes them."""
        usage = self._usage
        if self._positions[horizon] != usage.position:
            changed, consumed = usage.changed_since(self._positions[horizon]), usage.loads[horizon].consumed
            self._positions[horizon], left = usage.position, self._left[horizon]
            for node in range(len(self._ids)) if changed is None else changed:
                if devices := self._ids[node]:
                    uses = [consumed.get(device) for device in devices]
                    used = [[min(use[name], _LARGEST) if use else 0 for use in uses] for name in _CAPACITIES]
                    left[:, node, : len(devices)] = np.maximum(self._whole[:, node, : len(devices)] - used, 0)
        return self._views[horizon]

    def among(self, bits: Bits) -> Mask:
        """Returns which cards are in this set of them."""
        own: NDArray[np.int64] = (bits >> np.array(self._first_bits, np.object_)).astype(np.int64)
        return (own[:, None] >> np.arange(self._whole.shape[2]) & 1).astype(np.bool_)

    def all_but(self, node: int, columns: Sequence[int]) -> int:
        """Returns the bits of the node's other cards, or none if no column is given."""
        return ~sum(1 << column for column in set(columns)) << self._first_bits[node] if columns else 0

    def shares_left(self, request: CardRequest, left: CardRoom, nodes: NDArray[np.intp]) -> Amounts:
        """Returns what `Offer.shares_left` would for each card of these nodes, if the card suits the request."""
        memory, cores, sharers = (each.take(nodes, axis=0) for each in left)
        times = sharers == self.whole.sharers[nodes] if request.cores >= vgpu.ALL_CORES else sharers
        times = np.minimum(times, cores // min(request.cores, _LARGEST)) if request.cores else times * (cores > 0)
        if request.percentage is None:
            shares: Amounts = np.minimum(times, memory // min(request.memory, _LARGEST))
            return shares
        asked = self.whole.memory[nodes] * min(request.percentage, _MOST_PERCENT) // 100
        return np.where(asked > 0, np.minimum(times, memory // np.maximum(asked, 1)), times * (memory > 0))
