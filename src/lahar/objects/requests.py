"""What a pod asks of its node, counted as the kubelet counts it."""

from collections.abc import Callable, Hashable

from lahar.objects.meta import find_condition
from lahar.objects.pod import Container, Pod
from lahar.objects.quantity import CPU, MEMORY
from lahar.objects.resources import NOTHING, Resources, Tally


def pod_request(pod: Pod, missing: Resources = NOTHING) -> Resources:
    """The pod's request. A container that names no amount of a resource counts the one in `missing`."""
    current = _after_resize(pod)

    def request_of(container: Container) -> Resources:
        return Resources(missing | current(container)) if missing else current(container)

    running, start_up = Tally(), Tally()
    for container in pod.spec.init_containers:
        if container.keeps_running:
            running.add(request_of(container))
        else:
            for name, amount in request_of(container).items():
                start_up[name] = max(start_up[name], running[name] + amount)
    for container in pod.spec.containers:
        running.add(request_of(container))

    request = Resources(running).at_least(start_up)
    if pod_level := _pod_level_request(pod):
        request = Resources(request | {name: pod_level[name] for name in pod_level if is_pod_level(name)})
    return (request + pod.spec.overhead).beyond(NOTHING)


def sizes_of(pod: Pod) -> Hashable:
    """All that `pod_request` reads, with the containers whole."""
    spec, status = pod.spec, pod.status
    held = (status.container_statuses, status.init_container_statuses, status.resources, status.allocated_resources)
    return (
        spec.containers,
        spec.init_containers,
        spec.resources,
        spec.overhead,
        held,
        any(held) and _cannot_resize(pod),
    )


def is_pod_level(resource: str) -> bool:
    """Whether a pod may ask for this resource as a whole, in `spec.resources`."""
    return resource in (CPU, MEMORY) or resource.startswith("hugepages-")


def _pod_level_request(pod: Pod) -> Resources:
    """While a resize is under way the pod holds the larger of its old and new sizes, as a container does."""
    wanted, status = pod.spec.resources.requests, pod.status
    if not wanted or status.resources is None:
        return wanted
    held = status.resources.requests.at_least(status.allocated_resources)
    return held if _cannot_resize(pod) else wanted.at_least(held)


def _after_resize(pod: Pod) -> Callable[[Container], Resources]:
    """While a resize is under way a container holds the larger of its old and new sizes."""
    statuses = pod.status.container_statuses + pod.status.init_container_statuses
    held = {s.name: s.resources.requests.at_least(s.allocated_resources) for s in statuses if s.resources is not None}
    infeasible = _cannot_resize(pod)

    def current(container: Container) -> Resources:
        wanted = container.resources.requests
        if container.name not in held:
            return wanted
        return held[container.name] if infeasible else wanted.at_least(held[container.name])

    return current


def _cannot_resize(pod: Pod) -> bool:
    pending = find_condition(pod.status.conditions, "PodResizePending")
    return pending is not None and pending.reason == "Infeasible"
