"""The parts of an explanation that the objects alone can give, whether or not a cycle is simulated."""

from collections.abc import Collection, Mapping

from lahar.cluster import Reason
from lahar.explanation.answer import Explanation, SubjectState, jobs_named_in
from lahar.explanation.subject import Subject
from lahar.manifests.names import title
from lahar.objects.jobs import JobObjects
from lahar.report.jobs import PastEviction
from lahar.runtime.notice import Notice
from lahar.scheduler.model.reasons import Invalid


def pod_without_a_turn(subject: Subject, scheduler_names: Collection[str]) -> Explanation | None:
    """Explains a pod that Lahar has no need to place, or cannot read. Returns None for all else."""
    if unread := subject.unreadable:
        return only_a_reason(Invalid(unread.kind.api.kind, unread.metadata.name, unread.problem), SubjectState.IGNORED)
    if not (pod := subject.pod):
        return None
    if pod.status.has_finished:
        words, code, state = f"it has {pod.status.phase.lower()}", pod.status.phase, SubjectState.FINISHED
    elif pod.metadata.deletion_timestamp:
        words, code, state = "it is being deleted", "Terminating", SubjectState.FINISHED
    elif pod.spec.node_name:
        rest = "" if pod.status.phase == "Running" else ", so the rest is up to that node's kubelet"
        words, code, state = f"it is bound to {pod.spec.node_name}{rest}", "Bound", SubjectState.RUNNING
    elif pod.spec.scheduler_name not in scheduler_names:
        words = left_to(title(pod), pod.spec.scheduler_name, scheduler_names)
        code, state = "OtherScheduler", SubjectState.IGNORED
    else:
        return None
    return Explanation(words, code, state, subject.job, pod.metadata.key)


def only_a_reason(reason: Reason, state: SubjectState) -> Explanation:
    """Returns an explanation that is nothing but its first line."""
    notice = Notice.cut_to_fit(reason.code, str(reason))
    return Explanation(notice.message, notice.reason, state)


def left_to(what: str, scheduler: str, scheduler_names: Collection[str]) -> str:
    ours = " or ".join(sorted(scheduler_names))
    return f"{what} is left to the scheduler {scheduler}: for Lahar to place it, set schedulerName: {ours}"


def with_titles_and_eviction(answer: Explanation, jobs: Mapping[str, JobObjects]) -> Explanation:
    """Adds the titles of the jobs that the answer names, and its own job's last eviction."""
    answer.titles = {key: jobs[key].full_title for key in jobs_named_in(answer) if key in jobs}
    if job := jobs.get(answer.pod_group or ""):
        answer.last_eviction = PastEviction.of(job.last_eviction)
    return answer
