"""Remembers what has been worked out about each node, for as long as the pods on that node are the same."""

from collections.abc import Iterable
from typing import Generic, TypeVar

from lahar.cluster import Job, Node, Pod, State
from lahar.cluster.node_table import NodeTable
from lahar.cluster.pod import PLACED

T = TypeVar("T")

_Sizes = list[tuple[Job, int]]


class KnownByNode(Generic[T]):
    """Holds one value for each of some nodes.

    Plans move many pods and then put them back. So a value is not dropped when its node changes. It is only checked,
    the next time that it is wanted.
    """

    def __init__(self, table: NodeTable) -> None:
        self.values: dict[int, T] = {}
        """The values by node index. They hold only for the nodes that `missing` has just been asked about."""
        self._table, self._position = table, table.position
        self._stamps: dict[int, tuple[dict[Pod, State], _Sizes]] = {}
        self._unchecked: set[int] = set()
        self._resting_on: dict[Job, tuple[int, set[int]]] = {}
        """This has each job's latest size, and the nodes whose values depend on that."""

    def put(self, node: Node, value: T, jobs: Iterable[Job] = ()) -> None:
        """Stores a value that `missing` asked for. It may also depend on these jobs' pods on other nodes."""
        sizes = [(job, job.count(*PLACED)) for job in jobs]
        self.values[node.index], self._stamps[node.index] = value, (_states_on(node), sizes)
        for job, size in sizes:
            self._note_size(job)
            self._resting_on.setdefault(job, (size, set()))[1].add(node.index)

    def missing(self, wanted: Iterable[int]) -> set[int]:
        """Returns those of these nodes that have no value which still holds."""
        self._catch_up()
        nodes = set(wanted)
        for index in self._unchecked & nodes:
            self._unchecked.remove(index)
            states, sizes = self._stamps[index]
            if states != _states_on(self._table.ordered[index]) or any(job.count(*PLACED) != n for job, n in sizes):
                del self.values[index], self._stamps[index]
        return nodes.difference(self.values)

    def _catch_up(self) -> None:
        earlier, self._position = self._position, self._table.position
        # After many changes, it is quicker to check each value than to look at each change.
        changes = self._table.changes_since(earlier) if self._position - earlier <= len(self.values) else None
        if changes is None:
            self._unchecked = set(self.values)
            for job in self._resting_on:
                self._note_size(job)
            return
        changed = {index for index, _ in changes}
        self._unchecked |= self.values.keys() & changed
        if self._resting_on:
            for job in self._resting_on.keys() & {
                pod.job for index in changed for pod in self._table.ordered[index].pods
            }:
                self._note_size(job)

    def _note_size(self, job: Job) -> None:
        if (known := self._resting_on.get(job)) and known[0] != (size := job.count(*PLACED)):
            self._resting_on[job] = (size, known[1])
            self._unchecked |= self.values.keys() & known[1]


def _states_on(node: Node) -> dict[Pod, State]:
    return {pod: pod.state for pod in node.pods}
