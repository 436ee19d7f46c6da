"""Real etcd and kube-apiserver on loopback. There is no controller manager and no kubelet, unless a test adds them."""

import os
import secrets
import shutil
import socket
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path

import urllib3
import yaml

from lahar.crds import crd_text
from testbed.admin import Admin, RefusedError
from testbed.binaries import find_binaries
from testbed.store import Store
from testbed.waiting import eventually

LOOPBACK = "127.0.0.1"

DEVICE_GATES = (
    "DRAPartitionableDevices",
    "DRAConsumableCapacity",
    "DRADeviceTaints",
    "DRADeviceBindingConditions",
    "DRAExtendedResource",
)
"""These features of resource claims are off in the release that we run, and on from Kubernetes 1.36."""


@contextmanager
def control_plane(
    folder: Path,
    crds: Iterable[dict] | None = None,
    flags: Iterable[str] = (),
    gates: Iterable[str] = (),
    process_group: int | None = None,
) -> Iterator["ControlPlane"]:
    """A running control plane with Lahar's CRDs, or with `crds` instead. Its files and logs go into `folder`.

    `flags` are passed on to kube-apiserver. The feature `gates` are turned on there, and in every `component`.
    Every program joins `process_group`, if one is given.
    """
    plane = ControlPlane(folder, flags, gates, process_group)
    try:
        plane.start(yaml.safe_load_all(crd_text()) if crds is None else crds)
        yield plane
    finally:
        plane.stop()


class ControlPlane:
    """One etcd and one API server, with their files."""

    def __init__(
        self, folder: Path, flags: Iterable[str] = (), gates: Iterable[str] = (), process_group: int | None = None
    ) -> None:
        self._process_group = process_group
        gates = tuple(gates)
        self._gate_flags = tuple(f"--feature-gates={gate}=true" for gate in gates)
        self._flags = (*self._gate_flags, *flags)
        if "DRADeviceTaints" in gates:  # The other components then wait for a list of DeviceTaintRules.
            self._flags += ("--runtime-config=resource.k8s.io/v1alpha3=true",)
        self.folder = folder.resolve()
        self.certificate = self.folder / "certificate.pem"
        self.key = self.folder / "key.pem"
        self.token = secrets.token_hex()
        self._environment = os.environ | {"PATH": f"{find_binaries()}{os.pathsep}{os.environ['PATH']}"}
        self.processes: list[subprocess.Popen] = []
        self._port, etcd_port, peer_port = _free_ports(3)
        self.url = f"https://{LOOPBACK}:{self._port}"
        self._etcd_url = f"http://{LOOPBACK}:{etcd_port}"
        self._peer_url = f"http://{LOOPBACK}:{peer_port}"
        self._data = self.folder / "etcd"
        self._probes = ["/readyz", "/api/v1/namespaces/default"]
        self.store = Store(self._etcd_url)

        self.folder.mkdir(parents=True, exist_ok=True)
        self._make_certificate()
        (self.folder / "tokens.csv").write_text(f"{self.token},admin,admin,system:masters\n")
        self.kubeconfig = self.write_kubeconfig(self.folder / "kubeconfig")
        self.admin = Admin(self.url, self.certificate, self.token)

    def start(self, crds: Iterable[dict]) -> None:
        self._start_etcd()
        self.start_api_server()
        for crd in self.admin.create(*crds):
            spec = crd["spec"]
            version = next(version["name"] for version in spec["versions"] if version["storage"])
            self._probes.append(f"/apis/{spec['group']}/{version}/{spec['names']['plural']}?resourceVersion=0")
        self._wait_until_ready()
        self._clean_revision = self.store.revision()

    def stop(self) -> None:
        while self.processes:
            _end(self.processes.pop())

    def wipe(self) -> None:
        """Removes every object made since the start."""
        self.store.delete_created_after(self._clean_revision)

    def save(self, copy: Path) -> None:
        """Copies all that is stored to a new folder."""
        with self._stopped():
            shutil.copytree(self._data, copy)

    def restore(self, copy: Path) -> None:
        """Goes back to what `save` copied, with an API server that remembers nothing else."""
        with self._stopped():
            shutil.rmtree(self._data)
            shutil.copytree(copy, self._data)

    def start_api_server(self) -> None:
        self._api_server = self._spawn(
            "kube-apiserver",
            f"--etcd-servers={self._etcd_url}",
            f"--bind-address={LOOPBACK}",
            f"--advertise-address={LOOPBACK}",
            f"--secure-port={self._port}",
            "--endpoint-reconciler-type=none",  # The usual one refuses a loopback address.
            "--service-cluster-ip-range=10.0.0.0/24",
            f"--tls-cert-file={self.certificate}",
            f"--tls-private-key-file={self.key}",
            f"--client-ca-file={self.certificate}",
            f"--token-auth-file={self.folder / 'tokens.csv'}",
            "--authorization-mode=RBAC",
            "--service-account-issuer=lahar-testbed",
            f"--service-account-key-file={self.key}",
            f"--service-account-signing-key-file={self.key}",
            # These wait for a controller manager: to give each namespace an account, and to untaint each node.
            "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
            *self._flags,
        )
        self._wait_until_ready()

    def stop_api_server(self) -> None:
        _end(self._api_server)

    def restart_api_server(self) -> None:
        self.stop_api_server()
        self.start_api_server()

    def component(self, program: str, *arguments: str) -> AbstractContextManager[subprocess.Popen]:
        """Runs kube-scheduler or kube-controller-manager against this control plane, listening on no port."""
        options = (f"--kubeconfig={self.kubeconfig}", "--secure-port=0", "--leader-elect=false")
        return self.running(program, *options, *self._gate_flags, *arguments)

    def claim_controller(self) -> AbstractContextManager[subprocess.Popen]:
        """Runs the controllers that make pods' ResourceClaims from templates, and free or delete them afterwards."""
        controllers = "--controllers=resourceclaim-controller,garbage-collector-controller"
        return self.component("kube-controller-manager", controllers, "--kube-api-qps=1000", "--kube-api-burst=1000")

    @contextmanager
    def running(self, program: str, *arguments: str, **environment: str) -> Iterator[subprocess.Popen]:
        """Runs any program, with its log beside the others."""
        process = self._spawn(program, *arguments, **environment)
        try:
            yield process
        finally:
            _end(process)

    def kubectl(self, *arguments: str, stdin: str = "") -> str:
        options = (f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self.folder / 'kubectl-cache'}")
        return self._run("kubectl", *options, *arguments, stdin=stdin)

    def write_kubeconfig(self, path: Path, *, user: dict | None = None, cluster: dict | None = None) -> Path:
        """Writes one for the administrator, unless `user` is given. The fields of `cluster` replace the usual ones."""
        cluster = {"server": self.url, "certificate-authority": str(self.certificate)} | (cluster or {})
        kubeconfig = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "testbed", "cluster": {key: value for key, value in cluster.items() if value}}],
            "users": [{"name": "testbed", "user": {"token": self.token} if user is None else user}],
            "contexts": [{"name": "testbed", "context": {"cluster": "testbed", "user": "testbed"}}],
            "current-context": "testbed",
        }
        path.write_text(yaml.safe_dump(kubeconfig))
        return path

    def _make_certificate(self) -> None:
        """One certificate is the authority, the server's identity and an administrator's."""
        self._run(
            *("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "365"),
            *("-subj", "/O=system:masters/CN=certified-admin"),
            *("-addext", f"subjectAltName=IP:{LOOPBACK},DNS:kubernetes"),
            *("-keyout", str(self.key), "-out", str(self.certificate)),
        )

    @contextmanager
    def _stopped(self) -> Iterator[None]:
        self.stop_api_server()
        self._etcd.terminate()  # So that it writes out what it holds.
        self._etcd.wait()
        yield
        self._start_etcd()
        self.start_api_server()

    def _start_etcd(self) -> None:
        self._etcd = self._spawn(
            "etcd",
            f"--data-dir={self._data}",
            f"--listen-client-urls={self._etcd_url}",
            f"--advertise-client-urls={self._etcd_url}",
            f"--listen-peer-urls={self._peer_url}",
            f"--initial-advertise-peer-urls={self._peer_url}",
            f"--initial-cluster=default={self._peer_url}",
            "--heartbeat-interval=10",  # A lone member need not wait a second to elect itself.
            "--election-timeout=100",
            "--unsafe-no-fsync",
        )

    def _wait_until_ready(self) -> None:
        def ready() -> bool:
            if self._api_server.poll() is not None:
                raise RuntimeError(f"kube-apiserver has exited: see the logs in {self.folder}")
            try:
                return all(self.admin.request("GET", path) for path in self._probes)
            except (RefusedError, urllib3.exceptions.HTTPError):
                return False

        eventually(ready, f"kube-apiserver (the logs are in {self.folder})", timeout=120)

    def _spawn(self, program: str, *arguments: str, **environment: str) -> subprocess.Popen:
        environment = self._environment | environment
        with (self.folder / f"{Path(program).name}.log").open("ab") as log:
            process = subprocess.Popen(
                [program, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=environment,
                process_group=self._process_group,
            )
        self.processes.append(process)
        return process

    def _run(self, *command: str, stdin: str = "") -> str:
        done = subprocess.run(command, input=stdin, capture_output=True, text=True, env=self._environment)
        if done.returncode:
            raise RuntimeError(f"{' '.join(command)}: {done.stderr}")
        return done.stdout


def _end(process: subprocess.Popen) -> None:
    """Kills the process: nothing here is worth saving, and a polite API server waits a minute for its watches."""
    process.kill()
    process.wait()


def _free_ports(count: int) -> list[int]:
    with ExitStack() as held:
        return [held.enter_context(socket.create_server((LOOPBACK, 0))).getsockname()[1] for _ in range(count)]
