"""The free volumes of one storage class, and which of them each node can reach.

Volumes of one reach share a shelf, and nodes that reach the same shelves are one site. A question is answered once for
each site, and again only for the sites whose shelves have changed.
"""

from bisect import bisect_left, insort
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from heapq import merge
from operator import attrgetter

import numpy as np
from numpy.typing import NDArray

from lahar.cluster.node import Node
from lahar.cluster.node_table import NodeTable
from lahar.cluster.volumes.mounts import Reach, Wish
from lahar.lru import LRU
from lahar.objects.storage import PersistentVolume

_QUESTIONS_KEPT = 64

_smallest_first = attrgetter("size", "metadata.name")


@dataclass(slots=True, eq=False)
class _Shelf:
    reach: Reach
    volumes: list[PersistentVolume] = field(default_factory=list)
    sites: list[int] = field(default_factory=list)


class Stock:
    def __init__(self, nodes: NodeTable) -> None:
        self._nodes = nodes
        self._shelves: dict[Reach, _Shelf] = {}
        self._shelved: dict[str, tuple[_Shelf, PersistentVolume]] = {}
        self._mapped_at = -1
        """The version of the nodes for which the sites were worked out."""
        self._sites: list[tuple[_Shelf, ...]] = []
        self._site_of: NDArray[np.intp] = np.zeros(0, np.intp)
        self._answers: LRU[tuple[Wish, ...], tuple[NDArray[np.int64], set[int]]] = LRU(_QUESTIONS_KEPT)
        """For each site and wish, with the sites that are out of date."""

    def names(self) -> set[str]:
        return set(self._shelved)

    def add(self, volume: PersistentVolume, reach: Reach) -> None:
        if reach not in self._shelves:
            if len(self._shelves) > 2 * len(self._shelved):
                self._drop_empty_shelves()
            self._shelves[reach], self._mapped_at = _Shelf(reach), -1
        shelf = self._shelves[reach]
        insort(shelf.volumes, volume, key=_smallest_first)
        self._shelved[volume.metadata.name] = (shelf, volume)
        self._outdate(shelf)

    def discard(self, name: str) -> None:
        if name in self._shelved:
            shelf, volume = self._shelved.pop(name)
            del shelf.volumes[bisect_left(shelf.volumes, _smallest_first(volume), key=_smallest_first)]
            self._outdate(shelf)

    def match(self, wishes: Sequence[Wish], node: Node) -> list[PersistentVolume | None]:
        """A different volume for each wish, where the node has one."""
        self._map_sites()
        return _match(wishes, self._sites[self._site_of[node.index]] if node.facts else ())

    def supply(self, wishes: tuple[Wish, ...]) -> NDArray[np.int64]:
        """A row for each wish: the most volumes that each node could have for it, and 0 where `match` finds none."""
        self._map_sites()
        if wishes in self._answers:
            counts, stale = self._answers[wishes]
        else:
            counts, stale = np.zeros((len(wishes), len(self._sites)), np.int64), set(range(len(self._sites)))
        for site in stale:
            shelves = self._sites[site]
            for row, (wish, volume) in enumerate(zip(wishes, _match(wishes, shelves), strict=True)):
                counts[row, site] = sum(len(each.volumes) - _first_fit(wish, each) for each in shelves) if volume else 0
        self._answers.put(wishes, (counts, set()))
        return counts[:, self._site_of]

    def shelves_used(self, wish: Wish) -> NDArray[np.intp]:
        """For each node, a number for the reach of the volume that it would give the wish, or 0 if it has none."""
        self._map_sites()
        numbers: dict[_Shelf | None, int] = {None: 0}
        volumes = (_match([wish], shelves)[0] for shelves in self._sites)
        shelves = (self._shelved[volume.metadata.name][0] if volume else None for volume in volumes)
        return np.array([numbers.setdefault(shelf, len(numbers)) for shelf in shelves], np.intp)[self._site_of]

    def _outdate(self, shelf: _Shelf) -> None:
        for _, stale in self._answers.values():
            stale.update(shelf.sites)

    def _drop_empty_shelves(self) -> None:
        """Only when the sites are worked out anyway: a trial that emptied one is about to fill it again."""
        self._shelves = {reach: shelf for reach, shelf in self._shelves.items() if shelf.volumes}

    def _map_sites(self) -> None:
        if self._mapped_at == self._nodes.version:
            return
        self._mapped_at = self._nodes.version
        self._drop_empty_shelves()
        self._answers.clear()
        by_label: dict[tuple[str, str] | None, list[_Shelf]] = {}
        for shelf in self._shelves.values():
            shelf.sites = []
            for label in _labels_to_file_under(shelf.reach):
                by_label.setdefault(label, []).append(shelf)
        sites: dict[tuple[_Shelf, ...], int] = {}
        codes = []
        for facts in (node.facts for node in self._nodes.ordered if node.facts):
            likely = {shelf: None for label in (None, *facts.labels.items()) for shelf in by_label.get(label, ())}
            reached = tuple([shelf for shelf in likely if shelf.reach.includes(facts.name, facts.labels)])
            codes.append(sites.setdefault(reached, len(sites)))
        for shelves, site in sites.items():
            for shelf in shelves:
                shelf.sites.append(site)
        self._sites, self._site_of = list(sites), np.array(codes, np.intp)


def _match(wishes: Sequence[Wish], shelves: Sequence[_Shelf]) -> list[PersistentVolume | None]:
    """As in Kubernetes, the smallest claim chooses first, and takes the smallest volume that will do."""
    chosen: list[PersistentVolume | None] = [None] * len(wishes)
    for position, wish in sorted(enumerate(wishes), key=lambda each: each[1].size):
        offers = merge(*(_offers(wish, shelf) for shelf in shelves), key=_smallest_first)
        chosen[position] = next((volume for volume in offers if volume not in chosen), None)
    return chosen


def _offers(wish: Wish, shelf: _Shelf) -> Iterator[PersistentVolume]:
    return filter(wish.is_met_by, shelf.volumes[_first_fit(wish, shelf) :])


def _first_fit(wish: Wish, shelf: _Shelf) -> int:
    return bisect_left(shelf.volumes, (wish.size, ""), key=_smallest_first)


def _labels_to_file_under(reach: Reach) -> Iterator[tuple[str, str] | None]:
    """Every node in the reach has one of these. None stands for any node."""
    if reach.affinity is None:
        yield None
        return
    for term in reach.affinity.node_selector_terms:
        listing = next((each for each in term.match_expressions if each.operator == "In"), None)
        yield from [(listing.key, value) for value in listing.values] if listing else [None]
