"""When status is sent, as seen at the work queues, so that no test depends on how fast the machine is."""

from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

import pytest

from lahar import kube
from lahar.objects import Pod, PodGroup, convert
from lahar.objects.volcano import Phase
from lahar.plugins.gang import NotEnoughPods
from lahar.scheduler.model.decisions import JobStatus, PodRef
from lahar.scheduler.model.reasons import Missing
from lahar.service.cache import ObjectCache
from lahar.service.status import GroupStatusUpdater, PodStatusUpdater
from lahar.service.status.updater import SOON_SECONDS, STILL_SECONDS
from testbed import builders

WAITING = JobStatus("default", "g", "", "default", Phase.INQUEUE, 0, 0, 0, False, None, (), ())
TOO_FEW = NotEnoughPods(role=None, usable=1, needed=2)


class Delays(dict):
    """A work queue that notes by how long it was asked to delay each write."""

    def put(self, key, write, delay=0, *, sender):
        self[key], self.latest = delay, write

    def withdraw(self, key):
        self.pop(key, None)


@pytest.mark.parametrize(
    ("shown", "changes", "urgent", "delayed"),
    [
        pytest.param("Pending", {}, [0], [], id="admission is urgent"),
        pytest.param("Pending", {"has_minimum": True}, [], [SOON_SECONDS], id="but not for a gang being bound"),
        pytest.param("Inqueue", {}, [], [], id="what is shown is not written"),
        pytest.param("Inqueue", {"reason": Missing("Queue", "q")}, [], [SOON_SECONDS], id="a reason is delayed"),
        pytest.param("Inqueue", {"reason": TOO_FEW}, [], [STILL_SECONDS], id="a lack of pods is delayed longer"),
        pytest.param("Running", {"reason": TOO_FEW, "phase": Phase.UNKNOWN}, [], [SOON_SECONDS], id="but no phase"),
    ],
)
def test_status_is_sent_as_soon_as_it_matters(shown, changes, urgent, delayed):
    work_queues = SimpleNamespace(urgent=Delays(), status=Delays())
    cache = ObjectCache(None, ())
    updater = GroupStatusUpdater(None, cache, work_queues, None)
    cache.apply(kube.Changed(convert(builders.group("g", 2, phase=shown), PodGroup)))
    updater.show(WAITING._replace(**changes))
    list(updater.reconcile(lambda: False))
    assert (list(work_queues.urgent.values()), list(work_queues.status.values())) == (urgent, delayed)


async def test_a_pod_is_not_told_that_its_gang_lacks_pods_while_more_keep_coming(monkeypatch):
    work_queues, clock, patch = SimpleNamespace(urgent=Delays(), status=Delays()), Mock(), AsyncMock()
    monkeypatch.setattr("lahar.service.status.pods.time", clock)
    monkeypatch.setattr("lahar.kube.patch", patch)
    cache = ObjectCache(None, ())
    updater, waiting = PodStatusUpdater(None, cache, work_queues, Mock()), []

    def create(name, now):
        clock.monotonic.return_value = now
        cache.apply(kube.Changed(convert(builders.pod(name, "g"), Pod)))
        waiting.append((PodRef("default", name, ""), TOO_FEW))
        updater.explain(WAITING._replace(reason=TOO_FEW, waiting=tuple(waiting)))
        list(updater.reconcile(lambda: False))
        return work_queues.status.latest

    write_first = create("first", now=0)
    create("second", now=STILL_SECONDS)
    await write_first()
    assert patch.await_count == 0

    clock.monotonic.return_value = 2 * STILL_SECONDS
    await work_queues.status.latest()
    assert [call.args[2].name for call in patch.await_args_list] == ["first"]
