"""Tentative changes to the cluster: visible at once, then kept or undone."""

from collections.abc import Callable, Sequence
from itertools import repeat
from operator import itemgetter

from lahar.cluster import Cluster, Node, Pod, State


class Trial:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._log: list[tuple[Pod, State, Node | None]] = []

    @property
    def pods(self) -> list[Pod]:
        return list(dict.fromkeys(map(itemgetter(0), self._log)))

    def place(self, pods: Sequence[Pod], state: State, choose: Callable[[], Node | None]) -> int:
        placed = self._cluster.place(pods, state, choose)
        self._log += zip(pods[:placed], repeat(State.PENDING), repeat(None))
        return placed

    def place_on(self, pods: Sequence[Pod], state: State, nodes: Sequence[Node]) -> None:
        self._cluster.place_on(pods, state, nodes)
        self._log += zip(pods, repeat(State.PENDING), repeat(None))

    def move(self, pod: Pod, state: State, node: Node | None) -> None:
        self._log.append((pod, pod.state, pod.node))
        self._cluster.move(pod, state, node)

    def adopt(self, pod: Pod, state: State) -> None:
        """Takes over a pod that was sketched on a node."""
        self._log.append((pod, State.PENDING, None))
        self._cluster.move(pod, state, pod.node)

    def absorb(self, inner: "Trial") -> None:
        """Keeps an inner trial for as long as this one is kept."""
        self._log += inner._log
        inner._log = []

    def undo(self) -> None:
        while self._log:
            self._cluster.move(*self._log.pop())
