"""Keeps a claimant's room for it, from its victims' eviction until it is bound.

A hold is nothing but the nominated nodes of a job's pods, so it outlives a restart.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

from lahar.cluster import Horizon, Job, Pod, State
from lahar.objects.resources import NOTHING
from lahar.objects.volcano import Phase
from lahar.scheduler.model.decisions import Decision, Nominate, Pause, Placement, PodRef
from lahar.scheduler.model.need import Shortfall
from lahar.scheduler.model.pending_pods import missing_of
from lahar.scheduler.pending.nominations import placements_of
from lahar.scheduler.placement.given_nodes import Assignment, assign_all
from lahar.scheduler.placement.layout import is_well_laid
from lahar.scheduler.placement.search import Found
from lahar.scheduler.trial import Trial

if TYPE_CHECKING:
    from lahar.scheduler.cycle import Context


class Lifted(NamedTuple):
    """Promises that are out of the books for a moment, with their queued victims back in."""

    assignments: dict[Job, list[Assignment]]
    victims: dict[Job, list[Pod]]
    returned: Trial


class Holds:
    def __init__(self, context: "Context") -> None:
        self._context = context
        self._cluster = context.cluster
        self.awaiting_slow_victims: set[Job] = set()

    def restore(self) -> Iterator[Decision]:
        """Promises every hold that is still good its room, and spares the queued victims of any other."""
        context, pods_by_job = self._context, dict[Job, list[Pod]]()
        for pod, node in self._cluster.nominations.items():
            if node and pod.job:
                pods_by_job.setdefault(pod.job, []).append(pod)
        while True:
            for job in _most_important_first(pods_by_job):
                self._promise(job, self._nominated_seats(pods_by_job[job]))
                yield Pause()
            orphans = [
                pod for job, pods in self._queued_victims().items() if not self._needs(job, pods) for pod in pods
            ]
            if not orphans:
                self._note_failed_claims(job for job in pods_by_job if job not in context.promises)
                return
            # Another hold may have counted on what these victims would have left over.
            for job in list(context.promises):
                context.promises.take_back(job)
            yield from context.victim_books.withdraw(orphans)
            context.refile_changed()

    def lost(self) -> set[Job]:
        """The jobs that have nominated pods and no promise, and those whose slow victims may have left early."""
        nominated = {pod.job for pod, node in self._cluster.nominations.items() if node and pod.job}
        self.awaiting_slow_victims = {
            job for job in self.awaiting_slow_victims - nominated if self._context.backlog.claim_of(job)
        }
        nominated |= self.awaiting_slow_victims
        return {job for job in nominated if job not in self._context.promises}

    def hold(self, job: Job) -> tuple[Placement, ...]:
        """Turns the job's promise into a hold."""
        pods = self._context.promises.pods(job)
        self._cluster.nominations.update((pod, pod.node.name) for pod in pods if pod.node)
        return placements_of(pods)

    def start(self, jobs: Iterable[Job]) -> Iterator[Decision]:
        """Binds those of the held jobs that need no more evictions: where they were promised, or else anywhere."""
        context, queued = self._context, self._queued_victims()
        for job in _most_important_first(job for job in jobs if job in context.promises):
            lifted = self.lift([job], queued)
            trial = self._assign(job, lifted.assignments[job], State.BINDING) or self._fit_elsewhere(job)
            if trial:
                yield from context.victim_books.withdraw_returned(lifted.victims[job])
                yield from context.start(job, trial)
                context.backlog.refile(job)
            else:
                self.put_down(lifted)
                yield Pause()

    def lift(self, jobs: Sequence[Job], queued: dict[Job, list[Pod]] | None = None) -> Lifted:
        cluster, promises = self._cluster, self._context.promises
        queued = self._queued_victims() if queued is None else queued
        assignments: dict[Job, list[Assignment]] = {}
        for job in jobs:
            assignments[job] = [
                Assignment(pod, cluster.shape_of(pod), pod.node) for pod in promises.pods(job) if pod.node
            ]
            promises.take_back(job)
        victims = {job: queued.get(job, []) for job in jobs}
        return Lifted(assignments, victims, self._context.victim_books.put_back(chain.from_iterable(victims.values())))

    def put_down(self, lifted: Lifted) -> None:
        """Nothing has changed since they were lifted."""
        lifted.returned.undo()
        for job, assignments in lifted.assignments.items():
            trial = Trial(self._cluster)
            for assignment in assignments:
                trial.move(assignment.pod, State.PROMISED, assignment.node)
            self._keep(job, trial)

    def put_down_what_fits(self, lifted: Lifted) -> None:
        """Another job has taken room since. A claimant whose victims were spared for that must plan again."""
        for job in _most_important_first(lifted.assignments):
            if not lifted.victims[job]:
                self._promise(job, lifted.assignments[job])

    def clear_the_rest(self) -> Iterator[Nominate]:
        nominations = self._cluster.nominations
        stale = sorted(
            (pod for pod, node in nominations.items() if node and pod.state is State.PENDING), key=lambda pod: pod.key
        )
        if stale:
            nominations.update(dict.fromkeys(stale, ""))
            yield Nominate(tuple(Placement(PodRef.of(pod), "") for pod in stale))

    def _needs(self, preemptor: Job, victims: Sequence[Pod]) -> bool:
        """A claimant holds no room while it waits for victims that are slow to leave."""
        if preemptor in self._context.promises:
            return True
        return any(pod.state is State.LINGERING for pod in victims) and bool(self._context.backlog.claim_of(preemptor))

    def _note_failed_claims(self, jobs: Iterable[Job]) -> None:
        for job in jobs:
            if job.preemptions:
                job.preemptions.note_failure()
                self._context.backlog.refile(job)

    def _queued_victims(self) -> dict[Job, list[Pod]]:
        return {asker: pods for asker, pods in self._cluster.evictions.withdrawable().items() if isinstance(asker, Job)}

    def _nominated_seats(self, pods: Iterable[Pod]) -> list[Assignment]:
        cluster = self._cluster
        nodes = {
            pod: cluster.nodes.get(cluster.nominations[pod]) for pod in sorted(pods, key=self._context.policy.pod_order)
        }
        return [
            Assignment(pod, cluster.shape_of(pod), node) for pod, node in nodes.items() if node and not pod.obstacle
        ]

    def _promise(self, job: Job, assignments: Sequence[Assignment]) -> None:
        if trial := self._assign(job, assignments, State.PROMISED):
            self._keep(job, trial)

    def _keep(self, job: Job, trial: Trial) -> None:
        context = self._context
        is_minimum = context.policy.lacks_preemption_minimum(job)
        if not is_minimum:
            context.backlog.refile(job)
        context.promises.make(job, trial, is_minimum=is_minimum)

    def _assign(self, job: Job, assignments: Sequence[Assignment], state: State) -> Trial | None:
        """If the pods keep the job's minimums and topology, its queue allows them, and each node takes its own."""
        context = self._context
        if not (assignments and job.queue and job.phase is not Phase.PENDING and context.backlog.can_be_tried(job)):
            return None
        minimums, is_laid_out = context.policy.preemption_minimums(job), job.spec.topology or job.subgroups
        if is_laid_out and not is_well_laid(
            job, {pod: node for pod, _, node in assignments}, minimums, context.placer.network
        ):
            return None
        shortfall = Shortfall(missing_of(job, minimums))
        for assignment in assignments:
            shortfall.fill(assignment.pod.role, 1)
        if shortfall.pods or context.policy.over_limit(
            job.queue, sum((assignment.shape.request for assignment in assignments), NOTHING)
        ):
            return None
        if context.unevictable.refuse(job, [(assignment.shape, 1) for assignment in assignments]):
            return None
        return assign_all(self._cluster, context.placer, assignments, state)

    def _fit_elsewhere(self, job: Job) -> Trial | None:
        context = self._context
        job_class = context.backlog.class_to_place(job)
        need = job_class and (job_class.claim or job_class.need)
        if not (
            job_class
            and need
            and any(context.placer.room(pod_set.shape, Horizon.NOW).any() for pod_set in need.pod_sets)
        ):
            return None
        found = context.search_or_borrow(job, job_class, need)
        if isinstance(found, Found) and found.horizon is Horizon.LATER:
            found.trial.undo()
            return None
        return found.trial if isinstance(found, Found) else None


def _most_important_first(jobs: Iterable[Job]) -> list[Job]:
    return sorted(jobs, key=lambda job: (-job.priority, job.created, job.key))
