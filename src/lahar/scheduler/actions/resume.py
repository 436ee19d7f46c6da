"""Carries on the preemptions that earlier cycles, or an earlier process, have begun.

A preemptor's room is written on its pods as `nominatedNodeName`. Each cycle restores those nominations before anybody
else sees the room, binds the jobs whose victims have gone, and withdraws the victims that are no longer needed.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from operator import attrgetter

from lahar.cluster import Horizon, Job, Pod, Reason, State
from lahar.cluster.evictions import Eviction
from lahar.cluster.transaction import Transaction
from lahar.framework.hooks import Switch
from lahar.objects.volcano import Phase
from lahar.scheduler.actions.moves import keep_room, nominate_replacements
from lahar.scheduler.cycle import Cycle, Displaced, Purpose
from lahar.scheduler.evictions import RELEASE, TIME_LIMIT
from lahar.scheduler.model.decisions import Decision, Nominate, Pause, Placement, PodRef
from lahar.scheduler.model.need import Need, PodSet, Shortfall
from lahar.scheduler.model.pending_pods import missing_of
from lahar.scheduler.model.proposal import Assignment
from lahar.scheduler.model.settings import Brake
from lahar.scheduler.pending.job_class import JobClass, Stage
from lahar.scheduler.placement.attempt import assign_all
from lahar.scheduler.placement.domains import keeps_topology


def withdraw_disowned_evictions(cycle: Cycle) -> Iterator[Decision]:
    """Withdraws the queued victims of whatever a new configuration has braked or dropped."""
    evictions, settings, actions = cycle.cluster.evictions, cycle.setup.evictions, cycle.setup.actions
    shufflers = {plugin.name for plugin in cycle.policy.having("shuffle", Switch.VICTIM)}

    def is_still_wanted(eviction: Eviction) -> bool:
        action, asker = eviction.action, eviction.asked_by
        if action == TIME_LIMIT:  # Its hold must be taken back too, which `time_limits.py` sees to.
            return True
        if action == RELEASE:
            return settings.release is Brake.ON and not (asker == RELEASE and settings.release_after is None)
        # A user's action evicts as `shuffle` does, whether or not that runs.
        is_configured = asker in actions or (action in actions and (isinstance(asker, Job) or asker in shufflers))
        return is_configured and settings.brake(action) is Brake.ON

    queued = chain.from_iterable(evictions.withdrawable().values())
    return cycle.withdraw([pod for pod in queued if not is_still_wanted(evictions.queued[pod])])


def restore_nominations(cycle: Cycle) -> Iterator[Decision]:
    """Gives each job the room that it was nominated for, if that is still good. Otherwise its victims are withdrawn.

    The same goes for the room that is kept for the replacements of moved pods.
    """
    cycle.begin_phase()
    yield from nominate_replacements(cycle)
    pods_by_job: dict[Job, list[Pod]] = {}
    for pod, node in cycle.cluster.nominations.items():
        if node and pod.job:
            pods_by_job.setdefault(pod.job, []).append(pod)

    while True:
        for job in _most_important_first(pods_by_job):
            _nominate(cycle, job, _written_assignments(cycle, pods_by_job[job]))
            yield Pause()
        if not (needless := _needless_victims(cycle) or keep_room(cycle)):
            break
        # Another job may have counted on what these victims would have left over, so all are restored again.
        cycle.replacements.end()
        cycle.drop_nominations()
        yield from cycle.withdraw(needless)
        cycle.refile_changed()

    for job in pods_by_job:
        if job not in cycle.nominations:
            cycle.note_failed_preemption(job)


def start_nominated_jobs(cycle: Cycle, jobs: Iterable[Job]) -> Iterator[Decision]:
    """Binds those of these jobs that need no more evictions: where they were nominated, or else anywhere."""
    if not cycle.runs("allocate"):
        return
    queued = cycle.cluster.evictions.withdrawable()
    for job in _most_important_first(job for job in jobs if job in cycle.nominations):
        if _finds_nothing_idle(cycle, job):
            continue
        displaced = cycle.displace([job], queued)
        with displaced.transaction:
            placed = _assign(cycle, job, displaced.assignments[job], State.BINDING) or _place_elsewhere(cycle, job)
            if placed:
                yield from cycle.start_nominated(job, placed, displaced)
        if not placed:
            yield Pause()


def nominate_where_room_is_left(cycle: Cycle, displaced: Displaced) -> None:
    """Gives displaced jobs their nominations back where those still fit. One that had victims plans anew."""
    for job in _most_important_first(displaced.assignments):
        if not displaced.victims[job]:
            _nominate(cycle, job, displaced.assignments[job])


def clear_stale_nominations(cycle: Cycle) -> Iterator[Decision]:
    """Clears `nominatedNodeName` on the pods that are neither nominated nor bound at the end of the cycle."""
    written = cycle.cluster.nominations
    stale = [pod for pod, node in written.items() if node and pod.state is State.PENDING]
    if stale:
        written.update(dict.fromkeys(stale, ""))
        yield Nominate(tuple(Placement(PodRef.of(pod), "") for pod in sorted(stale, key=attrgetter("key"))))


def _finds_nothing_idle(cycle: Cycle, job: Job) -> bool:
    """Returns whether all the idle room together is too little for any one of the job's pods, as in a full cluster."""
    nodes, used = cycle.cluster.view(Horizon.NOW), cycle.cluster.nodes.used
    requests = {pod.shape.request for pod in job.pods if pod.state in (State.PENDING, State.PROMISED)}
    scarcest = (request.scarce_first()[0] for request in requests)
    return all(amount + used[name] > nodes.allocatable(name).sum(dtype=float) for name, amount in scarcest)


def _needless_victims(cycle: Cycle) -> list[Pod]:
    """Returns the queued victims whose preemptor is not nominated, unless it is waiting for them to leave slowly."""
    needless = []
    for job, victims in cycle.cluster.evictions.withdrawable().items():
        if isinstance(job, Job) and job not in cycle.nominations:
            are_slow = any(pod.state is State.LINGERING for pod in victims)
            if not (are_slow and cycle.pending.class_as_preemptor(job)):
                needless += victims
    return needless


def _written_assignments(cycle: Cycle, pods: Iterable[Pod]) -> list[Assignment]:
    cluster = cycle.cluster
    nodes = {pod: cluster.nodes.get(cluster.nominations[pod]) for pod in sorted(pods, key=cycle.policy.pod_order)}
    return [Assignment(pod, cluster.shape_of(pod), node) for pod, node in nodes.items() if node and not pod.obstacle]


def _nominate(cycle: Cycle, job: Job, assignments: Sequence[Assignment]) -> None:
    if transaction := _assign(cycle, job, assignments, State.PROMISED):
        cycle.nominate_again(job, transaction)


def _assign(cycle: Cycle, job: Job, assignments: Sequence[Assignment], state: State) -> Transaction | None:
    """Puts the pods on their nodes if they make up the job's minimum, and its queue and the nodes allow them."""
    if not (assignments and job.queue and job.phase is not Phase.PENDING and cycle.pending.can_be_tried(job)):
        return None
    minimums = cycle.policy.preemption_minimums(job)
    if job.spec.topology or job.subgroups:
        nodes = {pod: node for pod, _, node in assignments}
        if not keeps_topology(job, nodes, minimums, cycle.placer.counts.network):
            return None
    shortfall = Shortfall(missing_of(job, minimums))
    for assignment in assignments:
        shortfall.fill(assignment.pod.role, 1)
    if shortfall.pods:
        return None

    need = Need.of_all([PodSet(shape, "", pods) for shape, pods in Counter(each.shape for each in assignments).items()])
    constraints = cycle.constraints(job, JobClass.of_one(job, Stage.ORDINARY), need, Purpose.RESUMING)
    if constraints.refusal_of(job, need) or not constraints.allows(each.node for each in assignments):
        return None
    # Devices are chosen afresh, and the first choice may be of a class in which the queue has no room.
    full = cycle.placer.flavors.full_classes(need, job.queue) if constraints.limit_mask else None
    for barred in (set[str](), full) if full else (set[str](),):
        transaction = cycle.cluster.transaction()
        with cycle.cluster.devices.without_classes(barred):
            is_assigned = assign_all(transaction, cycle.placer, assignments, state)
        if is_assigned and not cycle.search.refusal_of_placed(job, need, constraints, transaction, is_replayed=True):
            return transaction
    return None


def _place_elsewhere(cycle: Cycle, job: Job) -> Transaction | None:
    """Places the job on room that is free now, if there is any."""
    job_class = cycle.pending.class_to_place(job)
    need = job_class and (job_class.preemption_need or job_class.need)
    if not (job_class and need and any(cycle.placer.counts.room(shape, Horizon.NOW).any() for shape in need.shapes)):
        return None
    if isinstance(outcome := cycle.place_or_borrow(job, job_class, need), Reason):
        return None
    if outcome.horizon is Horizon.LATER:
        outcome.rollback()
        return None
    return outcome.transaction


def _most_important_first(jobs: Iterable[Job]) -> list[Job]:
    return sorted(jobs, key=lambda job: (-job.priority, job.created, job.key))
