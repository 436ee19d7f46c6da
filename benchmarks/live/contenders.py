"""Who is measured, and with which settings. None holds a Lease or opens a port."""

import compileall
import json
import subprocess
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

import lahar
from testbed.control_plane import ControlPlane

Running = AbstractContextManager[subprocess.Popen]

NO_LIMIT = 100_000
"""Requests a second."""


class Contender(NamedTuple):
    name: str
    at_its_fastest: Callable[[ControlPlane], Running]
    at_its_leanest: Callable[[ControlPlane], Running]
    """For a cluster in which nothing happens."""


def schedulers(volcano: Path | None) -> list[Contender]:
    compileall.compile_dir(Path(lahar.__file__).parent, quiet=1)  # As pip does, unless the install is editable.
    found = [Contender("Lahar", _lahar, _lahar), Contender("kube-scheduler", _kube_scheduler, _kube_scheduler)]
    if volcano:
        # It runs a cycle in each period, whether or not anything has changed. Its default is 1 s.
        found.append(Contender("Volcano", partial(_volcano, volcano, "10ms"), partial(_volcano, volcano, "1s")))
    return found


def bare_client(nodes: dict[str, str]) -> Contender:
    """`nodes` has the node for each pod."""
    return Contender("Bare client", partial(_bare_client, nodes), partial(_bare_client, {}))


def volcanos_other_crds() -> list[dict]:
    """Its scheduler does not start until it can list these. No such object is made, so they need no schema."""
    schema = {"openAPIV3Schema": {"type": "object"}}
    return [
        {
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": f"{plural}.{group}"},
            "spec": {
                "group": group,
                "scope": "Cluster",
                "names": {"kind": kind, "plural": plural},
                "versions": [{"name": "v1alpha1", "served": True, "storage": True, "schema": schema}],
            },
        }
        for group, kind, plural in [
            ("nodeinfo.volcano.sh", "Numatopology", "numatopologies"),
            ("shard.volcano.sh", "NodeShard", "nodeshards"),
            ("topology.volcano.sh", "HyperNode", "hypernodes"),
        ]
    ]


def _lahar(plane: ControlPlane) -> Running:
    return _with_volcanos_flags(plane, sys.executable, "-m", "lahar", "run")


def _volcano(binary: Path, period: str, plane: ControlPlane) -> Running:
    limits = (f"--kube-api-qps={NO_LIMIT}", f"--kube-api-burst={NO_LIMIT}")
    return _with_volcanos_flags(plane, str(binary.resolve()), f"--schedule-period={period}", *limits)


def _with_volcanos_flags(plane: ControlPlane, *command: str) -> Running:
    flags = (f"--kubeconfig={plane.kubeconfig}", "--leader-elect=false")
    return plane.running(*command, *flags, DEBUG_SOCKET_DIR=str(plane.folder))


def _kube_scheduler(plane: ControlPlane) -> Running:
    configuration = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": str(plane.kubeconfig), "qps": NO_LIMIT, "burst": NO_LIMIT},
        "leaderElection": {"leaderElect": False},
        "profiles": [{"schedulerName": "volcano"}],
    }
    return plane.component("kube-scheduler", f"--config={_write(plane, 'kube-scheduler.json', configuration)}")


def _bare_client(nodes: dict[str, str], plane: ControlPlane) -> Running:
    server = urlsplit(plane.url)
    access = {"host": server.hostname, "port": server.port, "token": plane.token, "authority": str(plane.certificate)}
    orders = _write(plane, "bare.json", access | {"nodes": nodes})
    return plane.running(sys.executable, "-I", "-S", str(Path(__file__).with_name("bare.py")), str(orders))


def _write(plane: ControlPlane, name: str, document: dict) -> Path:
    (plane.folder / name).write_text(json.dumps(document))
    return plane.folder / name
