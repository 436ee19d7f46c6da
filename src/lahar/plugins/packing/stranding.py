"""Measures how much more GPU some nodes would strand if each took a pod.

A node's idle GPU is stranded in two ways, which are added.

- The next pod may be unable to use it: that pod needs more cards, CPU or memory than the node has, or more of one card
  than is left. The mean of this over the typical shapes is the fragmentation of Weng and others, "Beware of
  Fragmentation" (USENIX ATC 2023).
- The node may run out of CPU or memory first, if pods go on using them as the average pod does. That shows long before
  any one pod is refused.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lahar.plugin import Amounts, CardRequest, CardRoom, Mask, Nodes, Scores
from lahar.plugins.packing.workload import ONE_GPU, Typical

_WEIGHT_OF_RUNNING_OUT = 2
_WEIGHT_OF_IDLE = 0.001
"""Of nodes that would strand the same, the one with the least idle GPU is taken. That keeps the others whole."""
_MOST_CONTESTED = 8 * ONE_GPU
_ALL_CORES = 100


class Host(NamedTuple):
    """Amounts of CPU and memory: what some nodes have free, or what a pod takes."""

    cpu: Amounts
    memory: Amounts


class Stranding:
    """The measure for one kind of device, in one cycle."""

    def __init__(self, typical: Typical, nodes: Nodes, gpus: Amounts) -> None:
        """The nodes are all those of the cluster, and have so many `gpus` of this kind each."""
        self._typical, self._nodes, self._gpus = typical, nodes, gpus
        self._devices, self._cpu, self._memory, *_ = typical.asks[:, :, None]
        self._pods = typical.pods.astype(np.float64)
        self._all_pods = int(typical.pods.sum())

    def of_whole_devices(
        self, index: NDArray[np.intp], host: Host, free: Amounts, cpu: int, memory: int, devices: int
    ) -> Scores:
        """Returns the cost on each of these nodes, which have so many devices `free`."""
        free = np.maximum(np.concatenate((free, free - devices)), 0)
        both = Host(np.concatenate((host.cpu, host.cpu - cpu)), np.concatenate((host.memory, host.memory - memory)))
        idle, size = free * ONE_GPU, len(index)
        stranded = self._stranded(both, idle, idle * (free >= self._devices))
        return self._cost(index, stranded[size:] - stranded[:size], idle[:size], idle[size:])

    def of_cards(
        self,
        index: NDArray[np.intp],
        host: Host,
        whole: CardRoom,
        left: CardRoom,
        cpu: int,
        memory: int,
        requests: Sequence[CardRequest],
    ) -> tuple[Scores, Mask]:
        """Returns the least cost on each of these nodes, and the cards that the pod would take for that."""
        sharers, count = left.sharers.take(index, axis=0), len(index)
        rows = (
            whole.memory.take(index, axis=0),
            left.memory.take(index, axis=0),
            left.cores.take(index, axis=0) * (sharers > 0),
        )
        cards = np.array([each.T for each in rows], order="C")
        node, taken, after = _ways(cards, requests)
        both = Host(
            np.concatenate((host.cpu, host.cpu[node] - cpu)), np.concatenate((host.memory, host.memory[node] - memory))
        )
        size, card_memory, cores = np.concatenate((cards, after), axis=2)
        parts = card_memory * ONE_GPU // np.maximum(size, 1)
        idle, usable = parts.sum(axis=0), self._usable(card_memory, parts, cores)
        stranded = self._stranded(both, idle, usable)
        costs = self._cost(index[node], stranded[count:] - stranded[node], idle[node], idle[count:])
        if len(node) == count:
            return costs, taken.T
        best = np.lexsort((costs, node))[np.searchsorted(node, np.arange(count))]
        return costs[best], taken.T[best]

    def _stranded(self, host: Host, idle: Amounts, usable: Amounts) -> Scores:
        """`usable` has a row for each typical shape: the idle GPU that it could use if CPU and memory were no bar."""
        typical = self._typical
        fits = (host.cpu >= self._cpu) & (host.memory >= self._memory)
        fragments: Scores = idle - self._pods @ (usable * fits) / self._all_pods
        served = idle.astype(np.float64)
        for free, per_gpu in ((host.cpu, typical.cpu_per_gpu), (host.memory, typical.memory_per_gpu)):
            if per_gpu:
                served = np.minimum(served, free / per_gpu)
        return fragments + _WEIGHT_OF_RUNNING_OUT * (idle - np.maximum(served, 0))

    def _cost(self, index: NDArray[np.intp], growth: Scores, before: Amounts, after: Amounts) -> Scores:
        costs = growth + _WEIGHT_OF_IDLE * before
        return costs + self._contested[index] * (before - after) if self._typical.confined else costs

    @cached_property
    def _contested(self) -> Scores:
        """Returns how much of each GPU of a node is wanted by pods that can go only to certain nodes.

        A pod that could go anywhere would strand those pods, and with them the GPUs that it could have used instead.
        """
        wanted = np.zeros(len(self._gpus), np.int64)
        for choice, part in self._typical.confined:
            chosen = self._nodes.chosen_by(choice)
            if gpus := int(self._gpus[chosen].sum()):
                wanted += chosen * int(part * ONE_GPU * self._gpus.sum() / gpus)
        return np.minimum(wanted, _MOST_CONTESTED) / ONE_GPU

    def _usable(self, memory: Amounts, parts: Amounts, cores: Amounts) -> Amounts:
        """Returns, for each typical shape and each node, the idle GPU on the cards that would do for the shape."""
        (devices, card_memory, part, card_cores), of_shape = self._shares
        fits = (memory * (cores > 0)) >= card_memory
        if part is not None:
            fits &= parts >= part
        if card_cores is not None:
            fits &= cores >= card_cores
        usable: Amounts = (fits * parts.astype(np.int16)).sum(axis=1, dtype=np.int16)
        if devices is not None:
            usable *= fits.sum(axis=1, dtype=np.int8) >= devices[:, 0]
        return usable.take(of_shape, axis=0)

    @cached_property
    def _shares(self) -> tuple["_Shares", NDArray[np.intp]]:
        """Returns the distinct things that the typical shapes want of cards, and which of those each shape wants."""
        distinct, of_shape = np.unique(self._typical.asks[[0, 3, 4, 5]], axis=1, return_inverse=True)
        devices, memory, percentage, cores = distinct[:, :, None, None]
        return _Shares(
            devices if (devices > 1).any() else None,
            np.maximum(memory, 1),
            percentage * (ONE_GPU // 100) if percentage.any() else None,
            cores if cores.any() else None,
        ), of_shape.ravel()


class _Shares(NamedTuple):
    """What some shapes want of cards. None stands for a demand that every card meets."""

    devices: Amounts | None
    memory: Amounts
    part: Amounts | None
    cores: Amounts | None


def _ways(cards: Amounts, requests: Sequence[CardRequest]) -> tuple[NDArray[np.intp], Mask, Amounts]:
    """Lists the ways to give a pod its cards, at least one for each node.

    `cards` has their sizes, and the memory and the cores that are left, each with a row for each card and a column for
    each node. For each way, this returns its node, the cards that it takes, and such a column of what would be left.

    A pod that wants one card may have any that fits. A pod that wants more takes the fullest that do.
    """
    node, taken, cards = np.arange(cards.shape[2]), np.zeros(cards.shape[1:], np.bool_), cards.copy()
    for request in requests:
        fits = (cards[1] >= request.memory_of(cards[0])) & (cards[2] >= max(request.cores, 1))
        if len(requests) == request.cards == 1:
            # A card that is just like the one before it need not be judged.
            fits[1:] &= (cards[:, 1:] != cards[:, :-1]).any(axis=0)
            fits[0] |= ~fits.any(axis=0)
            node, card = fits.T.nonzero()
            cards = cards.take(node, axis=2)
            chosen = taken = np.arange(len(fits))[:, None] == card
        else:
            chosen = fits & (np.lexsort((cards[1], ~fits), axis=0).argsort(axis=0) < request.cards)
            taken |= chosen
        cards[1] = np.maximum(cards[1] - chosen * request.memory_of(cards[0]), 0)
        if request.cores:
            cards[2] -= chosen * request.cores
    return node, taken, cards
