"""The page of `lahar run`."""

import asyncio
import socket
from types import SimpleNamespace

import aiohttp
import pytest

from lahar.runtime.endpoint import Address, ListenError
from lahar.service.page import serving_page
from lahar.service.settings import PageAddress
from testbed import builders as b
from testbed.control_plane import LOOPBACK
from testbed.proxy import ALWAYS, Answer
from testbed.waiting import eventually
from tests.scheduler.harness import World
from tests.service.operating.probes import PAGE, address_in, wait_page


def test_a_dry_run_a_leader_and_a_standby_each_say_what_they_are(lahar, admin, view, firefox):
    admin.create(b.node("a", gpu=8), b.queue(), *b.gang("small", 2, gpu=2), *b.gang("large", 2, gpu=8))
    dry_run = lahar(PAGE, "--dry-run")
    wait_page(dry_run, "Dry run", "Lahar would start 2 pods on 1 node", "NoNodeFits", "0 of 8 nvidia.com/gpu")
    assert dry_run.stop() == 0

    leader = lahar(PAGE, "--leader-elect=true")
    view.wait_reason("PodGroup", "large", "NoNodeFits")
    standby = lahar(PAGE, "--leader-elect=true")
    wait_page(leader, "Leader", "4 of 8 nvidia.com/gpu")
    wait_page(standby, "Standby", "4 of 8 nvidia.com/gpu", "NoNodeFits", "share 8")

    firefox.open(address_in(standby.log))
    assert firefox.texts("#running td:first-child, #map .holders") == ["default/small: 4 GPUs", "default/small"]

    # Having been looked at, it takes over as any standby does.
    assert leader.stop() == 0
    admin.create(*b.gang("late", 1, gpu=4))
    view.wait_bound("late-0")
    assert "default/large" in wait_page(standby, "Leader", "8 of 8 nvidia.com/gpu")
    eventually(lambda: firefox.texts("h1") == ["Lahar Leader"])


def test_an_open_page_follows_the_cluster_keeps_its_filters_and_warns_of_what_it_has_lost(
    lahar, admin, view, proxy, firefox
):
    def shows(selector, words):
        return eventually(lambda: words in " ".join(firefox.texts(selector)), f"{words!r} in {selector}")

    admin.create(*(b.node(name, gpu=8) for name in "abcd"), b.queue(), *b.gang("holder", 3, gpu=8))
    scheduler = lahar(PAGE)
    view.wait_bound("holder-0", "holder-1", "holder-2")
    admin.create(*b.gang("wide", 5, gpu=8), *b.gang("other", 1, gpu=9))
    view.wait_reason("PodGroup", "wide", "NoNodeFits")
    firefox.open(address_in(scheduler.log))
    firefox.click("#free option[value='8']")
    firefox.type("#waiting input[type=search]", "wide")
    shows("#waiting", "1 of 5 pods fit")

    admin.delete("PodGroup", "holder")
    for number in range(3):
        admin.delete("Pod", f"holder-{number}", force=True)
    shows("#waiting", "4 of 5 pods fit")
    eventually(lambda: "4 of 5 pods fit" in admin.get("PodGroup", "wide")["status"]["conditions"][0]["message"])
    shows("#nodes output", "4 found")
    assert firefox.texts("#waiting td:first-child") == ["default/wide"]
    assert firefox.run("return [document.activeElement.value, location.search]") == ["wide", "?free=8&waiting=wide"]
    firefox.open(firefox.run("return location.href"))
    assert firefox.texts("#waiting td:first-child, #alerts p") == ["default/wide"]

    firefox.click("#map li:last-child")
    proxy.inject(Answer(500), "/pods", ALWAYS)
    proxy.drop_watches("/pods")
    shows("#alerts", "Lahar has lost the API server's news of pods")
    assert firefox.texts("time")[0] in firefox.texts("#alerts")[0]
    admin.delete("Node", "a")
    proxy.heal()
    shows("#nodes output", "3 found")
    eventually(lambda: not firefox.texts("#alerts p"))
    assert firefox.run("return document.activeElement.dataset.key") == "d"

    firefox.run("getSelection().selectAllChildren(document.querySelector('#waiting td'))")
    shows("nav", "waits while text is selected")
    assert firefox.run("return String(getSelection())") == "default/wide"
    firefox.run("getSelection().empty()")
    assert scheduler.stop() == 0
    shows("#alerts", "Lahar does not answer")


class StandIn:
    """As much of a driver and its dependencies as the page needs."""

    def __init__(self, port=0, is_asked_for=True):
        self.client, self.cache, self.answers = self, SimpleNamespace(watches={}), asyncio.Event()
        self.answers.set()
        self.world = world = World(b.node("a"))
        world.cycle()
        self.cluster, self._scheduler, self.readings = world.cluster, world.scheduler, 0
        self.has_read_cluster, self.between_cycles = asyncio.Event(), asyncio.Lock()
        self.source = SimpleNamespace(current=SimpleNamespace(configuration=None))
        page = PageAddress(Address(LOOPBACK, port), is_asked_for)
        self.settings = SimpleNamespace(endpoints=SimpleNamespace(page=page))

    def viewpoint(self):
        self.readings += 1
        return self._scheduler

    def independent_copy(self):
        return self

    async def request_once(self, *_):
        await self.answers.wait()


async def test_it_answers_only_its_own_names_and_only_between_cycles_and_a_crowd_costs_one_reading(caplog, monkeypatch):
    caplog.set_level("INFO")
    monkeypatch.setattr("lahar.service.page._SHORTEST_REST", 3600)
    driver = StandIn()
    async with serving_page(driver, driver), aiohttp.ClientSession() as session:

        async def status(method="GET", **headers):
            async with session.request(method, address_in(caplog.text), headers=headers) as response:
                return response.status

        assert await status() == 503
        driver.has_read_cluster.set()
        strangers = ("example.com", "localhost.example.com:8090", "127.0.0.1.example.com", "a:b:c")
        assert [await status(Host=host) for host in strangers] == [421] * 4
        assert await status("POST") == 405

        async with driver.between_cycles:
            crowd = asyncio.gather(*(status(Host=host) for host in ("localhost:1", "LOCALHOST", "[::1]:8090") * 5))
            while not driver.between_cycles._waiters:
                await asyncio.sleep(0.01)
            assert driver.readings == 0
        assert (await crowd, driver.readings) == ([200] * 15, 1)
        async with session.get(address_in(caplog.text), headers={"Accept-Encoding": "identity"}) as plain:
            assert "No job waits." in await plain.text()
        assert await status(**{"If-None-Match": plain.headers["ETag"]}) == 304


async def test_a_server_that_hangs_is_reported_on_the_first_look_and_no_longer_once_it_answers(caplog, monkeypatch):
    caplog.set_level("INFO")
    for name, seconds in (("page._SHORTEST_REST", 3600), ("outage.PATIENCE", 0.05), ("outage._RECENT", 0)):
        monkeypatch.setattr(f"lahar.service.{name}", seconds)
    for name in ("outage._BETWEEN_QUESTIONS", "page._RESTS_BEFORE_A_WARNING"):
        monkeypatch.setattr(f"lahar.service.{name}", 0)
    driver = StandIn()
    driver.has_read_cluster.set()
    async with serving_page(driver, driver), aiohttp.ClientSession() as session:
        for change, warns in ((driver.answers.clear, True), (driver.answers.set, False)):
            change()
            async with session.get(address_in(caplog.text)) as response:
                assert ("Lahar has lost the API server" in await response.text()) is warns


async def test_cycles_run_while_a_large_cluster_is_read(caplog, monkeypatch):
    caplog.set_level("INFO")
    monkeypatch.setattr("lahar.service.page._LONGEST_READING", 1e-9)
    monkeypatch.setattr("lahar.service.page.TURN_SECONDS", 0)
    driver, cycles = StandIn(), 0
    driver.has_read_cluster.set()
    driver.world.apply([b.gang(f"g{i}", 1, gpu=9) for i in range(50)])
    driver.world.cycle()
    async with serving_page(driver, driver), aiohttp.ClientSession() as session:
        looking = asyncio.ensure_future(session.get(address_in(caplog.text)))
        while not looking.done():
            was_reading = driver.between_cycles.locked()
            async with driver.between_cycles:
                cycles += was_reading
            await asyncio.sleep(0)
        async with looking.result() as response:
            assert (response.status, cycles >= 50) == (200, True)


async def test_a_taken_port_stops_only_a_scheduler_that_was_asked_for_its_page(caplog):
    with socket.create_server((LOOPBACK, 0)) as taken:
        asked, unasked = (StandIn(taken.getsockname()[1], is_asked_for) for is_asked_for in (True, False))
        async with serving_page(unasked, unasked):
            assert "going on without it" in caplog.text
        with pytest.raises(ListenError, match="cannot serve the page on"):
            async with serving_page(asked, asked):
                pass
