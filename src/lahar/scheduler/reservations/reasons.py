"""These reasons are for a job that reserves, and for a job that is kept waiting on its account."""

from math import inf

from msgspec.structs import replace

from lahar.cluster import Reason
from lahar.cluster.reason import Mention
from lahar.objects.duration import Duration
from lahar.objects.volcano import RUNTIME_ANNOTATION
from lahar.scheduler.model.reasons import clock


class Reserved(Reason, frozen=True):
    """The job waits for `why`, and has reserved what it will need."""

    why: Reason
    start: float
    """This is a Unix time. It is `inf` if the start is unknown, and `-inf` if it is due."""
    keeps_nodes: bool
    is_estimate: bool = False
    """This is true if the start rests on a predicted end."""

    @property
    def code(self) -> str:  # type: ignore[override]
        return "Reserved" if self.keeps_nodes else self.why.code

    @property
    def calls_for_nodes(self) -> bool:
        return self.why.calls_for_nodes

    def __str__(self) -> str:
        kept = "room is reserved for it" if self.keeps_nodes else "it is first in line for its queue's limit"
        return f"{kept}, and {_expectation(self.start, self.is_estimate)}; {self.why}"


class HeldBack(Reason, frozen=True):
    """The job fits, but would delay one that has reserved. The words do not change with time, which saves writes."""

    code = "HeldBack"

    reserver: Mention
    until: float
    """This is the start of the reserved job, as in `Reserved.start`."""
    queue: str
    """A queue is named if the job would use up that queue's limit, and not nodes."""
    runtime: float | None
    annotation: str | None
    as_of: float
    predicted: float | None = None
    """If it states no run time, this is the one that it was judged by."""
    is_estimate: bool = False

    def __str__(self) -> str:
        what = f"what queue {self.queue} may hold" if self.queue else "room"
        expectation = _expectation(self.until, self.is_estimate, "that job")
        held = f"it fits, but needs {what} that is reserved for {self.reserver}: {expectation}"
        if abs(self.until) == inf:
            return f"{held}, so no run time would let this one in"
        window = f"{Duration(int(self.until - self.as_of))} or less as of {clock(self.as_of)}"
        return f"{held}; a run time that ends by then would let this one in ({window}), and {self._stated()}"

    def or_as_told(self, told: Reason | None) -> "HeldBack":
        """Returns the reason that the job was last given if only the time has changed, and otherwise this one."""
        told = told.why if isinstance(told, Reserved) else told
        return told if isinstance(told, HeldBack) and replace(told, as_of=self.as_of) == self else self

    def _stated(self) -> str:
        if self.runtime is not None:
            return f"it states {Duration(self.runtime)}"
        if self.annotation is None:
            likely = f", so it counts as running for {Duration(self.predicted)}" if self.predicted else ""
            return f"it states none in {RUNTIME_ANNOTATION}{likely}"
        return f"its {RUNTIME_ANNOTATION} {self.annotation!r:.40} is no duration such as 1h30m"


def _expectation(start: float, is_estimate: bool, subject: str = "it") -> str:
    if start == inf:
        return f"{subject} waits for jobs whose end is unknown"
    if start == -inf:
        return f"{subject} is due to start"
    return f"{subject} is {'estimated to start at' if is_estimate else 'expected to start by'} {clock(start)}"
