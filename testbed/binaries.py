"""Where the control plane's programs come from: conda-forge, or a folder that the user names."""

import asyncio
import fcntl
import os
import platform
import shutil
from pathlib import Path

import rattler

FOLDER_VARIABLE = "LAHAR_TEST_BINARIES"
PROGRAMS = ("etcd", "kube-apiserver", "kube-scheduler", "kube-controller-manager", "kubectl")

_KUBERNETES = "1.34.3"
_ETCD = "3.4.16"
_PACKAGES = (f"kubernetes-server=={_KUBERNETES}", f"kubernetes-client=={_KUBERNETES}", f"etcd=={_ETCD}", "openssl=3")


class UnsupportedPlatformError(Exception):
    """The programs cannot be installed on this kind of machine, and the user has named none."""


def find_binaries() -> Path:
    """The folder that holds all `PROGRAMS`. The first call on a machine installs them."""
    if named := os.environ.get(FOLDER_VARIABLE):
        folder = Path(named).expanduser().resolve()
        if missing := [program for program in PROGRAMS if not (folder / program).is_file()]:
            raise FileNotFoundError(f"{FOLDER_VARIABLE}: {folder} lacks {', '.join(missing)}")
        return folder
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        raise UnsupportedPlatformError(
            f"the control plane is installed only on Linux x86-64: set {FOLDER_VARIABLE} to a folder with "
            + ", ".join(PROGRAMS)
        )
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "lahar"
    prefix = cache / f"kubernetes-{_KUBERNETES}-etcd-{_ETCD}"
    _install_once(prefix)
    return prefix / "bin"


def _install_once(prefix: Path) -> None:
    """A lock keeps concurrent runs apart, and a mark written last tells a whole install from an interrupted one."""
    prefix.parent.mkdir(parents=True, exist_ok=True)
    complete = prefix / ".complete"
    with (prefix.parent / "install.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not complete.exists():
            shutil.rmtree(prefix, ignore_errors=True)
            asyncio.run(_install(prefix))
            complete.touch()


async def _install(prefix: Path) -> None:
    records = await rattler.solve(["conda-forge"], _PACKAGES, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, prefix, show_progress=False)
