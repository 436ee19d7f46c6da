"""Carries on the moves that `consolidate` has begun, until each moved pod has been replaced.

While a replacement does not exist, a stand-in keeps its room. Once it exists it is nominated for that node, and
`resume.py` sees to the rest as it does for a preemptor.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from math import inf
from operator import attrgetter

from lahar.cluster import Job, Pod, State
from lahar.cluster.job import PODS_AWAITED
from lahar.cluster.moves import CONSOLIDATE, Move, identity_of
from lahar.cluster.pod import PLACED
from lahar.scheduler.cycle import Cycle, Purpose
from lahar.scheduler.model.constraints import Constraints
from lahar.scheduler.model.decisions import Decision, Nominate, Placement, PodRef
from lahar.scheduler.model.need import Need, Shortfall
from lahar.scheduler.model.pending_pods import missing_of
from lahar.scheduler.pending.job_class import JobClass, Stage

_key = attrgetter("key")


def constraints_for_replacements(cycle: Cycle, job: Job, need: Need, making_room_for: Job | None = None) -> Constraints:
    """Returns the rules for the job's stand-ins. A new move must not delay those who are ahead of the waiting job."""
    constraints = cycle.constraints(job, JobClass.of_one(job, Stage.ORDINARY, need), need, Purpose.REPLACING)
    reserved = cycle.backfill.masks_ahead_of(making_room_for) if making_room_for else []
    return constraints._replace(masks=[*constraints.masks, *reserved])


def begin_moves(cycle: Cycle, job: Job, nodes: Mapping[Pod, str]) -> None:
    """Records that these victims of the job are being moved to these nodes, and keeps that room."""
    moves, earlier = cycle.cluster.evictions.moves, frozenset(map(identity_of, job.pods))
    moves[job] = (*moves.get(job, ()), *(Move(pod, node, earlier) for pod, node in nodes.items()))
    if not job.count(*PLACED):
        cycle.readmit(job)
    cycle.replacements.keep(nodes)


def recover_moves(cycle: Cycle) -> None:
    """Takes up the moves of an earlier process, from what the pods show of them.

    Its victims are those that are leaving a nominated node through the Eviction API, and the rest of their gangs.
    """
    cluster = cycle.cluster
    nodes = filter(None, map(cluster.nodes.get, set(cluster.nominations.values())))
    jobs = {pod.job for node in nodes for pod in node.pods if pod.job and _is_being_evicted(pod)}
    for job in jobs - cluster.evictions.moves.keys():
        victims = sorted(filter(_is_being_evicted, job.pods), key=_key)
        began = min((pod.deletion_deadline or 0) - min(pod.grace_seconds, cluster.max_grace) for pod in victims)
        earlier = frozenset(identity_of(pod) for pod in job.pods if pod.created < began or pod in victims)
        replaced = sum(pod.was_moved and identity_of(pod) not in earlier for pod in job.pods)
        if left := victims[replaced:]:
            cluster.evictions.moves[job] = tuple(Move(pod, "", earlier) for pod in left)


def nominate_replacements(cycle: Cycle) -> Iterator[Decision]:
    """Gives the replacements that have come the room that was kept for them, and ends the moves that are over."""
    cluster = cycle.cluster
    for job in sorted(cluster.evictions.moves, key=_key):
        moves = _under_way(cycle, job)
        replacements = _replacements(job, moves)
        waiting = {move: pod for move, pod in replacements.items() if pod.state is State.PENDING}
        ready = {move: pod for move, pod in waiting.items() if not pod.obstacle}
        if not _make_up_its_minimum(cycle, job, list(ready.values())):
            ready = {}
        done = {move: pod for move, pod in replacements.items() if move in ready or move not in waiting}
        _record(cycle, job, [move for move in moves if move not in done])

        with cluster.transaction() as marking:
            for pod in done.values():
                pod.was_moved = True
                marking.on_rollback(partial(setattr, pod, "was_moved", False))
            marking.commit()
        if nominated := {pod: move.node for move, pod in ready.items() if move.node}:
            if job_class := cycle.pending.class_of(job, Stage.ADMISSION):
                cycle.admit(job, job_class)
            cluster.nominations.update(nominated)
            yield Nominate(tuple(Placement(PodRef.of(pod), node) for pod, node in nominated.items()))


def keep_room(cycle: Cycle) -> list[Pod]:
    """Keeps room for the replacements that have not come. Returns the queued victims that must stay for lack of it.

    Those include the others that were to go for the same job.
    """
    evictions = cycle.cluster.evictions
    # All that can keep their nodes do so before any looks for others.
    to_place_again = []
    for job in sorted(evictions.moves, key=_key):
        _record(cycle, job, moves := _under_way(cycle, job))
        if moves and not _keep_their_nodes(cycle, job, moves):
            to_place_again.append(job)

    without_room: set[Pod] = set()
    for job in to_place_again:
        moves, constraints = list(evictions.moves[job]), partial(constraints_for_replacements, cycle, job)
        victims = [move.victim for move in moves]
        nodes = cycle.replacements.find_room(job, victims, constraints)
        _record(cycle, job, [move._replace(node=nodes[move.victim] if nodes else "") for move in moves])
        if not nodes:
            without_room.update(victims)
    queued = evictions.withdrawable().values() if without_room else ()
    return [pod for victims in queued if not without_room.isdisjoint(victims) for pod in victims]


def _keep_their_nodes(cycle: Cycle, job: Job, moves: Sequence[Move]) -> bool:
    """Keeps the room that these moves have had, and returns False if the replacements could no longer start there."""
    constraints = cycle.constraints(job, JobClass.of_one(job, Stage.ORDINARY), None, Purpose.RESUMING)
    nodes = filter(None, (cycle.cluster.nodes.get(move.node) for move in moves))
    return constraints.allows(nodes) and cycle.replacements.keep({move.victim: move.node for move in moves})


def _under_way(cycle: Cycle, job: Job) -> list[Move]:
    """Returns the job's moves, without those that were withdrawn or refused, or whose replacements are overdue."""
    cluster, moves = cycle.cluster, []
    if cluster.jobs.get(job.key) is not job or not (job.source and job.queue and cycle.runs(CONSOLIDATE)):
        return []
    for move in cluster.evictions.moves.get(job, ()):
        pod = cluster.pods.get(move.victim.key)
        is_there = pod is not None and identity_of(pod) == identity_of(move.victim)
        if pod and is_there and pod.state is State.RELEASING:
            moves.append(move._replace(victim=pod))
        elif (not (pod and is_there) or pod.state in (State.FAILED, State.STUCK)) and cycle.now < move.until:
            moves.append(move._replace(until=min(move.until, cycle.now + PODS_AWAITED)))
            cycle.wake_at(moves[-1].until)
    return moves


def _record(cycle: Cycle, job: Job, moves: Sequence[Move]) -> None:
    """Stores the job's moves. If they keep other room than before, the waiting jobs get another try."""
    cluster = cycle.cluster
    if [each.node for each in cluster.evictions.moves.pop(job, ())] != [each.node for each in moves]:
        cluster.wake_waiting_jobs()
    if moves:
        cluster.evictions.moves[job] = tuple(moves)


def _replacements(job: Job, moves: Sequence[Move]) -> dict[Move, Pod]:
    """Pairs moves with new pods of the job. A pod that has a node has no use for the room, so those come first."""
    earlier = frozenset.intersection(*{move.earlier for move in moves}) if moves else frozenset()
    new = [pod for pod in job.pods if identity_of(pod) not in earlier and pod.state in (*PLACED, State.PENDING)]
    # No controller replaces a victim that is still queued.
    open_moves = [move for move in moves if move.victim.deletion_deadline is not None or move.until < inf]
    pairs = {}
    for pod in sorted(new, key=lambda pod: (pod.state is State.PENDING, pod.key)):
        if move := next((move for move in open_moves if move.is_made_by(pod)), None):
            pairs[move] = pod
            open_moves.remove(move)
    return pairs


def _make_up_its_minimum(cycle: Cycle, job: Job, pods: Sequence[Pod]) -> bool:
    shortfall = Shortfall(missing_of(job, cycle.policy.preemption_minimums(job)))
    for pod in pods:
        shortfall.fill(pod.role, 1)
    return not shortfall.pods


def _is_being_evicted(pod: Pod) -> bool:
    return pod.is_evicted and pod.state is State.RELEASING and pod.has_controller and pod.is_ours
