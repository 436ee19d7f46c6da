"""Works out what a pod asks of its node, counted as the kubelet counts it."""

from collections.abc import Callable, Hashable

from lahar.objects.meta import find_condition
from lahar.objects.pod import Container, Pod
from lahar.objects.quantity import CPU, MEMORY
from lahar.objects.resources import NOTHING, Resources, Tally
from lahar.objects.vgpu import MEMORY_PERCENTAGE


def pod_request(pod: Pod, missing: Resources = NOTHING) -> Resources:
    """Returns the pod's request. A container that names no amount of a resource counts the one in `missing`."""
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
    amounts = (request + pod.spec.overhead).items()
    # The percentage of a card is written among the resources, but no node has any, and the kubelet passes over it.
    return Resources((name, amount) for name, amount in amounts if amount > 0 and name != MEMORY_PERCENTAGE)


def sizes_of(pod: Pod) -> Hashable:
    """Returns all that `pod_request` reads, as a key for a cache. The containers are in it whole."""
    spec, status = pod.spec, pod.status
    allocated = (
        status.container_statuses,
        status.init_container_statuses,
        status.resources,
        status.allocated_resources,
    )
    return (
        spec.containers,
        spec.init_containers,
        spec.resources,
        spec.overhead,
        allocated,
        any(allocated) and _cannot_resize(pod),
    )


def is_pod_level(resource: str) -> bool:
    """Returns whether a pod may ask for this resource as a whole, in `spec.resources`."""
    return resource in (CPU, MEMORY) or resource.startswith("hugepages-")


def _pod_level_request(pod: Pod) -> Resources:
    """Returns the request in `spec.resources`. During a resize, the larger of the old and new sizes counts."""
    wanted, status = pod.spec.resources.requests, pod.status
    if not wanted or status.resources is None:
        return wanted
    allocated = status.resources.requests.at_least(status.allocated_resources)
    return allocated if _cannot_resize(pod) else wanted.at_least(allocated)


def _after_resize(pod: Pod) -> Callable[[Container], Resources]:
    """Returns a function that gives a container's request. During a resize, the larger of its two sizes counts."""
    statuses = pod.status.container_statuses + pod.status.init_container_statuses
    allocated = {
        s.name: s.resources.requests.at_least(s.allocated_resources) for s in statuses if s.resources is not None
    }
    infeasible = _cannot_resize(pod)

    def current(container: Container) -> Resources:
        wanted = container.resources.requests
        if container.name not in allocated:
            return wanted
        return allocated[container.name] if infeasible else wanted.at_least(allocated[container.name])

    return current


def _cannot_resize(pod: Pod) -> bool:
    pending = find_condition(pod.status.conditions, "PodResizePending")
    return pending is not None and pending.reason == "Infeasible"
