"""When status is sent, seen at the outboxes, so that no test depends on how fast the machine is."""

from types import SimpleNamespace

import pytest

from lahar.objects import PodGroup, convert
from lahar.objects.volcano import Phase
from lahar.plugins.gang import NotEnoughPods
from lahar.scheduler.decisions import JobStatus
from lahar.scheduler.reasons import Missing
from lahar.service.status import GroupBoard
from lahar.service.status.board import SOON_SECONDS, STILL_SECONDS
from testbed import builders

WAITING = JobStatus("default", "g", "", "default", Phase.INQUEUE, 0, 0, 0, False, None, (), ())
TOO_FEW = NotEnoughPods(role=None, usable=1, needed=2)


class Holds(dict):
    """An outbox that notes how long it was asked to hold each write."""

    def put(self, key, write, hold=0):
        self[key] = hold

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
