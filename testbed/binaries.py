"""Where the testbed's programs come from: conda-forge, or a folder that the user names."""

import asyncio
import fcntl
import os
import platform
import shutil
from pathlib import Path
from typing import NamedTuple

import rattler

FOLDER_VARIABLE = "LAHAR_TEST_BINARIES"

_KUBERNETES = "1.34.3"
_ETCD = "3.4.16"


class Suite(NamedTuple):
    """Programs that are installed together."""

    name: str
    packages: tuple[str, ...]
    programs: tuple[str, ...]


CONTROL_PLANE = Suite(
    f"kubernetes-{_KUBERNETES}-etcd-{_ETCD}",
    (f"kubernetes-server=={_KUBERNETES}", f"kubernetes-client=={_KUBERNETES}", f"etcd=={_ETCD}", "openssl=3"),
    ("etcd", "kube-apiserver", "kube-scheduler", "kube-controller-manager", "kubectl"),
)


class UnsupportedPlatformError(Exception):
    """The programs cannot be installed on this kind of machine, and the user has named none."""


def find_binaries(suite: Suite = CONTROL_PLANE) -> Path:
    """Returns the folder that holds the suite's programs. The first call on a machine installs them."""
    if named := os.environ.get(FOLDER_VARIABLE):
        folder = Path(named).expanduser().resolve()
        if missing := [program for program in suite.programs if not (folder / program).is_file()]:
            raise FileNotFoundError(f"{FOLDER_VARIABLE}: {folder} lacks {', '.join(missing)}")
        return folder
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        raise UnsupportedPlatformError(
            f"{suite.name} is installed only on Linux x86-64: set {FOLDER_VARIABLE} to a folder with "
            + ", ".join(suite.programs)
        )
    prefix = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "lahar" / suite.name
    _install_once(suite, prefix)
    return prefix / "bin"


def _install_once(suite: Suite, prefix: Path) -> None:
    """A lock keeps concurrent runs apart, and a mark written last tells a whole install from an interrupted one."""
    prefix.parent.mkdir(parents=True, exist_ok=True)
    complete = prefix / ".complete"
    with (prefix.parent / "install.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not complete.exists():
            shutil.rmtree(prefix, ignore_errors=True)
            asyncio.run(_install(suite, prefix))
            complete.touch()


async def _install(suite: Suite, prefix: Path) -> None:
    records = await rattler.solve(["conda-forge"], suite.packages, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, prefix, show_progress=False)
