"""The one way to try something out: change the real state, and remember how to change it back.

Nothing is copied, so a try costs what it touches. Every total follows each move at once, which lets plugins judge the
cluster as it would be.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Self

from lahar.cluster.devices.allocations import Allocations
from lahar.cluster.node import Node
from lahar.cluster.pod import Pod, State
from lahar.cluster.queue import Queue
from lahar.objects.resources import Resources

if TYPE_CHECKING:
    from lahar.cluster.cluster import Cluster

Position = tuple[State, Node | None, Allocations]
"""A position is a pod's state, its node, and the devices that it has there."""

_PENDING: Position = (State.PENDING, None, ())


class Transaction:
    """A set of changes that are kept or undone together.

    Several can be open at a time. Two that touch the same pod must be rolled back in the reverse order of their
    opening. To be open at the same time is not to nest: only `nested` and `enclose_cycles` let one undo what another
    has committed.
    """

    __slots__ = ("_before", "_cluster", "_outer", "_undo")

    def __init__(self, cluster: "Cluster", outer: "Transaction | None") -> None:
        self._cluster = cluster
        self._outer = outer
        self._before: dict[Pod, Position] = {}
        """This records where each pod was before its first move."""
        self._undo: list[Callable[[], object]] = []
        """These functions undo the changes that are not moves."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.rollback()

    @property
    def pods(self) -> list[Pod]:
        """Returns the pods that it has moved, in the order of their first moves."""
        return list(self._before)

    def state_before(self, pod: Pod) -> State:
        return self._before[pod][0]

    # These methods make changes.

    def move(self, pod: Pod, state: State, node: Node | None, allocations: Allocations = ()) -> None:
        self._before.setdefault(pod, (pod.state, pod.node, pod.allocations))
        self._cluster.move(pod, state, node, allocations)

    def place(self, pods: Sequence[Pod], state: State, choose: Callable[[], Node | None]) -> int:
        """Puts equal pending pods of one job on the nodes that `choose` gives, and returns how many got one."""
        placed = self._cluster.place(pods, state, choose)
        for pod in pods[:placed]:
            self._before.setdefault(pod, _PENDING)
        return placed

    def place_on(self, pods: Sequence[Pod], state: State, nodes: Sequence[Node]) -> None:
        """Puts equal pending pods of one job on these nodes, in one step."""
        self._cluster.place_on(pods, state, nodes)
        for pod in pods:
            self._before.setdefault(pod, _PENDING)

    def evict(self, pod: Pod) -> None:
        """Shows the pod as leaving. On a node that is not Ready it cannot be counted on to go, and so frees nothing."""
        self.move(pod, State.RELEASING if pod.node and pod.node.is_ready else State.STUCK, pod.node)

    def suppose_used(self, resource: str, node: int, amount: int) -> None:
        """Counts so much more of a resource as used on the node at this index, although no pod has moved."""
        self._cluster.nodes.suppose(resource, node, amount)
        self._undo.append(partial(self._cluster.nodes.suppose, resource, node, -amount))

    def suppose_charged(self, queue: Queue, request: Resources, pods: int) -> None:
        """Charges the queue for so many more pods with this request, although no pod has moved."""
        queue.charge(request, pods)
        self._undo.append(partial(queue.charge, request, -pods))

    def on_rollback(self, undo: Callable[[], object]) -> None:
        """Adds the way to undo a change that the caller has made to something else, such as an index."""
        self._undo.append(undo)

    # These methods keep or undo changes.

    def commit(self) -> None:
        """Keeps the changes. If it nests in another transaction, that one can still undo them."""
        if self._outer:
            self._outer.absorb(self)
        self._before, self._undo = {}, []

    def rollback(self) -> None:
        """Undoes whatever has not been committed."""
        before, self._before = self._before, {}
        for pod, position in before.items():
            self._cluster.move(pod, *position)
        while self._undo:
            self._undo.pop()()

    @contextmanager
    def undone_if_abandoned(self) -> Iterator[None]:
        """Rolls back if the block raises. A driver can abandon a cycle wherever a search pauses."""
        try:
            yield
        except BaseException:
            self.rollback()
            raise

    def revert(self, pods: Iterable[Pod]) -> None:
        """Undoes the moves of these pods alone, in any order. The search for victims puts pods back in this way."""
        for pod in pods:
            self._cluster.move(pod, *self._before.pop(pod))

    def suspend(self) -> dict[Pod, Position]:
        """Undoes its moves for now, so that something else can be tried. Returns what `resume` needs to redo them."""
        positions = {pod: (pod.state, pod.node, pod.allocations) for pod in self._before}
        self.revert(positions)
        return positions

    def resume(self, positions: dict[Pod, Position]) -> None:
        for pod, position in positions.items():
            self.move(pod, *position)

    # These methods relate it to other transactions.

    def nested(self) -> "Transaction":
        """Opens a transaction whose changes, once committed, become this one's."""
        return Transaction(self._cluster, self)

    def absorb(self, other: "Transaction") -> None:
        """Takes over all of another's changes. They are now kept or undone with this one."""
        self.absorb_moves(other, other.pods)
        self._undo += other._undo
        other._undo = []

    def absorb_moves(self, other: "Transaction", pods: Iterable[Pod]) -> None:
        """Takes over only the moves of these pods."""
        for pod in pods:
            self._before.setdefault(pod, other._before.pop(pod))

    def enclose_cycles(self) -> None:
        """Makes all later transactions nest in this one, so that its rollback takes back whole cycles.

        It is for a caller that carries out no decision. Beside their moves, cycles leave nominations, queued victims
        and phases. Those are not logged, but are put back from copies that are made now. A shallow copy is enough,
        because a cycle replaces the record of a queued victim and never changes it.
        """
        cluster = self._cluster
        nominations, queued = dict(cluster.nominations), dict(cluster.evictions.queued)
        histories = dict(cluster.evictions.circles.histories)
        moves = dict(cluster.evictions.moves)

        def undo() -> None:
            cluster.evictions.moves = moves
            cluster.enclosing, cluster.nominations, cluster.evictions.queued = None, nominations, queued
            cluster.evictions.circles.histories.clear()
            cluster.evictions.circles.histories.update(histories)
            for job in cluster.jobs.values():
                job.forget_decisions()
                cluster.history.note(job)
            # Starts that are undone must be taken back before any time has passed for them.
            cluster.history.current_usage()

        cluster.enclosing = self
        self._undo.append(undo)
