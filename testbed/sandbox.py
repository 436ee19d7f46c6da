"""`make sandbox`: a cluster to try Lahar on, with a real API server and simulated GPU nodes. Ctrl-C removes it."""

import shlex
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from testbed import builders
from testbed.binaries import UnsupportedPlatformError, find_binaries
from testbed.control_plane import LOOPBACK, control_plane
from testbed.kubelet import kubelet

_NODES = 3
_GPUS_EACH = 8
_EXAMPLE = Path(__file__).resolve().parents[1] / "examples" / "gang.yaml"

_WELCOME = """
The sandbox has {nodes} simulated nodes with {gpus} GPUs each. Its pods are said to run, but run nothing.
It has none of Kubernetes' controllers, so create pods and not Deployments or Jobs. In another terminal:

    export KUBECONFIG={kubeconfig}
    alias kubectl={kubectl}

Start a gang:

    kubectl apply -f {example}
    kubectl get podgroups,pods -o wide

A second one finds room for only half of its pods. It binds none, and says why:

    kubectl create namespace second
    kubectl apply -n second -f {example}
    kubectl describe -n second podgroup training

It starts when the first has gone:

    kubectl delete -f {example}
    kubectl get -n second podgroups,pods -o wide

Lahar's log follows, with the address of its page. Ctrl-C stops everything and removes it.
"""


def main() -> int:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, _interrupt_once)
    print("Starting a control plane. The first time, this downloads it.", flush=True)
    with suppress(KeyboardInterrupt):
        try:
            return _serve(find_binaries() / "kubectl")
        except UnsupportedPlatformError as error:
            sys.exit(f"error: {error}")
    return 0


def _interrupt_once(_number: int, _frame: object) -> None:
    """An impatient second Ctrl-C must not cut the cleaning short."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    raise KeyboardInterrupt


def _serve(kubectl: Path) -> int:
    with (
        TemporaryDirectory(prefix="lahar-sandbox-") as folder,
        control_plane(Path(folder)) as plane,
        kubelet(plane.kubeconfig),
    ):
        plane.admin.create_many(builders.node(f"gpu-{i + 1}", gpu=_GPUS_EACH) for i in range(_NODES))
        paths = {"kubeconfig": plane.kubeconfig, "kubectl": kubectl, "example": _EXAMPLE}
        quoted = {name: shlex.quote(str(path)) for name, path in paths.items()}
        print(_WELCOME.format(nodes=_NODES, gpus=_GPUS_EACH, **quoted), flush=True)
        # Ctrl-C reaches the API server too, which could then not take a Lease back.
        flags = (f"--kubeconfig={plane.kubeconfig}", "--leader-elect=false", f"--page-address={LOOPBACK}:0")
        return subprocess.call([sys.executable, "-m", "lahar", "run", *flags])


if __name__ == "__main__":
    sys.exit(main())
