"""An explanation as plain values. The fields are the keys of `-o json`, and amounts are Kubernetes quantities."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from enum import StrEnum

import msgspec

from lahar.explanation.trials import Outcome
from lahar.objects.quantity import PODS, format_quantity
from lahar.objects.resources import Resources

_LAST_DATE = datetime(9999, 1, 1, tzinfo=UTC).timestamp()


class _Part(msgspec.Struct, rename="camel"):
    pass


class Stage(StrEnum):
    WAITING = "waiting"
    STARTING = "starting"
    PROMISED = "promised"
    RUNNING = "running"
    EVICTED = "evicted"
    FINISHED = "finished"
    IGNORED = "ignored"
    """It is another scheduler's, or wants no pods."""


class Obstacle(_Part):
    reason: str
    message: str


class Needs(_Part):
    pods: int
    resources: Resources


class RuledOut(_Part):
    nodes: int
    cause: str


class Fit(_Part):
    """What the nodes alone say, whatever its queue does."""

    pods: int
    ruled_out: Sequence[RuledOut]
    message: str


class Line(_Part):
    place: int
    jobs: int
    ahead: Sequence[str]
    overtaken_by: int
    """Jobs of its queue that were created after it, and run."""
    queues_ahead: Sequence[str]


class Holder(_Part):
    name: str
    queue: str | None
    priority: int | None
    holds: Resources
    state: str
    ends_at: datetime | None = None


class Room(_Part):
    resource: str
    where: str
    by_queue: Mapping[str, Resources]
    holders: Sequence[Holder]
    """The largest first."""


class Prospect(_Part):
    fits: bool
    message: str


class Step(_Part):
    message: str
    commands: Sequence[str]


class Offer(_Part):
    steps: Sequence[Step]
    is_concession: bool
    """Whether the job would get less than it asks for."""
    outcome: Outcome
    evicts: Mapping[str, int]
    """Pods by job."""
    also_starts: Sequence[str]
    holds_back: Sequence[str]


class Beyond(_Part):
    lifted: Sequence[str]
    obstacle: Obstacle


class Estimate(_Part):
    start: datetime | None
    message: str
    unknown_run_times: Sequence[str] = ()


class Explanation(_Part):
    message: str
    reason: str
    state: Stage
    pod_group: str | None = None
    pod: str | None = None
    queue: str | None = None
    waited_seconds: int | None = None
    obstacle: Obstacle | None = None
    notes: Sequence[str] = ()
    needs: Needs | None = None
    lacks: Resources | None = None
    fit: Fit | None = None
    line: Line | None = None
    room: Room | None = None
    ever: Prospect | None = None
    changes: Sequence[Offer] | None = None
    beyond: Beyond | None = None
    is_cut_short: bool = False
    estimate: Estimate | None = None


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(round(min(seconds, _LAST_DATE)), UTC)


def as_document(value: object) -> object:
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
