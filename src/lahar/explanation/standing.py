"""Where a job or a pod stands: the first line of its explanation, and what else its owner should know."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from math import inf

from lahar import objects
from lahar.cluster import Job, Pod, Reason, State
from lahar.cluster.reason import counted
from lahar.explanation.answer import Explanation, Obstacle, Stage
from lahar.explanation.causes import cause_of
from lahar.explanation.subject import Subject
from lahar.explanation.trials import Inputs, Outcome, Trials
from lahar.manifests.names import title
from lahar.manifests.workloads import Job as KubernetesJob, owner_of
from lahar.objects.volcano import Phase, group_key_of
from lahar.plugins.gang import NotEnoughPods
from lahar.report.condition import MinimumBound, condition_of
from lahar.report.text import abridged
from lahar.runtime.notice import Notice
from lahar.scheduler.model.decisions import Placement
from lahar.scheduler.model.reasons import Invalid, Missing

_MOST_NAMED = 5


def needs_no_cycle(subject: Subject, inputs: Inputs) -> Explanation | None:
    """For a workload without a job, and a pod that is not ours to place."""
    if unread := subject.unreadable:
        return told(Invalid(unread.kind.api.kind, unread.metadata.name, unread.problem), Stage.IGNORED)
    if workload := subject.workload:
        if theirs := sorted(workload.scheduler_names - set(inputs.scheduler_names)):
            return Explanation(_left_to(title(workload), theirs[0], inputs), "OtherScheduler", Stage.IGNORED)
        if why := inputs.left_out.get(title(workload)):
            return Explanation(f"{title(workload)}: {why}", "NoPods", Stage.IGNORED)
        words = f"{title(workload)} wants no pods now: it is suspended, finished, being deleted or scaled to 0"
        return Explanation(words, "NoPods", Stage.IGNORED)
    if not (pod := subject.pod):
        return None
    if pod.status.has_finished:
        words, code, state = f"it has {pod.status.phase.lower()}", pod.status.phase, Stage.FINISHED
    elif pod.metadata.deletion_timestamp:
        words, code, state = "it is being deleted", "Terminating", Stage.FINISHED
    elif pod.spec.node_name:
        rest = "" if pod.status.phase == "Running" else ", so the rest is up to that node's kubelet"
        words, code, state = f"it is bound to {pod.spec.node_name}{rest}", "Bound", Stage.RUNNING
    elif pod.spec.scheduler_name not in inputs.scheduler_names:
        words, code, state = _left_to(title(pod), pod.spec.scheduler_name, inputs), "OtherScheduler", Stage.IGNORED
    else:
        return None
    return Explanation(words, code, state, subject.job, pod.metadata.key)


def standing_of(trials: Trials) -> Explanation:
    job, goal, status = trials.job, trials.goal, trials.baseline.status
    pod = trials.cluster.pods[goal.pod] if goal.pod else None
    state, first, notes = _headline(trials, pod)
    answer = Explanation(first.message, first.reason, state, job.key, goal.pod, status.queue)
    if (reason := (pod and pod.obstacle) or status.reason) and not (pod and state is Stage.STARTING):
        answer.obstacle = obstacle_of(reason)
    if state in (Stage.WAITING, Stage.PROMISED) and 0 < (since := _waiting_since(job, pod)) < inf:
        answer.waited_seconds = max(round(trials.inputs.now - since), 0)
    answer.notes = [*notes, *_notes(trials, reason, pod)]
    return answer


def _headline(trials: Trials, pod: Pod | None) -> tuple[Stage, Notice, list[str]]:
    """The condition where there is one, and else the news of this cycle. Other news comes with it."""
    plan, status, outcome = trials.baseline
    condition = (pod.obstacle or status.reason) if pod else condition_of(status)
    if problem := trials.job.problem:
        condition = Invalid("PodGroup", status.name, problem)
    evicted = list(_evictions_of(trials))
    started = [f"it starts now: {_on_nodes(plan.starts[status.key], pod)}"] if outcome is Outcome.STARTS else []
    if isinstance(condition, MinimumBound):
        state = Stage.FINISHED if status.phase is Phase.COMPLETED else Stage.RUNNING
        return state, _notice(condition), started + evicted
    if started:
        return Stage.STARTING, Notice("Starting", started[0]), evicted
    if evicted and not (pod or status.running):
        return Stage.EVICTED, Notice("Evicted", evicted[0]), evicted[1:]
    if trials.job.wants_no_pods and not condition:
        return Stage.IGNORED, Notice("NoPods", _why_no_pods(trials)), evicted
    state = Stage.PROMISED if outcome is Outcome.PROMISED else Stage.WAITING
    admitted = "is admitted, and " if status.phase is Phase.INQUEUE else ""
    return state, _notice(condition) if condition else Notice("NoPods", f"it {admitted}has no pod to place"), evicted


def _why_no_pods(trials: Trials) -> str:
    """Only a workload that is among the files can say why its PodGroup has outlived its pods."""
    owner = owner_of(trials.job.source.metadata) if trials.job.source else None
    assert owner
    workload = next((each for each in trials.inputs.workloads if each.as_owner == owner), None)
    if isinstance(workload, KubernetesJob) and (workload.status.finished or workload.spec.suspend):
        state = "has finished" if workload.status.finished else "is suspended"
        return f"nothing of it waits: {title(workload)} {state}"
    return (
        f"nothing of it waits: {owner.kind} {owner.key} has no pod to place. It may be suspended, finished or scaled"
        " to 0; if it is not, its events say why its pods are not created"
    )


def _waiting_since(job: Job, pod: Pod | None) -> float:
    """A job that runs in part has waited only as long as its other pods have."""
    if pod or job.ready() or not job.source:
        waiting = [pod] if pod else [each for each in job.pods if each.state in (State.PENDING, State.PROMISED)]
        return min((each.created for each in waiting), default=inf)
    return job.created


def told(reason: Reason, state: Stage) -> Explanation:
    notice = _notice(reason)
    return Explanation(notice.message, notice.reason, state)


def obstacle_of(reason: Reason) -> Obstacle:
    return Obstacle(reason.code, str(reason))


def _notice(reason: Reason) -> Notice:
    return Notice.cut_to_fit(reason.code, str(reason))


def _notes(trials: Trials, reason: Reason | None, pod: Pod | None) -> Iterator[str]:
    job, (plan, status, outcome) = trials.job, trials.baseline
    if outcome is Outcome.PROMISED:
        yield f"room is kept for {_on_nodes(status.nominations, pod)}"
        victims = Counter(victim.job for each in plan.evictions if each.preemptor == job.key for victim in each.victims)
        if victims:
            yield f"evicted for it: {pods_by_job(victims)}"
    if pod and pod.obstacle and status.reason and pod.obstacle != cause_of(status.reason):
        yield f"its job: {status.reason}"
    if status.running + status.succeeded + status.failed and not pod:
        counts = {"running": status.running, "waiting": len(status.waiting), "succeeded": status.succeeded}
        listed = ", ".join(f"{n:,} {state}" for state, n in (counts | {"failed": status.failed}).items() if n)
        is_broken = status.running and not status.has_minimum
        yield f"its pods: {listed}" + (
            f"; it is broken, under its minimum of {job.spec.min_member:,}" * bool(is_broken)
        )
    if isinstance(reason, Missing) and reason.kind == "Queue":
        queues = sorted(name for name, queue in trials.cluster.queues.items() if queue.exists)
        yield f"the queues are {abridged(queues, 2 * _MOST_NAMED)}"
    elif isinstance(reason, NotEnoughPods) or not (job.pods or job.problem or job.wants_no_pods):
        yield from _absent_pods(trials)


def _absent_pods(trials: Trials) -> Iterator[str]:
    inputs, job = trials.inputs, trials.job
    pods = (each for each in inputs.objects if isinstance(each, objects.Pod))
    for pod in (each for each in pods if group_key_of(each.metadata) == job.key):
        if pod.spec.scheduler_name not in inputs.scheduler_names and not pod.spec.node_name:
            yield _left_to(title(pod), pod.spec.scheduler_name, inputs)
            return
    if trials.baseline.status.phase is Phase.PENDING and not job.pods:
        yield "it is not admitted, and most controllers create a job's pods only once it is"
    elif trials.baseline.status.phase is not Phase.COMPLETED:
        yield "the missing pods are for its controller to create: see the workload's events"


def _evictions_of(trials: Trials) -> Iterator[str]:
    for eviction in trials.baseline.plan.evictions:
        if victims := [victim for victim in eviction.victims if victim.job == trials.job.key]:
            claimant = f" for {eviction.preemptor}" if eviction.preemptor else ""
            yield f"{eviction.action} evicts {len(victims):,} of its pods{claimant}: {victims[0].ground}"


def pods_by_job(pods: Mapping[str, int]) -> str:
    counts = Counter(pods)
    return abridged([f"{job} ({counted(n, 'pod')})" for job, n in counts.most_common()], _MOST_NAMED)


def _on_nodes(placements: Sequence[Placement], pod: Pod | None) -> str:
    own = [each.node for each in placements if not pod or each.pod.key == pod.key]
    return f"{counted(len(own), 'pod')} on {abridged(sorted(set(own)), _MOST_NAMED)}"


def _left_to(what: str, scheduler: str, inputs: Inputs) -> str:
    ours = " or ".join(sorted(inputs.scheduler_names))
    return f"{what} is left to the scheduler {scheduler}: for Lahar to place it, set schedulerName: {ours}"
