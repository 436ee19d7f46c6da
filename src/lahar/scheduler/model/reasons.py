"""The scheduler itself gives these reasons for waiting. Plugins define their own."""

import re
from datetime import UTC, datetime
from heapq import nsmallest
from typing import NamedTuple, Self

from lahar.cluster.reason import Mention, Reason, counted
from lahar.objects.duration import Duration
from lahar.objects.podgroups import OTHER_GROUP_KINDS, group_behind
from lahar.objects.quantity import describe_amount
from lahar.objects.resources import Resources
from lahar.objects.volcano import HOLD_ANNOTATION, NAMESPACES_ANNOTATION

_NAMESPACE = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")
_MOST_NAMED = 5
_SOME_FIT = re.compile(r"; ([1-9][\d,]* of [\d,]+ pods fit)")

_LAST_DATE = datetime(9999, 1, 1, tzinfo=UTC).timestamp()


class Obstacle(NamedTuple):
    """Counts the nodes that one filter, or the lack of one resource, ruled out."""

    nodes: int
    cause: str
    most_free: int | None = None
    """If given, `cause` is a resource, and this is the most that any of those nodes has free."""

    @property
    def words(self) -> str:
        return self.words_for(0)

    def words_for(self, needed: int) -> str:
        """Words the cause. For a resource it also says how much a pod needs, unless that is 0."""
        if self.most_free is None:
            return self.cause
        needs = f"needs {describe_amount(self.cause, needed)}, " if needed else ""
        free = f"at most {describe_amount(self.cause, self.most_free)}" if self.most_free > 0 else "none"
        return f"short of {self.cause} ({needs}{free} free)"

    def __str__(self) -> str:
        return f"{self.nodes:,} {self.words}"


class NoNodeFits(Reason, frozen=True):
    """Not all the pods that must start together fit. The message says what ruled out each node for the next one."""

    code = "NoNodeFits"

    placed: int
    needed: int
    request: Resources
    obstacles: tuple[Obstacle, ...]
    """Each node is counted once, under the first thing that ruled it out."""
    stuck: tuple[Mention, ...] = ()

    @property
    def calls_for_nodes(self) -> bool:
        return True

    def __str__(self) -> str:
        progress = f"; {self.placed:,} of {self.needed:,} pods fit" if self.needed > 1 else ""
        if not self.obstacles:
            return f"there is no node for a pod{f' ({self.request})' if str(self.request) else ''}{progress}"
        counts = [f"{each.nodes:,}" for each in self.obstacles]
        counts[0] += f" of {counted(sum(each.nodes for each in self.obstacles), 'node')}"
        causes = (each.words_for(self.request[each.cause]) for each in self.obstacles)
        return ", ".join(map(" ".join, zip(counts, causes, strict=True))) + progress + _of_stuck(self.stuck)


def cause_in(message: str) -> str:
    """Returns the first clause of a reason's message, for a table that has room for no more.

    The nodes that `NoNodeFits` counts are as the job's first pods would leave them. Without a word of those pods it
    would say that no GPU is free while some stand idle.
    """
    cause = message.partition("; ")[0]
    return f"only {some[1]}, and then {cause}" if (some := _SOME_FIT.match(message, len(cause))) else cause


class OverShare(Reason, frozen=True):
    """The job could start only by borrowing, and the idle room is kept for another job."""

    code = "QueueShare"

    why: Reason
    kept_for: Mention | None = None

    def __str__(self) -> str:
        return (
            f"{self.why}; idle room is not lent while {self.kept_for} waits for it" if self.kept_for else str(self.why)
        )


class WaitingForRoom(Reason, frozen=True):
    """The job is nominated, and terminating pods still use its room."""

    code = "WaitingForRoom"

    nominated: int
    terminating: int
    stuck: tuple[Mention, ...] = ()

    def __str__(self) -> str:
        # None terminates on its own nodes if, say, its victims elsewhere only make room under a queue's limit.
        cause = f" by {counted(self.terminating, 'terminating pod')}" if self.terminating else ""
        return f"room for {counted(self.nominated, 'pod')} is being freed{cause}{_of_stuck(self.stuck)}"


class Unhelped(Reason, frozen=True):
    """Adds to a reason why each action that evicts can do nothing about it."""

    why: Reason
    notes: tuple[tuple[str, Reason], ...]

    @property
    def code(self) -> str:  # type: ignore[override]
        return self.notes[0][1].code if isinstance(self.why, NotTried) else self.why.code

    @property
    def calls_for_nodes(self) -> bool:
        return self.why.calls_for_nodes

    def __str__(self) -> str:
        notes = [f"{action}: {note}" for action, note in self.notes]
        return "; ".join(notes if isinstance(self.why, NotTried) else [str(self.why), *notes])


class PodsBlocked(Reason, frozen=True):
    """The job cannot reach its minimum without pods that cannot be tried."""

    blocked: int
    pod: str
    why: Reason

    @property
    def code(self) -> str:  # type: ignore[override]
        return self.why.code

    def __str__(self) -> str:
        others = f" (and {counted(self.blocked - 1, 'other pod')} cannot be tried)" if self.blocked > 1 else ""
        return f"pod {self.pod}: {self.why}{others}"


class Missing(Reason, frozen=True):
    """The job names a PodGroup or a Queue that does not exist."""

    kind: str
    name: str

    @property
    def code(self) -> str:  # type: ignore[override]
        return f"No{self.kind}"

    def __str__(self) -> str:
        kind, group = group_behind(f"/{self.name}")
        if self.kind == kind.api.kind and kind in OTHER_GROUP_KINDS:
            api_group = kind.api.api_version.partition("/")[0]
            return f"{self.kind} {group.name} of {api_group} does not exist, or Lahar may not read that kind"
        return f"{self.kind} {self.name} does not exist" if self.name else f"it names no {self.kind}"


class Invalid(Reason, frozen=True):
    """The job depends on an object that cannot be read, or that is past a limit."""

    code = "Invalid"

    kind: str
    name: str
    problem: str

    def __str__(self) -> str:
        return f"{self.kind} {self.name} cannot be used: {self.problem}"


class NamespaceNotAllowed(Reason, frozen=True):
    """The job's queue is not open to its namespace.

    Only operators are told which namespaces it is open to.
    """

    code = "NamespaceNotAllowed"

    namespace: str
    queue: str
    allowed: frozenset[str]
    names_the_allowed: bool = True

    def seen_from(self, namespace: str) -> Self:
        return type(self)(self.namespace, self.queue, frozenset(), names_the_allowed=False)

    def __str__(self) -> str:
        refusal = f"namespace {self.namespace} may not use queue {self.queue}, whose {NAMESPACES_ANNOTATION}"
        if not self.names_the_allowed:
            return f"{refusal} does not list it"
        names = nsmallest(_MOST_NAMED, self.allowed)
        listed = ", ".join(name if _NAMESPACE.fullmatch(name) else f"{name!r:.70} (not a name)" for name in names)
        more = f" and {len(self.allowed) - len(names):,} more" if len(self.allowed) > len(names) else ""
        return f"{refusal} lists {listed or 'none'}{more}"


class NotTried(Reason, frozen=True):
    """The action that would place the job is not configured, or comes to it in the next cycle."""

    code = "NotTried"

    action: str
    is_configured: bool

    def __str__(self) -> str:
        if self.is_configured:
            return f"`{self.action}` comes to it in the next cycle"
        return f"it needs the `{self.action}` action, which is not in the configuration"


def _of_stuck(pods: tuple[Mention, ...]) -> str:
    return f"; stuck, and not counted on to leave: {', '.join(dict.fromkeys(map(str, pods)))}" if pods else ""


class Held(Reason, frozen=True):
    """Somebody has held the job, or its time limit has."""

    code = "Held"

    why: str

    def __str__(self) -> str:
        because = f", because {self.why:.200}" if self.why else ""
        return f"it is held{because}; `lahar release` removes its {HOLD_ANNOTATION}"


class RuntimeLimit(Reason, frozen=True):
    """The job states a longer run time than its queue allows."""

    code = "RuntimeLimit"

    queue: str
    stated: float
    most: float

    def __str__(self) -> str:
        return f"it states a run time of {Duration(self.stated)}, and queue {self.queue} allows {Duration(self.most)}"


def clock(moment: float) -> str:
    return f"{datetime.fromtimestamp(min(moment, _LAST_DATE), UTC):%Y-%m-%d %H:%M:%S} UTC"
