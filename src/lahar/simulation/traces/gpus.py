"""Decides how the jobs of a trace ask for their GPUs: as `nvidia.com/gpu`, or as shares of vGPU cards.

A trace only says how many. A fraction can be served by cards alone, and a node gives out its GPUs in one way only. So
the choice depends on the nodes, and the nodes that `--nodes` adds get cards if the jobs need them.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache

from msgspec.structs import replace

from lahar import limits
from lahar.cluster import Cluster
from lahar.manifests import InputError
from lahar.manifests.names import some_of, title
from lahar.objects import Node, Object, Queue, ResourceQuota, Unreadable, vgpu
from lahar.objects.devices import DeviceClass, ResourceSlice
from lahar.objects.quantity import resource_of
from lahar.objects.resources import Resources
from lahar.simulation.scenario import GPU
from lahar.simulation.traces.rows import PodSet, Row

_CARD_MEMORY = 80_000
"""An added card has this many MiB. Any whole percentage of it is a whole number, so no share is rounded."""
_CARD_SHARERS = vgpu.ALL_CORES
"""An added card takes this many pods, which is enough even for the smallest shares."""


def card_request(cards: int, percent: int) -> dict[str, int]:
    """Returns the request for this percentage of the memory and the cores of each of so many cards."""
    return {vgpu.NUMBER: cards, vgpu.MEMORY_PERCENTAGE: percent, vgpu.CORES: percent}


class GpuSupply:
    """Says in which ways the nodes among the manifests, and those that are added, give out GPUs."""

    def __init__(self, objects: Sequence[Object | Unreadable], added: Sequence[Node]) -> None:
        self._objects, self.added = objects, list(added)
        nodes = [each for each in objects if isinstance(each, Node)]
        self._has_slices = any(isinstance(each, ResourceSlice) for each in objects)
        # These three are the most that any one node has.
        self._whole = _most_served(objects) if self._has_slices else _most_listed(nodes)
        self._cards = max(map(_count_cards, nodes), default=0)
        self._on_added = _most_listed(added)

    @property
    def largest_node(self) -> int:
        return max(self._whole or self._cards, self._on_added)

    def adapt(self, trace: str, rows: list[Row], warn: Callable[[str], None]) -> list[Row]:
        """Returns the rows with requests that the nodes can serve, and gives cards to the added nodes if need be."""
        shared = next((row for row in rows if _asks_for(vgpu.NUMBER, row)), None)
        if shared and not (self._cards or self._on_added):
            raise InputError(
                f"{trace}: job {shared.name} asks for a fraction of a GPU, and no node has vGPU cards to share:"
                f" use --nodes, or annotate the nodes with {vgpu.CARDS_ANNOTATION}"
            )
        if self._on_added and (shared or (self._cards and not self._whole)):
            self.added = list(map(_with_cards, self.added))
        if not (self._whole or _most_listed(self.added)) and any(_asks_for(GPU, row) for row in rows):
            if self._cards or self._on_added:
                rows = [row._replace(pods=tuple(map(_on_cards, row.pods))) for row in rows]
            elif self._has_slices:
                warn(f"{trace}: its GPUs are {GPU}: give their DeviceClass that extendedResourceName")
        if uses_cards(rows) and (titles := [title(each) for each in self._objects if _counts_whole_gpus_only(each)]):
            warn(f"{some_of(titles)}: {GPU} does not count jobs on vGPU cards; state {vgpu.CORES}, at 100 for a GPU")
        return rows


def uses_cards(rows: Iterable[Row]) -> bool:
    return any(_asks_for(vgpu.NUMBER, row) for row in rows)


def _asks_for(resource: str, row: Row) -> bool:
    return any(resource in pods.request for pods in row.pods)


def _most_listed(nodes: Iterable[Node]) -> int:
    return max((node.status.allocatable[GPU] for node in nodes), default=0)


def _most_served(objects: Sequence[Object | Unreadable]) -> int:
    """Returns the most GPUs of any node, including those that a class serves as an extended resource."""
    cluster = Cluster()
    for each in objects:
        if isinstance(each, Node | DeviceClass | ResourceSlice):
            cluster.apply(each)
    cluster.advance(0, 0)
    return max((node.facts.allocatable[GPU] for node in cluster.nodes.ordered if node.facts), default=0)


def _count_cards(node: Node) -> int:
    return len(vgpu.read_cards(node.metadata.annotations.get(vgpu.CARDS_ANNOTATION, "")))


def _with_cards(node: Node) -> Node:
    """Returns the node as the vGPU device plugin would register its GPUs."""
    name, room = node.metadata.name, dict(node.status.allocatable)
    if (cards := room.pop(GPU)) > limits.ADDED_CARDS:
        raise InputError(f"--node-size: a node that shares its GPUs may have at most {limits.ADDED_CARDS} of them")
    listed = "".join(
        f"GPU-{name}-{number},{_CARD_SHARERS},{_CARD_MEMORY},NVIDIA-GPU,true,{vgpu.HAMI_CORE}:"
        for number in range(cards)
    )
    one_card = Resources({vgpu.NUMBER: _CARD_SHARERS, vgpu.MEMORY: _CARD_MEMORY, vgpu.CORES: vgpu.ALL_CORES})
    metadata = replace(node.metadata, annotations={vgpu.CARDS_ANNOTATION: listed})
    return replace(node, metadata=metadata, status=replace(node.status, allocatable=one_card * cards + room))


@lru_cache(maxsize=4096)
def _on_cards(pods: PodSet) -> PodSet:
    """Returns the pods with a whole card in place of each GPU."""
    others = dict(pods.request)
    gpus = others.pop(GPU, 0)
    return pods._replace(request=Resources(others | card_request(gpus, vgpu.ALL_CORES))) if gpus else pods


def _counts_whole_gpus_only(item: Object | Unreadable) -> bool:
    if isinstance(item, Queue):
        keys = {*item.spec.capability, *item.spec.deserved, *item.spec.guarantee.resource}
    elif isinstance(item, ResourceQuota):
        keys = set(map(resource_of, item.spec.hard))
    else:
        return False
    return GPU in keys and keys.isdisjoint(vgpu.RESOURCES)
