"""Checks what resource claims and Volcano's vGPU device plugin need of the cluster and of pods."""

from collections.abc import Sequence

from lahar.cluster.devices.reading import DeviceClaimNotReady
from lahar.cluster.reason import Reason, counted
from lahar.objects import Node, Object, Pod, vgpu
from lahar.objects.devices import DeviceClass, ResourceSlice
from lahar.report.preflight import Area, Report


def has_device_classes(objects: Sequence[Object]) -> bool:
    """Says whether resource claims are in use. Without a class no claim can be allocated."""
    return any(isinstance(each, DeviceClass) for each in objects)


def check_devices(objects: Sequence[Object], report: Report) -> None:
    if has_device_classes(objects):
        devices = sum(len(each.spec.devices) for each in objects if isinstance(each, ResourceSlice))
        advice = "let only one scheduler allocate from each pool, since the API server accepts a device in two claims"
        report.notes.append(f"resource slices list {counted(devices, 'device')}: {advice}")
    for node in objects:
        if isinstance(node, Node) and (problem := _problem_with_cards(node)):
            report.add(Area.NODE, f"Node {node.metadata.name}", problem)


def _problem_with_cards(node: Node) -> str | None:
    if not vgpu.read_cards(node.metadata.annotations.get(vgpu.CARDS_ANNOTATION, "")):
        return None
    lacking = [name for name in (vgpu.NUMBER, vgpu.MEMORY, vgpu.CORES) if not node.status.allocatable[name]]
    if lacking == [vgpu.MEMORY]:
        cure = "the device plugin lists one device for each unit of memory, so raise its gpuMemoryFactor"
        return f"it lists vGPU cards, but has 0 of {vgpu.MEMORY}: {cure}"
    return f"it lists vGPU cards, but has 0 of {', '.join(lacking)}: is its device plugin running?" if lacking else None


def is_beyond_lahar(reason: Reason | None) -> bool:
    """Says whether Lahar cannot make sense of a claim. One that is merely missing waits under any scheduler."""
    causes = ("selector", "Lahar does not know")
    return isinstance(reason, DeviceClaimNotReady) and any(cause in reason.problem for cause in causes)


def has_cards_in_two_containers(pod: Pod) -> bool:
    """The device plugin compares one container's cards with the whole pod's, and so never finds such a pod."""
    return sum(each.resources.limits[vgpu.NUMBER] > 0 for each in pod.spec.containers) > 1
