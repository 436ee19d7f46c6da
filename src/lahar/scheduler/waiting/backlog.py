"""The jobs that wait, filed with their twins.

Twins that are proved unable to go on fall asleep, and cost nothing until something happens that could help them.
"""

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from lahar.cluster import Cluster, Job, Reason, State
from lahar.objects.resources import Resources
from lahar.objects.volcano import Phase
from lahar.scheduler.admission.unborn_pods import likely_pod_counts
from lahar.scheduler.policy import Policy
from lahar.scheduler.reasons import NotTried, Unhelped
from lahar.scheduler.unevictable import guard_key
from lahar.scheduler.waiting.lineup import Lineup, missing_of
from lahar.scheduler.waiting.need import Need
from lahar.scheduler.waiting.twins import Lane, Twins
from lahar.scheduler.waiting.untriable import blockage_of, defect_of


class _Claim(NamedTuple):
    """All that a ground may read of a claimant beside its queue and priority."""

    need: Need | None
    allocated: Resources
    may_preempt: bool
    only: Job | None
    """A job with a history of its own has no twins."""
    for_plugins: Hashable

    @classmethod
    def of(cls, lineup: Lineup, need: Need | None, policy: Policy) -> "_Claim":
        job = lineup.job
        only = job if lineup.refused_nodes or (job.claims and job.claims.failures) else None
        return cls(need, Resources(job.allocated), job.may_preempt, only, policy.claim_key(job))


@dataclass(slots=True)
class _Entry:
    lineup: Lineup
    needs: Sequence[Need]
    twins: list[Twins] = field(default_factory=list)
    reason: Reason | None = None
    """Why the job cannot even be tried."""
    former_reason: Reason | None = None
    """Why its pods could not be placed, before it lost its admission."""


class Backlog:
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
        self._twins: dict[Hashable, Twins] = {}
        self._claimants: dict[Twins, None] = {}
        self._awake: dict[Lane, dict[Twins, None]] = {lane: {} for lane in Lane}
        self._asleep: dict[Lane, dict[Twins, None]] = {lane: {} for lane in Lane}

    def __bool__(self) -> bool:
        return bool(self._twins)

    def __contains__(self, job: Job) -> bool:
        return job in self._entries

    @property
    def has_claimants(self) -> bool:
        return self.files_claims and bool(self._twins)

    def claimants(self) -> list[Twins]:
        """The admitted twins for which others may be evicted."""
        return list(self._claimants)

    def claim_of(self, job: Job) -> Twins | None:
        entry = self._entries.get(job)
        return entry.twins[0] if entry and entry.twins and entry.twins[0] in self._claimants else None

    def can_be_tried(self, job: Job) -> bool:
        return job in self._entries and bool(self._entries[job].twins)

    def awake(self, lane: Lane) -> list[Twins]:
        return list(self._awake[lane])

    def asleep(self, lane: Lane) -> list[Twins]:
        return list(self._asleep[lane])

    def waiting(self, *lanes: Lane) -> list[Twins]:
        return [twins for lane in lanes for group in (self._awake, self._asleep) for twins in group[lane]]

    def is_asleep(self, twins: Twins) -> bool:
        return twins in self._asleep[twins.lane]

    def sleep(self, twins: Twins) -> None:
        self._asleep[twins.lane][twins] = self._awake[twins.lane].pop(twins)

    def wake(self, lanes: Iterable[Lane]) -> None:
        for lane in lanes:
            self._awake[lane] |= self._asleep[lane]
            self._asleep[lane].clear()

    def refuse(self, twins: Twins, reason: Reason) -> None:
        if reason != twins.reason:
            is_same_kind = twins.reason is not None and twins.reason.code == reason.code
            (self.reworded if is_same_kind else self.recoded).update(twins.jobs)
            twins.reason = reason

    def single_out(self, reasons: Mapping[Job, Reason]) -> None:
        """Replaces `own_reasons`."""
        before, self.own_reasons = self.own_reasons, reasons
        self.recoded.update(before.keys() ^ reasons.keys())
        for job, reason in reasons.items():
            if (old := before.get(job, reason)) != reason:
                (self.reworded if old.code == reason.code else self.recoded).add(job)

    def note(self, twins: Twins, action: str, why: Reason | None) -> None:
        if why != twins.notes.get(action):
            (self.reworded if action in twins.notes else self.recoded).update(twins.jobs)
            twins.notes = {name: note for name, note in (twins.notes | {action: why}).items() if note}

    def lineup(self, job: Job) -> Lineup:
        return self._entries[job].lineup

    def twins_of(self, job: Job, lane: Lane) -> Twins | None:
        entry = self._entries.get(job)
        return next((twins for twins in entry.twins if twins.lane is lane), None) if entry else None

    def twins_to_place(self, job: Job) -> Twins | None:
        return self.twins_of(job, Lane.ORDINARY) or self.twins_of(job, Lane.BEST_EFFORT)

    def lacks_minimum(self, job: Job) -> bool:
        return job in self._entries and bool(self._entries[job].lineup.missing())

    def lacks_pods(self, job: Job) -> bool:
        """Whether it is under its minimums, and has no pods with which to make them up."""
        return self.lacks_minimum(job) and not self._entries[job].needs

    def reason(self, job: Job) -> Reason | None:
        if (entry := self._entries.get(job)) is None:
            return None
        if entry.reason:
            return entry.reason
        twins = entry.twins[0]
        # A job that has just lost all its pods comes up for admission next. Until then nothing of it waits.
        if not ((reason := self.own_reasons.get(job, twins.reason)) or job.count(State.PENDING) or not job.pods):
            return None
        reason = reason or entry.former_reason or NotTried(twins.lane.value, twins.lane.value in self._actions)
        return Unhelped(reason, tuple(sorted(twins.notes.items()))) if twins.notes else reason

    def refile(self, job: Job) -> None:
        """Reads the job afresh."""
        if self._cluster.jobs.get(job.key) is job:
            lineup = Lineup.of(job, self._cluster, self._policy)
            self._file(job, lineup, lineup.needs())
        else:
            self.withdraw(job)

    def admit(self, job: Job, now: float) -> None:
        job.decided_phase, job.served_at = Phase.INQUEUE, now
        entry = self._entries[job]
        self._file(job, entry.lineup, entry.needs)

    def advance(self, job: Job) -> None:
        """Files a job again after some of its pods were placed."""
        if job.count(State.PENDING):
            lineup = self.lineup(job)
            lineup.drop_placed()
            self._file(job, lineup, lineup.needs())
        else:
            self.withdraw(job)

    def file_behind_promise(self, job: Job) -> None:
        self.withdraw(job)
        if self.files_claims and job.count(State.PENDING) and self._policy.starving(job):
            lineup = Lineup.of(job, self._cluster, self._policy)
            for need in lineup.needs(minimums=())[:1]:
                claim = _Claim.of(lineup, need, self._policy)
                self._entries[job] = _Entry(lineup, [need], [self._join(job, Lane.BEHIND_PROMISE, need, claim, job)])

    def withdraw(self, job: Job) -> None:
        if entry := self._entries.pop(job, None):
            self._leave(job, entry.twins)

    def _file(self, job: Job, lineup: Lineup, needs: Sequence[Need]) -> None:
        old = self._entries.pop(job, None)
        entry = _Entry(lineup, needs, reason=defect_of(job, knows_network=self._policy.network is not None))
        if job.wants_no_pods:
            entry.reason = None
        elif job.phase is Phase.PENDING and job.group:
            if not entry.reason:
                minimum = needs[0] if needs else None
                sizes = (job.min_resources, job.spec.min_member, None if minimum else likely_pod_counts(job))
                ticket = (*sizes, job.spec.network_topology, self._policy.twin_key(job))
                entry.twins.append(self._join(job, Lane.ADMISSION, minimum, self._claim(lineup, needs), ticket))
                # A job that has just fallen back to Pending keeps its reason until `enqueue` gives it a new one.
                if old and old.twins and old.twins[0].lane is not Lane.ADMISSION and job.count(State.PENDING):
                    entry.former_reason = old.twins[0].reason
        elif not job.count(State.PENDING) and (job.phase is Phase.COMPLETED or not lineup.missing()):
            entry.reason = None
        else:
            entry.reason = entry.reason or self._policy.flaw(job) or (None if needs else blockage_of(lineup))
            if not entry.reason:
                claim = self._claim(lineup, needs)
                entry.twins += [
                    self._join(job, _lane_for(need), need, None if i else claim) for i, need in enumerate(needs)
                ]
        if entry.reason or entry.twins:
            self._entries[job] = entry
        # Only now, so that twins which the job is still one of keep what is known of them.
        if old:
            self._leave(job, [twins for twins in old.twins if twins not in entry.twins])

    def _claim(self, lineup: Lineup, needs: Sequence[Need]) -> _Claim | None:
        job = lineup.job
        if not (self.files_claims and self._policy.starving(job)):
            return None
        minimums = self._policy.claim_minimums(job)
        if missing_of(job, minimums) != lineup.missing():
            needs = lineup.needs(minimums)
        return _Claim.of(lineup, needs[0] if needs else None, self._policy)

    def _join(self, job: Job, lane: Lane, need: Need | None, claim: _Claim | None, ticket: Hashable = None) -> Twins:
        assert job.queue
        key = (job.queue, job.priority, need, claim, ticket, guard_key(job, need))
        if (twins := self._twins.get(key)) is None:
            twins = self._twins[key] = Twins(
                key, lane, job.queue, job.priority, need, bool(claim), claim.need if claim else None
            )
            self._awake[lane][twins] = None
            if twins.claim and lane is not Lane.ADMISSION:
                self._claimants[twins] = None
        twins.jobs[job] = None
        return twins

    def _leave(self, job: Job, groups: Iterable[Twins]) -> None:
        for twins in groups:
            del twins.jobs[job]
            if not twins.jobs:
                del self._twins[twins.key]
                self._claimants.pop(twins, None)
                self._awake[twins.lane].pop(twins, None)
                self._asleep[twins.lane].pop(twins, None)


def _lane_for(need: Need) -> Lane:
    return Lane.BEST_EFFORT if need.is_best_effort else Lane.ORDINARY
