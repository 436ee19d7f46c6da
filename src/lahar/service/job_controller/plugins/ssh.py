"""The plugin `ssh`, which lets a job's pods log in to each other without a password."""

from base64 import b64encode

from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat

from lahar.objects import Api
from lahar.service.job_controller.children import Companion
from lahar.service.job_controller.job import Document, Job
from lahar.service.job_controller.objects import Replica
from lahar.service.job_controller.plugins.plugin import JobPlugin, Port, mount

_SECRET = Api("v1", "Secret", "secrets", namespaced=True)
_ROOTS_FOLDER = "/root/.ssh"
_FILES = ("id_rsa", "id_rsa.pub", "authorized_keys", "config")


class Ssh(JobPlugin, frozen=True):
    """Makes a Secret with one pair of keys. The keys stay the same for as long as the job has pods."""

    ssh_key_file_path: str = _ROOTS_FOLDER
    ssh_private_key: str = ""
    ssh_public_key: str = ""
    ssh_port: Port = 22

    def check(self, job: Job) -> None:
        if bool(self.ssh_private_key) != bool(self.ssh_public_key):
            raise ValueError("--ssh-private-key and --ssh-public-key go together")

    def companions(self, job: Job) -> list[Companion]:
        lines = ["StrictHostKeyChecking no", "UserKnownHostsFile /dev/null"]
        for address in (each for addresses in job.addresses.values() for each in addresses):
            lines += [f"Host {address.partition('.')[0]}", f"  HostName {address}", f"  Port {self.ssh_port}"]
        return [Companion(_SECRET, f"{job.name}-ssh", self._keys, {"config": _encoded("\n".join(lines) + "\n")})]

    def add_to(self, pod: Document, job: Job, replica: Replica) -> None:
        # The files belong to root, so any other user can read them only if everybody can.
        mode, name = 0o600 if self.ssh_key_file_path == _ROOTS_FOLDER else 0o644, f"{job.name}-ssh"
        secret = {"secretName": name, "defaultMode": mode, "items": [{"key": f, "path": f".ssh/{f}"} for f in _FILES]}
        mount(pod, {"name": name, "secret": secret}, {"mountPath": self.ssh_key_file_path, "subPath": ".ssh"})

    def _keys(self) -> Document:
        private, public = self.ssh_private_key, self.ssh_public_key
        if not private:
            key = rsa.generate_private_key(public_exponent=65537, key_size=2048)
            private = key.private_bytes(Encoding.PEM, PrivateFormat.TraditionalOpenSSL, NoEncryption()).decode()
            public = key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).decode()
        files = {"id_rsa": private, "id_rsa.pub": public, "authorized_keys": public}
        return {"data": {name: _encoded(text.rstrip("\n") + "\n") for name, text in files.items()}}


def _encoded(text: str) -> str:
    return b64encode(text.encode()).decode()
