"""Node load from a stand-in for metrics-server, behind the real API server."""

import logging
import ssl
from contextlib import asynccontextmanager

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as LoopbackServer

from lahar import kube
from lahar.objects.node_load import Load
from lahar.objects.resources import Resources
from lahar.scheduler.model.settings import Metrics, Source
from lahar.service.loads import read_loads
from testbed.admin import RefusedError
from testbed.background import in_background
from testbed.builders import manifest
from testbed.control_plane import LOOPBACK
from testbed.waiting import eventually
from tests.service.loads.readings import OFTEN, failure_of, polled

METRICS_API = Metrics(source=Source.METRICS_API, interval=OFTEN)
GROUP_PATH = "/apis/metrics.k8s.io/v1beta1"


class MetricsServer:
    """Answers as metrics-server does. A CRD would not: its lists have a version."""

    def __init__(self):
        self.usage = {}
        self.is_down = False

    async def discovery(self, request):
        return web.json_response({"kind": "APIResourceList", "groupVersion": "metrics.k8s.io/v1beta1", "resources": []})

    async def nodes(self, request):
        if self.is_down:
            raise web.HTTPServiceUnavailable
        moment = {"timestamp": "2026-01-01T00:00:00Z", "window": "20.04s"}
        items = [{"metadata": {"name": name}, "usage": usage} | moment for name, usage in self.usage.items()]
        return web.json_response({"kind": "NodeMetricsList", "metadata": {}, "items": items})

    @asynccontextmanager
    async def serving(self, certificate, key):
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        tls.load_cert_chain(certificate, key)
        application = web.Application()
        application.add_routes([web.get(GROUP_PATH, self.discovery), web.get(f"{GROUP_PATH}/nodes", self.nodes)])
        server = LoopbackServer(application, host=LOOPBACK)
        await server.start_server(ssl=tls)
        async with server:
            yield server.port


def status_of(admin, path):
    try:
        admin.request("GET", path)
    except RefusedError as error:
        return error.status
    return 200


@pytest.fixture
def metrics_server(control_plane, admin):
    stand_in, name = MetricsServer(), "v1beta1.metrics.k8s.io"
    with in_background(stand_in.serving(control_plane.certificate, control_plane.key)) as port:
        spec = {"group": "metrics.k8s.io", "version": "v1beta1", "groupPriorityMinimum": 100, "versionPriority": 100}
        spec |= {"service": {"namespace": "default", "name": "metrics", "port": port}, "insecureSkipTLSVerify": True}
        admin.create(
            manifest("v1", "Service", "metrics", spec={"type": "ExternalName", "externalName": LOOPBACK}),
            manifest("apiregistration.k8s.io/v1", "APIService", name, spec=spec),
        )
        eventually(lambda: status_of(admin, f"{GROUP_PATH}/nodes") == 200, "the metrics API")
        yield stand_in
        admin.delete("APIService", name)
        eventually(lambda: status_of(admin, f"{GROUP_PATH}/nodes") == 404, "the metrics API to go")


async def test_node_metrics_are_listed_and_a_bad_one_harms_only_itself(metrics_server, control_plane):
    metrics_server.usage = {
        "n1": {"cpu": "1999999999n", "memory": "1048576Ki"},
        "partial": {"cpu": "1"},
        "garbled": {"cpu": "much", "memory": "1Gi"},
    }
    async with kube.connect(control_plane.kubeconfig) as client:
        found = await read_loads(METRICS_API, client)
    allocatable = Resources.parse({"cpu": 8, "memory": "2Gi"})
    loads = {name: each.load(allocatable) for name, each in found.items()}
    assert loads == {"n1": Load(25, 50, 1767225600), "partial": None}


async def test_while_metrics_server_is_down_nothing_is_known_and_one_line_says_so(
    metrics_server, control_plane, caplog
):
    caplog.set_level(logging.INFO, "lahar")
    metrics_server.usage = {"n1": {"cpu": "1", "memory": "1Gi"}}
    async with kube.connect(control_plane.kubeconfig) as client, polled(METRICS_API, client) as until:
        await until({"n1"})
        metrics_server.is_down = True
        await until(set(), times=3)
    [down] = caplog.messages
    assert "503" in down


async def test_a_cluster_without_the_metrics_api_says_what_to_install(control_plane):
    async with kube.connect(control_plane.kubeconfig) as client:
        assert (await failure_of(read_loads(METRICS_API, client))).endswith("install metrics-server")


async def test_a_missing_permission_is_named(metrics_server, control_plane, admin, tmp_path):
    kubeconfig = control_plane.write_kubeconfig(
        tmp_path / "kubeconfig", user={"token": admin.service_account_token("a")}
    )
    async with kube.connect(kubeconfig) as client:
        assert 'cannot list resource "nodes"' in await failure_of(read_loads(METRICS_API, client))
