"""What comes of one pass."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from lahar.pressure.contracts import Level
from lahar.pressure.pods import Pod


class Cause(NamedTuple):
    plugin: str
    subject: str
    """A shortage's scope, or an offender's UID."""


class Order(NamedTuple):
    """A pod to evict. It is repeated in each verdict until it is settled or no longer wanted."""

    cause: Cause
    pod: Pod
    why: str
    grace_seconds: int
    is_urgent: bool = False
    facts: Mapping[str, object] = {}


class News(NamedTuple):
    plugin: str
    reason: str
    message: str
    """It goes into an Event on the Node, which tenants may be able to read, so it names no pod."""
    for_the_log: str = ""
    """What only the log adds to it."""


@dataclass
class Verdict:
    orders: list[Order] = field(default_factory=list)
    given_up: list[Order] = field(default_factory=list)
    """Refused earlier, and no longer wanted."""
    taints: dict[str, float] = field(default_factory=dict)
    """When each is to lift, if the node stays calm."""
    levels: dict[Cause, Level] = field(default_factory=dict)
    """Of the thresholds that have been met for their hold time."""
    news: list[News] = field(default_factory=list)
    failures: dict[str, Exception] = field(default_factory=dict)
    """What each plugin raised."""

    # These are dear, so the judge asks only when a choice hangs on them. It may then be stepped again at once.
    needs_figures: bool = False
    needs_gangs: set[str] = field(default_factory=set)
