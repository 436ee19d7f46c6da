"""`fragmentation`: puts each pod on the node, and the card, where it strands the least GPU."""

from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lahar.plugin import (
    CPU,
    MEMORY,
    Amounts,
    CardRequest,
    ChoosesCards,
    Depends,
    Key,
    Mask,
    Nodes,
    Overview,
    Plugin,
    Resources,
    Scores,
    Shape,
)
from lahar.plugins.common.weights import Weight
from lahar.plugins.packing.stranding import Host, Stranding
from lahar.plugins.packing.workload import CARDS, Bounds, Workload

_ANSWERS_KEPT = 1_000_000
"""A cycle keeps the costs of recent requests on no more nodes than this, all counted together."""


class Fragmentation(Plugin, ChoosesCards):
    """Scores a node by how little GPU the pod would leave unusable there for the pods that run and that wait."""

    name = "fragmentation"
    skips_checks = True
    depends = Depends.CLUSTER
    weight: Annotated[Weight, Key("fragmentation.weight")] = 1
    """A node loses 1,000 times this for each GPU that would be stranded."""
    resources: Annotated[list[str], Key("fragmentation.resources")] = ["nvidia.com/gpu", "amd.com/gpu"]
    """The resources that are whole GPUs. Shares of cards and the devices of claims always count."""

    _workload: Workload | None = None

    def begin(self, cluster: Overview) -> None:
        bounds = _bounds(cluster)
        if self._workload is None or self._workload.bounds != bounds:
            self._workload = Workload(self.resources, bounds)
        self._workload.follow(cluster.queues)
        self._judge = _Judge(cluster, self._workload)

    def score(self, shape: Shape, nodes: Nodes) -> Scores | None:
        if not (self.weight and self._judge.measures):
            return None
        answers = self._judge.answers(shape.charge, self._judge.devices.cards_asked(shape), nodes)
        return nodes.pick(answers.costs) * -self.weight

    def choose_cards(self, charge: Resources, requests: Sequence[CardRequest], node: Nodes) -> list[int]:
        if not (self.weight and CARDS in self._judge.measures):
            return []
        cards: list[int] = node.pick(self._judge.answers(charge, requests, node).cards)[0].nonzero()[0].tolist()
        return cards


def _bounds(cluster: Overview) -> Bounds:
    cards = cluster.devices.cards.memory
    sizes = np.sort(cards[cards > 0])
    cpu, memory = (int(cluster.nodes.allocatable(name).max(initial=0)) for name in (CPU, MEMORY))
    return Bounds(cpu, memory, *(sizes[[-1, len(sizes) // 2]].tolist() if len(sizes) else (0, 0)))


class _Answers(NamedTuple):
    """What one request would cost on each node, and which cards it would take, as of some version of each node."""

    versions: Amounts
    costs: Scores
    cards: Mask


class _Judge:
    """Works out costs for one cycle. It judges a node again only when that has changed."""

    def __init__(self, cluster: Overview, workload: Workload) -> None:
        self.devices = cluster.devices
        self._nodes, self._workload = cluster.nodes, workload
        self._answers: dict[Hashable, _Answers] = {}

    @cached_property
    def measures(self) -> dict[str, Stranding]:
        """Returns the measure for each kind of device that some pod wants and some node has."""
        measures = {}
        for kind, typical in self._workload.typical().items():
            gpus = (
                (self.devices.cards.memory > 0).sum(axis=1) if kind == CARDS else self.devices.total(kind, self._nodes)
            )
            if gpus.any():
                measures[kind] = Stranding(typical, self._nodes, gpus)
        return measures

    def answers(self, charge: Resources, requests: Sequence[CardRequest], nodes: Nodes) -> _Answers:
        """Returns arrays over all the nodes of the cluster, which are up to date for these."""
        key = (charge[CPU], charge[MEMORY], *[charge[kind] for kind in self.measures], *requests)
        if (answers := self._answers.get(key)) is None:
            size = len(self._nodes)
            if len(self._answers) * size > _ANSWERS_KEPT:
                self._answers.clear()
            cards = np.zeros((size, self.devices.cards.memory.shape[1] if requests else 0), np.bool_)
            answers = self._answers[key] = _Answers(np.full(size, -1), np.zeros(size), cards)
        versions, index = self.devices.versions(nodes), nodes.pick(self._every_index)
        if len(stale := index[versions[index] != answers.versions[index]]):
            self._judge(answers, stale, charge, requests, nodes)
            answers.versions[stale] = versions[stale]
        return answers

    @cached_property
    def _every_index(self) -> NDArray[np.intp]:
        return np.arange(len(self._nodes))

    def _judge(
        self,
        answers: _Answers,
        index: NDArray[np.intp],
        charge: Resources,
        requests: Sequence[CardRequest],
        nodes: Nodes,
    ) -> None:
        devices, cpu, memory = self.devices, charge[CPU], charge[MEMORY]
        host = Host(devices.free(CPU, nodes)[index], devices.free(MEMORY, nodes)[index])
        total = np.zeros(len(index))
        for kind, measure in self.measures.items():
            if kind == CARDS:
                costs, cards = measure.of_cards(
                    index, host, devices.cards, devices.left_of_cards(nodes), cpu, memory, requests
                )
                if requests:
                    answers.cards[index] = cards
            else:
                costs = measure.of_whole_devices(
                    index, host, devices.free(kind, nodes)[index], cpu, memory, charge[kind]
                )
            total += costs
        answers.costs[index] = total
