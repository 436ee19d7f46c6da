"""These reasons are for a job that reserves, and for a job that is kept waiting on its account."""

import re
from datetime import datetime
from math import inf

from msgspec.structs import replace

from lahar.cluster import Reason
from lahar.cluster.reason import Mention
from lahar.objects.duration import Duration
from lahar.objects.volcano import RUNTIME_ANNOTATION
from lahar.scheduler.model.reasons import clock

_OWN_START = re.compile(r"; it [^;,]*, and is (expected to start by|estimated to start at) ([-\d]{10} [:\d]{8}) UTC")
_OWN_OUTLOOK = re.compile(r"; (it [^;,]*, and (?:waits for jobs whose end is unknown|is due to start))")


class Reserved(Reason, frozen=True):
    """The job cannot start yet, and has reserved the room that it will need."""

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
        kept = "has a reservation" if self.keeps_nodes else "is first in line"
        return f"{self.why}; it {kept}, and {_expectation(self.start, self.is_estimate)}"


def start_in(message: str) -> tuple[datetime, bool] | None:
    """Reads back the start that `Reserved` has put in a message, and whether that is only an estimate.

    The message is on the job's objects already, so `lahar jobs` can show the start without any further write.
    """
    if not (found := _OWN_START.search(message)):
        return None
    try:
        return datetime.fromisoformat(f"{found[2]}Z"), found[1].startswith("estimated")
    except ValueError:  # A tenant can edit the message.
        return None


def outlook_in(message: str) -> str | None:
    """Reads back what `Reserved` has said in place of a time, if the start is due or unknown."""
    return found[1] if (found := _OWN_OUTLOOK.search(message)) else None


class HeldBack(Reason, frozen=True):
    """The job fits, but would delay one that has reserved.

    The words do not change with time, which saves writes.
    """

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
        what = f"the limit of queue {self.queue}" if self.queue else "its room"
        held = f"{what} is reserved for {self.reserver}; that job {_expectation(self.until, self.is_estimate)}"
        if abs(self.until) == inf:
            return f"{held}, so no run time would let this one in"
        window = f"{Duration(int(self.until - self.as_of))} as of {clock(self.as_of).partition(' ')[2]}"
        return f"{held}; a run time of {window} would let this one in, and {self._stated()}"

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


def _expectation(start: float, is_estimate: bool) -> str:
    if start == inf:
        return "waits for jobs whose end is unknown"
    if start == -inf:
        return "is due to start"
    return f"is {'estimated to start at' if is_estimate else 'expected to start by'} {clock(start)}"
