"""The rules that one search must keep, beside those of the nodes themselves.

A search does not know why it is held to them. `Cycle.constraints` makes them, from the job and from the purpose of the
search, and its table is the one place that says which purpose is held to which rule.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from enum import StrEnum
from typing import NamedTuple, Protocol

from lahar.cluster import Job, Node, Reason, Shape
from lahar.cluster.nodes import Mask
from lahar.objects.resources import Resources
from lahar.scheduler.model.job_limits import JobLimits
from lahar.scheduler.model.need import Need
from lahar.scheduler.model.proposal import Proposal
from lahar.scheduler.model.reasons import OverShare

QueueCheck = Callable[[Resources], Reason | None]
"""Returns why the job's queue may not have this much more, or None if it may."""


class Cause(StrEnum):
    """The kinds of reservation that can keep a job off a node. Each value ends the phrase "12 nodes ..."."""

    KEPT_FOR_SHARE = "kept for a job within its queue's share"
    KEPT_FOR_LOST_MEMBER = "kept for a gang that lost a member"
    RESERVED = "reserved for another job"


class NodeMask(NamedTuple):
    """Keeps one search to some of the nodes."""

    cause: Cause | str
    """This says why the other nodes are left out."""
    allowed: Mask
    shapes: frozenset[Shape] | None = None
    """The shapes that it applies to. None stands for all."""
    is_domain: bool = False
    """This says whether it stands for a domain of the network."""
    recheck: Callable[[Shape], Mask] | None = None
    """If each pod that is placed can close more nodes, this returns the nodes that are still allowed."""
    explain: Callable[[Shape, Mask], str] | None = None
    """If the cause has numbers that change with each pod, this words it for the nodes that are left out."""

    def applies_to(self, shape: Shape) -> bool:
        return self.shapes is None or shape in self.shapes


class BackfillCheck(Protocol):
    """Judges whether one job's next step would delay the jobs that have reserved room.

    A mask alone cannot say that. It depends on where all the pods land, and the reserved job may be able to move.
    """

    def known_refusal(self) -> Reason | None:
        """Returns the refusal that an equal job has already had in this cycle."""

    def refusal_by_count(self, masks: Sequence[NodeMask]) -> Reason | None:
        """Returns a refusal if counts prove one, so that no search is needed."""

    def preferred_nodes(self) -> list[NodeMask]:
        """Returns masks for the nodes that the reserved jobs can do without. Call it before any pod is placed."""

    def refusal_of(self, proposal: Proposal) -> Reason | None:
        """Returns a refusal if the pods, where they now stand, would delay a reserved job."""


def _allow(request: Resources) -> None:
    return None


class Constraints(NamedTuple):
    """Says what a search is held to. The defaults hold it to nothing."""

    check_queue: QueueCheck = _allow
    masks: Sequence[NodeMask] = ()
    job_limits: JobLimits | None = None
    """The limits on each user, and on pods that cannot be evicted."""
    backfill: BackfillCheck | None = None
    """The last check on a placement. It is given only if some reservation binds the job."""
    check_growth: Callable[[Resources, Iterable[Shape]], Reason | None] | None = None
    """For a preemptor, returns why its queue may not grow by this much, with pods of these shapes."""
    reservations: tuple[Hashable, ...] = ()
    """For a preemptor, the reservations whose nodes `masks` leave out. Searches under the same ones share work."""
    limit_mask: NodeMask | None = None
    """Where a pod's charge depends on its node, this keeps it off those on which its queue would pass a limit."""
    first_choice: NodeMask | None = None
    """The search goes beyond these nodes only if it fails on them."""

    def allows(self, nodes: Iterable[Node]) -> bool:
        """Returns whether the masks leave in all of these nodes, which an earlier search has chosen."""
        return not self.masks or all(each.allowed[node.index] for node in nodes if node.facts for each in self.masks)

    def refusal_of(self, job: Job, need: Need) -> Reason | None:
        """Returns why the job may not have what this step needs at the least, whatever the nodes have free."""
        refusal = self.check_queue(need.least)
        # A job that is only over its share may yet borrow. One that is over such a limit may not, so that comes first.
        if self.job_limits and (refusal is None or isinstance(refusal, OverShare)):
            return self.job_limits.refuse_need(job, need) or refusal
        return refusal


UNCONSTRAINED = Constraints()
"""These are for a question about the nodes alone, such as a forecast. No pod is bound or evicted under them."""
