"""Reads what a pod's own object says about devices: the claims that it names, and the cards that it wants."""

from collections.abc import Mapping
from itertools import starmap
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from lahar import objects
from lahar.objects import vgpu
from lahar.objects.pod import Container

Size = TypeVar("Size", int, NDArray[np.int64])


class ClaimEntry(NamedTuple):
    """One entry of a pod's `spec.resourceClaims`."""

    name: str
    claim: str
    """This is the claim's name. It is empty until the claim has been made from its template."""
    template: str


class CardRequest(NamedTuple):
    """What one container wants: so many distinct cards, and on each this memory and these cores."""

    container: int
    cards: int
    memory: int
    percentage: int | None
    """If this is given, it stands in place of `memory`, as a part of the card's."""
    cores: int

    def memory_of(self, size: Size) -> Size | int:
        """Returns how much it takes of a card that has so much memory, or of each of several."""
        return self.memory if self.percentage is None else size * self.percentage // 100


class DeviceRequests(NamedTuple):
    """All that a pod asks for in devices, apart from extended resources, which look like any other resource."""

    claims: tuple[ClaimEntry, ...] = ()
    cards: tuple[CardRequest, ...] = ()

    def for_another_pod(self) -> "DeviceRequests":
        """Returns the requests of a pod from the same template, for which no claim has been made yet."""
        return self._replace(claims=tuple([each._replace(claim="") if each.template else each for each in self.claims]))


class CardSharing(NamedTuple):
    """Says how vGPU cards are to be shared."""

    policy: str = ""
    """Under `binpack` the fullest card is tried first, under `spread` the least shared, and otherwise the last."""
    weight: float = 0
    """A node's score for the cards that it would give is multiplied by this."""
    exclusive_rules: tuple[Mapping[str, str], ...] = ()
    """Two pods that have all the labels of one rule never share a card."""


def read_device_requests(pod: objects.Pod, *, wants_cards: bool) -> DeviceRequests | None:
    made = {each.name: each.resource_claim_name for each in pod.status.resource_claim_statuses}
    claims = [
        ClaimEntry(each.name, each.resource_claim_name or made.get(each.name, ""), each.resource_claim_template_name)
        for each in pod.spec.resource_claims
        # A status that names no claim says that the pod needs none for this entry.
        if each.resource_claim_name or made.get(each.name) != ""
    ]
    cards = tuple(filter(None, starmap(_card_request, enumerate(pod.spec.containers if wants_cards else ()))))
    return DeviceRequests(tuple(claims), cards) if claims or cards else None


def _card_request(position: int, container: Container) -> CardRequest | None:
    amounts = container.resources.requests | container.resources.limits
    if not (cards := amounts.get(vgpu.NUMBER, int(vgpu.MEMORY in amounts))):
        return None
    memory, percentage = amounts.get(vgpu.MEMORY, 0), amounts.get(vgpu.MEMORY_PERCENTAGE)
    return CardRequest(
        position, cards, memory, 100 if percentage is None and not memory else percentage, amounts.get(vgpu.CORES, 0)
    )
