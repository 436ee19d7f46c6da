"""Sums up the pods that the cluster runs and queues as a few typical shapes for each kind of device.

Shapes of nearly one size count as one. So a backlog of odd sizes costs a score no more than a tidy one does.
"""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from heapq import nlargest
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from lahar.plugin import CLASS_PREFIX, CPU, MEMORY, Amounts, CardRequest, NodeChoice, PodSize, Queue

ONE_GPU = 1000
CARDS = "cards"
"""This is the kind of device that vGPU pods share. The others are given whole, and go by their resources' names."""

_TYPICAL = 32
_MOST_DEVICES = 64
_ALL = 100

K = TypeVar("K", bound=Hashable)


class Bounds(NamedTuple):
    """What the summary reads of the nodes. It leaves out a pod that is too large for all of them."""

    cpu: int
    memory: int
    largest_card: int
    usual_card: int


class Ask(NamedTuple):
    """What a pod wants of one kind of device. The last three are what it takes of each card."""

    devices: int
    cpu: int
    memory: int
    card_memory: int = 0
    percentage: int = 0
    cores: int = 0


class Typical(NamedTuple):
    """The shapes that ask for the most of one kind of device."""

    asks: Amounts
    """This has a row for each field of `Ask`, and a column for each shape."""
    pods: Amounts
    cpu_per_gpu: float
    """All the pods together want so much CPU for each thousandth of a GPU."""
    memory_per_gpu: float
    confined: Sequence[tuple[NodeChoice, float]]
    """Each of these sets of nodes is the only choice for such a part of all the GPU that is asked for."""


class _Sums(dict[K, list[int]], Generic[K]):
    """Running sums by key. A key is dropped when its first sum is zero."""

    def add(self, key: K, amounts: Sequence[int], times: int) -> None:
        before = self.pop(key, None) or [0] * len(amounts)
        if (after := [old + amount * times for old, amount in zip(before, amounts, strict=True)])[0]:
            self[key] = after


class _Demand:
    """All that is asked of one kind of device."""

    def __init__(self) -> None:
        self.by_size = _Sums[tuple[int, ...]]()
        self.by_nodes = _Sums[NodeChoice]()
        self.gpu = self.cpu = self.memory = 0

    def count(self, ask: Ask, gpu: int, nodes: NodeChoice | None, pods: int) -> None:
        # CPU and memory are told apart by a factor of two, and a share of a card by about 3%.
        size = (ask.devices, ask.cpu.bit_length(), ask.memory.bit_length(), *map(_five_bits, ask[3:]))
        self.by_size.add(size, (gpu, 1, *ask), pods)
        if nodes:
            self.by_nodes.add(nodes, (gpu,), pods)
        self.gpu += gpu * pods
        self.cpu += ask.cpu * pods
        self.memory += ask.memory * pods

    def typical(self) -> Typical:
        groups = [sums for sums, _ in nlargest(_TYPICAL, zip(self.by_size.values(), self.by_size, strict=True))]
        asks = np.array([[total // pods for total in totals] for _, pods, *totals in groups], np.int64).T
        # Sets of nodes have no order to break a tie by, so all that tie for the last place are left out.
        [least] = nlargest(_TYPICAL + 1, self.by_nodes.values())[-1] if len(self.by_nodes) > _TYPICAL else [0]
        confined = [(nodes, gpu / self.gpu) for nodes, (gpu,) in self.by_nodes.items() if gpu > least]
        pods = np.array([sums[1] for sums in groups], np.int64)
        return Typical(asks, pods, self.cpu / self.gpu, self.memory / self.gpu, confined)


class Workload:
    """Follows the queues' counts of pods from cycle to cycle, and reads only the sizes whose counts have changed."""

    def __init__(self, resources: Collection[str], bounds: Bounds) -> None:
        self.bounds = bounds
        self._resources = resources
        self._seen: dict[Queue, tuple[int, Mapping[PodSize, int]]] = {}
        self._demands = defaultdict[str, _Demand](_Demand)
        self._typical: dict[str, Typical] = {}

    def follow(self, queues: Iterable[Queue]) -> None:
        earlier, self._seen = self._seen, {}
        for queue in queues:
            changes, sizes = earlier.pop(queue, (-1, {}))
            if changes != queue.changes:
                self._count_changes(sizes, sizes := dict(queue.sizes))
            self._seen[queue] = (queue.changes, sizes)
        for _, sizes in earlier.values():
            self._count_changes(sizes, {})

    def typical(self) -> dict[str, Typical]:
        """Returns the typical shapes for each kind of device that some pod asks for, in order of name."""
        for kind in self._demands.keys() - self._typical.keys():
            self._typical[kind] = self._demands[kind].typical()
        return dict(sorted(self._typical.items()))

    def _count_changes(self, before: Mapping[PodSize, int], after: Mapping[PodSize, int]) -> None:
        for size in {size for size, _ in before.items() ^ after.items()}:
            for kind, ask, gpu in self._asks(size):
                self._typical.pop(kind, None)
                demand = self._demands[kind]
                demand.count(ask, gpu, size[0].node_choice, after.get(size, 0) - before.get(size, 0))
                if not demand.gpu:
                    del self._demands[kind]

    def _asks(self, size: PodSize) -> Iterator[tuple[str, Ask, int]]:
        """Yields each kind of device that such a pod wants, with what it asks for, and how much GPU that is."""
        (shape, cards, claimed), bounds = size, self.bounds
        cpu, memory = shape.request[CPU], shape.request[MEMORY]
        if cpu > bounds.cpu or memory > bounds.memory:
            return
        whole = {name: shape.request[name] for name in self._resources}
        whole |= {name: devices for name, devices in (claimed or {}).items() if name.startswith(CLASS_PREFIX)}
        for name, devices in whole.items():
            if 0 < devices <= _MOST_DEVICES:
                yield name, Ask(devices, cpu, memory), devices * ONE_GPU
        for request in cards:
            if self._fits_a_card(request):
                share = (request.memory, 0) if request.percentage is None else (0, request.percentage)
                part = request.memory_of(bounds.usual_card) * ONE_GPU // bounds.usual_card
                ask = Ask(request.cards, cpu // len(cards), memory // len(cards), *share, request.cores)
                yield CARDS, ask, request.cards * min(max(part, 1), ONE_GPU)

    def _fits_a_card(self, request: CardRequest) -> bool:
        largest = self.bounds.largest_card
        return 0 < request.memory_of(largest) <= largest and request.cards <= _MOST_DEVICES and request.cores <= _ALL


def _five_bits(amount: int) -> int:
    dropped = max(amount.bit_length() - 5, 0)
    return amount >> dropped << dropped
