"""What Lahar would do if it took over now. The cluster's books are left as they were found."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import NamedTuple

from lahar.cluster import Cluster, Reason
from lahar.cluster.reason import counted
from lahar.objects.volcano import Phase
from lahar.scheduler import Scheduler
from lahar.scheduler.model.decisions import Decision, Evict, JobStatus, Sleep, Start, WouldEvict
from lahar.service.decision_log import awaits_admission
from lahar.service.evictor.units import purpose_of
from lahar.service.shadow.victims import Victims

_MOST_CYCLES = 5


class Act(StrEnum):
    ADMIT = auto()
    START = auto()
    EVICT = auto()
    HOLD = auto()
    SPARE = auto()


class Intent(NamedTuple):
    act: Act
    subject: str
    """A job, or for `EVICT` and `SPARE` a pod."""


@dataclass
class Look:
    intents: dict[Intent, str] = field(default_factory=dict)
    """Each with its particulars."""
    waiting: dict[str, Reason] = field(default_factory=dict)
    reasons: dict[str, Reason] = field(default_factory=dict)
    """Of those, and of the jobs that have no pods or are promised room."""
    victims: Victims | None = None
    unhurried: set[Intent] = field(default_factory=set)
    """What the acting scheduler may take long over: a `shuffle` waits for its turn, and a start for a provisioner."""

    def take(self, cluster: Cluster, scheduler: Scheduler, now: float) -> Iterator[None]:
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
