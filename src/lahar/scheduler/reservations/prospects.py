"""Whether a waiting job would start on an empty cluster. Nothing is kept idle for one that would not."""

from collections.abc import Hashable, Iterator
from typing import TYPE_CHECKING

from lahar.cluster import Horizon, Job, Pod, State
from lahar.cluster.node_table import footprint_of
from lahar.cluster.states import OCCUPANCY, PLACED
from lahar.cluster.subsets import Emptied
from lahar.scheduler.model.need import Need
from lahar.scheduler.reservations.outlook import Axis
from lahar.scheduler.reservations.simulation import assignments_of, simulate

if TYPE_CHECKING:
    from lahar.scheduler.cycle import Context

_ANSWERS_KEPT = 10_000


class Prospects:
    """A count cannot see that pods must share a zone or keep apart, so the real search is run on the emptied nodes."""

    def __init__(self, context: "Context") -> None:
        self._context = context
        self._as_of: Hashable = None
        self._answers: dict[Hashable, bool] = {}

    def known(self, job: Job, need: Need) -> bool | None:
        """The answer, if it takes no search. The need must have passed a count."""
        # A claimant in the middle of its own plan has no pods left to try.
        if self._context.search.is_a_count(need) or job.count(State.TENTATIVE):
            return True
        nodes = self._context.cluster.nodes
        as_of = (nodes.version, nodes.staying_changes)
        if as_of != self._as_of or len(self._answers) > _ANSWERS_KEPT:
            self._as_of, self._answers = as_of, {}
        return self._answers.get(self._key(job, need))

    def find_out(self, job: Job, need: Need) -> bool:
        cluster = self._context.cluster
        axis = Axis({name: None for shape in need.shapes for name in shape.request})
        own = [pod for pod in job.pods if pod.state in PLACED and pod.node and pod.node.facts]
        held = axis.held(assignments_of(cluster, own), len(cluster.nodes.ordered))
        free = axis.free(Emptied(cluster.view(Horizon.LATER))) - held
        answer = self._answers[self._key(job, need)] = bool(
            simulate(self._context, job, need, axis, free, self._leavers(job, need))
        )
        return answer

    def _key(self, job: Job, need: Need) -> Hashable:
        """Most answers hold until a node changes. Those that rest on other pods or on volumes hold until any event."""
        if job.allocated or any(shape.terms.affinity or shape.allocators for shape in need.shapes):
            return (need, job, self._context.cluster.version)
        return need

    def _leavers(self, job: Job, need: Need) -> Iterator[Pod]:
        """Every pod that can leave, but for the job's own and those that it must stand near."""
        cluster = self._context.cluster
        wanted = {term.selector for shape in need.shapes for term in shape.terms.affinity}
        for pod in cluster.pods.values():
            can_leave = pod.state in OCCUPANCY and footprint_of(pod, OCCUPANCY[pod.state]) is pod.shape.footprint
            if (
                can_leave
                and pod.job is not job
                and wanted.isdisjoint(cluster.neighbours.selectors_matching(pod) if wanted else ())
            ):
                yield pod
