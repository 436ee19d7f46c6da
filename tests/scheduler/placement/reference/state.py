"""A cluster as manifests, and what can be read straight off them."""

from collections import defaultdict

UNITS = {"Mi": 2**20, "Gi": 2**30}


class State:
    def __init__(self, manifests):
        self.nodes = []
        self._namespaces = {}
        self._pods = defaultdict(list)
        for each in sorted(manifests, key=name):
            if each["kind"] == "Node":
                self.nodes.append(each)
            elif each["kind"] == "Namespace":
                self._namespaces[name(each)] = labels(each)
            elif each["kind"] == "Pod" and each["status"]["phase"] not in ("Succeeded", "Failed"):
                self._pods[each["spec"].get("nodeName")].append(each)

    def pods_on(self, node):
        return self._pods[name(node)]

    def pods_around(self, node, topology_key):
        """The pods in the node's domain. A node without the label is in none."""
        return [pod for other in domain_of(node, topology_key, self.nodes) for pod in self.pods_on(other)]

    def placed(self):
        return [(pod, node) for node in self.nodes for pod in self.pods_on(node)]

    def namespace_labels(self, namespace):
        return self._namespaces.get(namespace, {}) | {"kubernetes.io/metadata.name": namespace}

    def used_with(self, pod, node, resource, unstated=0):
        return sum(request(each, resource, unstated) for each in [pod, *self.pods_on(node)])


def dig(manifest, *path):
    """The list at the end of the path, or an empty one."""
    for step in path:
        manifest = manifest.get(step) or {}
    return manifest or []


def name(manifest):
    return manifest["metadata"]["name"]


def namespace(pod):
    return pod["metadata"]["namespace"]


def labels(manifest):
    return manifest["metadata"].get("labels", {})


def domain_of(node, key, nodes):
    return [other for other in nodes if same_domain(node, other, key)]


def same_domain(node, other, key):
    return key in labels(node) and labels(node)[key] == labels(other).get(key)


def amount(quantity):
    """In thousandths, for the few forms that these tests write."""
    if quantity.endswith("m"):
        return int(quantity[:-1])
    if quantity[-2:] in UNITS:
        return int(quantity[:-2]) * UNITS[quantity[-2:]] * 1000
    return int(quantity) * 1000


def allocatable(node, resource):
    return amount(node["status"]["allocatable"].get(resource, "0"))


def is_sidecar(container):
    return container.get("restartPolicy") == "Always"


def request(pod, resource, unstated=0):
    """`unstated` is what a container counts if it does not name the resource."""

    def own(container):
        requests = dig(container, "resources", "requests")
        return amount(requests[resource]) if resource in requests else unstated

    if resource == "pods":
        return amount("1")
    sidecars = start_up = 0
    for container in dig(pod, "spec", "initContainers"):
        start_up = max(start_up, sidecars + own(container))
        sidecars += own(container) if is_sidecar(container) else 0
    return max(start_up, sidecars + sum(map(own, pod["spec"]["containers"])))


def containers(pod):
    return [*dig(pod, "spec", "initContainers"), *pod["spec"]["containers"]]


def requested_resources(pod):
    named = {resource for each in containers(pod) for resource in dig(each, "resources", "requests")}
    return [resource for resource in sorted(named) if request(pod, resource)]
