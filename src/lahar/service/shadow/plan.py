"""The victims of one plan. Volcano chooses among equal pods at random, and such a tie is no difference."""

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


class _Victim(NamedTuple):
    job: Job
    likeness: tuple[object, ...]
    is_of_broken_gang: bool


class Victims:
    def __init__(self, cluster: Cluster, pods: Iterable[Pod]) -> None:
        self._cluster = cluster
        self._left = {
            pod.key: _Victim(pod.job, self._likeness(pod), pod.job.ready() < pod.job.spec.min_member)
            for pod in pods
            if pod.job
        }
        self._stand_ins: dict[Job, Job] = {}
        """For a gang that Lahar would have taken pods from, the gang that lost them."""

    def strike_off(self, evicted: Pod) -> str | None:
        """The victim that this pod is, or is as good as. Each is given only once."""
        likeness, job = self._likeness(evicted), evicted.job
        alike = [key for key, each in self._left.items() if each.likeness == likeness and self._may_pay(job, each)]
        if not (alike and job):
            return None
        key = min(alike, key=lambda key: (key != evicted.key, self._left[key].job is not job))
        self._stand_ins[self._left.pop(key).job] = job
        return key

    def _may_pay(self, job: Job | None, victim: _Victim) -> bool:
        """Pieces of two gangs are not as good as one."""
        if victim.job.spec.min_member <= 1:
            return True
        return self._stand_ins.get(victim.job, victim.job if victim.is_of_broken_gang else job) is job

    def _likeness(self, pod: Pod) -> tuple[object, ...]:
        """What the grounds and the guards go by, but for how long it has run."""
        budgets = [key for key, budget in self._cluster.budgets.items() if budget.covers(pod.namespace, pod.labels)]
        of_job = pod.job and (pod.job.queue, pod.job.priority, pod.job.spec.preemptable, pod.job.spec.min_member)
        return (pod.namespace, pod.shape.base, pod.priority, pod.is_preemptable, budgets, of_job)


_MOST_CYCLES = 5


class Act(StrEnum):
    ADMIT = auto()
    START = auto()
    EVICT = auto()
    KEEP_WAITING = "hold"
    KEEP_RUNNING = "spare"


class Intent(NamedTuple):
    act: Act
    subject: str
    """A job, or for `EVICT` and `SPARE` a pod."""


@dataclass
class ShadowPlan:
    intents: dict[Intent, str] = field(default_factory=dict)
    """Each with its particulars."""
    waiting: dict[str, Reason] = field(default_factory=dict)
    reasons: dict[str, Reason] = field(default_factory=dict)
    """Of those, and of the jobs that have no pods or are promised room."""
    victims: Victims | None = None
    unhurried: set[Intent] = field(default_factory=set)
    """What the acting scheduler may take long over: a `shuffle` waits for its turn, and a start for a provisioner."""

    def make(self, cluster: Cluster, scheduler: Scheduler, now: float) -> Iterator[None]:
        with cluster.transaction() as transaction:
            transaction.enclose_cycles()
            for _ in range(_MOST_CYCLES):
                for decision in scheduler.cycle(cluster, now):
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
                    self.intents[intent] = f"{purpose_of(decision)}: {victim.ground}"
                    if decision.action == "shuffle":
                        self.unhurried.add(intent)
            case JobStatus() if Intent(Act.START, decision.key) not in self.intents:
                if decision.phase is Phase.INQUEUE and awaits_admission(cluster.jobs[decision.key]):
                    self.intents[Intent(Act.ADMIT, decision.key)] = f"in the queue {decision.queue}"
                if decision.reason:
                    self.reasons[decision.key] = decision.reason
                    if decision.waiting and not decision.promised:
                        self.waiting[decision.key] = decision.reason
