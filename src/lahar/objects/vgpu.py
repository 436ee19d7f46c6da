"""The resources and annotations by which Volcano's vGPU device plugin shares cards, in its `hami-core` mode."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from lahar.objects.literals import as_integer

NUMBER = "volcano.sh/vgpu-number"
MEMORY = "volcano.sh/vgpu-memory"
MEMORY_PERCENTAGE = "volcano.sh/vgpu-memory-percentage"
"""No node lists this resource, and the kubelet ignores it. It only says how much of a card's memory is wanted."""
CORES = "volcano.sh/vgpu-cores"
RESOURCES = frozenset({NUMBER, MEMORY, MEMORY_PERCENTAGE, CORES})

CARDS_ANNOTATION = "volcano.sh/node-vgpu-register"
"""The device plugin lists a node's cards in this annotation."""
SHARES_ANNOTATION = "volcano.sh/vgpu-ids-new"
"""This annotation of a pod is the only record of which cards it uses."""
REMAINING_ANNOTATION = "volcano.sh/devices-to-allocate"
"""This begins as a copy of the shares. The device plugin takes out those that it has given to a container."""
NODE_ANNOTATION = "volcano.sh/vgpu-node"
TIME_ANNOTATION = "volcano.sh/vgpu-time"
"""Of the pods that name its node and have shares remaining, the device plugin serves the one with the lowest time."""
BIND_TIME_ANNOTATION = "volcano.sh/bind-time"
PHASE_ANNOTATION = "volcano.sh/bind-phase"
"""The scheduler writes `allocating`, which the device plugin turns into `success` or `failed`."""
MODE_ANNOTATION = "volcano.sh/vgpu-mode"
USE_TYPES_ANNOTATION = "nvidia.com/use-gputype"
AVOID_TYPES_ANNOTATION = "nvidia.com/nouse-gputype"
GROUP_POLICY_ANNOTATION = "volcano.sh/vgpu-podgroup-policy"

HAMI_CORE = "hami-core"
ALL_CORES = 100
"""Cores are counted in percent of one card."""

_VENDOR = "NVIDIA"


class Card(NamedTuple):
    """One GPU of a node, as the device plugin registers it."""

    uuid: str
    sharers: int
    memory: int
    type: str
    is_healthy: bool
    is_mig: bool


class CardShare(NamedTuple):
    """What one container has of one card."""

    uuid: str
    memory: int
    cores: int


def read_cards(annotation: str) -> tuple[Card, ...]:
    """Returns the cards that a node lists. An entry that cannot be read is left out, and so is never given out."""
    cards = {}
    for entry in annotation.split(":"):
        uuid, sharers, memory, card_type, healthy, mode, *_ = [*entry.split(","), *[""] * 6]
        if uuid and (most := as_integer(sharers) or 0) > 0 and (size := as_integer(memory) or 0) > 0:
            cards[uuid] = Card(uuid, most, size, card_type, healthy.lower() == "true", mode == "mig")
    return tuple(cards.values())


def read_shares(annotation: str) -> list[CardShare]:
    """Returns the shares that a pod lists, for all its containers in order."""
    shares = []
    for entry in annotation.replace(";", ":").split(":"):
        uuid, _, memory, cores, *_ = [*entry.split(","), *[""] * 4]
        if uuid:
            shares.append(CardShare(uuid, max(as_integer(memory) or 0, 0), max(as_integer(cores) or 0, 0)))
    return shares


def write_shares(containers: Iterable[Sequence[CardShare]]) -> str:
    """Words the shares of each container. One without a card gets an empty entry, as the plugin goes by position."""
    return ";".join(
        "".join(f"{uuid},{_VENDOR},{memory},{cores}:" for uuid, memory, cores in each) for each in containers
    )
