"""The jobs that wait, filed with their twins.

Twins that are proved unable to go on fall asleep, and cost nothing until something happens that could help them.
"""

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from lahar.cluster import Cluster, Job, Reason, State
from lahar.framework.policy import Policy
from lahar.objects.resources import Resources
from lahar.objects.volcano import Phase
from lahar.scheduler.model.need import Need
from lahar.scheduler.model.pending_pods import PendingPods, missing_of
from lahar.scheduler.model.placeholders import likely_pod_counts
from lahar.scheduler.model.reasons import NotTried, Unhelped
from lahar.scheduler.pending.blocked import blockage_of, defect_of
from lahar.scheduler.pending.job_class import JobClass, Stage
from lahar.scheduler.pending.unevictable import guard_key


class _Claim(NamedTuple):
    """All that a ground may read of a claimant beside its queue and priority."""

    need: Need | None
    allocated: Resources
    may_preempt: bool
    only: Job | None
    """A job with a history of its own has no twins."""
    for_plugins: Hashable

    @classmethod
    def of(cls, pending_pods: PendingPods, need: Need | None, policy: Policy) -> "_Claim":
        job = pending_pods.job
        only = job if pending_pods.refused_nodes or (job.preemptions and job.preemptions.failures) else None
        return cls(need, Resources(job.allocated), job.may_preempt, only, policy.preemption_key(job))


@dataclass(slots=True)
class _Entry:
    pending_pods: PendingPods
    needs: Sequence[Need]
    job_class: list[JobClass] = field(default_factory=list)
    reason: Reason | None = None
    """Why the job cannot even be tried."""
    former_reason: Reason | None = None
    """Why its pods could not be placed, before it lost its admission."""


class PendingJobs:
    def __init__(self, cluster: Cluster, policy: Policy, actions: Collection[str], *, files_claims: bool) -> None:
        self._actions = actions
        self.files_claims = files_claims
        self.reworded: set[Job] = set()
        """Jobs whose reason has new numbers. The reporter empties this set, and the next."""
        self.recoded: set[Job] = set()
        """Jobs whose reason is of a new kind."""
        self.own_reasons: Mapping[Job, Reason] = {}
        """Of the jobs that reserve or are held back, whose twins may not be."""
        self._cluster = cluster
        self._policy = policy
        self._entries: dict[Job, _Entry] = {}
        self._classes: dict[Hashable, JobClass] = {}
        self._claimants: dict[JobClass, None] = {}
        self._awake: dict[Stage, dict[JobClass, None]] = {stage: {} for stage in Stage}
        self._asleep: dict[Stage, dict[JobClass, None]] = {stage: {} for stage in Stage}

    def __bool__(self) -> bool:
        return bool(self._classes)

    def __contains__(self, job: Job) -> bool:
        return job in self._entries

    @property
    def has_claimants(self) -> bool:
        return self.files_claims and bool(self._classes)

    def claimants(self) -> list[JobClass]:
        """The admitted twins for which others may be evicted."""
        return list(self._claimants)

    def claim_of(self, job: Job) -> JobClass | None:
        entry = self._entries.get(job)
        return entry.job_class[0] if entry and entry.job_class and entry.job_class[0] in self._claimants else None

    def can_be_tried(self, job: Job) -> bool:
        return job in self._entries and bool(self._entries[job].job_class)

    def awake(self, stage: Stage) -> list[JobClass]:
        return list(self._awake[stage])

    def asleep(self, stage: Stage) -> list[JobClass]:
        return list(self._asleep[stage])

    def waiting(self, *stages: Stage) -> list[JobClass]:
        return [job_class for stage in stages for group in (self._awake, self._asleep) for job_class in group[stage]]

    def is_asleep(self, job_class: JobClass) -> bool:
        return job_class in self._asleep[job_class.stage]

    def sleep(self, job_class: JobClass) -> None:
        self._asleep[job_class.stage][job_class] = self._awake[job_class.stage].pop(job_class)

    def wake(self, stages: Iterable[Stage]) -> None:
        for stage in stages:
            self._awake[stage] |= self._asleep[stage]
            self._asleep[stage].clear()

    def refuse(self, job_class: JobClass, reason: Reason) -> None:
        if reason != job_class.reason:
            is_same_kind = job_class.reason is not None and job_class.reason.code == reason.code
            (self.reworded if is_same_kind else self.recoded).update(job_class.jobs)
            job_class.reason = reason

    def single_out(self, reasons: Mapping[Job, Reason]) -> None:
        """Replaces `own_reasons`."""
        before, self.own_reasons = self.own_reasons, reasons
        self.recoded.update(before.keys() ^ reasons.keys())
        for job, reason in reasons.items():
            if (old := before.get(job, reason)) != reason:
                (self.reworded if old.code == reason.code else self.recoded).add(job)

    def note(self, job_class: JobClass, action: str, why: Reason | None) -> None:
        if why != job_class.notes.get(action):
            (self.reworded if action in job_class.notes else self.recoded).update(job_class.jobs)
            job_class.notes = {name: note for name, note in (job_class.notes | {action: why}).items() if note}

    def pending_pods(self, job: Job) -> PendingPods:
        return self._entries[job].pending_pods

    def class_of(self, job: Job, stage: Stage) -> JobClass | None:
        entry = self._entries.get(job)
        return next((job_class for job_class in entry.job_class if job_class.stage is stage), None) if entry else None

    def class_to_place(self, job: Job) -> JobClass | None:
        return self.class_of(job, Stage.ORDINARY) or self.class_of(job, Stage.BEST_EFFORT)

    def lacks_minimum(self, job: Job) -> bool:
        return job in self._entries and bool(self._entries[job].pending_pods.missing())

    def lacks_pods(self, job: Job) -> bool:
        """Whether it is under its minimums, and has no pods with which to make them up."""
        return self.lacks_minimum(job) and not self._entries[job].needs

    def reason(self, job: Job) -> Reason | None:
        if (entry := self._entries.get(job)) is None:
            return None
        if entry.reason:
            return entry.reason
        job_class = entry.job_class[0]
        # A job that has just lost all its pods comes up for admission next. Until then nothing of it waits.
        if not ((reason := self.own_reasons.get(job, job_class.reason)) or job.count(State.PENDING) or not job.pods):
            return None
        reason = (
            reason or entry.former_reason or NotTried(job_class.stage.value, job_class.stage.value in self._actions)
        )
        return Unhelped(reason, tuple(sorted(job_class.notes.items()))) if job_class.notes else reason

    def refile(self, job: Job) -> None:
        """Reads the job afresh."""
        if self._cluster.jobs.get(job.key) is job:
            pending_pods = PendingPods.of(job, self._cluster, self._policy)
            self._file(job, pending_pods, pending_pods.needs())
        else:
            self.withdraw(job)

    def admit(self, job: Job, now: float) -> None:
        job.decided_phase, job.served_at = Phase.INQUEUE, now
        entry = self._entries[job]
        self._file(job, entry.pending_pods, entry.needs)

    def advance(self, job: Job) -> None:
        """Files a job again after some of its pods were placed."""
        if job.count(State.PENDING):
            pending_pods = self.pending_pods(job)
            pending_pods.drop_placed()
            self._file(job, pending_pods, pending_pods.needs())
        else:
            self.withdraw(job)

    def file_behind_promise(self, job: Job) -> None:
        self.withdraw(job)
        if self.files_claims and job.count(State.PENDING) and self._policy.starving(job):
            pending_pods = PendingPods.of(job, self._cluster, self._policy)
            for need in pending_pods.needs(minimums=())[:1]:
                claim = _Claim.of(pending_pods, need, self._policy)
                self._entries[job] = _Entry(
                    pending_pods, [need], [self._join(job, Stage.BEHIND_PROMISE, need, claim, job)]
                )

    def withdraw(self, job: Job) -> None:
        if entry := self._entries.pop(job, None):
            self._leave(job, entry.job_class)

    def _file(self, job: Job, pending_pods: PendingPods, needs: Sequence[Need]) -> None:
        old = self._entries.pop(job, None)
        entry = _Entry(pending_pods, needs, reason=defect_of(job, knows_network=self._policy.network is not None))
        if job.wants_no_pods:
            entry.reason = None
        elif job.phase is Phase.PENDING and job.source:
            if not entry.reason:
                minimum = needs[0] if needs else None
                sizes = (job.min_resources, job.spec.min_member, None if minimum else likely_pod_counts(job))
                ticket = (*sizes, job.spec.topology, self._policy.twin_key(job))
                entry.job_class.append(
                    self._join(job, Stage.ADMISSION, minimum, self._claim(pending_pods, needs), ticket)
                )
                # A job that has just fallen back to Pending keeps its reason until `enqueue` gives it a new one.
                if old and old.job_class and old.job_class[0].stage is not Stage.ADMISSION and job.count(State.PENDING):
                    entry.former_reason = old.job_class[0].reason
        elif not job.count(State.PENDING) and (job.phase is Phase.COMPLETED or not pending_pods.missing()):
            entry.reason = None
        else:
            entry.reason = entry.reason or self._policy.flaw(job) or (None if needs else blockage_of(pending_pods))
            if not entry.reason:
                claim = self._claim(pending_pods, needs)
                entry.job_class += [
                    self._join(job, _lane_for(need), need, None if i else claim) for i, need in enumerate(needs)
                ]
        if entry.reason or entry.job_class:
            self._entries[job] = entry
        # Only now, so that twins which the job is still one of keep what is known of them.
        if old:
            self._leave(job, [job_class for job_class in old.job_class if job_class not in entry.job_class])

    def _claim(self, pending_pods: PendingPods, needs: Sequence[Need]) -> _Claim | None:
        job = pending_pods.job
        if not (self.files_claims and self._policy.starving(job)):
            return None
        minimums = self._policy.preemption_minimums(job)
        if missing_of(job, minimums) != pending_pods.missing():
            needs = pending_pods.needs(minimums)
        return _Claim.of(pending_pods, needs[0] if needs else None, self._policy)

    def _join(
        self, job: Job, stage: Stage, need: Need | None, claim: _Claim | None, ticket: Hashable = None
    ) -> JobClass:
        assert job.queue
        key = (job.queue, job.priority, need, claim, ticket, guard_key(job, need))
        if (job_class := self._classes.get(key)) is None:
            job_class = self._classes[key] = JobClass(
                key, stage, job.queue, job.priority, need, bool(claim), claim.need if claim else None
            )
            self._awake[stage][job_class] = None
            if job_class.claim and stage is not Stage.ADMISSION:
                self._claimants[job_class] = None
        job_class.jobs[job] = None
        return job_class

    def _leave(self, job: Job, groups: Iterable[JobClass]) -> None:
        for job_class in groups:
            del job_class.jobs[job]
            if not job_class.jobs:
                del self._classes[job_class.key]
                self._claimants.pop(job_class, None)
                self._awake[job_class.stage].pop(job_class, None)
                self._asleep[job_class.stage].pop(job_class, None)


def _lane_for(need: Need) -> Stage:
    return Stage.BEST_EFFORT if need.is_best_effort else Stage.ORDINARY
