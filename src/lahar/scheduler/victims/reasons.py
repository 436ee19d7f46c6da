"""Why a pod may not be evicted, and why evictions cannot help a job."""

from typing import NamedTuple

from lahar.cluster.reason import Reason, counted
from lahar.objects.quantity import describe_amount
from lahar.scheduler.contracts.answers import Ground


class Permitted(Ground, frozen=True):
    code = "Permitted"

    plugin: str

    def __str__(self) -> str:
        return f"plugin {self.plugin} permits it"


class Guard(Reason, frozen=True):
    """One of the guards that hold in every configuration."""

    code = "Guard"

    words: str

    def __str__(self) -> str:
        return self.words


NOT_PREEMPTABLE = Guard("volcano.sh/preemptable is false")
NOT_RECLAIMABLE = Guard("its queue is not reclaimable")
JUST_BOUND = Guard("its bind is not confirmed yet")
STILL_STARTING = Guard("its job is still being placed")
NOT_BEST_EFFORT = Guard("a best-effort pod displaces only best-effort pods")
GANG_SWITCH = Guard("its gang cannot spare it, and the gang plugin's switch forbids taking a whole gang")
NO_WHOLE_BUNDLE = Guard("its gang cannot spare it, and allowWholeBundle is false")
OWN_GANG = Guard("its own gang cannot spare it")
NO_GROUND = Guard("no plugin gives a ground for it")


class Spared(NamedTuple):
    pods: int
    example: str
    why: Reason

    def __str__(self) -> str:
        others = f" and {self.pods - 1:,} more" if self.pods > 1 else ""
        return f"{self.example}{others} ({self.why})"


class NoVictims(Reason, frozen=True):
    code = "NoVictims"

    candidates: int
    """The pods in the queues and priorities that could be taken from."""
    spared: tuple[Spared, ...] = ()

    def __str__(self) -> str:
        if self.spared:
            return f"may not evict {', '.join(map(str, self.spared))}"
        if self.candidates:
            return f"cannot make room by evicting the {counted(self.candidates, 'pod')} that it could"
        return "has no pod that it could evict"


class NoClaim(Reason, frozen=True):
    code = "NoVictims"

    why: str

    def __str__(self) -> str:
        return f"does not apply: {self.why}"


NEVER_PREEMPTS = NoClaim("its preemptionPolicy is Never")
BIND_WAS_REFUSED = NoClaim("a bind of its was refused lately, and might be again")
NO_SHARE_LEFT = NoClaim("its queue is not owed what it asks for")
BRAKE_IS_OFF = NoClaim("its evictions are off")


class NotOwed(Reason, frozen=True):
    code = "NoVictims"

    queue: str
    resource: str
    wanted: int
    share: int

    def __str__(self) -> str:
        wanted, share = (describe_amount(self.resource, amount) for amount in (self.wanted, self.share))
        return f"does not apply: queue {self.queue} would hold {wanted} {self.resource}, and its share is {share}"


class OnlyReported(Reason, frozen=True):
    code = "NoVictims"

    victims: int

    def __str__(self) -> str:
        return f"would evict {counted(self.victims, 'pod')}, but its evictions are only reported"


class BudgetSpent(Reason, frozen=True):
    code = "NoVictims"

    victims: int
    spent: int
    budget: int

    def __str__(self) -> str:
        return f"would evict {counted(self.victims, 'pod')}, but {self.spent:,} of the hourly {self.budget:,} are spent"
