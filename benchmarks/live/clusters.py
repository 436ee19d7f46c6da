"""The clusters that are measured, and the check of what a scheduler has made of one."""

import re
import shutil
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from itertools import cycle, product
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

import yaml

from benchmarks.live.contenders import volcanos_other_crds
from lahar.crds import crd_text
from testbed.builders import GPU, gang, node, queue
from testbed.control_plane import ControlPlane, control_plane

GANG_SIZE = 8
CPUS, GPUS = 64, 8
"""Of each node."""

_UID = re.compile(rb"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class Scale(NamedTuple):
    """The size of a cluster that is measured."""

    nodes: int = 2000
    waiting_gangs: int = 500
    gangs_with_claims: int = 250
    running_gangs: int = 2500
    arriving_gangs: int = 120
    misfit_gangs: int = 1000
    job_pods: int = 1000
    still_seconds: float = 3
    """A scheduler that has written nothing for so long has finished."""
    idle_seconds: float = 65
    """More than a minute, in which Lahar searches again for each job that waits."""
    tiny_jobs: int = 10
    seconds_between_tiny_jobs: float = 0.7


def node_name(number: int) -> str:
    return f"node-{number:04}"


def new_gang(name: str) -> list[dict]:
    return gang(name, GANG_SIZE, cpu=4, memory="32Gi", gpu=1)


def add_running_gangs(plane: ControlPlane, scale: Scale) -> None:
    """Adds gangs that take the nodes in turn, and no GPU.

    One is created, and the rest are copies of it in etcd, which saves minutes. A name keeps its length in a copy.
    """
    name, machine = "running-0000", node_name(0)
    plane.admin.create(*gang(name, GANG_SIZE, on=machine, cpu=4, memory="16Gi"))
    original = {key: value for key, value in plane.store.read().items() if name.encode() in key}
    machines, copies = cycle(range(scale.nodes)), {}
    for number, (key, value) in product(range(scale.running_gangs), original.items()):
        renaming = name.encode(), f"running-{number:04}".encode()
        if machine.encode() in value:
            value = value.replace(machine.encode(), node_name(next(machines)).encode())
        copies[key.replace(*renaming)] = _UID.sub(str(uuid4()).encode(), value.replace(*renaming))
    plane.store.write(copies)


def misfit_gang(name: str) -> list[dict]:
    """Returns a gang that cannot start: each pod would fit an empty node, and there is none."""
    return gang(name, GANG_SIZE, cpu=CPUS - 1, memory="32Gi")


def pods_of(manifests: Iterable[dict]) -> list[str]:
    return [each["metadata"]["name"] for each in manifests if each["kind"] == "Pod"]


def cluster(
    scale: Scale, add_jobs: Callable[[ControlPlane], None]
) -> AbstractContextManager[Callable[[], ControlPlane]]:
    """Saves a cluster of equal nodes and one queue, with these jobs."""

    def add_objects(plane: ControlPlane) -> None:
        plane.admin.create(queue("root", reclaimable=False), queue(parent="root"))
        add_jobs(plane)
        plane.admin.create_many(node(node_name(number), cpu=CPUS, gpu=GPUS) for number in range(scale.nodes))

    return saved(add_objects)


@contextmanager
def saved(add_objects: Callable[[ControlPlane], None]) -> Iterator[Callable[[], ControlPlane]]:
    """Makes the objects once. Each call then gives a control plane that has just started with them."""
    folder = Path(tempfile.mkdtemp(prefix="lahar-"))
    try:
        with control_plane(folder, [*yaml.safe_load_all(crd_text()), *volcanos_other_crds()]) as plane:
            add_objects(plane)
            plane.save(folder / "saved")

            def afresh() -> ControlPlane:
                plane.restore(folder / "saved")
                return plane

            yield afresh
    except Exception:
        print(f"The logs are in {folder}", file=sys.stderr)
        raise
    shutil.rmtree(folder)


def check_outcome(plane: ControlPlane, bound: int) -> None:
    """Checks what the scheduler has bound, because a fast run that overfills a node does not count."""
    specs = [pod["spec"] for pod in plane.admin.list("Pod") if "nodeName" in pod["spec"]]
    if len(specs) != bound:
        raise RuntimeError(f"{len(specs)} pods are bound, and {bound} should be")
    for resource, room in (("cpu", CPUS), (GPU, GPUS)):
        used = Counter()
        for spec in specs:
            used[spec["nodeName"]] += int(spec["containers"][0]["resources"]["requests"].get(resource, 0))
        if overfilled := [name for name, amount in used.items() if amount > room]:
            raise RuntimeError(f"{overfilled[0]} has been given more {resource} than it has")
