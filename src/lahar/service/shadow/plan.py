"""Works out what Lahar would do if it took over now."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import NamedTuple

from lahar.cluster import Cluster, Job, Pod, Reason
from lahar.cluster.reason import counted
from lahar.objects.volcano import Phase
from lahar.scheduler import Scheduler
from lahar.scheduler.model.decisions import Decision, Evict, JobStatus, Sleep, Start, WouldEvict
from lahar.service.decision_log import awaits_admission
from lahar.service.evictor.evictor import purpose_of
from lahar.service.pausing import with_pauses

_MOST_CYCLES = 5


class _Victim(NamedTuple):
    """A pod that the plan would evict, with what makes another pod as good."""

    job: Job
    likeness: tuple[object, ...]
    is_of_broken_gang: bool


class Victims:
    """The victims of one plan. Volcano chooses among equal pods at random, and such a tie is no difference."""

    def __init__(self, cluster: Cluster, pods: Iterable[Pod]) -> None:
        self._cluster = cluster
        self._left = {
            pod.key: _Victim(pod.job, self._likeness(pod), pod.job.ready() < pod.job.spec.min_member)
            for pod in pods
            if pod.job
        }
        self._stand_ins: dict[Job, Job] = {}
        """For a gang that Lahar would have taken pods from, this has the gang that lost them."""

    def strike_off(self, evicted: Pod) -> str | None:
        """Returns the victim that this pod is, or is as good as. Each is returned only once."""
        likeness, job = self._likeness(evicted), evicted.job
        alike = [key for key, each in self._left.items() if each.likeness == likeness and self._may_stand_in(job, each)]
        if not (alike and job):
            return None
        key = min(alike, key=lambda key: (key != evicted.key, self._left[key].job is not job))
        self._stand_ins[self._left.pop(key).job] = job
        return key

    def _may_stand_in(self, job: Job | None, victim: _Victim) -> bool:
        """Says whether a pod of this job can replace the victim. Pieces of two gangs are not as good as one gang."""
        if victim.job.spec.min_member <= 1:
            return True
        return self._stand_ins.get(victim.job, victim.job if victim.is_of_broken_gang else job) is job

    def _likeness(self, pod: Pod) -> tuple[object, ...]:
        """Returns what the grounds and the guards go by, but for how long the pod has run."""
        budgets = [budget.metadata.key for budget in self._cluster.budgets.covering(pod.namespace, pod.labels)]
        of_job = pod.job and (pod.job.queue, pod.job.priority, pod.job.spec.preemptable, pod.job.spec.min_member)
        return (pod.namespace, pod.shape.base, pod.priority, pod.is_preemptable, budgets, of_job)


class Act(StrEnum):
    """Says what Lahar would do. The values are the `would` of the log and of the metric."""

    ADMIT = auto()
    START = auto()
    EVICT = auto()
    KEEP_WAITING = "hold"
    KEEP_RUNNING = "spare"


class Intent(NamedTuple):
    """One thing that Lahar would do."""

    act: Act
    subject: str
    """This is a job, or for `EVICT` and `KEEP_RUNNING` a pod."""


@dataclass
class ShadowPlan:
    """The decisions of a few cycles, which were then rolled back."""

    intents: dict[Intent, str] = field(default_factory=dict)
    """Each intent has its particulars, in words for the log."""
    waiting: dict[str, Reason] = field(default_factory=dict)
    """These jobs have pods that would go on waiting, for this reason."""
    reasons: dict[str, Reason] = field(default_factory=dict)
    """This has the same reasons, and those of the jobs that have no pods or are nominated."""
    victims: Victims | None = None
    unhurried: set[Intent] = field(default_factory=set)
    """The acting scheduler may take long over these: a `shuffle` waits for its turn, and a start for a provisioner."""

    def make(self, cluster: Cluster, scheduler: Scheduler, now: float) -> Iterator[None]:
        """Runs cycles until the scheduler would sleep, and leaves the cluster as it found it."""
        with cluster.transaction() as transaction:
            transaction.enclose_cycles()
            for _ in range(_MOST_CYCLES):
                for decision in with_pauses(scheduler.cycle(cluster, now), scheduler.work):
                    self._note(cluster, decision)
                    yield
                if isinstance(decision, Sleep) and decision.until > now:
                    break
        self.victims = Victims(cluster, (cluster.pods[key] for act, key in self.intents if act is Act.EVICT))

    def _note(self, cluster: Cluster, decision: Decision) -> None:
        match decision:
            case Start(job, placements, claims):
                nodes = counted(len({node for _, node in placements}), "node")
                self.intents.setdefault(Intent(Act.START, job), f"{counted(len(placements), 'pod')} on {nodes}")
                known = cluster.volumes.catalog.claims
                if claims and any(known[each.claim].selected_node for each in claims.bindings):
                    self.unhurried.add(Intent(Act.START, job))
            case WouldEvict(eviction):
                self._note(cluster, eviction)
            case Evict():
                for victim in decision.victims:
                    intent = Intent(Act.EVICT, victim.pod.key)
                    self.intents[intent] = f"{purpose_of(decision, cluster)}: {victim.ground}"
                    if decision.action in ("shuffle", "consolidate"):
                        self.unhurried.add(intent)
            case JobStatus() if Intent(Act.START, decision.key) not in self.intents:
                if decision.phase is Phase.INQUEUE and awaits_admission(cluster.jobs[decision.key]):
                    self.intents[Intent(Act.ADMIT, decision.key)] = f"in the queue {decision.queue}"
                if decision.reason:
                    self.reasons[decision.key] = decision.reason
                    if decision.waiting and not decision.nominations:
                        self.waiting[decision.key] = decision.reason
