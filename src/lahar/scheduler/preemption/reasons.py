"""These reasons say why a pod may not be evicted, and why evictions cannot help a job."""

from typing import NamedTuple, Self

from lahar.cluster.reason import EvictionRefused, Mention, Reason, counted
from lahar.framework.answers import Ground
from lahar.objects.quantity import describe_amount
from lahar.scheduler.evictions import Guard, NoPreemption


class LeftWithoutQueue(Ground, frozen=True):
    """A pod that counts against no queue may be reclaimed by any."""

    code = "NoQueue"

    def __str__(self) -> str:
        return "it runs in no queue that exists and allows its namespace"


NOT_RECLAIMABLE = Guard("its queue is not reclaimable")
NOT_BEST_EFFORT = Guard("a best-effort pod displaces only best-effort pods")
GANG_SWITCH = Guard("its gang needs it, and the gang plugin's switch forbids taking a whole gang")
NO_WHOLE_BUNDLE = Guard("its gang needs it, and allowWholeBundle is false")
OWN_GANG = Guard("its own gang needs it")
SLOW_TO_LEAVE = Guard("its grace period is over an hour")
_WAS_REFUSED = Guard("its eviction was refused")
BELOW_SHARE = Guard("its queue would be left with less than its share")
NO_GROUND = Guard("no plugin gives a ground for it")


class Protected(NamedTuple):
    """Counts the pods that may not go for one reason, and names one of them."""

    pods: int
    example: Mention
    why: Reason

    def __str__(self) -> str:
        others = f" and {self.pods - 1:,} more" if self.pods > 1 else ""
        return f"{self.example}{others} ({self.why})"


class NoVictims(Reason, frozen=True):
    """No set of pods that may be evicted would let the job start."""

    code = "NoVictims"

    candidates: int
    """This counts the pods in the priority bands that could be taken from."""
    protected: tuple[Protected, ...] = ()
    cause: str = ""
    """This says why there are no candidates, if there are none."""

    def seen_from(self, namespace: str) -> Self:
        """Hides what the API server said of another namespace's pod, since that may name the pod or its budget."""
        protected = [
            each._replace(why=_WAS_REFUSED)
            if isinstance(each.why, EvictionRefused) and not each.example.is_in(namespace)
            else each
            for each in self.protected
        ]
        return Reason.seen_from(type(self)(self.candidates, tuple(protected), self.cause), namespace)

    def __str__(self) -> str:
        if self.protected:
            return f"may not evict {self._guarded()}"
        if self.candidates:
            return f"evicting {counted(self.candidates, 'pod')} would not make room"
        return self.cause or "there is no pod to evict"

    def _guarded(self) -> str:
        """Names one example of each kind of guard, and only counts the other pods, such as those of other budgets."""
        named: dict[object, Protected] = {}
        for each in self.protected:
            named.setdefault(each.why if isinstance(each.why, Guard) else each.why.code, each)
        rest = sum(each.pods for each in self.protected) - sum(each.pods for each in named.values())
        return ", ".join(map(str, named.values())) + (f", or {counted(rest, 'other')}" if rest else "")


NEVER_PREEMPTS = NoPreemption("its preemptionPolicy is Never")
BIND_WAS_REFUSED = NoPreemption("a bind of its was refused lately, and might be again")
NO_SHARE_LEFT = NoPreemption("its queue is not owed what it asks for")
OVER_USER_LIMIT = NoPreemption("nothing is evicted to make room under its user's limit")
MAY_NOT_BORROW = NoPreemption("it cannot be evicted itself, and so may not borrow")


class NotOwed(Reason, frozen=True):
    """The job would take its queue beyond its share, so it may not reclaim."""

    code = "NoVictims"

    queue: str
    resource: str
    wanted: int
    share: int

    def __str__(self) -> str:
        wanted, share = (describe_amount(self.resource, amount) for amount in (self.wanted, self.share))
        return f"queue {self.queue} would hold {wanted} {self.resource}, over its share of {share}"


class AwaitsSlowVictims(Reason, frozen=True):
    """The job's victims are leaving, and are too slow for any room to be kept for it meanwhile."""

    code = "NoVictims"

    def __str__(self) -> str:
        return "waits for terminating pods whose grace period ends in over an hour, and holds no room until then"
