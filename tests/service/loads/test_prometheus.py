"""Node load from a real Prometheus."""

import itertools
import logging
import math
import socket
import time

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as LoopbackServer
from yarl import URL

import testbed.prometheus
from lahar.scheduler.model.settings import Metrics, Source
from lahar.service.loads import poll_loads, read_loads
from testbed.control_plane import LOOPBACK
from testbed.prometheus import PASSWORD, STALE, USER, Series
from tests.service.loads.readings import OFTEN, failure_of, polled

pytestmark = pytest.mark.usefixtures("binaries")

SCRAPE_SECONDS = 15


def cpu_series(instance, times, *busy_percents):
    """One CPU for each percentage."""
    for cpu, busy in enumerate(busy_percents):
        for mode, percent in (("idle", 100 - busy), ("user", busy)):
            labels = {"__name__": "node_cpu_seconds_total", "instance": instance, "cpu": str(cpu), "mode": mode}
            yield Series(labels, {at: (at - times[0]) * percent / 100 for at in times})


def memory_series(instance, times, used, total=100):
    for name, amount in (("MemAvailable", total - used), ("MemTotal", total)):
        yield Series({"__name__": f"node_memory_{name}_bytes", "instance": instance}, dict.fromkeys(times, amount))


def exporter(instance, times, cpu=30, memory=40):
    return [*cpu_series(instance, times, cpu), *memory_series(instance, times, memory)]


def ended(series):
    """As Prometheus marks series whose next scrape fails."""
    return [Series(labels, samples | {max(samples) + SCRAPE_SECONDS: STALE}) for labels, samples in series]


def scrapes(minutes=20, until_minutes_ago=0):
    last = int(time.time()) - 1 - 60 * until_minutes_ago
    return range(last - 60 * minutes, last + 1, SCRAPE_SECONDS)


def from_prometheus(address, **settings):
    return Metrics(source=Source.PROMETHEUS, address=str(address), interval=OFTEN, **settings)


async def read(address, **settings):
    return await read_loads(from_prometheus(address, **settings), client=None)


@pytest.fixture
def prometheus(tmp_path):
    with testbed.prometheus.prometheus(tmp_path) as server:
        yield server


@pytest.fixture
def guarded(control_plane, tmp_path):
    with testbed.prometheus.prometheus(tmp_path, "/prom", (control_plane.certificate, control_plane.key)) as server:
        server.write(exporter("n1", scrapes()))
        yield URL(server.url).with_user(USER).with_password(PASSWORD)


async def test_load_is_busy_cpu_and_used_memory_in_percent_at_the_time_of_the_last_scrape(prometheus):
    times = scrapes()
    prometheus.write([*cpu_series("n1", times, 10, 80), *memory_series("n1", times, used=16, total=64)])
    prometheus.write(exporter("n2.example.com:9100", times, cpu=100, memory=0))
    assert await read(prometheus.url) == {
        "n1": (pytest.approx(45), 25, times[-1]),
        "n2.example.com": (100, 0, times[-1]),
    }


async def test_load_is_averaged_over_ten_minutes(prometheus):
    times = scrapes()
    percents = [100 if times[-1] - at > 660 else 20 if times[-1] - at > 300 else 60 for at in times]
    idle = itertools.accumulate(SCRAPE_SECONDS * (100 - percent) / 100 for percent in percents)
    cpu, available, total = next(cpu_series("n1", times, 0)), *memory_series("n1", times, 0)
    prometheus.write(
        [
            Series(cpu.labels, dict(zip(times, idle, strict=True))),
            Series(available.labels, {at: 100 - percent for at, percent in zip(times, percents, strict=True)}),
            total,
        ]
    )
    load = (await read(prometheus.url))["n1"]
    # The average has 20 steps, which fall on the clock's half minutes.
    assert (load.cpu, load.memory) == pytest.approx((40, 40), abs=2.5)


async def test_a_node_that_has_just_booted_does_not_look_busy(prometheus):
    prometheus.write(exporter("n1", scrapes(minutes=1), cpu=5))
    assert (await read(prometheus.url))["n1"].cpu == pytest.approx(5)


async def test_a_node_without_a_whole_current_reading_is_unknown(prometheus):
    now, earlier = scrapes(), scrapes(until_minutes_ago=1)
    prometheus.write(
        [
            *exporter("sound", now),
            *ended(exporter("scrape-failed", earlier)),
            *exporter("long-silent", scrapes(until_minutes_ago=6)),
            *cpu_series("cpu-only", now, 30),
            *memory_series("memory-only", now, 40),
            *[*ended(cpu_series("cpu-stopped", earlier, 30)), *memory_series("cpu-stopped", now, 40)],
            *[*cpu_series("no-total", now, 30), *memory_series("no-total", now, used=0, total=0)],
            *exporter("not-a-number", now, cpu=math.nan),
        ]
    )
    assert list(await read(prometheus.url)) == ["sound"]


async def test_a_node_that_fell_silent_bears_the_time_of_its_oldest_figure(prometheus):
    earlier = scrapes(until_minutes_ago=2)
    prometheus.write([*cpu_series("n1", earlier, 30), *memory_series("n1", scrapes(), 40)])
    assert await read(prometheus.url) == {"n1": (pytest.approx(30), 40, earlier[-1])}


async def test_of_two_instances_of_a_node_the_one_scraped_last_counts(prometheus):
    prometheus.write(exporter("n1:9100", scrapes(until_minutes_ago=2), memory=10) + exporter("n1", scrapes()))
    assert (await read(prometheus.url))["n1"].memory == 40


async def test_a_prometheus_without_node_exporter_says_so(prometheus):
    assert (await failure_of(read(prometheus.url))).endswith("it has no current series of node_exporter")


async def test_an_address_may_have_a_password_a_path_and_a_final_slash(guarded):
    assert list(await read(guarded, skips_tls_verify=True)) == ["n1"]
    assert list(await read(f"{guarded}/", skips_tls_verify=True)) == ["n1"]


async def test_a_failure_says_why_and_keeps_the_password_to_itself(guarded):
    for address, skips_tls_verify, why in [
        (guarded, False, "certificate verify failed"),
        (guarded.with_password("wrong-w0rd"), True, "(401 Unauthorized)"),
        (guarded.with_path("/elsewhere"), True, "(404 Not Found)"),
        (guarded.with_scheme("http"), True, "(400 Bad Request)"),
        (guarded.with_user("a:b"), True, "Prometheus at"),
        (str(guarded).removeprefix("https://"), True, "must be like http://prometheus:9090"),
        (f"https://{LOOPBACK}:{guarded.port}/w0rd@{LOOPBACK}", True, "percent-encoded"),
    ]:
        message = await failure_of(read(address, skips_tls_verify=skips_tls_verify))
        assert why in message
        assert "w0rd" not in message


async def test_a_page_that_is_no_query_result_is_a_failure():
    async def sign_in(request):
        return web.Response(text="<html>Sign in</html>")

    application = web.Application()
    application.router.add_get("/api/v1/query", sign_in)
    async with LoopbackServer(application, host=LOOPBACK) as server:
        assert (await failure_of(read(server.make_url("/")))).endswith("its answer is no query result")


async def test_a_silent_prometheus_is_given_up_on(monkeypatch):
    monkeypatch.setattr("lahar.service.loads.READING_SECONDS", 0.05)
    with socket.create_server((LOOPBACK, 0)) as silent:
        message = await failure_of(read(f"http://{LOOPBACK}:{silent.getsockname()[1]}"))
    assert message.endswith("prometheus gave no answer in 0.05 s")


async def test_while_prometheus_is_down_nothing_is_known_and_one_line_says_so(prometheus, caplog):
    caplog.set_level(logging.INFO, "lahar")
    prometheus.write(exporter("n1", scrapes()))
    async with polled(from_prometheus(prometheus.url)) as until:
        await until({"n1"})
        prometheus.stop()
        await until(set(), times=3)
        prometheus.start()
        await until({"n1"}, times=3)
    down, up = caplog.messages
    assert down.startswith(f"node load is unknown: Prometheus at {prometheus.url}: ")
    assert up == "node load is known again"


@pytest.mark.parametrize("metrics", [Metrics(), Metrics(source=Source.PROMETHEUS)])
async def test_without_a_source_nothing_is_polled(metrics):
    await poll_loads(metrics, None, pytest.fail)
    assert await read_loads(metrics, None) == {}
