"""These reasons are for a job that reserves, and for a job that is kept waiting on its account."""

from datetime import UTC, datetime
from math import inf

from msgspec.structs import replace

from lahar.cluster import Reason
from lahar.cluster.reason import Mention
from lahar.objects.duration import Duration
from lahar.objects.volcano import RUNTIME_ANNOTATION

_LAST_DATE = datetime(9999, 1, 1, tzinfo=UTC).timestamp()


class Reserved(Reason, frozen=True):
    """The job waits for `why`, and has reserved what it will need."""

    why: Reason
    start: float
    """This is a Unix time. It is `inf` if the start is unknown, and `-inf` if it is due."""
    keeps_nodes: bool

    @property
    def code(self) -> str:  # type: ignore[override]
        return "Reserved" if self.keeps_nodes else self.why.code

    @property
    def calls_for_nodes(self) -> bool:
        return self.why.calls_for_nodes

    def __str__(self) -> str:
        kept = "room is reserved for it" if self.keeps_nodes else "it is first in line for its queue's limit"
        return f"{kept}, and {_expectation(self.start)}; {self.why}"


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

    def __str__(self) -> str:
        what = f"what queue {self.queue} may hold" if self.queue else "room"
        held = f"it fits, but needs {what} that is reserved for {self.reserver}: {_expectation(self.until, 'that job')}"
        if abs(self.until) == inf:
            return f"{held}, so no run time would let this one in"
        window = f"{Duration(int(self.until - self.as_of))} or less as of {_clock(self.as_of)}"
        return f"{held}; a run time that ends by then would let this one in ({window}), and {self._stated()}"

    def or_as_told(self, told: Reason | None) -> "HeldBack":
        """Returns the reason that the job was last given if only the time has changed, and otherwise this one."""
        told = told.why if isinstance(told, Reserved) else told
        return told if isinstance(told, HeldBack) and replace(told, as_of=self.as_of) == self else self

    def _stated(self) -> str:
        if self.runtime is not None:
            return f"it states {Duration(self.runtime)}"
        if self.annotation is None:
            return f"it states none in {RUNTIME_ANNOTATION}"
        return f"its {RUNTIME_ANNOTATION} {self.annotation!r:.40} is no duration such as 1h30m"


def _expectation(start: float, subject: str = "it") -> str:
    if start == inf:
        return f"{subject} waits for jobs whose end is unknown"
    return f"{subject} is due to start" if start == -inf else f"{subject} is expected to start by {_clock(start)}"


def _clock(moment: float) -> str:
    return f"{datetime.fromtimestamp(min(moment, _LAST_DATE), UTC):%Y-%m-%d %H:%M:%S} UTC"
