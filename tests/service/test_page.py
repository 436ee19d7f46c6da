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

    firefox.open(address_in(leader.log))
    firefox.type("#waiting input[type=search]", "large")
    assert firefox.texts("#waiting h3, #waiting output") == ["1 found", "NoNodeFits 1 job, 2 pods"]

    # Having been looked at, it takes over as any standby does.
    assert leader.stop() == 0
    admin.create(*b.gang("late", 1, gpu=4))
    view.wait_bound("late-0")
    assert "default/large" in wait_page(standby, "Leader", "8 of 8 nvidia.com/gpu")


class StandIn:
    """As much of a driver and its dependencies as the page needs."""

    def __init__(self, port=0, is_asked_for=True):
        world = World(b.node("a"))
        world.cycle()
        self.cluster, self._scheduler, self.readings = world.cluster, world.scheduler, 0
        self.has_read_cluster, self.between_cycles = asyncio.Event(), asyncio.Lock()
        self.source = SimpleNamespace(current=SimpleNamespace(configuration=None))
        page = PageAddress(Address(LOOPBACK, port), is_asked_for)
        self.settings = SimpleNamespace(endpoints=SimpleNamespace(page=page))

    def viewpoint(self):
        self.readings += 1
        return self._scheduler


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


async def test_a_taken_port_stops_only_a_scheduler_that_was_asked_for_its_page(caplog):
    with socket.create_server((LOOPBACK, 0)) as taken:
        asked, unasked = (StandIn(taken.getsockname()[1], is_asked_for) for is_asked_for in (True, False))
        async with serving_page(unasked, unasked):
            assert "going on without it" in caplog.text
        with pytest.raises(ListenError, match="cannot serve the page on"):
            async with serving_page(asked, asked):
                pass
