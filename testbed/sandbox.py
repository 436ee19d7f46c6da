"""`make sandbox`: a cluster to try Lahar on, with a real control plane and simulated GPU nodes. Ctrl-C removes it."""

import argparse
import json
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import mkdtemp

from lahar import manifests
from lahar.cluster.label_charges import MODEL_LABEL
from lahar.cluster.reason import counted
from lahar.manifests import InputError
from lahar.manifests.configuration import USUAL_KEY
from lahar.objects import Node, Unreadable
from lahar.objects.quantity import format_quantity
from lahar.report.text import abridged, printable
from lahar.scheduler.config.loader import DEFAULT
from testbed import builders
from testbed.admin import Admin, RefusedError
from testbed.binaries import UnsupportedPlatformError, find_binaries
from testbed.control_plane import LOOPBACK, ControlPlane, control_plane
from testbed.kubelet import kubelet

_EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
_LAHAR = (sys.executable, "-m", "lahar")
_STOPPING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

_CONTROLLERS = "--controllers=*,-node-lifecycle-controller"
"""All the usual ones run but this. The simulated nodes send no heartbeats, so it would evict all their pods."""

_WELCOME = """
The sandbox has {nodes}.
Its pods run nothing, but they start, and end when their `sleep` would. In another terminal:

    export KUBECONFIG={kubeconfig}
    export PATH={scripts}:"$PATH"
    alias kubectl={kubectl}

Then start a gang, or follow docs/start.md:

    kubectl apply -f {example}
    kubectl get podgroups,pods -o wide

Kubernetes' logs are in {folder}.
Lahar's follows, with the address of its page. Ctrl-C stops everything and removes it.
"""


def main() -> int:
    parser = argparse.ArgumentParser(prog="make sandbox", description=__doc__)
    parser.add_argument("--config", metavar="FILE", help="The scheduler's configuration, which is reloaded live.")
    parser.add_argument(
        "--nodes",
        metavar="FILE",
        default=str(_EXAMPLES / "gpu-models" / "nodes.yaml"),
        help="Manifests or a dump, of which only the Nodes are taken.",
    )
    arguments = parser.parse_args()
    for number in _STOPPING:
        signal.signal(number, _interrupt_once)
    with suppress(KeyboardInterrupt):
        try:
            nodes = read_nodes(arguments.nodes)
            if arguments.config and (checked := _check(arguments.config)).returncode:
                print(checked.stderr, end="", file=sys.stderr)
                return 2
            print("Starting a control plane. The first time, this downloads it.", flush=True)
            return _serve(find_binaries() / "kubectl", nodes, arguments.config)
        except (InputError, RefusedError, UnsupportedPlatformError) as error:
            print(f"error: {printable(str(error))}", file=sys.stderr)
            return 2
    return 0


def _interrupt_once(_number: int, _frame: object) -> None:
    """An impatient second Ctrl-C must not cut the cleaning short."""
    for number in _STOPPING:
        signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt


def _check(config: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run([*_LAHAR, "config", "check", "--", config], capture_output=True, text=True)


def read_nodes(source: str) -> list[dict]:
    """Returns the manifests of simulated nodes like those in a file or a folder."""
    found = [each for (kind, _), each in manifests.read([source]).objects.items() if kind is Node]
    if not found:
        raise InputError(f"{source}: holds no Node")
    for each in found:
        if isinstance(each.object, Unreadable):
            raise InputError(f"{each.origin}: {each.object.problem}")
    return [_simulated(each.object) for each in found]


def _simulated(node: Node) -> dict:
    """Copies only what a scheduler reads. With a real node's address, `kubectl logs` would call the real machine."""
    stated = node.status.allocatable or node.status.capacity
    room = {"pods": "110"} | {name: format_quantity(name, amount) for name, amount in stated.items()}
    taints = [{"key": each.key, "value": each.value, "effect": each.effect} for each in node.spec.taints]
    return builders.node(
        node.metadata.name,
        labels={"kubernetes.io/os": "linux"} | dict(node.metadata.labels),
        annotations=dict(node.metadata.annotations),
        ready=all(each.status == "True" for each in node.status.conditions if each.type == "Ready"),
        spec={"unschedulable": node.spec.unschedulable, "taints": taints},
        status={"allocatable": room, "capacity": room},
    )


def _serve(kubectl: Path, nodes: list[dict], config: str | None) -> int:
    """Runs everything until Ctrl-C, or until one of the programs ends."""
    with ExitStack() as stack:
        folder, group = stack.enter_context(_cleaned_up())
        plane = stack.enter_context(control_plane(folder, process_group=group))
        stack.enter_context(kubelet(plane.kubeconfig, ends_pods=True))
        plane.admin.create_many(nodes)
        publish = _publisher(plane.admin, config)
        publish()
        own = (f"--kubeconfig={plane.kubeconfig}", "--leader-elect=false")
        # At its usual 20 requests a second, the controller manager would take a minute to make a large job's pods.
        rates = ("--kube-api-qps=500", "--kube-api-burst=500")
        stack.enter_context(plane.component("kube-controller-manager", _CONTROLLERS, *rates))
        stack.enter_context(plane.component("kube-scheduler"))
        _welcome(plane, kubectl, nodes)
        ours = {}
        flags = (f"--page-address={LOOPBACK}:0", *([f"--scheduler-conf={config}"] if config else ()))
        for command in (("controller", *own), ("run", *own, *flags)):
            program = subprocess.Popen([*_LAHAR, *command], stdin=subprocess.DEVNULL, process_group=group)
            stack.callback(program.wait)
            stack.callback(program.kill)
            ours[f"lahar {command[0]}"] = program
        programs = {program.args[0]: program for program in plane.processes} | ours
        while not (ended := [name for name, program in programs.items() if program.poll() is not None]):
            publish()
            time.sleep(0.2)
        print(f"error: {ended[0]} has ended, and so does the sandbox", file=sys.stderr)
        if (log := folder / f"{ended[0]}.log").exists():
            print(*log.read_text(errors="replace").splitlines()[-5:], sep="\n", file=sys.stderr)
        return 1


def _publisher(admin: Admin, config: str | None) -> Callable[[], None]:
    """Returns a function that copies the configuration to a ConfigMap, where `lahar explain --cluster` looks for it."""
    admin.create(
        builders.namespace("lahar"), builders.manifest("v1", "ConfigMap", "lahar", meta={"namespace": "lahar"})
    )
    published = None

    def publish() -> None:
        nonlocal published
        with suppress(InputError, RefusedError):  # The file may be half saved, and the scheduler's log says so.
            text = json.dumps(manifests.read_configuration(config).content if config else DEFAULT, default=str)
            if text != published:
                admin.patch("ConfigMap", "lahar", {"data": {USUAL_KEY: text}}, "lahar")
                published = text

    return publish


@contextmanager
def _cleaned_up() -> Iterator[tuple[Path, int]]:
    """Gives a new folder and a new process group, and removes both at the end, even if this process is killed.

    The group's leader is a shell that waits for its input to close, which happens however this process ends.
    """
    folder = mkdtemp(prefix="lahar-sandbox-")
    script = 'trap "" TERM HUP; read -r _; kill -TERM 0; rm -rf "$0"; kill -KILL 0'
    with subprocess.Popen(["sh", "-c", script, folder], stdin=subprocess.PIPE, process_group=0) as leader:
        yield Path(folder), leader.pid


def _welcome(plane: ControlPlane, kubectl: Path, nodes: list[dict]) -> None:
    paths = {
        "kubeconfig": plane.kubeconfig,
        "kubectl": kubectl,
        "scripts": Path(sys.executable).parent,
        "example": _EXAMPLES / "start" / "train.yaml",
        "folder": plane.folder,
    }
    models = sorted({node["metadata"]["labels"].get(MODEL_LABEL, "") for node in nodes} - {""})
    described = counted(len(nodes), "simulated node") + (f", with {abridged(models)}" if models else "")
    quoted = {name: shlex.quote(str(path)) for name, path in paths.items()}
    print(_WELCOME.format(nodes=described, **quoted), flush=True)


if __name__ == "__main__":
    sys.exit(main())
