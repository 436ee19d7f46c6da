"""The values that say which devices a pod has. Decisions carry them to whoever writes or prints them."""

from enum import Enum, auto
from typing import NamedTuple


class DeviceId(NamedTuple):
    """Names one device. A vGPU card has no driver, its node as the pool, and its UUID as the name."""

    driver: str
    pool: str
    name: str

    def __str__(self) -> str:
        return "/".join(self) if self.driver else self.name


Consumed = tuple[tuple[str, int], ...]
"""These are amounts by name, sorted. A claim's capacities are in thousandths, and a card's in the plugin's units."""


class Result(NamedTuple):
    """One device that is given for one request, as in a claim's `status.allocation.devices.results`."""

    request: str
    """For an alternative, this is `<request>/<alternative>`. For a card, it is the position of the container."""
    device: DeviceId
    consumed: Consumed | None = None
    """This is what it takes of a device that several may share. None stands for the whole device."""
    is_admin: bool = False


class Origin(Enum):
    """Says how a pod has asked for devices."""

    CLAIM = auto()
    EXTENDED_RESOURCE = auto()
    """The scheduler must make the claim. Each result's request is the name of the resource."""
    VGPU = auto()


class Allocation(NamedTuple):
    """The devices of one claim."""

    claim: str
    """This is the claim's key. One that is no object, or not yet, goes by its pod's key, a slash and a suffix."""
    origin: Origin
    results: tuple[Result, ...]


Allocations = tuple[Allocation, ...]
"""A pod has one allocation for each of its claims, even for one that was allocated before it came."""
