"""Defines what a user's action may do. Users import this from `lahar.plugin`."""

from typing import Protocol, SupportsIndex

from lahar.cluster import Job, Pod, Reason
from lahar.cluster.nodes import Mask
from lahar.configurable.arguments import Configurable
from lahar.framework.views import Overview


class Cycle(Protocol):
    """One cycle of the scheduler, as a user's action sees it.

    Each call does all that it is asked or nothing, under the same rules as the built-in actions.
    """

    @property
    def cluster(self) -> Overview: ...

    def waiting(self) -> list[Job]:
        """Lists the admitted jobs that have pods to place, by the order of their queues and then their own."""

    def start(self, job: Job, on: Mask | None = None) -> bool:
        """Binds the job's minimum, or else one more pod, if that fits now within its queue's share.

        `on` keeps it to some of `cluster.nodes`.
        """

    def running_on(self, node: SupportsIndex) -> list[Pod]:
        """Lists the running pods of known jobs on one of `cluster.nodes`, given as itself or as its index."""

    def evict(self, pod: Pod, why: Reason, *, with_gang: bool = False) -> bool:
        """Queues the pod's eviction, unless a guard, the brake on `shuffle` or the hourly budget is against it.

        A pod that its gang needs for its minimum is refused, unless the gang may go with it.
        """

    def call_again(self, seconds: float) -> None:
        """Asks for a cycle after this many seconds, and at least one, even if nothing happens."""


class Action(Configurable):
    """A step of the cycle, to be named in the configuration's `actions`."""

    def act(self, cycle: Cycle) -> None:
        """Runs in each cycle in which something has changed. If it raises, what it has done so far stands."""
        raise NotImplementedError
