"""A scheduler starts, and finds many gangs waiting whose pods each have a resource claim for one device."""

import time
from collections.abc import Iterator

from benchmarks.live.clusters import CPUS, GANG_SIZE, GPUS, Scale, check_outcome, node_name, pods_of, saved
from benchmarks.live.contenders import Contender
from benchmarks.live.gauges import usage_of, watching_binds
from benchmarks.live.table import Figure, table
from testbed import devices
from testbed.builders import gang, node, queue
from testbed.control_plane import ControlPlane
from testbed.waiting import eventually

_LONGEST_WAIT_FOR_CLAIMS = 600
_LONGEST_RUN = 1800


def measure(runs: int, schedulers: list[Contender], scale: Scale) -> Iterator[str]:
    results: dict[str, list[Figure]] = {}
    with saved(lambda plane: add_objects(plane, scale)) as afresh:
        for contender in schedulers * runs:
            results.setdefault(contender.name, []).extend(run(afresh(), contender, scale))
    title = (
        f"{scale.nodes:,} nodes of {GPUS} devices, {scale.gangs_with_claims:,} gangs of {GANG_SIZE} with claims waiting"
    )
    return table(title, results)


def _jobs(scale: Scale) -> list[dict]:
    spec = devices.claiming(templates=["gpu"])
    gangs = (gang(f"waiting-{i}", GANG_SIZE, cpu=4, memory="32Gi", spec=spec) for i in range(scale.gangs_with_claims))
    return [manifest for each in gangs for manifest in each]


def add_objects(plane: ControlPlane, scale: Scale) -> None:
    """Lets Kubernetes' controller make the claims before any scheduler starts, so that its pace is not measured."""
    admin, is_h100 = plane.admin, f"{devices.attribute('model')} == 'H100'"
    admin.create(queue("root", reclaimable=False), queue(parent="root"), devices.device_class())
    admin.create(devices.claim_template("gpu", devices.request("gpu", 1, is_h100)))
    admin.create_many(_jobs(scale))

    def are_made() -> bool:
        time.sleep(scale.gangs_with_claims / 500)  # Listing thousands of pods must not slow the controller.
        return all("resourceClaimStatuses" in pod["status"] for pod in admin.list("Pod"))

    with plane.claim_controller():
        eventually(are_made, "the claims", timeout=_LONGEST_WAIT_FOR_CLAIMS)
    names = list(map(node_name, range(scale.nodes)))
    admin.create_many(node(name, cpu=CPUS) for name in names)
    admin.create_many(map(_slice_of, names))


def _slice_of(name: str) -> dict:
    gpus = (
        devices.device(f"gpu-{i}", {"model": "H100", "uuid": f"{name}-{i}"}, {"memory": "80Gi"}) for i in range(GPUS)
    )
    return devices.resource_slice(name, gpus)


def run(plane: ControlPlane, contender: Contender, scale: Scale) -> list[Figure]:
    pods = pods_of(_jobs(scale))
    with watching_binds(plane) as binds:
        began = time.monotonic()
        with contender.at_its_fastest(plane) as process:
            # A slow scheduler may take minutes to come to the pod that is waited for first.
            binds.last_of(pods, process, deadline=began + _LONGEST_RUN)
            times = binds.wait_for(pods, process)
            usage = usage_of(process)
    check_outcome(plane, bound=len(pods))
    check_devices(plane)
    first, last = min(times), max(times)
    return [
        Figure("Start to first bind", "{:.2f} s", first - began),
        Figure("Start to last bind", "{:.2f} s", last - began),
        Figure("Pods/s, from the start", "{:,.0f}", len(pods) / (last - began)),
        Figure("Pods/s, from the first bind", "{:,.0f}", len(pods) / (last - first)),
        Figure("CPU per pod, from the start to the last bind", "{:.2f} ms", 1000 * usage.cpu_seconds / len(pods)),
        Figure("Peak memory", "{:,.0f} MB", usage.peak_megabytes),
    ]


def check_devices(plane: ControlPlane) -> None:
    """Checks that each pod has a device of its own node, and that no two have the same."""
    nodes = {pod["metadata"]["name"]: pod["spec"]["nodeName"] for pod in plane.admin.list("Pod")}
    given = {
        (result["pool"], result["device"])
        for claim in plane.admin.list("ResourceClaim")
        for consumer in claim["status"].get("reservedFor", ())
        for result in claim["status"]["allocation"]["devices"]["results"]
        if result["pool"] == nodes[consumer["name"]]
    }
    if len(given) != len(nodes):
        raise RuntimeError(f"{len(nodes)} pods have only {len(given)} devices on their own nodes")
