"""Defines what a successful search returns: pods on nodes, victims, and the open transaction that shows both."""

from collections.abc import Collection, Iterable
from operator import attrgetter
from typing import NamedTuple, Self

from lahar.cluster import Horizon, Job, Pod, Reason, Shape
from lahar.cluster.node import Node
from lahar.cluster.transaction import Transaction


class Assignment(NamedTuple):
    """One pod, and the node that it is to get."""

    pod: Pod
    shape: Shape
    node: Node


class Proposal:
    """Placements and victims that stand in the cluster, and have not been decided yet.

    Whoever gets one either gives it to the cycle, to `commit` or to `evict`, or rolls it back. As a context manager it
    rolls back whatever the cycle has not kept.
    """

    __slots__ = ("horizon", "transaction", "victims")

    def __init__(self, transaction: Transaction, horizon: Horizon = Horizon.LATER) -> None:
        self.transaction = transaction
        self.horizon = horizon
        """NOW if its pods can be bound. LATER if their room is still in use, so that they can only be nominated."""
        self.victims: dict[Pod, Reason] = {}
        """The pods that are to be evicted, each with the ground for that."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.rollback()

    @property
    def pods(self) -> list[Pod]:
        """Returns the pods that it gives nodes to, in the order in which they were placed."""
        moved = self.transaction.pods
        return [pod for pod in moved if pod not in self.victims] if self.victims else moved

    def take(self, pods: Iterable[Pod], ground: Reason) -> None:
        """Makes these pods victims. The cluster shows them as leaving."""
        for pod in pods:
            self.victims[pod] = ground
            self.transaction.evict(pod)

    def reprieve(self, pods: Collection[Pod]) -> None:
        """Lets these victims stay after all."""
        self.transaction.revert(pods)
        for pod in pods:
            del self.victims[pod]

    def victims_by_job(self) -> dict[Job, list[Pod]]:
        """Returns the victims in order of name, so that the order in which they were taken decides nothing."""
        jobs: dict[Job, list[Pod]] = {}
        for pod in sorted(self.victims, key=attrgetter("key")):
            assert pod.job
            jobs.setdefault(pod.job, []).append(pod)
        return jobs

    def rollback(self) -> None:
        self.transaction.rollback()


def would_fit(outcome: Proposal | Reason) -> bool:
    """Returns whether a search succeeded, and takes back what it placed. It is for a caller that only wants to know."""
    if isinstance(outcome, Reason):
        return False
    outcome.rollback()
    return True
