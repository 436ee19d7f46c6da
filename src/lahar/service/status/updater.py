"""Holds what the status updaters share: when objects are compared, how soon a correction is sent, and the wording."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from datetime import UTC, datetime
from enum import Enum, auto
from itertools import islice
from typing import ClassVar, Generic, NamedTuple, TypeVar

from lahar import kube
from lahar.cluster import Reason
from lahar.objects import Metadata, Node, Object, Pod, Queue, Unreadable
from lahar.objects.maintenance import Window
from lahar.report.text import printable
from lahar.runtime.events import Events
from lahar.runtime.notice import Notice
from lahar.runtime.work_queue import Work
from lahar.scheduler.model.reasons import Invalid
from lahar.service.cache import Change, ObjectCache
from lahar.service.dependencies import WorkQueues

Shown = TypeVar("Shown")
Wanted = TypeVar("Wanted")

SOON_SECONDS = 0.5
STILL_SECONDS = 2.0

_FEWEST_COMPARED = 500
_BEING_CREATED = ("NotEnoughPods", "NoPodGroup")


class When(Enum):
    """Says how soon a correction is sent."""

    AT_ONCE = auto()
    SOON = auto()
    """It is sent after a moment, in which several changes become one write, or none."""
    ONCE_STILL = auto()
    """It is sent when there has been no further change for a while."""

    @classmethod
    def to_explain(cls, code: str) -> "When":
        """Says when to show this reason.

        Every gang lacks pods or its group at first, which is news only if it lasts.
        """
        return cls.ONCE_STILL if code in _BEING_CREATED else cls.SOON


class Correction(NamedTuple):
    """A write that makes an object show what it should."""

    write: Work
    when: When


class StatusUpdater(ABC, Generic[Shown, Wanted]):
    """Sets what the objects of one kind should show against what they do show.

    The two are compared when a cycle has ended, and a write names the version that the cycle saw. If the object has
    moved on, the write fails, and the newer version is compared in its turn. Our own writes come back the same way.
    """

    kind: ClassVar[type[Object]]

    def __init__(
        self, client: kube.Client, shown: Mapping[str, Shown], work_queues: WorkQueues, events: Events
    ) -> None:
        """`shown` is a live view of the objects. The subclass calls `_compare_later` whenever one of them changes."""
        self._client = client
        self._work_queues = work_queues
        self._events = events
        self._shown = shown
        self._wanted: dict[str, Wanted] = {}
        self._to_compare: dict[str, None] = {}
        self._left_over: dict[str, None] = {}

    @abstractmethod
    def _correction(self, shown: Shown, wanted: Wanted | None) -> Correction | None: ...

    def reconcile(self, is_hurried: Callable[[], bool]) -> Iterator[None]:
        """Compares one object a step. In a hurry it leaves some for after the next cycle.

        Some that have just changed go first, and then those that have waited longest, so none is put off for ever.
        """
        fresh, self._to_compare = self._to_compare, {}
        self._left_over |= fresh
        for position, key in enumerate(dict.fromkeys(islice(fresh, _FEWEST_COMPARED // 2)) | self._left_over):
            if position >= _FEWEST_COMPARED and is_hurried():
                return
            del self._left_over[key]
            if shown := self._shown.get(key):
                self._post(key, self._correction(shown, self._wanted.get(key)))
            else:
                # This waits until now, as the core may say nothing new of an object made again before the cycle.
                self._wanted.pop(key, None)
                self._post(key, None)
            yield

    def _compare_later(self, key: str) -> None:
        self._to_compare[key] = None

    def _want(self, key: str, wanted: Wanted | None) -> None:
        if wanted != self._wanted.pop(key, None):
            self._to_compare[key] = None
        if wanted is not None:
            self._wanted[key] = wanted

    def _post(self, key: str, correction: Correction | None) -> None:
        what = f"the status of {self.kind.api.kind} {key}"
        urgent, usual = self._work_queues.urgent, self._work_queues.status
        sender = kube.Sender.of(key)
        match correction:
            case Correction(write, When.AT_ONCE):
                usual.withdraw(what)
                urgent.put(what, write, sender=sender)
            case Correction(write, When.SOON):
                urgent.withdraw(what)
                usual.put(what, write, SOON_SECONDS, sender=sender)
            case _:
                urgent.withdraw(what)
                usual.withdraw(what)
                if correction:
                    usual.put(what, correction.write, STILL_SECONDS, sender=sender)


class UnreadableObjects:
    """Warns, with an Event, of each pod, node and queue that cannot be read. A PodGroup says so in its condition."""

    def __init__(self, cache: ObjectCache, events: Events) -> None:
        self._events = events
        self._untold: dict[tuple[type[Object], str], Unreadable] = {}
        kinds: tuple[type[Object], ...] = (Pod, Node, Queue)
        for kind in kinds:
            cache.subscribe(kind, self._on_change)

    def warn(self) -> None:
        """Records the Events. Only a leader calls this: one that a standby had queued could be weeks old when sent."""
        while self._untold:
            _, item = self._untold.popitem()
            self._events.warn(item.kind.api, item.metadata, problem_of(item), once=True)

    def _on_change(self, change: Change[Object]) -> None:
        if isinstance(change.new, Unreadable):
            self._untold[change.kind, change.key] = change.new
        elif isinstance(change.new, Node) and (window := Window.of(change.new.metadata)) and window.problem:
            self._untold[Node, change.key] = Unreadable(Node, change.new.metadata, window.problem)
        elif self._untold:
            self._untold.pop((change.kind, change.key), None)


def status_patch(seen: Metadata, status: Mapping[str, object]) -> dict[str, object]:
    """Returns a patch that applies only to the version that was seen."""
    return {"metadata": {"resourceVersion": seen.resource_version}, "status": status}


def transition_time() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)


def notice_of(reason: Reason, namespace: str = "") -> Notice:
    """Words a reason for an object in this namespace, whose readers are not told the names of others' objects.

    Control characters are escaped, since a reason may quote a tenant and will reach an operator's terminal.
    """
    return Notice.cut_to_fit(reason.code, printable(str(reason.seen_from(namespace))))


def problem_of(item: Unreadable) -> Notice:
    return notice_of(Invalid(item.kind.api.kind, item.metadata.name, item.problem))
