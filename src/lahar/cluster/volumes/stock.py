"""The free volumes of a storage class, kept as arrays so that a claim is matched on all the nodes in one step."""

from bisect import bisect_left
from collections.abc import Sequence
from operator import attrgetter

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from lahar.cluster.node import Node
from lahar.cluster.node_table import NodeTable
from lahar.cluster.nodes import Amounts, Classes, Mask, Nodes
from lahar.cluster.volumes.mounts import ZONE_LABELS, Reach, VolumeRequest
from lahar.lru import LRU
from lahar.objects.storage import PersistentVolume

Numbers = NDArray[np.intp]

_QUESTIONS_KEPT = 64

_smallest_first = attrgetter("size", "metadata.name")
_kind_of = attrgetter("spec.volume_mode", "spec.volume_attributes_class_name", "spec.access_modes")


class Stock:
    """The volumes of one storage class that no claim is bound to, and which of them each node can reach."""

    def __init__(self, table: NodeTable, nodes: Nodes) -> None:
        self._table, self._nodes = table, nodes
        self._volumes: dict[str, tuple[PersistentVolume, Reach]] = {}
        self._free: set[str] = set()
        """These volumes have not been chosen for a claim either."""
        self._inventory: _Inventory | None = None
        self._listed_at = -1
        """The inventory was made for this version of the nodes."""
        self._supplies: LRU[tuple[VolumeRequest, ...], Amounts] = LRU(_QUESTIONS_KEPT)

    def names(self) -> set[str]:
        return set(self._free)

    def put(self, volume: PersistentVolume, reach: Reach, *, is_free: bool) -> None:
        """Adds a volume, or notes that it has been chosen or given back. Only a new one costs a new inventory."""
        name = volume.metadata.name
        if self._volumes.get(name) != (volume, reach):
            self._volumes[name], self._inventory = (volume, reach), None
        self._mark(name, is_free)

    def discard(self, name: str) -> None:
        if self._volumes.pop(name, None):
            self._mark(name, False)

    def match(self, requests: Sequence[VolumeRequest], node: Node) -> list[PersistentVolume | None]:
        """Returns a different volume for each request, or None where the node can reach none."""
        if not (self._free and node.facts):
            return [None] * len(requests)
        inventory = self._listed()
        site = inventory.site_of[node.index]
        numbers = inventory.match(requests, inventory.offers_to(site))[:, site]
        return [None if number == inventory.none else inventory.volumes[number] for number in numbers]

    def supply(self, requests: tuple[VolumeRequest, ...]) -> Amounts:
        """Returns a row for each request, with the most volumes that each node could have for it.

        The count is 0 where `match` finds none.
        """
        inventory = self._listed()

        def count() -> Amounts:
            counts = np.array([inventory.count(request) for request in requests])
            return np.where(inventory.match(requests) == inventory.none, 0, counts).take(inventory.site_of, axis=1)

        return self._supplies.remember(requests, count)

    def reaches_used(self, request: VolumeRequest) -> Numbers:
        """Returns, for each node, a number for the reach of the volume that it would give the request, or else 0."""
        inventory = self._listed()
        # The number `none` picks the 0 that is appended.
        reaches: Numbers = np.append(inventory.reaches.codes, 0)[inventory.match([request])[0]]
        return reaches[inventory.site_of]

    def _mark(self, name: str, is_free: bool) -> None:
        (self._free.add if is_free else self._free.discard)(name)
        self._supplies.clear()
        if self._inventory:
            self._inventory.is_free[self._inventory.numbers[name]] = is_free

    def _listed(self) -> "_Inventory":
        if self._inventory is None or self._listed_at != self._table.version:
            self._inventory = _Inventory(list(self._volumes.values()), self._free, self._nodes)
            self._listed_at = self._table.version
            self._supplies.clear()
        return self._inventory


class _Inventory:
    """Numbers some volumes from the smallest up, and lists which nodes can reach each.

    Nodes that reach the same volumes are one site. An offer pairs a site with one reach that includes it, and so stands
    for all the volumes of that reach. The offers are in order of site.
    """

    def __init__(self, volumes: list[tuple[PersistentVolume, Reach]], free: set[str], nodes: Nodes) -> None:
        volumes.sort(key=lambda each: _smallest_first(each[0]))
        self.volumes = [volume for volume, _ in volumes]
        self.numbers = {volume.metadata.name: number for number, volume in enumerate(self.volumes)}
        self.none = len(volumes)
        """This number stands for no volume. It comes after all the others."""
        self.is_free = np.array([name in free for name in self.numbers], np.bool_)
        self.reaches = Classes.of(reach for _, reach in volumes)
        self._sizes = [volume.size for volume in self.volumes]
        self._kinds = Classes.of(map(_kind_of, self.volumes))
        self._by_label: LRU[str, Classes] = LRU(_QUESTIONS_KEPT)
        self._suitable: LRU[VolumeRequest, Mask] = LRU(_QUESTIONS_KEPT)

        self._by_reach = self.reaches.codes.argsort(kind="stable")
        self.site_of, offers = _sites(self.reaches, nodes)
        self._sites = len(offers)
        self._offered = np.array([reach for reaches in offers for reach in reaches], np.intp)
        self._offered_to = np.repeat(np.arange(len(offers)), [len(reaches) for reaches in offers])

    def offers_to(self, site: int) -> slice:
        return slice(*self._offered_to.searchsorted((site, site + 1)))

    def match(self, requests: Sequence[VolumeRequest], offers: slice = slice(None)) -> Numbers:
        """Returns a row for each request, with the number of the volume that each site would give it.

        It matches as Kubernetes does: the smallest request chooses first, and takes the smallest volume that will do.
        """
        reaches, sites = self._offered[offers], self._offered_to[offers]
        chosen = np.full((len(requests), self._sites), self.none)
        for row, request in sorted(enumerate(requests), key=lambda each: each[1].size):
            listed, starts = self._listed_by_reach(self._large_enough(request) & self._suited_to(request))
            places, ends, taken = starts.take(reaches), starts.take(reaches + 1), chosen.take(sites, axis=1)
            # Each offer moves on through its reach's volumes, past those that its site has given to earlier requests.
            while (is_taken := (places < ends) & (listed.take(places) == taken).any(axis=0)).any():
                places += is_taken
            np.minimum.at(chosen[row], sites, np.where(places < ends, listed.take(places), self.none))
        return chosen

    def count(self, request: VolumeRequest) -> Amounts:
        """Returns how many free volumes of at least the requested size each site can reach."""
        by_reach = np.bincount(self.reaches.codes, self._large_enough(request), len(self.reaches.values))
        return np.bincount(self._offered_to, by_reach.take(self._offered), self._sites).astype(np.int64)

    def _listed_by_reach(self, wanted: Mask) -> tuple[Numbers, Numbers]:
        """Returns these volumes in order of reach and then of size, followed by `none`, and where each reach starts."""
        numbers = self._by_reach[wanted.take(self._by_reach)]
        counts = np.bincount(self.reaches.codes.take(numbers) + 1, minlength=len(self.reaches.values) + 1)
        return np.concatenate((numbers, [self.none])), counts.cumsum()

    def _large_enough(self, request: VolumeRequest) -> Mask:
        """Returns the free volumes of at least the requested size."""
        mask = self.is_free.copy()
        mask[: bisect_left(self._sizes, request.size)] = False
        return mask

    def _suited_to(self, request: VolumeRequest) -> Mask:
        """Returns the volumes that meet the request in all but size. Volumes of one kind are asked about once."""

        def read() -> Mask:
            any_such = replace(request, size=0, labels=())
            samples = np.unique(self._kinds.codes, return_index=True)[1]
            mask = np.array([False, *[any_such.is_met_by(self.volumes[each]) for each in samples]])[self._kinds.codes]
            for requirement in request.labels:
                values = self._labelled(requirement.key)
                mask &= values.accepted_by(requirement)[values.codes]
            return mask

        return self._suitable.remember(replace(request, size=0), read)

    def _labelled(self, key: str) -> Classes:
        return self._by_label.remember(key, lambda: Classes.of(each.metadata.labels.get(key) for each in self.volumes))


def nodes_within(reach: Reach, nodes: Nodes) -> Mask:
    """Returns the nodes that can use a volume with this reach."""
    mask = np.ones(len(nodes), np.bool_)
    for key, names in reach.zones:
        mask &= np.where(nodes.has_label(key), nodes.label_in(key, names), nodes.label_in(ZONE_LABELS[key], names))
    if reach.zones:
        mask |= ~np.logical_or.reduce([nodes.has_label(key) for key in ZONE_LABELS])
    if reach.affinity is not None:
        mask &= nodes.matching_any(reach.affinity.node_selector_terms)
    return mask


def _sites(reaches: Classes, nodes: Nodes) -> tuple[Numbers, list[tuple[int, ...]]]:
    """Returns each node's site, and the numbers of the reaches that include each site. None includes site 0."""
    reached: dict[int, list[int]] = {}
    for reach, number in reaches.values.items():
        if reach is not None:
            for index in nodes_within(reach, nodes).nonzero()[0].tolist():
                reached.setdefault(index, []).append(number)
    sites: dict[tuple[int, ...], int] = {(): 0}
    site_of = np.zeros(len(nodes), np.intp)
    site_of[list(reached)] = [sites.setdefault(tuple(numbers), len(sites)) for numbers in reached.values()]
    return site_of, list(sites)
