"""A read-only view of what the latest cycle worked with, for `lahar explain`, the reports and the tests."""

from math import inf

import numpy as np

from lahar.cluster import Horizon, Job, Node, Reason, Shape, State
from lahar.cluster.network import Network
from lahar.cluster.nodes import Mask, Subset
from lahar.cluster.validate import expect
from lahar.objects.maintenance import Window
from lahar.objects.resources import Resources
from lahar.scheduler.cycle import Cycle
from lahar.scheduler.model.constraints import UNCONSTRAINED
from lahar.scheduler.model.need import Need
from lahar.scheduler.model.reasons import Obstacle
from lahar.scheduler.pending.job_class import JobClass, Stage
from lahar.scheduler.placement.ranking import UNFIT


class Inspection:
    """Answers questions about the cluster as the latest cycle left it. Asking changes no later decision."""

    def __init__(self, cycle: Cycle) -> None:
        self.cluster, self.policy = cycle.cluster, cycle.policy
        self._cycle = cycle

    @property
    def network(self) -> Network:
        return self._cycle.placer.counts.network

    def can_be_tried(self, job: Job) -> bool:
        """Returns whether the job waits, and nothing keeps it from getting a turn."""
        return self._cycle.pending.can_be_tried(job)

    def is_asleep(self, job: Job) -> bool:
        """Returns whether the job's failure is remembered, so that it is not tried until something changes."""
        pending = self._cycle.pending
        return any(pending.is_asleep(each) for stage in Stage if (each := pending.class_of(job, stage)))

    def need_of(self, job: Job) -> Need | None:
        """Returns the next step of a job that waits, or None if it has no pods for one."""
        return next(iter(self._cycle.pending.pods_of(job).needs()), None)

    def lacks_room(self, need: Need) -> bool:
        return self._cycle.search.lacks_room(need)

    def try_nodes(self, job: Job, need: Need) -> Horizon | Reason:
        """Returns when the nodes would take the job if no queue or reservation objected, or why they would not."""
        constraints = UNCONSTRAINED._replace(masks=self._cycle.maintenance.masks(job))
        outcome = self._cycle.search.place(self._cycle.pending.pods_of(job), need, constraints)
        if isinstance(outcome, Reason):
            return outcome
        with outcome:
            return outcome.horizon

    def nodes_suited_to(self, need: Need) -> Mask:
        """Returns the nodes that would be of use to the need if every pod had left them."""
        counts = self._cycle.placer.counts
        room = counts.suited_to(need)
        useful = counts.nodes_for(need, room)
        return np.logical_or.reduce([pods > 0 for pods in room.values()]) if useful is None else useful

    def closed_by_maintenance(self, job: Job) -> tuple[float, dict[Node, Window]]:
        """Returns for how long the job counts as running, and the nodes that are closed to it, with their windows."""
        maintenance = self._cycle.maintenance
        constraints, windows = UNCONSTRAINED._replace(masks=maintenance.masks(job)), self.cluster.nodes.windows
        closed = {node: window for node, window in windows.items() if not constraints.allows([node])}
        return maintenance.runtime_of(job), closed

    def charges_for(self, job: Job, need: Need) -> list[Resources]:
        """Returns what the need would be charged on each kind of node, if that depends on the node."""
        assert job.queue
        return [flavor.charge for flavor in self._cycle.placer.flavors.of(need, job.queue)]

    def scores_of(self, shape: Shape) -> dict[str, float]:
        """Returns the score of each node that would take the shape now, from the caches that a search would use."""
        nodes, ordered = self.cluster.view(Horizon.NOW), self.cluster.nodes.ordered
        rankings = self._cycle.placer.rankings
        scores, allowed = rankings.of(shape, Horizon.NOW).scores(), rankings.by_cluster.mask(shape, nodes)
        fitting = np.flatnonzero(scores != UNFIT if allowed is None else (scores != UNFIT) & allowed)
        added = rankings.by_cluster.score(shape, Subset(nodes, lambda: fitting)) if len(fitting) else None
        total = scores[fitting] if added is None else scores[fitting] + added
        return {ordered[index].name: float(score) for index, score in zip(fitting, total, strict=True)}

    def best_node(self, shape: Shape) -> Node | None:
        return self._cycle.placer.choose(shape, Horizon.NOW)

    def obstacles_to(self, shape: Shape) -> tuple[Obstacle, ...]:
        """Returns what rules out each node that would not take the shape now."""
        return self._cycle.placer.obstacles(shape, Horizon.NOW, ())

    def keeps_lost_nodes(self) -> bool:
        """Returns whether any node is being kept for a gang that has lost a member."""
        return self._cycle.lost_members.next_deadline < inf

    def owed_jobs(self) -> list[Job]:
        """Returns the admitted jobs that do not hold all of their `minResources` yet."""
        return self._cycle.admitted.owed_jobs()

    def reserved_starts(self) -> dict[Job, float]:
        """Returns the jobs that have reserved, in the order of the line, each with its expected start."""
        return {each.job: each.start for each in self._cycle.backfill}

    def reserved_idle_room(self) -> dict[Node, Resources]:
        """Returns what stays idle on each node for the jobs that have reserved. Ask before any event is applied."""
        wanted: dict[int, Resources] = {}
        for kept in filter(None, (reservation.nodes for reservation in self._cycle.backfill)):
            for index, amounts in kept.idle_room().items():
                wanted[index] = amounts + wanted.get(index, {})
        # Jobs that are to run one after another may count on the same idle room.
        nodes = self.cluster.view(Horizon.LATER)
        free = {name: nodes.free(name).clip(min=0) for name in set[str]().union(*wanted.values())}
        return {
            self.cluster.nodes.ordered[index]: Resources(
                {name: min(n, int(free[name][index])) for name, n in its.items()}
            )
            for index, its in wanted.items()
        }

    def broken_gangs(self) -> list[Job]:
        """Returns the jobs that have pods on nodes, and are under their minimums."""
        return list(self._cycle.broken_gangs.breaks)

    def has_estimated_start(self, job: Job) -> bool:
        """Returns whether the job has reserved a start that rests on an end which nobody has stated."""
        return any(each.job is job and each.is_estimate for each in self._cycle.backfill)

    def is_kept_from_a_lost_node(self, job: Job) -> bool:
        """Returns whether a node that a gang has just lost is kept from this job."""
        return bool(self._cycle.lost_members.masks(JobClass.of_one(job, Stage.ORDINARY)))

    def validate(self) -> None:
        """Checks the scheduler's indexes against the cluster's records, and that no transaction has been left open."""
        cycle = self._cycle
        cycle.pending.validate()
        cycle.admitted.validate()
        undecided = [pod for pod in self.cluster.pods.values() if pod.state in (State.TENTATIVE, State.PROMISED)]
        expect(
            "pods that are placed between cycles only in a transaction", (undecided, len(cycle.nominations)), ([], 0)
        )
