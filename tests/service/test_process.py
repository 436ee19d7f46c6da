import os
import re
import signal
import socket
import sys

import pytest
from yarl import URL

from testbed.builders import gang, node
from testbed.proxy import ALWAYS, Answer
from tests.service.harness import RUN

IN_A_POD = """
import sys
from kubernetes.config import incluster_config
from lahar.cli import main

incluster_config.SERVICE_TOKEN_FILENAME, incluster_config.SERVICE_CERT_FILENAME = sys.argv[1:]
sys.argv[1:] = ["run", "--page-address=none", "--leader-elect=false", "--controllers=none"]
main()
"""


def refusal(process):
    assert process.exit_status() == 2
    [line] = (line for line in process.log.splitlines() if not re.match(r"\S+ (INFO|WARNING) ", line))
    return line


def test_in_a_pod_it_uses_the_service_account(spawn, admin, view, control_plane, token, tmp_path):
    admin.create(node("a"), *gang("g", 1))
    (tmp_path / "token").write_text(token)
    server = URL(control_plane.url)
    address = {"KUBERNETES_SERVICE_HOST": server.host, "KUBERNETES_SERVICE_PORT": str(server.port)}
    process = spawn(sys.executable, "-c", IN_A_POD, tmp_path / "token", control_plane.certificate, **address)
    view.wait_bound("g-0")
    process.send(signal.SIGINT)
    assert process.exit_status() == 0


def test_on_sigterm_it_finishes_the_gang_being_bound_and_starts_no_other(lahar, admin, view, proxy):
    admin.create(node("a"), *gang("g", 2, cpu=1))
    proxy.inject(Answer(504), "/g-1/binding", times=ALWAYS)
    process = lahar()
    view.wait_bound("g-0")
    process.send(signal.SIGTERM)
    process.wait_for("stopping")
    admin.create(*gang("late", 1, cpu=1))
    proxy.heal()
    assert process.exit_status() == 0
    assert list(view.nodes()) == ["g-0", "g-1"]


def test_signals_do_no_harm_while_it_starts(spawn, tmp_path):
    os.mkfifo(pipe := tmp_path / "scheduler.conf")
    process = spawn(*RUN, f"--scheduler-conf={pipe}")
    with pipe.open("w"):  # This returns once the process is reading.
        process.send(signal.SIGUSR1)
        process.send(signal.SIGUSR2)
        assert process.stop() == 0


def test_a_mistyped_plugin_is_refused_unless_the_user_insists(lahar, proxy, tmp_path):
    file = tmp_path / "scheduler.conf"
    file.write_text("actions: allocate\ntiers: [{plugins: [{name: gnag}, {name: predicates}]}]")
    assert re.search("--lenient-config.*did you mean 'gang'", refusal(lahar(f"--scheduler-conf={file}")))
    assert proxy.count() == 0
    lahar(f"--scheduler-conf={file}", "--lenient-config").wait_for("scheduling")


@pytest.mark.parametrize(
    ("fault", "request_", "complaint"),
    [
        (404, "podgroups", "lacks the PodGroup CRD: install it with `lahar crds"),
        (403, "POST .*/queues", "cannot create the default queue"),
    ],
)
def test_a_cluster_that_is_not_ready_for_it_is_one_line(lahar, admin, proxy, fault, request_, complaint):
    proxy.inject(Answer(fault), request_, times=ALWAYS)
    process = lahar()
    assert process.exit_status() == 2
    assert complaint in process.log.splitlines()[-1]


def test_a_missing_permission_is_one_line(lahar, admin):
    assert "cannot list resource" in refusal(lahar(token=admin.service_account_token("nobody")))


@pytest.mark.parametrize("address", ["8080", "127.0.0.1:99999"])
def test_a_senseless_listen_address_is_one_line(lahar, address):
    assert "is no address to listen on" in refusal(lahar("--enable-metrics", f"--listen-address={address}"))


def test_a_port_that_is_taken_is_one_line(lahar):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        assert "cannot serve metrics" in refusal(lahar("--enable-metrics", f"--listen-address={address}"))


def test_a_missing_kubeconfig_is_one_line(spawn, tmp_path):
    absent = tmp_path / "absent"
    assert refusal(spawn(*RUN, f"--kubeconfig={absent}")) == f"error: kubeconfig {absent}: no such file"
