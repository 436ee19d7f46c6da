import asyncio

import pytest

from lahar import kube
from lahar.kube.slots import current_priority
from lahar.objects import Metadata, Pod
from lahar.runtime.events import Events
from lahar.runtime.notice import Notice
from lahar.runtime.tasks import in_turns, race
from lahar.runtime.work_queue import WorkQueue


class Sent(list):
    def write(self, name):
        async def write():
            self.append(name)

        return write


async def test_only_the_newest_write_for_a_key_is_sent_and_a_withdrawn_one_is_not():
    queue, sent = WorkQueue(workers=2), Sent()
    for key, name in [("a", "old"), ("b", "withdrawn"), ("c", "other"), ("a", "new")]:
        queue.put(key, sent.write(name))
    queue.withdraw("b")
    await race(queue.run(), queue.emptied())
    assert sent == ["new", "other"]


@pytest.mark.parametrize("delays", [(0.01, 3600), (3600, 0.01)])
async def test_a_write_that_replaces_another_goes_at_the_earlier_of_their_times(delays):
    queue, sent = WorkQueue(workers=1), Sent()
    queue.put("a", sent.write("old"), delays[0])
    queue.put("a", sent.write("new"), delays[1])
    await race(queue.run(), queue.emptied())
    assert sent == ["new"]


async def test_a_write_that_fails_after_it_was_withdrawn_is_not_tried_again():
    queue, failed = WorkQueue(workers=1), asyncio.Event()

    async def write():
        queue.withdraw("a")
        failed.set()
        raise kube.NoAnswerError("lost")

    queue.put("a", write)
    await race(queue.run(), failed.wait())
    assert len(queue) == 0


async def test_a_serial_queue_runs_a_key_again_only_after_it_has_ended_and_then_once():
    queue, log = WorkQueue(workers=4, is_serial=True), Sent()

    async def first():
        queue.put("a", log.write("replaced"), 3600)
        queue.put("a", log.write("second"))
        queue.put("b", log.write("other key"))
        await asyncio.sleep(0.05)
        log.append("first")
        raise kube.NoAnswerError("lost")

    queue.put("a", first)
    await asyncio.wait_for(race(queue.run(), queue.emptied()), 30)
    assert log == ["other key", "first", "second"]


async def test_a_write_that_hangs_does_not_delay_a_newer_one_for_its_key():
    queue, sent = WorkQueue(workers=2), Sent()

    async def hang():
        queue.put("a", sent.write("new"))
        await asyncio.Event().wait()

    queue.put("a", hang)
    await asyncio.wait_for(race(queue.run(), queue.emptied()), 30)
    assert sent == ["new"]


async def test_a_queue_is_not_empty_between_a_dry_run_and_the_bind_that_takes_its_key():
    """A process that is stopping waits for the queue to empty, so that it leaves no gang half bound."""
    queue, sent = WorkQueue(workers=2), Sent()

    async def bind():
        await asyncio.sleep(0.01)
        sent.append("bind")

    async def dry_run():
        queue.put("a", bind)

    queue.put("a", dry_run)
    await race(queue.run(), queue.emptied())
    assert sent == ["bind"]


async def test_status_gives_way_to_binds():
    binds, sent = WorkQueue(workers=1), Sent()
    status = WorkQueue(workers=1, yields_to=[binds])
    status.put("status", sent.write("status"))
    for name in "ab":
        binds.put(name, sent.write(name))
    await race(status.run(), binds.run(), status.emptied())
    assert sent == ["a", "b", "status"]


async def test_status_does_not_give_way_for_ever(monkeypatch):
    monkeypatch.setattr("lahar.runtime.work_queue.LONGEST_YIELD", 0.01)
    binds, sent = WorkQueue(workers=1), Sent()
    status = WorkQueue(workers=1, yields_to=[binds])
    binds.put("endless", asyncio.Event().wait)
    status.put("status", sent.write("status"))
    await race(binds.run(), status.run(), status.emptied())
    assert sent == ["status"]


@pytest.mark.parametrize(("pause", "order"), [(3600, ["cycle", "status"]), (0, ["status", "cycle"])])
async def test_status_waits_for_the_cycle_of_a_new_job_but_not_for_long(monkeypatch, pause, order):
    monkeypatch.setattr("lahar.runtime.work_queue.LONGEST_PAUSE", pause)
    no_job_is_new, sent = asyncio.Event(), Sent()
    status = WorkQueue(workers=1, slow_unless=no_job_is_new)
    status.put("status", sent.write("status"))

    async def cycle():
        for _ in range(100):
            await asyncio.sleep(0)
        sent.append("cycle")
        no_job_is_new.set()
        await status.emptied()

    await race(status.run(), cycle())
    assert sent == order


async def test_a_bug_in_one_write_ends_everything_that_runs_beside_it():
    queue = WorkQueue(workers=2)

    async def write():
        raise ZeroDivisionError

    queue.put("a", write)
    with pytest.RaisesGroup(ZeroDivisionError):
        await race(queue.run(), asyncio.Event().wait())
    assert asyncio.all_tasks() == {asyncio.current_task()}


async def test_events_beyond_the_limit_are_dropped_with_one_warning(monkeypatch, caplog):
    monkeypatch.setattr("lahar.runtime.events.MOST_WAITING", 4)
    queue = WorkQueue(workers=1)
    events = Events(None, queue)
    for name in "abcde":
        events.tell(Pod.api, Metadata(name), Notice("Scheduled", ""))
    assert len(queue) == 2
    assert caplog.text.count("dropping Events") == 1


def test_a_namespace_that_floods_the_queue_leaves_room_for_the_events_of_others(monkeypatch):
    monkeypatch.setattr("lahar.runtime.events.MOST_WAITING", 100)
    queue = WorkQueue(workers=1)
    events = Events(None, queue)
    for namespace in ("first", "second", "third"):
        for number in range(200):
            events.warn(Pod.api, Metadata(f"pod-{number}", namespace), Notice("Any", "news"))
    assert [queue.count(namespace) for namespace in ("first", "second", "third")] == [50, 25, 13]


async def test_long_work_lets_other_tasks_run():
    other = asyncio.create_task(asyncio.sleep(0))

    def until_the_other_is_done():
        while not other.done():
            yield

    await in_turns(until_the_other_is_done())
    assert other.done()


async def test_a_namespace_whose_writes_hang_holds_up_neither_another_nor_status(monkeypatch):
    monkeypatch.setattr("lahar.runtime.work_queue.LONGEST_YIELD", 3600)
    binds, sent = WorkQueue(workers=2), Sent()
    status = WorkQueue(workers=1, yields_to=[binds])
    for number in range(20):
        binds.put(f"hung {number}", asyncio.Event().wait, sender=kube.Sender("hung"))
    binds.put("bind", sent.write("bind"), sender=kube.Sender("well"))
    status.put("status", sent.write("status"), sender=kube.Sender("well"))
    await asyncio.wait_for(race(binds.run(), status.run(), status.emptied()), 30)
    assert (sent, binds.count("hung"), binds.count("well")) == (["bind", "status"], 20, 0)


async def test_work_of_a_higher_priority_overtakes_a_backlog_and_its_requests_have_that_priority():
    queue, priorities = WorkQueue(workers=1), []

    async def work():
        priorities.append(current_priority.get())

    for number, priority in enumerate([0, 0, 5]):
        queue.put(str(number), work, sender=kube.Sender("a", str(number), priority))
    await race(queue.run(), queue.emptied())
    assert priorities == [5, 0, 0]
