"""When status is sent, seen at the outboxes, so that no test depends on how fast the machine is."""

from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

import pytest

from lahar.objects import Pod, PodGroup, convert
from lahar.objects.volcano import Phase
from lahar.plugins.gang import NotEnoughPods
from lahar.scheduler.model.decisions import JobStatus, PodRef
from lahar.scheduler.model.reasons import Missing
from lahar.service.status import GroupBoard, PodBoard
from lahar.service.status.updater import SOON_SECONDS, STILL_SECONDS
from testbed import builders

WAITING = JobStatus("default", "g", "", "default", Phase.INQUEUE, 0, 0, 0, False, None, (), ())
TOO_FEW = NotEnoughPods(role=None, usable=1, needed=2)


class Holds(dict):
    """An queue that notes how long it was asked to hold each write."""

    def put(self, key, write, hold=0, *, sender):
        self[key], self.latest = hold, write

    def withdraw(self, key):
        self.pop(key, None)


@pytest.mark.parametrize(
    ("shown", "changes", "urgent", "held"),
    [
        pytest.param("Pending", {}, [0], [], id="admission is urgent"),
        pytest.param("Pending", {"has_minimum": True}, [], [SOON_SECONDS], id="but not for a gang being bound"),
        pytest.param("Inqueue", {}, [], [], id="what is shown is not written"),
        pytest.param("Inqueue", {"reason": Missing("Queue", "q")}, [], [SOON_SECONDS], id="a reason is held"),
        pytest.param("Inqueue", {"reason": TOO_FEW}, [], [STILL_SECONDS], id="a lack of pods is held longer"),
        pytest.param("Running", {"reason": TOO_FEW, "phase": Phase.UNKNOWN}, [], [SOON_SECONDS], id="but no phase"),
    ],
)
def test_status_is_sent_as_soon_as_it_matters(shown, changes, urgent, held):
    outboxes = SimpleNamespace(urgent=Holds(), status=Holds())
    board = GroupBoard(None, outboxes, None)
    board.observe(convert(builders.group("g", 2, phase=shown), PodGroup))
    board.show(WAITING._replace(**changes))
    list(board.reconcile())
    assert (list(outboxes.urgent.values()), list(outboxes.status.values())) == (urgent, held)


async def test_a_pod_is_not_told_that_its_gang_lacks_pods_while_more_keep_coming(monkeypatch):
    outboxes, clock, patch = SimpleNamespace(urgent=Holds(), status=Holds()), Mock(), AsyncMock()
    monkeypatch.setattr("lahar.service.status.pods.time", clock)
    monkeypatch.setattr("lahar.kube.patch", patch)
    board, waiting = PodBoard(None, outboxes, Mock()), []

    def create(name, now):
        clock.monotonic.return_value = now
        board.observe(convert(builders.pod(name, "g"), Pod))
        waiting.append((PodRef("default", name, ""), TOO_FEW))
        board.explain(WAITING._replace(reason=TOO_FEW, waiting=tuple(waiting)))
        list(board.reconcile())
        return outboxes.status.latest

    write_first = create("first", now=0)
    create("second", now=STILL_SECONDS)
    await write_first()
    assert patch.await_count == 0

    clock.monotonic.return_value = 2 * STILL_SECONDS
    await outboxes.status.latest()
    assert [call.args[2].name for call in patch.await_args_list] == ["first"]
