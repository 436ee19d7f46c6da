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
from testbed.builders import crd
from testbed.control_plane import ControlPlane

Running = AbstractContextManager[subprocess.Popen]

LAHAR, _KUBE_SCHEDULER = "Lahar", "kube-scheduler"

NO_LIMIT = 100_000
"""Requests a second."""

# Percentages of the nodes to choose among. Of 2,000 the first takes 680, and the second 100.
_ADAPTIVE, _FEWEST = 0, 5


class Contender(NamedTuple):
    """A program that binds pods, and how to start it."""

    name: str
    at_its_fastest: Callable[..., Running]
    """It takes the control plane, and for Lahar and Volcano any further flags."""
    at_its_leanest: Callable[[ControlPlane], Running]
    """For a cluster in which nothing happens."""


def schedulers(volcano: Path | None) -> list[Contender]:
    compileall.compile_dir(Path(lahar.__file__).parent, quiet=1)  # As pip does, unless the install is editable.
    return [Contender(LAHAR, _lahar, _lahar), *_peers(volcano, _ADAPTIVE, "")]


def batch_schedulers(volcano: Path | None) -> list[Contender]:
    """Returns those that know gangs and queues, and read Volcano's configuration."""
    return [each for each in schedulers(volcano) if each.name != _KUBE_SCHEDULER]


def hasty_peers(volcano: Path | None) -> list[Contender]:
    """Returns the peers, set to choose among as few nodes as they will.

    That is faster and places worse. Lahar considers every node.
    """
    return _peers(volcano, _FEWEST, f", {_FEWEST}% of nodes")


def bare_client(nodes: dict[str, str]) -> Contender:
    """Returns the contender that only posts binds. `nodes` has the node for each pod."""
    return Contender("Bare client", partial(_bare_client, nodes), partial(_bare_client, {}))


def volcanos_other_crds() -> list[dict]:
    """Returns the CRDs that Volcano's scheduler must list before it starts.

    No such object is made, so they need no schema.
    """
    return [
        crd("nodeinfo.volcano.sh/v1alpha1", "Numatopology", plural="numatopologies", scope="Cluster"),
        crd("shard.volcano.sh/v1alpha1", "NodeShard", scope="Cluster"),
    ]


def _peers(volcano: Path | None, percentage: int, suffix: str) -> list[Contender]:
    kube_scheduler = partial(_kube_scheduler, percentage)
    peers = [Contender(_KUBE_SCHEDULER + suffix, kube_scheduler, kube_scheduler)]
    if volcano:
        # It runs a cycle in each period, whether or not anything has changed. Its default is 1 s.
        fastest, leanest = (partial(_volcano, volcano, percentage, period) for period in ("10ms", "1s"))
        peers.append(Contender(f"Volcano{suffix}", fastest, leanest))
    return peers


def _lahar(plane: ControlPlane, *flags: str) -> Running:
    return _with_volcanos_flags(plane, sys.executable, "-m", "lahar", "run", "--page-address=127.0.0.1:0", *flags)


def _volcano(binary: Path, percentage: int, period: str, plane: ControlPlane, *flags: str) -> Running:
    limits = (f"--kube-api-qps={NO_LIMIT}", f"--kube-api-burst={NO_LIMIT}")
    pace = (f"--schedule-period={period}", f"--percentage-nodes-to-find={percentage}")
    return _with_volcanos_flags(plane, str(binary.resolve()), *limits, *pace, *flags)


def _with_volcanos_flags(plane: ControlPlane, *command: str) -> Running:
    flags = (f"--kubeconfig={plane.kubeconfig}", "--leader-elect=false")
    return plane.running(*command, *flags, DEBUG_SOCKET_DIR=str(plane.folder))


def _kube_scheduler(percentage: int, plane: ControlPlane) -> Running:
    configuration = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": str(plane.kubeconfig), "qps": NO_LIMIT, "burst": NO_LIMIT},
        "leaderElection": {"leaderElect": False},
        "percentageOfNodesToScore": percentage,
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
