"""The jobs that wait, each filed in its class.

A class is awake or asleep. It falls asleep when a count proves that it cannot go on, and then costs nothing until
something happens that could help it. A missed wake-up would starve it, so an audit (`audits.py`) wakes every class,
and counts any job that starts only then as a bug.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, compress, islice
from operator import attrgetter, itemgetter
from typing import NamedTuple

from lahar.cluster import Cluster, Job, Queue, Reason, State
from lahar.cluster.validate import expect
from lahar.framework.policy import Policy
from lahar.objects.resources import NOTHING, Resources
from lahar.objects.volcano import Phase
from lahar.scheduler.model.job_limits import user_key
from lahar.scheduler.model.need import Need
from lahar.scheduler.model.pending_pods import PendingPods, likely_pod_counts, missing_of
from lahar.scheduler.model.reasons import NotTried, Unhelped
from lahar.scheduler.model.unevictable import guard_key
from lahar.scheduler.model.work import Work
from lahar.scheduler.pending.blocked import blockage_of, defect_of
from lahar.scheduler.pending.job_class import JobClass, Stage
from lahar.scheduler.pending.lines import Lines, Turn, lines_of
from lahar.scheduler.pending.maintenance import Maintenance
from lahar.scheduler.pending.sizes import Sizes

_STAGES = tuple(Stage)
_AUDITED_AT_ONCE = 500
"""An audit takes so many classes in a cycle and then goes on in the next, so that no new job waits for all of it."""
_SHORT_LINE = 16
_PICKED_FOR_A_KEY = 50
"""So many jobs can be picked out of a line that is kept, in the time that it takes to work out one job's sort key."""


class _PreemptorKey(NamedTuple):
    """All that a ground for eviction may read of a preemptor, beside its queue and its priority."""

    need: Need | None
    allocated: Resources
    may_preempt: bool
    only: Job | None
    """A job with a history of failures is in a class of its own."""
    for_plugins: Hashable

    @classmethod
    def of(cls, pods: PendingPods, need: Need | None, policy: Policy) -> "_PreemptorKey":
        job = pods.job
        only = job if pods.refused_nodes or (job.preemptions and job.preemptions.failures) else None
        return cls(
            need,
            Resources(job.allocated) if job.allocated else NOTHING,
            job.may_preempt,
            only,
            policy.preemption_key(job),
        )


@dataclass(slots=True)
class _Entry:
    """Says how one job is filed. It has a class for `allocate` and another for `backfill` if it has pods for both."""

    pods: PendingPods
    needs: Sequence[Need]
    classes: list[JobClass] = field(default_factory=list)
    blocked: Reason | None = None
    """This says why the job cannot even be tried."""
    former_reason: Reason | None = None
    """This says why its pods could not be placed, before it lost its admission."""


class PendingJobs:
    """Reads each waiting job into its next `Need`, files it in a class, and knows why it waits."""

    def __init__(
        self,
        cluster: Cluster,
        policy: Policy,
        actions: Collection[str],
        work: Work,
        sizes: Mapping[Stage, Sizes],
        maintenance: Maintenance,
        *,
        preemptions: Collection[str],
        sleeps: bool,
    ) -> None:
        """Only if there are `preemptions` are jobs filed as preemptors too. Unless it `sleeps`, all stay awake."""
        self.reworded: set[Job] = set()
        """The jobs whose reason has new numbers. Whoever reports statuses empties this set and the next."""
        self.recoded: set[Job] = set()
        """The jobs whose reason is of a new kind."""
        self.own_reasons: Mapping[Job, Reason] = {}
        """The reasons of the jobs that reserve or are held back, which the rest of their class need not share."""
        self._cluster, self._policy, self._actions, self._work = cluster, policy, actions, work
        self._preempts, self._sleeps = bool(preemptions), sleeps
        self._entries: dict[Job, _Entry] = {}
        self._classes: dict[Hashable, JobClass] = {}
        self._preemptors: dict[JobClass, None] = {}
        self._awake: dict[Stage, dict[JobClass, None]] = {stage: {} for stage in Stage}
        self._by_stage: dict[Stage, dict[JobClass, None]] = {stage: {} for stage in Stage}
        self._running_preemptors: dict[JobClass, None] = {}
        self._preemptors_by_priority = Counter[tuple[Queue, int]]()
        self._sizes, self.maintenance = sizes, maintenance
        self._lines = Lines(policy.job_order, self._class_in_line)
        self._reserving_lines = Lines(policy.line_order, self._class_in_line)
        self._lines_as_of = -1
        self._unexplained = defaultdict[str | None, set[JobClass]](set, {each: set() for each in (None, *preemptions)})
        """The classes that have no reason, and the preemptors that have no note from each action."""
        self._due_for_audit: dict[JobClass, None] = {}
        self._audited: set[JobClass] = set()
        self._woken_by_audit: set[JobClass] = set()
        """Nothing but the audit would have woken these."""

    def __bool__(self) -> bool:
        return bool(self._classes)

    def __contains__(self, job: Job) -> bool:
        return job in self._entries

    # These methods look up classes and jobs.

    @property
    def may_have_preemptors(self) -> bool:
        return self._preempts and bool(self._classes)

    def preemptors(self) -> list[JobClass]:
        """Returns the classes of admitted jobs for which others may be evicted."""
        return list(self._preemptors)

    def running_preemptors(self) -> list[JobClass]:
        """Returns those of them whose jobs hold resources already."""
        return list(self._running_preemptors)

    def priorities_of_preemptors(self) -> Iterable[tuple[Queue, int]]:
        return self._preemptors_by_priority.keys()

    def count(self, stage: Stage, *, only_awake: bool = False) -> int:
        """Returns how many classes are at this stage."""
        return len((self._awake if only_awake else self._by_stage)[stage])

    def awake(self, stage: Stage) -> list[JobClass]:
        return list(self._awake[stage])

    def waiting(self, *stages: Stage) -> list[JobClass]:
        """Returns the classes at these stages, awake or asleep."""
        return list(chain.from_iterable(map(self._by_stage.__getitem__, stages)))

    def lines_of(self, classes: Collection[JobClass]) -> dict[Queue, list[Turn]]:
        """Returns the jobs of these classes by queue, in the plugins' order."""
        jobs = sum(map(len, map(attrgetter("jobs"), classes)))
        if jobs < max(_SHORT_LINE, len(self._entries) // _PICKED_FOR_A_KEY) or not self._keeps_lines():
            return lines_of(classes, self._policy.job_order)
        wanted = set(classes)
        lines = self._lines.by_queue(self._classes_in_line).items()
        found = {
            queue: list(compress(line, map(wanted.__contains__, map(itemgetter(2), line)))) for queue, line in lines
        }
        others = [each for stage in (Stage.BEST_EFFORT, Stage.BEHIND_NOMINATION) for each in self._by_stage[stage]]
        for queue, line in lines_of(wanted.intersection(others), self._policy.job_order).items():
            found[queue] = sorted(found.get(queue, []) + line, key=itemgetter(0))
        return found

    def reserving_lines(self) -> Mapping[Queue, Sequence[Turn]]:
        """Returns the jobs that wait for admission or for `allocate` by queue, in the order in which they reserve."""
        if self._keeps_lines():
            return self._reserving_lines.by_queue(self._classes_in_line)
        return lines_of(self._classes_in_line(), self._policy.line_order)

    def note_predictions(self, users: Collection[str]) -> None:
        """Notes that other run times are predicted for these users' jobs, which may change their places in line."""
        self._lines.note_users(users)
        self._reserving_lines.note_users(users)
        self.maintenance.note_predictions(users)

    def _keeps_lines(self) -> bool:
        if self._lines_as_of != self._cluster.nodes.version:
            self._lines_as_of = self._cluster.nodes.version
            self._lines.forget()
            self._reserving_lines.forget()
        return self._sleeps and self._policy.is_order_steady

    def _classes_in_line(self) -> list[JobClass]:
        return self.waiting(Stage.ORDINARY, Stage.ADMISSION)

    def _class_in_line(self, job: Job) -> JobClass | None:
        return self.class_of(job, Stage.ORDINARY) or self.class_of(job, Stage.ADMISSION)

    def pods_of(self, job: Job) -> PendingPods:
        return self._entries[job].pods

    def class_of(self, job: Job, stage: Stage) -> JobClass | None:
        entry = self._entries.get(job)
        return next((each for each in entry.classes if each.stage is stage), None) if entry else None

    def class_to_place(self, job: Job) -> JobClass | None:
        return self.class_of(job, Stage.ORDINARY) or self.class_of(job, Stage.BEST_EFFORT)

    def class_as_preemptor(self, job: Job) -> JobClass | None:
        entry = self._entries.get(job)
        return entry.classes[0] if entry and entry.classes and entry.classes[0] in self._preemptors else None

    def can_be_tried(self, job: Job) -> bool:
        return job in self._entries and bool(self._entries[job].classes)

    def lacks_minimum(self, job: Job) -> bool:
        return job in self._entries and bool(self._entries[job].pods.missing())

    def lacks_pods(self, job: Job) -> bool:
        """Returns whether the job is under its minimums, and has no pods with which to make them up."""
        return self.lacks_minimum(job) and not self._entries[job].needs

    # These methods let classes sleep, and wake them.

    def is_asleep(self, job_class: JobClass) -> bool:
        return job_class not in self._awake[job_class.stage] and bool(job_class.jobs)

    def sleep(self, job_class: JobClass) -> None:
        if self._sleeps:
            del self._awake[job_class.stage][job_class]

    def sleep_all_but(self, stage: Stage, classes: Iterable[JobClass]) -> None:
        awake = self._awake[stage]
        self._awake[stage] = dict.fromkeys(filter(awake.__contains__, classes))

    def wake(self, stages: Collection[Stage] = _STAGES) -> None:
        for stage in stages:
            if len(self._awake[stage]) < len(self._by_stage[stage]):
                self._awake[stage] = self._by_stage[stage].copy()
        if self._woken_by_audit:
            self._woken_by_audit = {job_class for job_class in self._woken_by_audit if job_class.stage not in stages}

    @property
    def is_audit_under_way(self) -> bool:
        """Returns whether the audit has classes left for later cycles."""
        return bool(self._due_for_audit)

    def audit(self, *, begins: bool) -> bool:
        """Wakes the next classes of an audit, and returns whether there were any.

        Their failures are found again by a search, and get fresh numbers.
        """
        if begins:
            self._due_for_audit = dict.fromkeys(self._classes.values())
        self._audited = set(islice(self._due_for_audit, _AUDITED_AT_ONCE))
        self._woken_by_audit = set(filter(self.is_asleep, self._audited))
        for job_class in self._audited:
            del self._due_for_audit[job_class]
            self._awake[job_class.stage][job_class] = None
        return bool(self._audited)

    def unexplained(self, action: str | None = None) -> set[JobClass]:
        """Returns the classes that need a fresh reason, or else a fresh note from this action."""
        return self._unexplained[action] | self._audited

    def last_refusal(self, job_class: JobClass) -> Reason | None:
        """Returns why the class failed before, unless this cycle is to rely on no memory."""
        return job_class.reason if self._sleeps and job_class not in self._audited else None

    def note_success(self, job_class: JobClass) -> None:
        if job_class in self._woken_by_audit:
            self._work.audit_mismatches += 1

    # These methods record why jobs wait.

    def refuse(self, job_class: JobClass, reason: Reason) -> None:
        if reason != job_class.reason:
            is_same_kind = job_class.reason is not None and job_class.reason.code == reason.code
            self._note_new_reason(job_class.jobs, is_same_kind=is_same_kind)
            job_class.reason = reason
            self._unexplained[None].discard(job_class)

    def set_own_reasons(self, reasons: Mapping[Job, Reason]) -> None:
        before, self.own_reasons = self.own_reasons, reasons
        self.recoded.update(before.keys() ^ reasons.keys())
        for job, reason in reasons.items():
            if (old := before.get(job, reason)) != reason:
                self._note_new_reason([job], is_same_kind=old.code == reason.code)

    def add_note(self, job_class: JobClass, action: str, why: Reason | None) -> None:
        """Records why this action, which evicts, cannot help the class. None removes its note."""
        if why != job_class.notes.get(action):
            self._note_new_reason(job_class.jobs, is_same_kind=action in job_class.notes)
            if why:
                job_class.notes[action] = why
                self._unexplained[action].discard(job_class)
            else:
                del job_class.notes[action]
                if job_class.jobs:
                    self._unexplained[action].add(job_class)

    def reason(self, job: Job) -> Reason | None:
        if (entry := self._entries.get(job)) is None:
            return None
        if entry.blocked:
            return entry.blocked
        job_class = entry.classes[0]
        reason = self.own_reasons.get(job, job_class.reason)
        # A job that has just lost all its pods comes up for admission next. Until then nothing of it waits.
        if not (reason or job.count(State.PENDING) or not job.pods):
            return None
        action = job_class.stage.value
        reason = reason or entry.former_reason or NotTried(action, action in self._actions)
        return Unhelped(reason, tuple(sorted(job_class.notes.items()))) if job_class.notes else reason

    def _note_new_reason(self, jobs: Iterable[Job], *, is_same_kind: bool) -> None:
        changed = self.reworded if is_same_kind else self.recoded
        changed.update(jobs)

    # These methods file jobs.

    def refile(self, job: Job) -> None:
        """Reads the job afresh."""
        if self._cluster.jobs.get(job.key) is job:
            pods = PendingPods.of(job, self._cluster, self._policy)
            self._file(job, pods, pods.needs())
        else:
            self.remove(job)

    def refile_admitted(self, job: Job) -> None:
        """Files a job again of which only the phase has changed."""
        entry = self._entries[job]
        self._file(job, entry.pods, entry.needs)

    def refile_rest(self, job: Job) -> None:
        """Files a job again after some of its pods were placed."""
        if job.count(State.PENDING):
            pods = self.pods_of(job)
            pods.drop_placed()
            self._file(job, pods, pods.needs())
        else:
            self.remove(job)

    def file_behind_nomination(self, job: Job) -> None:
        """Files the surplus pods of a job whose minimum has been nominated. Only a preemption can place those."""
        self.remove(job)
        if self._preempts and job.count(State.PENDING) and self._policy.starving(job):
            pods = PendingPods.of(job, self._cluster, self._policy)
            if needs := pods.needs(minimums=())[:1]:
                key = _PreemptorKey.of(pods, needs[0], self._policy)
                self._entries[job] = _Entry(pods, needs, [self._join(job, Stage.BEHIND_NOMINATION, needs[0], key, job)])

    def remove(self, job: Job) -> None:
        if entry := self._entries.pop(job, None):
            self._leave(job, entry.classes)

    def validate(self) -> None:
        """Checks that jobs and classes list each other, and that no job with a pending pod has been lost."""
        classes = list(self._classes.values())
        members = {(job, each) for each in classes for job in each.jobs}
        expect("job classes", members, {(job, each) for job, entry in self._entries.items() for each in entry.classes})
        expect("classes by stage", Counter(self.waiting(*Stage)), Counter(classes))
        expect(
            "awake classes that are filed", {each for stage in Stage for each in self.awake(stage)} - {*classes}, set()
        )
        expect("preemptors that are filed", self._preemptors.keys() - classes, set())
        jobs = self._cluster.jobs.values()
        unfiled = {job for job in jobs if job.count(State.PENDING)} - self._cluster.changed_jobs - self._entries.keys()
        expect("jobs with pending pods that are not filed", unfiled, set())

    def _file(self, job: Job, pods: PendingPods, needs: Sequence[Need]) -> None:
        old = self._entries.pop(job, None)
        entry = _Entry(pods, needs, blocked=defect_of(job, knows_network=self._policy.network is not None))
        if job.wants_no_pods:
            entry.blocked = None
        elif job.phase is Phase.PENDING and job.source:
            if not entry.blocked:
                entry.classes.append(self._join_for_admission(job, pods, needs))
                # A job that has just fallen back to Pending keeps its reason until `enqueue` gives it a new one.
                if old and old.classes and old.classes[0].stage is not Stage.ADMISSION and job.count(State.PENDING):
                    entry.former_reason = old.classes[0].reason
        elif not job.count(State.PENDING) and (job.phase is Phase.COMPLETED or not pods.missing()):
            entry.blocked = None
        else:
            entry.blocked = entry.blocked or self._policy.flaw(job) or (None if needs else blockage_of(pods))
            if not entry.blocked:
                entry.classes += self._join_for_placement(job, pods, needs)
        if entry.blocked or entry.classes:
            self._entries[job] = entry
        # The job leaves its old classes last, so that one which it is still in keeps what is known of it.
        if old:
            self._leave(job, [job_class for job_class in old.classes if job_class not in entry.classes])

    def _join_for_admission(self, job: Job, pods: PendingPods, needs: Sequence[Need]) -> JobClass:
        # A job without `minResources` gets no vote. So unless it may reserve first, nothing else about it matters.
        if job.min_resources is None and not self._policy.reservers:
            return self._join(job, Stage.ADMISSION, None, None)
        minimum = needs[0] if needs else None
        sizes = (job.min_resources, job.spec.min_member, None if minimum else likely_pod_counts(job))
        read_by_vote = (*sizes, job.spec.topology, self._policy.twin_key(job))
        preemptor = None if job.min_resources is None else self._preemptor_key(pods, needs)
        return self._join(job, Stage.ADMISSION, minimum, preemptor, read_by_vote)

    def _join_for_placement(self, job: Job, pods: PendingPods, needs: Sequence[Need]) -> Iterator[JobClass]:
        key = self._preemptor_key(pods, needs)
        for need in needs:
            yield self._join(job, Stage.BEST_EFFORT if need.is_best_effort else Stage.ORDINARY, need, key)
            key = None  # Only a job's first step can preempt.

    def _preemptor_key(self, pods: PendingPods, needs: Sequence[Need]) -> _PreemptorKey | None:
        job = pods.job
        if not (self._preempts and self._policy.starving(job)):
            return None
        minimums = self._policy.preemption_minimums(job)
        if minimums != pods.minimums and missing_of(job, minimums) != pods.missing():
            needs = pods.needs(minimums)
        return _PreemptorKey.of(pods, needs[0] if needs else None, self._policy)

    def _join(
        self, job: Job, stage: Stage, need: Need | None, preemptor: _PreemptorKey | None, more: Hashable = None
    ) -> JobClass:
        """Adds the job to the class of those that agree with it in all of this, and returns that class."""
        assert job.queue
        overlap = self.maintenance.file(job) if self.maintenance.is_announced else None
        key = (job.queue, job.priority, need, preemptor, more, overlap, user_key(job), guard_key(job, need))
        if (job_class := self._classes.get(key)) is None:
            job_class = self._classes[key] = JobClass(
                key, stage, job.queue, job.priority, need, is_guarded=key[-1] is not None, maintenance=overlap
            )
            job_class.has_vote = stage is Stage.ADMISSION and job.min_resources is not None
            self._by_stage[stage][job_class] = self._awake[stage][job_class] = None
            self._unexplained[None].add(job_class)
            if stage in self._sizes:
                self._sizes[stage].add(job_class)
            if preemptor:
                job_class.is_starving, job_class.preemption_need = True, preemptor.need
                job_class.peers = (job.queue, job.priority, *preemptor[1:])
            if job_class.preemption_need and stage is not Stage.ADMISSION:
                self._preemptors[job_class] = None
                for classes in self._unexplained.values():
                    classes.add(job_class)
                self._preemptors_by_priority[job.queue, job.priority] += 1
                if job.allocated:
                    self._running_preemptors[job_class] = None
        job_class.jobs[job] = None
        self._note_in_lines(job)
        return job_class

    def _leave(self, job: Job, classes: Iterable[JobClass]) -> None:
        self._note_in_lines(job)
        if self.maintenance.is_announced and not self.can_be_tried(job):
            self.maintenance.forget(job)
        for job_class in classes:
            del job_class.jobs[job]
            if not job_class.jobs:
                self._drop(job_class)

    def _drop(self, job_class: JobClass) -> None:
        del self._classes[job_class.key], self._by_stage[job_class.stage][job_class]
        for index in (self._awake[job_class.stage], self._running_preemptors, self._due_for_audit):
            index.pop(job_class, None)
        for classes in self._unexplained.values():
            classes.discard(job_class)
        if job_class.stage in self._sizes:
            self._sizes[job_class.stage].remove(job_class)
        if job_class in self._preemptors:
            del self._preemptors[job_class]
            rank = (job_class.queue, job_class.priority)
            self._preemptors_by_priority[rank] -= 1
            if not self._preemptors_by_priority[rank]:
                del self._preemptors_by_priority[rank]

    def _note_in_lines(self, job: Job) -> None:
        self._lines.note(job)
        self._reserving_lines.note(job)
