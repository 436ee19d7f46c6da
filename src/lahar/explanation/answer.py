"""An explanation as plain values, and the two forms in which it is printed: JSON and text.

The fields of these structs are the keys of `lahar explain -o json`, and the values of the enums are its values, so
neither may be renamed. The text is the job's reason, and under it one short row for each question.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from enum import StrEnum
from textwrap import TextWrapper

import msgspec

from lahar.cluster import Reason
from lahar.cluster.reason import counted
from lahar.objects.quantity import PODS, describe_amount, format_quantity
from lahar.objects.resources import Resources
from lahar.report.jobs import PastEviction
from lahar.report.text import abridged, printable, roughly

MOST_NAMED = 5
"""A list in a message names this many jobs, nodes or queues, and counts the rest."""

_LAST_DATE = datetime(9999, 1, 1, tzinfo=UTC).timestamp()
_MARGIN = " " * 10


class SubjectState(StrEnum):
    """Says how far the job or the pod that was asked about has got."""

    WAITING = "waiting"
    STARTING = "starting"
    NOMINATED = "promised"
    RUNNING = "running"
    EVICTED = "evicted"
    FINISHED = "finished"
    IGNORED = "ignored"
    """It is another scheduler's, or wants no pods."""


class CycleOutcome(StrEnum):
    """The ways in which a cycle can let a waiting job go ahead."""

    STARTS = "starts"
    NOMINATED = "promised"
    """It starts once the pods that use its room have left."""
    ADMITTED = "admitted"
    """It has no pods yet, and its controller may now create them."""


class _Section(msgspec.Struct, rename="camel"):
    """The base of all parts of an explanation. It gives them JSON keys in camel case."""


class StatedReason(_Section):
    """A `Reason` as its code and its message."""

    reason: str
    message: str

    @classmethod
    def of(cls, reason: Reason) -> "StatedReason":
        return cls(reason.code, str(reason))


class Needs(_Section):
    """The pods that must start together, and what they ask for in all."""

    pods: int
    resources: Resources


class RuledOut(_Section):
    """A number of nodes that cannot take a pod, all for the same cause."""

    nodes: int
    cause: str


class Fit(_Section):
    """Says how many of the job's pods the nodes would take if no queue objected."""

    pods: int
    ruled_out: Sequence[RuledOut]
    message: str


class PlaceInLine(_Section):
    """The job's place among those that wait in its queue, and the queues that are served before its own."""

    place: int
    jobs: int
    ahead: Sequence[str]
    overtaken_by: int
    """This counts the jobs of its queue that were created after it, and already run."""
    queues_ahead: Sequence[str]


class Holder(_Section):
    """A job, or some pods without a job, that take up part of the resource that is short."""

    name: str
    queue: str | None
    priority: int | None
    holds: Resources
    state: str
    ends_at: datetime | None = None


class Room(_Section):
    """Says who takes up one resource in the queue, the namespace or the nodes where the job needs it."""

    resource: str
    where: str
    by_queue: Mapping[str, Resources]
    holders: Sequence[Holder]
    """The one with the largest amount comes first."""


class Feasibility(_Section):
    """Says whether the job could ever start, which is whether it would if all other jobs had gone."""

    fits: bool
    message: str


class Step(_Section):
    """A change to one limit, in words and as shell commands."""

    message: str
    commands: Sequence[str]


class OfferedChange(_Section):
    """Steps that together let the job go ahead, and what they would do to other jobs."""

    steps: Sequence[Step]
    is_concession: bool
    """A concession gives the job less than it asks for."""
    outcome: CycleOutcome
    evicts: Mapping[str, int]
    """This gives the number of pods that each job would lose."""
    also_starts: Sequence[str]
    holds_back: Sequence[str]


class RemainingObstacle(_Section):
    """Limits that are in the job's way, and the reason for which it would still wait if they were lifted."""

    lifted: Sequence[str]
    obstacle: StatedReason


class StartEstimate(_Section):
    """Says when the job is likely to start, or why that cannot be said."""

    start: datetime | None
    message: str
    unknown_run_times: Sequence[str] = ()
    is_predicted: bool = False
    """This is true if the start rests on run times that nobody has stated."""


class Explanation(_Section):
    """The whole answer about one job or pod. A part that does not apply is None."""

    message: str
    reason: str
    state: SubjectState
    pod_group: str | None = None
    pod: str | None = None
    queue: str | None = None
    waited_seconds: int | None = None
    obstacle: StatedReason | None = None
    notes: Sequence[str] = ()
    needs: Needs | None = None
    lacks: Resources | None = None
    fit: Fit | None = None
    line: PlaceInLine | None = None
    room: Room | None = None
    ever: Feasibility | None = None
    changes: Sequence[OfferedChange] | None = None
    beyond: RemainingObstacle | None = None
    is_cut_short: bool = False
    estimate: StartEstimate | None = None
    last_eviction: PastEviction | None = None
    titles: Mapping[str, str] = {}
    """This has the title of each job that another field names by its key."""
    is_simulated: bool = True
    """This is false if the answer is only what the running scheduler has written on the job's objects."""

    def title_of(self, key: str) -> str:
        return self.titles.get(key, key)

    def titles_of(self, keys: Iterable[str]) -> str:
        return abridged([self.title_of(key) for key in keys])


def jobs_named_in(answer: Explanation) -> Iterator[str]:
    """Yields the keys of the jobs that the answer's fields name."""
    yield from filter(None, [answer.pod_group])
    yield from answer.line.ahead if answer.line else ()
    yield from (holder.name for holder in answer.room.holders) if answer.room else ()
    yield from answer.estimate.unknown_run_times if answer.estimate else ()
    for offer in answer.changes or ():
        yield from (*offer.evicts, *offer.also_starts, *offer.holds_back)


def moment(seconds: float) -> datetime:
    """Converts seconds since the epoch to a date. Any time too late for a date, infinity included, is the year 9999."""
    return datetime.fromtimestamp(round(min(seconds, _LAST_DATE)), UTC)


def pods_by_job(pods: Mapping[str, int], title_of: Callable[[str], str]) -> str:
    """Lists jobs in words, each with its number of pods, and the one with the most first."""
    counts = Counter(pods)
    return abridged([f"{title_of(job)} ({counted(n, 'pod')})" for job, n in counts.most_common()], MOST_NAMED)


def as_document(value: object) -> object:
    """Converts an explanation, or a part of one, for JSON. Amounts become Kubernetes quantities."""
    match value:
        case Resources():
            return {
                name: format_quantity(name, amount) for name, amount in value.items() if name != PODS or len(value) == 1
            }
        case msgspec.Struct():
            return {each.encode_name: as_document(getattr(value, each.name)) for each in msgspec.structs.fields(value)}
        case dict():
            return {key: as_document(each) for key, each in value.items()}
        case list() | tuple():
            return [as_document(each) for each in value]
    return value


_OUTCOMES = {
    CycleOutcome.STARTS: "It would start at once",
    CycleOutcome.NOMINATED: "It would start once pods have left",
    CycleOutcome.ADMITTED: "It would be admitted, so that its pods can be created",
}


class _Verbatim(str):
    """A line that must not be wrapped, because it is a command to copy or a row of a table."""


def as_text(answer: Explanation, now: float, width: int) -> Iterator[str]:
    """Yields the text of an explanation for a terminal of this width."""
    yield _wrapped(answer.message, width, "", "")
    rows = [(label, lines) for label, parts in _rows(answer, now) if (lines := list(parts))]
    if rows:
        yield ""
    for label, lines in rows:
        for position, line in enumerate(lines):
            margin = _MARGIN if position else label.ljust(len(_MARGIN))
            if isinstance(line, _Verbatim):
                yield f"{margin}  {printable(line)}"
            else:
                yield _wrapped(line, width, margin, _MARGIN)


def _wrapped(line: str, width: int, first_margin: str, margin: str) -> str:
    return TextWrapper(width, first_margin, margin, break_long_words=False, break_on_hyphens=False).fill(
        printable(line)
    )


def _rows(answer: Explanation, now: float) -> Iterator[tuple[str, Iterable[str]]]:
    """Yields the label and the lines of each row that applies."""
    if answer.pod or answer.pod_group:
        yield "Pod" if answer.pod else "Job", [_heading(answer), *answer.notes]
    if answer.obstacle and answer.obstacle.message != answer.message:
        yield "Waits", [answer.obstacle.message]
    if needs := answer.needs:
        pods = counted(needs.pods, "more pod" if answer.state is SubjectState.RUNNING else "pod")
        if needs.pods > 1:
            pods += " at once"
        yield "Needs", [": ".join(filter(None, [pods, str(needs.resources)]))]
    if answer.lacks:
        yield "Lacks", _lacks(answer)
    if answer.fit:
        yield "Nodes", [answer.fit.message]
    if answer.line:
        yield "In line", _line(answer.line, answer)
    if answer.room:
        yield "Held", _room(answer.room, answer, now)
    yield from _prospects(answer, now)


def _prospects(answer: Explanation, now: float) -> Iterator[tuple[str, Iterable[str]]]:
    """Yields the rows on whether and when the job starts, and on how its last run ended."""
    if answer.ever:
        yield "Ever", [f"yes: {answer.ever.message}" if answer.ever.fits else answer.ever.message]
    if answer.changes is not None:
        yield from _changes(answer)
    if answer.estimate:
        yield "Start", [answer.estimate.message]
    if last := answer.last_eviction:
        yield (
            "Evicted",
            [f"{roughly(now - last.time.timestamp())} ago, at {last.time:%Y-%m-%d %H:%M} UTC: {last.message}"],
        )


def _heading(answer: Explanation) -> str:
    job = answer.title_of(answer.pod_group or "")
    of_job = f" of job {job}" if answer.pod and job else ""
    queue = f" in queue {answer.queue}" if answer.queue else ""
    waited = "" if answer.waited_seconds is None else f" for {roughly(answer.waited_seconds)}"
    state = "waiting" if answer.state is SubjectState.NOMINATED else answer.state
    code = f" ({answer.reason})" if state == SubjectState.WAITING else ""
    return f"{answer.pod or job}{of_job}{queue}: {state}{waited}{code}"


def _lacks(answer: Explanation) -> Iterator[str]:
    assert answer.lacks
    if not (pods := answer.lacks[PODS]):
        yield f"{answer.lacks} under that limit"
    elif answer.needs and answer.lacks == answer.needs.resources:
        yield "room for all of that"
    else:
        yield ": ".join(filter(None, [f"room for {counted(pods, 'pod')}", str(answer.lacks)]))


def _line(line: PlaceInLine, answer: Explanation) -> Iterator[str]:
    if line.jobs == 1:
        yield "no other job waits in its queue"
    else:
        behind = f", behind {answer.titles_of(line.ahead)}" if line.ahead else ""
        yield f"number {line.place:,} of {line.jobs:,} in its queue{behind}"
    if line.queues_ahead:
        yield f"queues that are served first and have jobs waiting: {abridged(line.queues_ahead)}"
    if line.overtaken_by:
        yield f"overtaken by {counted(line.overtaken_by, 'younger job')} of its queue, now running"


def _room(room: Room, answer: Explanation, now: float) -> Iterator[str]:
    def amount(held: int) -> str:
        return describe_amount(room.resource, held)

    total = sum(each[room.resource] for each in room.by_queue.values())
    queues = [f"{queue or 'no queue'} {amount(each[room.resource])}" for queue, each in room.by_queue.items()]
    by_queue = f"; by queue: {abridged(queues, MOST_NAMED)}" if len(queues) > 1 else ""
    yield f"{amount(total)} {room.resource} {room.where}{by_queue}"
    shown, rest = room.holders[:MOST_NAMED], room.holders[MOST_NAMED:]
    rows = [(amount(each.holds[room.resource]), answer.title_of(each.name), _about_holder(each, now)) for each in shown]
    if rest:
        rows.append((amount(sum(each.holds[room.resource] for each in rest)), f"{len(rest):,} more", ""))
    widths = [max(len(row[column]) for row in rows) for column in (0, 1)]
    for held, name, more in rows:
        yield _Verbatim(f"{held:>{widths[0]}}  {name:<{widths[1]}}  {more}".rstrip())


def _about_holder(holder: Holder, now: float) -> str:
    states = {
        "starting": "starts now",
        "admitted": "admitted, and not started",
        "promised": "nominated for the room",
        "waiting": "not admitted",
    }
    parts = []
    if holder.queue:
        parts.append(f"queue {holder.queue}")
    if holder.priority:
        parts.append(f"priority {holder.priority}")
    if holder.state != "running":
        parts.append(states.get(holder.state, holder.state))
    if holder.ends_at:
        parts.append(_ends(holder.ends_at, now))
    return ", ".join(parts)


def _ends(at: datetime, now: float) -> str:
    left = at.timestamp() - now
    return f"ends in {roughly(left)}" if left >= 0 else f"{roughly(-left)} past its run time"


def _changes(answer: Explanation) -> Iterator[tuple[str, Iterable[str]]]:
    """Yields a row for each change that is offered, and then what else the search for changes found."""
    if not answer.changes:
        verdict = "none was found" if answer.is_cut_short else "no change to one limit would start it"
        yield "Change", [verdict, *_after_changes(answer)]
        return
    best, *others = answer.changes
    opening = []
    if not answer.is_cut_short:
        if best.is_concession:
            opening.append("no change to one limit would start it as it is, but it could ask for less")
        elif len(best.steps) > 1:
            opening.append("no change to one limit would start it, but these would together")
    yield "Change", [*opening, *_offer(best, answer)]
    for offer in others:
        yield "or", _offer(offer, answer)
    yield "", _after_changes(answer)


def _after_changes(answer: Explanation) -> Iterator[str]:
    if beyond := answer.beyond:
        lifted, rest = " and ".join(beyond.lifted), beyond.obstacle.message
        if answer.fit and answer.fit.message == rest:
            rest = "the nodes lack room, as above"
        yield f"with {lifted} out of its way, it would still wait: {rest}"
    if answer.is_cut_short:
        yield "the search stopped at its limit of work, so it may have missed a change, or a smaller one"


def _offer(offer: OfferedChange, answer: Explanation) -> Iterator[str]:
    for step in offer.steps:
        yield f"{step.message}:" if step.commands else f"{step.message}."
        yield from map(_Verbatim, step.commands)
    effects = []
    if offer.evicts:
        effects.append(f"evict {pods_by_job(offer.evicts, answer.title_of)}")
    if offer.also_starts:
        effects.append(f"also start {answer.titles_of(offer.also_starts)}")
    if offer.holds_back:
        effects.append(f"take the place of {answer.titles_of(offer.holds_back)}")
    yield f"{_OUTCOMES[offer.outcome]}." + (f" That would {'; '.join(effects)}." if effects else "")
