"""How much a pod likes each of the nodes that can take it."""

import math

from testbed.builders import GPU, HOSTNAME, PREFERRED
from tests.scheduler.placement.reference import spread
from tests.scheduler.placement.reference.matching import node_term_selects, term_selects, untolerated
from tests.scheduler.placement.reference.state import (
    allocatable,
    amount,
    containers,
    dig,
    labels,
    name,
    request,
    requested_resources,
    same_domain,
)

MIB = 2**20
ZONE = "topology.kubernetes.io/zone"
UNSTATED = {"cpu": amount("100m"), "memory": amount("200Mi")}
DEFAULT_SPREAD = [
    {"topologyKey": HOSTNAME, "maxSkew": 3, "isDefault": True},
    {"topologyKey": ZONE, "maxSkew": 5, "isDefault": True},
]


def total_scores(pod, candidates, state, arguments):
    totals = [binpack(pod, node, state, arguments) for node in candidates]
    for argument, (default, part) in PARTS.items():
        if candidates and (weight := arguments.get(f"{argument}.weight", default)):
            totals = [total + weight * score for total, score in zip(totals, part(pod, candidates, state), strict=True)]
    return totals


def binpack(pod, node, state, arguments):
    listed = [each.strip() for each in arguments.get("binpack.resources", "").split(",")]
    given = {each: arguments.get(f"binpack.resources.{each}", 1) for each in listed}
    given |= {each: arguments.get(f"binpack.{each}", 1) for each in ("cpu", "memory")}
    weights = {each: 1 if given[each] < 0 else given[each] for each in requested_resources(pod) if given.get(each)}
    if not weights:
        return 0
    filled = sum(
        weight * state.used_with(pod, node, each) / allocatable(node, each) for each, weight in weights.items()
    )
    return 100 * arguments.get("binpack.weight", 1) * filled / sum(weights.values())


def mean_over_cpu_and_memory(percentage, pod, node, state):
    parts = [
        percentage(min(state.used_with(pod, node, resource, unstated), room), room)
        for resource, unstated in UNSTATED.items()
        if (room := allocatable(node, resource))
    ]
    return sum(parts) // len(parts) if parts else 0


def least_requested(pod, nodes, state):
    return [
        mean_over_cpu_and_memory(lambda used, room: 100 * (room - used) // room, pod, each, state) for each in nodes
    ]


def most_requested(pod, nodes, state):
    return [mean_over_cpu_and_memory(lambda used, room: 100 * used // room, pod, each, state) for each in nodes]


def balanced_resource(pod, nodes, state):
    resources = ["cpu", "memory", GPU] if request(pod, GPU) else ["cpu", "memory"]

    def deviation(node):
        shares = [
            min(1, state.used_with(pod, node, each) / room) for each in resources if (room := allocatable(node, each))
        ]
        if len(shares) < 3:
            return abs(shares[0] - shares[1]) / 2 if len(shares) == 2 else 0
        mean = sum(shares) / len(shares)
        return math.sqrt(sum((share - mean) ** 2 for share in shares) / len(shares))

    skipped = not any(request(pod, each) for each in resources)
    return [0 if skipped else int((1 - deviation(node)) * 100) for node in nodes]


def percent_of_greatest(values):
    greatest = max(values)
    return [100 * value // greatest if greatest else 0 for value in values]


def node_affinity(pod, nodes, state):
    terms = dig(pod, "spec", "affinity", "nodeAffinity", PREFERRED)
    return percent_of_greatest(
        [sum(term["weight"] for term in terms if node_term_selects(term["preference"], node)) for node in nodes]
    )


def taint_toleration(pod, nodes, state):
    return [100 - each for each in percent_of_greatest([len(untolerated(pod, n, "PreferNoSchedule")) for n in nodes])]


def pod_affinity(pod, nodes, state):
    pulls = [
        (host, term["podAffinityTerm"]["topologyKey"], sign * term["weight"])
        for other, host in state.placed()
        for owner, target in [(pod, other), (other, pod)]
        for kind, sign in [("podAffinity", 1), ("podAntiAffinity", -1)]
        for term in dig(owner, "spec", "affinity", kind, PREFERRED)
        if term_selects(term["podAffinityTerm"], owner, target, state)
    ]
    sums = [sum(weight for host, key, weight in pulls if same_domain(node, host, key)) for node in nodes]
    return percent_of_greatest([each - min(sums) for each in sums])


def image_locality(pod, nodes, state):
    def size_on(node, image):
        return next((each["sizeBytes"] for each in dig(node, "status", "images") if image in each["names"]), 0)

    written = [container["image"] for container in containers(pod)]
    images = [image if ":" in image.split("/")[-1] else f"{image}:latest" for image in written]
    share = {image: sum(size_on(node, image) > 0 for node in state.nodes) / len(state.nodes) for image in images}
    low, high = 23 * MIB, 1000 * MIB * len(images)
    sums = [sum(int(size_on(node, image) * share[image]) for image in images) for node in nodes]
    return [100 * (min(max(each, low), high) - low) // (high - low) for each in sums]


def topology_spread(pod, nodes, state):
    if dig(pod, "spec", "topologySpreadConstraints"):
        constraints = needed = spread.constraints_of(pod, "ScheduleAnyway")
    else:
        constraints, needed = DEFAULT_SPREAD if spread.replica_controller(pod) else [], []
    scored = [node for node in nodes if spread.has_keys(node, needed)]
    labelled = [node for node in state.nodes if spread.has_keys(node, needed)]

    crowding = {name(node): 0.0 for node in scored}
    for constraint in constraints:
        key = constraint["topologyKey"]
        counts = spread.count_by_domain(constraint, pod, labelled, state)
        # The nodes without the label make one more domain. Hosts are counted one by one, whatever their label says.
        domains = len(scored) if key == HOSTNAME else len({labels(node).get(key) for node in scored})
        for node in scored:
            if key in labels(node):
                count = spread.count_on(node, constraint, pod, state) if key == HOSTNAME else counts[labels(node)[key]]
                crowding[name(node)] += count * math.log(domains + 2) + (constraint["maxSkew"] - 1)

    raw = {node: math.floor(value + 0.5) for node, value in crowding.items()}
    most, fewest = max(raw.values(), default=0), min(raw.values(), default=0)
    score = {node: 100 * (most + fewest - value) // most if most else 100 for node, value in raw.items()}
    return [score.get(name(node), 0) for node in nodes]


PARTS = {
    "leastrequested": (1, least_requested),
    "mostrequested": (0, most_requested),
    "balancedresource": (1, balanced_resource),
    "nodeaffinity": (2, node_affinity),
    "podaffinity": (2, pod_affinity),
    "tainttoleration": (3, taint_toleration),
    "imagelocality": (1, image_locality),
    "podtopologyspread": (2, topology_spread),
}
