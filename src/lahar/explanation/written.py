"""Explains a job from what the running scheduler has written on its objects, with rights in one namespace."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from lahar.cluster.reason import counted
from lahar.explanation.answer import MOST_NAMED, Explanation, Needs, StartEstimate, StatedReason, SubjectState
from lahar.explanation.estimate import by_reservation
from lahar.explanation.from_objects import pod_without_a_turn, with_titles_and_eviction
from lahar.explanation.subject import Subject
from lahar.objects import Object, Pod, Unreadable
from lahar.objects.jobs import JobObjects, jobs_among
from lahar.objects.requests import pod_request
from lahar.objects.resources import NOTHING
from lahar.report.condition import MinimumBound
from lahar.report.jobs import GENERAL_REASONS, NOT_WRITTEN, JobRow, JobState, claims_among, reason_on, row_of, spec_of
from lahar.report.text import abridged, roughly
from lahar.scheduler.model.reasons import WaitingForRoom
from lahar.scheduler.reservations.reasons import outlook_in, start_in

_STATES = {
    JobState.RUNNING: SubjectState.RUNNING,
    JobState.WAITING: SubjectState.WAITING,
    JobState.IDLE: SubjectState.IGNORED,
    JobState.FINISHED: SubjectState.FINISHED,
}
_NO_PODS = "nothing of it waits: it has no pod to place. If it should have, its workload's events say why not"
_NO_TIME = "unknown: only a job with a reservation is given a time. An administrator's `lahar explain` may estimate one"


def as_written(
    subject: Subject, objects: Sequence[Object | Unreadable], scheduler_names: Collection[str], now: float
) -> Explanation:
    jobs = jobs_among(objects)
    answer = pod_without_a_turn(subject, scheduler_names)
    if answer is None:
        job = jobs[subject.job] if subject.job else None
        row = row_of(job, claims_among(objects), now) if job else None
        if subject.pod:
            answer = _of_pod(subject.pod, row, now)
        else:
            assert job
            assert row
            answer = _of_job(job, row)
        if answer.obstacle:
            answer.estimate = _estimate(answer.obstacle, now)
    answer.is_simulated = False
    return with_titles_and_eviction(answer, jobs)


def contradicts(written: Explanation, simulated: Explanation) -> bool:
    """Says whether the scheduler has written another kind of reason than a simulation finds."""
    if written.obstacle is None or written.obstacle.reason == NOT_WRITTEN[0]:
        return False
    if simulated.obstacle is None:
        return True
    if written.obstacle.reason in GENERAL_REASONS:
        return False
    return written.obstacle.reason != simulated.obstacle.reason


def _of_pod(pod: Pod, row: JobRow | None, now: float) -> Explanation:
    reason, message = reason_on(pod) or NOT_WRITTEN
    answer = Explanation(message, reason, SubjectState.WAITING, pod=pod.metadata.key)
    answer.obstacle, answer.needs = StatedReason(reason, message), Needs(1, pod_request(pod))
    answer.waited_seconds = round(max(now - pod.metadata.created, 0))
    if row:
        answer.pod_group, answer.queue = row.pod_group, row.queue
        if row.reason and row.message == message:  # The group has the exact reason where a pod says `Unschedulable`.
            answer.reason = answer.obstacle.reason = row.reason
        elif row.message:
            answer.notes = [f"its job: {row.message}"]
    return answer


def _of_job(job: JobObjects, row: JobRow) -> Explanation:
    state = _STATES[row.state]
    obstacle = None if row.reason is None else StatedReason(row.reason, row.message or "")
    if obstacle and state in (SubjectState.IGNORED, SubjectState.FINISHED):
        first, obstacle = obstacle, None
    elif obstacle and row.pods.running + row.pods.succeeded < max(row.min_member, 1):
        first = obstacle
    elif state is SubjectState.IGNORED:
        first = StatedReason("NoPods", _NO_PODS)
    else:
        first = obstacle if obstacle and state is SubjectState.WAITING else StatedReason.of(MinimumBound())
    waiting = [pod for pod in job.pods if not (pod.spec.node_name or pod.status.has_finished)]
    if state is SubjectState.WAITING and any(pod.status.nominated_node_name for pod in waiting):
        state = SubjectState.NOMINATED
    answer = Explanation(first.message, first.reason, state, job.key, queue=row.queue, obstacle=obstacle)
    answer.notes = list(_notes(row, waiting))
    if row.state is JobState.WAITING:
        answer.waited_seconds = row.waited_seconds
        answer.needs = None if job.workload else _needs(job, row, waiting)
    return answer


def _needs(job: JobObjects, row: JobRow, waiting: Sequence[Pod]) -> Needs | None:
    """Returns what must start together. If the scheduler could choose among unequal pods, the group must say."""
    minimum, spec = max(row.min_member - row.pods.succeeded, 1), spec_of(job)
    requests = [pod_request(pod) for pod in waiting]
    if len(requests) == minimum or (len(requests) > minimum and len(set(requests)) == 1):
        return Needs(minimum, sum(requests[:minimum], NOTHING))
    return Needs(minimum, spec.min_resources or NOTHING)


def _notes(row: JobRow, waiting: Sequence[Pod]) -> Iterator[str]:
    pods = row.pods
    if pods.running + pods.succeeded + pods.failed:
        counts = {"running": pods.running, "waiting": pods.waiting, "succeeded": pods.succeeded, "failed": pods.failed}
        yield f"its pods: {', '.join(f'{count:,} {state}' for state, count in counts.items() if count)}"
    if row.ran_seconds is not None:
        yield f"it has run for {roughly(row.ran_seconds)}, on {abridged(row.nodes, MOST_NAMED)}"
    if nodes := [node for pod in waiting if (node := pod.status.nominated_node_name)]:
        yield f"room is kept for {counted(len(nodes), 'pod')} on {abridged(sorted(set(nodes)), MOST_NAMED)}"
    others = Counter(message for _, message in filter(None, map(reason_on, waiting)) if message != row.message)
    for message, count in others.most_common(MOST_NAMED):
        yield f"on {counted(count, 'pod')}: {message}"


def _estimate(obstacle: StatedReason, now: float) -> StartEstimate:
    if obstacle.reason == WaitingForRoom.code:
        return StartEstimate(None, "as soon as the pods that are leaving its nodes have gone")
    start, is_estimate = start_in(obstacle.message) or (None, False)
    if start is None:
        return StartEstimate(None, outlook_in(obstacle.message) or _NO_TIME)
    return by_reservation(start.timestamp(), is_estimate, now, ()) or StartEstimate(start, "it is due", (), is_estimate)
