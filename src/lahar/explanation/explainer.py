"""Puts an explanation together.

It first runs the scheduler with nothing changed, which is the baseline, and tells from that how the job stands: its
reason, its place in line, and what its owner should know. For a job that waits, it then asks who takes up its room
(`room.py`), what change would start it (`changes.py`), and whether and when it will start without one (`estimate.py`).
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from math import inf

from lahar import objects
from lahar.cluster import Job, Pod, Reason, State
from lahar.cluster.pod import PLACED
from lahar.cluster.reason import counted
from lahar.explanation.adjustable_limits import AdjustableLimits
from lahar.explanation.answer import (
    MOST_NAMED,
    CycleOutcome,
    Explanation,
    PlaceInLine,
    StatedReason,
    SubjectState,
    pods_by_job,
)
from lahar.explanation.changes import ChangeSearch
from lahar.explanation.estimate import estimate_of, feasibility_of
from lahar.explanation.from_objects import left_to, only_a_reason, pod_without_a_turn, with_titles_and_eviction
from lahar.explanation.maintenance import maintenance_note
from lahar.explanation.room import RoomAnalysis, cause_of
from lahar.explanation.simulations import Goal, SimulationInputs, Simulations
from lahar.explanation.subject import Subject
from lahar.manifests.feedback import Progress, ignore_progress
from lahar.manifests.names import title
from lahar.manifests.workloads import Job as KubernetesJob, owner_of
from lahar.objects.jobs import jobs_among
from lahar.objects.podgroups import job_key_of
from lahar.objects.quantity import PODS
from lahar.objects.resources import Resources
from lahar.objects.volcano import Phase
from lahar.plugins.common.queue_limits import QueueClosed
from lahar.plugins.gang import NotEnoughPods
from lahar.report.condition import MinimumBound, condition_of
from lahar.report.plan import Plan
from lahar.report.text import abridged
from lahar.runtime.notice import Notice
from lahar.scheduler.inspection import Inspection
from lahar.scheduler.model.decisions import Placement
from lahar.scheduler.model.reasons import Invalid, Missing, NamespaceNotAllowed


def explain(subject: Subject, inputs: SimulationInputs, progress: Progress = ignore_progress) -> Explanation:
    """Returns the explanation of a job, a pod or a workload."""
    return with_titles_and_eviction(_answer(subject, inputs, progress), jobs_among(inputs.objects))


def _answer(subject: Subject, inputs: SimulationInputs, progress: Progress) -> Explanation:
    """Asks each question that applies.

    The order of the questions matters. Those that read the baseline come first, as a simulated change replaces it. The
    estimate comes last, as it changes the cluster for good.
    """
    if answer := _without_a_cycle(subject, inputs):
        return answer
    assert subject.job
    if subject.job not in (cluster := inputs.cluster(progress=progress)).jobs:
        return only_a_reason(Missing("PodGroup", subject.job), SubjectState.IGNORED)
    goal = Goal(subject.job, subject.pod.metadata.key if subject.pod else None)
    simulations = Simulations(inputs, cluster, goal, progress)
    answer, job, inspection = _status_of(simulations), simulations.job, simulations.scheduler.inspect(cluster)
    plan, status, outcome = simulations.baseline
    has_own_obstacle = subject.pod and simulations.cluster.pods[subject.pod.metadata.key].obstacle
    if outcome is CycleOutcome.NOMINATED:
        answer.estimate = estimate_of(simulations, None, None)
    if outcome or has_own_obstacle or not (reason := status.reason):
        return answer

    if inspection.can_be_tried(job):
        analysis = RoomAnalysis(job, reason, inspection)
        answer.needs, answer.lacks, answer.fit = analysis.needs, analysis.lacks(), analysis.fit()
        answer.line = _place_in_line(job, plan, inspection)
        answer.ever = feasibility_of(simulations)
        everybody = None
        if answer.ever.fits:
            answer.room, everybody = analysis.room(), analysis.holders_of(PODS)
        _offer_changes(answer, simulations, analysis.needs.resources)
        if answer.ever.fits:
            answer.estimate = estimate_of(simulations, answer.room, everybody)
    elif isinstance(reason, NamespaceNotAllowed):
        _offer_changes(answer, simulations, Resources(job.demand))
    return answer


def _offer_changes(answer: Explanation, simulations: Simulations, asked: Resources) -> None:
    search = ChangeSearch(simulations, AdjustableLimits(simulations, asked).behind)
    answer.changes, answer.beyond = search.run()
    answer.is_cut_short = search.is_cut_short


def _without_a_cycle(subject: Subject, inputs: SimulationInputs) -> Explanation | None:
    """Explains a workload that has no job, or a pod that Lahar has no need to place. Returns None for all else."""
    if workload := subject.workload:
        if theirs := sorted(workload.scheduler_names - set(inputs.scheduler_names)):
            return Explanation(
                left_to(title(workload), theirs[0], inputs.scheduler_names), "OtherScheduler", SubjectState.IGNORED
            )
        if why := inputs.left_out.get(title(workload)):
            return Explanation(f"{title(workload)}: {why}", "NoPods", SubjectState.IGNORED)
        words = f"{title(workload)} wants no pods now: it is suspended, finished, being deleted or scaled to 0"
        return Explanation(words, "NoPods", SubjectState.IGNORED)
    return pod_without_a_turn(subject, inputs.scheduler_names)


def _status_of(simulations: Simulations) -> Explanation:
    """Returns the part of an explanation that every job gets: its first line, its state, and notes for its owner."""
    job, goal, status = simulations.job, simulations.goal, simulations.baseline.status
    pod = simulations.cluster.pods[goal.pod] if goal.pod else None
    state, first, notes = _headline(simulations, pod)
    answer = Explanation(first.message, first.reason, state, job.key, goal.pod, status.queue)
    if (reason := (pod and pod.obstacle) or status.reason) and not (pod and state is SubjectState.STARTING):
        answer.obstacle = StatedReason.of(reason)
    if state in (SubjectState.WAITING, SubjectState.NOMINATED) and 0 < (since := _waiting_since(job, pod)) < inf:
        answer.waited_seconds = max(round(simulations.inputs.now - since), 0)
    answer.notes = [*notes, *_notes(simulations, reason, pod)]
    return answer


def _headline(simulations: Simulations, pod: Pod | None) -> tuple[SubjectState, Notice, list[str]]:
    """Returns the state, the first line, and any other news of the baseline.

    The first line is the job's condition or the pod's reason, unless the baseline starts or evicts it.
    """
    plan, status, outcome = simulations.baseline
    condition = (pod.obstacle or status.reason) if pod else condition_of(status)
    if problem := simulations.job.problem:
        condition = Invalid("PodGroup", status.name, problem)
    evicted = list(_evictions_of(simulations))
    started = [f"it starts now: {_on_nodes(plan.starts[status.key], pod)}"] if outcome is CycleOutcome.STARTS else []
    if isinstance(condition, MinimumBound):
        state = SubjectState.FINISHED if status.phase is Phase.COMPLETED else SubjectState.RUNNING
        return state, _notice(condition), started + evicted
    if started:
        return SubjectState.STARTING, Notice("Starting", started[0]), evicted
    if evicted and not (pod or status.running):
        return SubjectState.EVICTED, Notice("Evicted", evicted[0]), evicted[1:]
    if simulations.job.wants_no_pods and not condition:
        return SubjectState.IGNORED, Notice("NoPods", _why_no_pods(simulations)), evicted
    state = SubjectState.NOMINATED if outcome is CycleOutcome.NOMINATED else SubjectState.WAITING
    admitted = "is admitted, and " if status.phase is Phase.INQUEUE else ""
    return state, _notice(condition) if condition else Notice("NoPods", f"it {admitted}has no pod to place"), evicted


def _why_no_pods(simulations: Simulations) -> str:
    """Says why a PodGroup has outlived its pods. That is known for certain only if its workload is among the files."""
    owner = owner_of(simulations.job.source.metadata) if simulations.job.source else None
    if owner is None:
        return "nothing of it waits: no pod of this scheduler that names it needs a node"
    workload = next((each for each in simulations.inputs.workloads if each.as_owner == owner), None)
    if isinstance(workload, KubernetesJob) and (workload.status.finished or workload.spec.suspend):
        state = "has finished" if workload.status.finished else "is suspended"
        return f"nothing of it waits: {title(workload)} {state}"
    return (
        f"nothing of it waits: {owner.kind} {owner.key} has no pod to place. It may be suspended, finished or scaled"
        " to 0; if it is not, its events say why its pods are not created"
    )


def _waiting_since(job: Job, pod: Pod | None) -> float:
    """Returns when the wait began. A job that runs in part has waited only as long as its pending pods have.

    One that was evicted has waited only since then.
    """
    if pod or job.ready() or not job.source:
        waiting = [pod] if pod else [each for each in job.pods if each.state in (State.PENDING, State.PROMISED)]
        return min((each.created for each in waiting), default=inf)
    return max(job.created, record.time if (record := job.last_eviction) else 0)


def _notice(reason: Reason) -> Notice:
    return Notice.cut_to_fit(reason.code, str(reason))


def _notes(simulations: Simulations, reason: Reason | None, pod: Pod | None) -> Iterator[str]:
    """Yields what else the job's owner should know, such as who is evicted for it or which queues exist."""
    job, (plan, status, outcome) = simulations.job, simulations.baseline
    if outcome is CycleOutcome.NOMINATED:
        yield f"room is kept for {_on_nodes(status.nominations, pod)}"
        victims = Counter(victim.job for each in plan.evictions if each.preemptor == job.key for victim in each.victims)
        if victims:
            yield f"evicted for it: {pods_by_job(victims, simulations.cluster.title_of)}"
    if pod and pod.obstacle and status.reason and pod.obstacle != cause_of(status.reason):
        yield f"its job: {status.reason}"
    if status.running + status.succeeded + status.failed and not pod:
        counts = {"running": status.running, "waiting": len(status.waiting), "succeeded": status.succeeded}
        listed = ", ".join(f"{n:,} {state}" for state, n in (counts | {"failed": status.failed}).items() if n)
        if status.running and not status.has_minimum:
            listed += f"; it is broken, under its minimum of {job.spec.min_member:,}"
        yield f"its pods: {listed}"
    if reason and (
        note := maintenance_note(job, simulations.scheduler.inspect(simulations.cluster), simulations.inputs.now)
    ):
        yield note
    if isinstance(reason, Missing) and reason.kind == "Queue":
        queues = sorted(name for name, queue in simulations.cluster.queues.items() if queue.exists)
        yield f"the queues are {abridged(queues, 2 * MOST_NAMED)}"
    elif isinstance(reason, NotEnoughPods) or not (job.pods or job.problem or job.wants_no_pods):
        yield from _absent_pods(simulations)


def _absent_pods(simulations: Simulations) -> Iterator[str]:
    """Yields the likely cause for which a job has too few pods, if there is one."""
    inputs, job = simulations.inputs, simulations.job
    pods = (each for each in inputs.objects if isinstance(each, objects.Pod))
    for pod in (each for each in pods if job_key_of(each) == job.key):
        if pod.spec.scheduler_name not in inputs.scheduler_names and not pod.spec.node_name:
            yield left_to(title(pod), pod.spec.scheduler_name, inputs.scheduler_names)
            return
    if simulations.baseline.status.phase is Phase.PENDING and not job.pods:
        yield "it is not admitted, and most controllers create a job's pods only once it is"
    elif simulations.baseline.status.phase is not Phase.COMPLETED:
        yield "the missing pods are for its controller to create: see the workload's events"


def _evictions_of(simulations: Simulations) -> Iterator[str]:
    """Yields a sentence for each eviction in the baseline that takes pods of this job."""
    for eviction in simulations.baseline.plan.evictions:
        if victims := [victim for victim in eviction.victims if victim.job == simulations.job.key]:
            preemptor = f" for {simulations.cluster.title_of(eviction.preemptor)}" if eviction.preemptor else ""
            yield f"{eviction.action} evicts {len(victims):,} of its pods{preemptor}: {victims[0].ground}"


def _on_nodes(placements: Sequence[Placement], pod: Pod | None) -> str:
    own = [each.node for each in placements if not pod or each.pod.key == pod.key]
    return f"{counted(len(own), 'pod')} on {abridged(sorted(set(own)), MOST_NAMED)}"


def _place_in_line(job: Job, plan: Plan, inspection: Inspection) -> PlaceInLine:
    """Returns the job's place in the policy's own order, among the waiting jobs that could use a turn."""
    assert job.queue
    policy, jobs = inspection.policy, inspection.cluster.jobs
    waiting = [jobs[status.key] for status, _ in plan.waiting if not status.nominations]
    waiting = [each for each in waiting if each is not job and inspection.can_be_tried(each)]
    turn, queue_turn = policy.line_order(job), policy.queue_order(job.queue)
    neighbours = sorted((policy.line_order(each), each.key) for each in waiting if each.queue is job.queue)
    ahead = [key for theirs, key in neighbours if theirs < turn]
    closed = {status.queue for status, reason in plan.waiting if isinstance(cause_of(reason), QueueClosed)}
    served = {each.queue for each in waiting if each.queue and each.queue.name not in closed}
    queues = sorted((policy.queue_order(queue), queue.name) for queue in served)
    return PlaceInLine(
        place=len(ahead) + 1,
        jobs=len(neighbours) + 1,
        ahead=ahead,
        overtaken_by=sum(job.created < each.created < inf and _runs(each) for each in job.queue.jobs),
        queues_ahead=[name for theirs, name in queues if theirs < queue_turn],
    )


def _runs(job: Job) -> bool:
    """Returns whether the job had pods on nodes before the baseline, which may have started binding others."""
    return job.count(*PLACED) > job.count(State.BINDING)
