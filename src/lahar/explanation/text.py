"""An explanation for people: the condition, and under it one short row for each question."""

from collections.abc import Iterator
from datetime import datetime
from textwrap import TextWrapper

from lahar.cluster.reason import counted
from lahar.explanation.answer import Explanation, Holder, Line, Offer, Room, Stage
from lahar.explanation.standing import pods_by_job
from lahar.explanation.trials import Outcome
from lahar.objects.quantity import PODS, describe_amount
from lahar.report.text import abridged, printable, roughly

_MARGIN = " " * 10
_MOST_HOLDERS = 5
_OUTCOMES = {
    Outcome.STARTS: "It would start at once",
    Outcome.PROMISED: "It would start once pods have left",
    Outcome.ADMITTED: "It would be admitted, so that its pods can be created",
}


class _Verbatim(str):
    """A line that must not be broken, as it may be copied."""


def as_text(answer: Explanation, now: float, width: int) -> Iterator[str]:
    yield _wrapped(answer.message, width, "", "")
    rows = [(label, lines) for label, parts in _rows(answer, now) if (lines := list(parts))]
    yield from [""] if rows else []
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


def _rows(answer: Explanation, now: float) -> Iterator[tuple[str, Iterator[str] | list[str]]]:
    if answer.pod or answer.pod_group:
        yield "Pod" if answer.pod else "Job", [_heading(answer), *answer.notes]
    if answer.obstacle and answer.obstacle.message != answer.message:
        yield "Waits", [answer.obstacle.message]
    if needs := answer.needs:
        more = " more" * (answer.state is Stage.RUNNING)
        pods = counted(needs.pods, f"{more} pod".lstrip()) + " at once" * (needs.pods > 1)
        yield "Needs", [": ".join(filter(None, [pods, str(needs.resources)]))]
    if answer.lacks:
        yield "Lacks", _lacks(answer)
    if answer.fit:
        yield "Nodes", [answer.fit.message]
    if answer.line:
        yield "In line", _line(answer.line)
    if answer.room:
        yield "Held", _room(answer.room, now)
    if answer.ever:
        yield "Ever", [f"yes: {answer.ever.message}" if answer.ever.fits else answer.ever.message]
    if answer.changes is not None:
        yield from _changes(answer)
    if answer.estimate:
        yield "Start", [answer.estimate.message]


def _heading(answer: Explanation) -> str:
    of_job = f" of job {answer.pod_group}" if answer.pod and answer.pod_group else ""
    queue = f" in queue {answer.queue}" if answer.queue else ""
    waited = "" if answer.waited_seconds is None else f" for {roughly(answer.waited_seconds)}"
    state = "waiting" if answer.state is Stage.PROMISED else answer.state
    code = f" ({answer.reason})" if state == Stage.WAITING else ""
    return f"{answer.pod or answer.pod_group}{of_job}{queue}: {state}{waited}{code}"


def _lacks(answer: Explanation) -> Iterator[str]:
    assert answer.lacks
    if not (pods := answer.lacks[PODS]):
        yield f"{answer.lacks} under that limit"
    elif answer.needs and answer.lacks == answer.needs.resources:
        yield "room for all of that"
    else:
        yield ": ".join(filter(None, [f"room for {counted(pods, 'pod')}", str(answer.lacks)]))


def _line(line: Line) -> Iterator[str]:
    if line.jobs == 1:
        yield "no other job waits in its queue"
    else:
        behind = f", behind {abridged(line.ahead)}" if line.ahead else ""
        yield f"number {line.place:,} of {line.jobs:,} in its queue{behind}"
    if line.queues_ahead:
        yield f"queues that are served first and have jobs waiting: {abridged(line.queues_ahead)}"
    if line.overtaken_by:
        yield f"overtaken by {counted(line.overtaken_by, 'younger job')} of its queue, now running"


def _room(room: Room, now: float) -> Iterator[str]:
    def amount(held: int) -> str:
        return describe_amount(room.resource, held)

    total = sum(each[room.resource] for each in room.by_queue.values())
    queues = [f"{queue or 'no queue'} {amount(each[room.resource])}" for queue, each in room.by_queue.items()]
    by_queue = f"; by queue: {abridged(queues, _MOST_HOLDERS)}" if len(queues) > 1 else ""
    yield f"{amount(total)} {room.resource} {room.where}{by_queue}"
    shown, rest = room.holders[:_MOST_HOLDERS], room.holders[_MOST_HOLDERS:]
    rows = [(amount(each.holds[room.resource]), each.name, _about_holder(each, now)) for each in shown]
    if rest:
        rows.append((amount(sum(each.holds[room.resource] for each in rest)), f"{len(rest):,} more", ""))
    widths = [max(len(row[column]) for row in rows) for column in (0, 1)]
    for held, name, more in rows:
        yield _Verbatim(f"{held:>{widths[0]}}  {name:<{widths[1]}}  {more}".rstrip())


def _about_holder(holder: Holder, now: float) -> str:
    states = {
        "starting": "starts now",
        "admitted": "admitted, and not started",
        "promised": "promised the room",
        "waiting": "not admitted",
    }
    parts = [
        holder.queue and f"queue {holder.queue}",
        holder.priority and f"priority {holder.priority}",
        holder.state != "running" and states.get(holder.state, holder.state),
        holder.ends_at and _ends(holder.ends_at, now),
    ]
    return ", ".join(part for part in parts if isinstance(part, str))


def _ends(at: datetime, now: float) -> str:
    left = at.timestamp() - now
    return f"ends in {roughly(left)}" if left >= 0 else f"{roughly(-left)} past its run time"


def _changes(answer: Explanation) -> Iterator[tuple[str, Iterator[str] | list[str]]]:
    offers = answer.changes or []
    opening = []
    if answer.is_cut_short:
        opening += [] if offers else ["none was found"]
    elif not offers:
        opening.append("no change to one limit would start it")
    elif offers[0].is_concession:
        opening.append("no change to one limit would start it as it is, but it could ask for less")
    elif len(offers[0].steps) > 1:
        opening.append("no change to one limit would start it, but these would together")
    for position, offer in enumerate(offers):
        yield "or" if position else "Change", [*([] if position else opening), *_offer(offer)]
    closing = []
    if beyond := answer.beyond:
        lifted, rest = " and ".join(beyond.lifted), beyond.obstacle.message
        rest = "the nodes lack room, as above" if answer.fit and answer.fit.message == rest else rest
        closing.append(f"with {lifted} out of its way, it would still wait: {rest}")
    if answer.is_cut_short:
        closing.append("the search stopped at its limit of work, so it may have missed a change, or a smaller one")
    yield ("" if offers else "Change"), [*([] if offers else opening), *closing]


def _offer(offer: Offer) -> Iterator[str]:
    for step in offer.steps:
        yield f"{step.message}:" if step.commands else f"{step.message}."
        yield from map(_Verbatim, step.commands)
    effects = [
        offer.evicts and f"evict {pods_by_job(offer.evicts)}",
        offer.also_starts and f"also start {abridged(offer.also_starts)}",
        offer.holds_back and f"take the place of {abridged(offer.holds_back)}",
    ]
    listed = "; ".join(each for each in effects if isinstance(each, str))
    yield f"{_OUTCOMES[offer.outcome]}." + (f" That would {listed}." if listed else "")
