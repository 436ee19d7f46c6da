"""Checks every index and running total against the records it was built from. Tests call it after each step."""

from collections import Counter, defaultdict
from collections.abc import Hashable

from lahar.cluster.cluster import Cluster
from lahar.cluster.devices.usage import Load
from lahar.cluster.job import Subgroups
from lahar.cluster.node import Horizon, Meter
from lahar.cluster.node_table import footprint_of, overfill_of
from lahar.cluster.pod import CHARGED, DEMANDING, OCCUPANCY, PLACED, READY, TERMINATING, Occupancy, State
from lahar.cluster.volumes.ledger import slots_of
from lahar.cluster.volumes.mounts import Attached, ToBeMade
from lahar.objects.resources import NOTHING, Tally


class InconsistentStateError(Exception):
    """An index or a running total differs from what the records give, which is a bug in Lahar."""


def validate(cluster: Cluster) -> None:
    """Counts everything afresh, and raises `InconsistentStateError` at the first difference."""
    _check_jobs(cluster)
    _check_queues(cluster)
    _check_nodes(cluster)
    _check_meters(cluster)
    _check_selectors(cluster)
    _check_evictions(cluster)
    _check_volumes(cluster)
    _check_devices(cluster)


def expect(what: str, kept: object, actual: object) -> None:
    if kept != actual:
        raise InconsistentStateError(f"{what}: kept {kept!r}, but the records give {actual!r}")


def _check_jobs(cluster: Cluster) -> None:
    members = {(job, pod) for job in cluster.jobs.values() for pod in job.pods}
    expect("job members", members, {(pod.job, pod) for pod in cluster.pods.values() if pod.job})
    for job in cluster.jobs.values():
        allocated, demand = Tally(), Tally()
        for pod in job.pods:
            allocated.add(pod.charge, pod.state in CHARGED)
            demand.add(pod.charge, pod.state in DEMANDING)
        expect(f"{job} is in use", True, bool(job.source or job.problem or job.pods))
        expect(f"{job} allocated and demand", (job.allocated, job.demand), (allocated, demand))
        expect(f"{job} states", +Counter({s: job.count(s) for s in State}), Counter(pod.state for pod in job.pods))
        ready = Counter(pod.role for pod in job.pods if pod.state in READY)
        expect(f"{job} ready", ({role: job.ready(role) for role in ready}, job.ready()), (ready, ready.total()))
        if kept := job.subgroups:
            fresh = Subgroups(job.spec.subgroup_policies, job.pods)
            expect(f"{job} subgroups", vars(kept), vars(fresh))


def _check_queues(cluster: Cluster) -> None:
    for queue in cluster.queues.values():
        jobs = [job for job in cluster.jobs.values() if job.queue is queue]
        asking = [pod for job in jobs for pod in job.pods if pod.state in (DEMANDING if job.hold is None else CHARGED)]
        allocated, demand = Tally(), Tally()
        for job in jobs:
            allocated.add(job.allocated)
        for pod in asking:
            demand.add(pod.charge)
        expect(f"{queue} is in use", True, queue.exists or bool(jobs))
        expect(f"{queue} totals", (queue.allocated, queue.demand, set(queue.jobs)), (allocated, demand, set(jobs)))
        placed = Counter(job.priority for job in jobs for pod in job.pods if pod.state in PLACED)
        unevictable = sum((job.unevictable_with() for job in jobs), NOTHING).beyond(NOTHING)
        expect(f"{queue} unevictable", queue.unevictable, unevictable)
        by_user: defaultdict[str, Tally] = defaultdict(Tally)
        if queue.held_by_user or queue.user_limiters:
            for job in cluster.jobs.values():
                if job.allocated and job.queue and queue in job.queue.user_limiters:
                    by_user[job.user].add(job.allocated)
        expect(f"{queue} by user", queue.held_by_user, dict(by_user))
        lingering = [pod.charge for job in jobs for pod in job.pods if pod.state is State.LINGERING]
        expect(f"{queue} lingering", queue.lingering, sum(lingering, NOTHING))
        expect(f"{queue} placed", (queue.placed, queue.placed_pods), (placed, placed.total()))
        tolerating: defaultdict[Hashable, Tally] = defaultdict(Tally)
        for pod in (pod for pod in asking if pod.state is State.PENDING and pod.shape.tolerations):
            tolerating[pod.shape.tolerations].add(pod.shape.request)
        expect(f"{queue} tolerations", queue.tolerating, dict(tolerating))
        kinds = Counter(pod.kind for pod in asking)
        expect(f"{queue} kinds of pod", dict(queue.kinds), dict(kinds))
        sizes = Counter(pod.size for pod in asking)
        expect(f"{queue} sizes of pod", queue.sizes, dict(sizes))
        below = Tally()
        for other in cluster.queues.values():
            below.add(other.allocated, queue in other.ancestors)
        expect(f"{queue} below", queue.below, below)


def _check_nodes(cluster: Cluster) -> None:
    table = cluster.nodes
    on_nodes = {(pod.node, pod) for pod in cluster.pods.values() if pod.state in OCCUPANCY}
    expect("pods on nodes", {(node, pod) for node in table for pod in node.pods}, on_nodes)
    expect("order", [node.name for node in table.ordered], sorted(node.name for node in table if node.facts))
    total, used, unqueued, leaving = Tally(), Tally(), Tally(), 0
    for node in table:
        expect(f"{node} is in use", True, bool(node.facts or node.pods))
        if node.facts:
            total.add(node.facts.allocatable, node.facts.is_open)
            for pod in node.pods:
                used.add(pod.shape.request, pod.state is not State.PROMISED)
                total.add(pod.shape.request, pod.state is not State.PROMISED and not node.facts.is_open)
                unqueued.add(pod.shape.request, pod.job is None and pod.state is not State.RELEASING)
                if pod.state is State.RELEASING:
                    leaving += 1
    total.add(cluster.devices.holdings.charges.total)
    total.add(cluster.label_charges.total)
    for pod in cluster.pods.values():
        expect(f"{pod} surcharge", pod.surcharge, pod.device_charge + pod.label_charge)
        used.add(pod.label_charge, pod.state is not State.PROMISED)
        unqueued.add(pod.label_charge, pod.job is None and pod.state is not State.RELEASING)
    for use in cluster.devices.usage.uses.values():
        used.add(use.charge, use.is_real)
        unqueued.add(use.charge, use.is_real and use.payer is None and use.counts[Horizon.LATER])
    overfilled = {node: overfill for node in table if (overfill := overfill_of(node, table.meters, table.total))}
    expect("overfilled nodes", table.overfilled.keys() - table.unchecked, overfilled.keys() - table.unchecked)
    for overfill in table.overfilled.values():
        for kept, excess in ((total, overfill.total), (used, overfill.used), (unqueued, overfill.unqueued)):
            kept.add(excess, -1)
    expect("totals", (table.total, table.used, table.unqueued, table.leaving), (total, used, unqueued, leaving))
    images = {(image, node, size) for node in table if node.facts for image, size in node.facts.images.items()}
    expect(
        "images",
        {(image, *entry) for image in table.nodes_with_image for entry in table.nodes_with_image[image].items()},
        images,
    )


def _meters_of_volumes(cluster: Cluster) -> defaultdict[Hashable, Meter]:
    meters: defaultdict[Hashable, Meter] = defaultdict(Meter)
    for usage in cluster.volumes.usages.values():
        if usage.order and (size := usage.order[0].size):
            meters[ToBeMade(usage.order[0].class_name)].add(usage.order[1:], Occupancy.USING, size)
        if not usage.driver:
            continue
        for node, occupants in usage.occupants.items():
            for slot in slots_of(occupants):
                meters[Attached(usage.driver)].add((node,), slot, 1)
    return meters


def _check_meters(cluster: Cluster) -> None:
    fresh = _meters_of_volumes(cluster)
    for node in cluster.nodes:
        for pod in node.pods:
            occupancy = OCCUPANCY[pod.state]
            for key, amount in footprint_of(pod, occupancy).items():
                fresh[key].add((node,), occupancy, amount)
            if pod.state in PLACED and pod.job and (pod.job.queue, pod.job.priority) in cluster.bands.counted:
                for resource, amount in pod.shape.request.items():
                    fresh[(pod.job.queue, pod.job.priority), resource].add((node,), occupancy, amount)
            for selector in cluster.neighbours.counted:
                is_terminating = occupancy in TERMINATING
                if cluster.neighbours.matches(selector, pod) and (selector.counts_terminating or not is_terminating):
                    fresh[selector].add((node,), occupancy, 1)
    for key in {*fresh, *cluster.nodes.meters}:
        kept = cluster.nodes.meters.get(key, Meter())
        expect(f"meter {key}", kept.by_node, fresh[key].by_node)
        if kept.columns:
            columns = fresh[key].build_columns(len(cluster.nodes.ordered))
            expect(f"columns {key}", [each.tolist() for each in kept.columns], [each.tolist() for each in columns])


def _check_selectors(cluster: Cluster) -> None:
    neighbours, pods = cluster.neighbours, cluster.pods.values()
    users = Counter(selector for pod in pods for selector in pod.shape.terms.selectors)
    expect("selectors in use", dict(neighbours.users), dict(users))
    terms = sum(neighbours.symmetric_terms.values(), Counter())
    expect("terms in use", terms, Counter(term for pod in pods for term in pod.shape.terms.symmetric))
    matches = {(selector, pod) for selector in users for pod in pods if neighbours.matches(selector, pod)}
    expect("selector index", {(each, pod) for pod in pods for each in neighbours.selectors_matching(pod)}, matches)
    expect("label index", {(each, pod) for each in users for pod in neighbours.pods_near(each)} & matches, matches)
    indexed = {pod for each in users for pod in neighbours.pods_near(each)}
    expect("pods in the label index", indexed - set(pods), set())


def _check_evictions(cluster: Cluster) -> None:
    pods = cluster.pods.values()
    leaving = {pod for pod in pods if pod.state is State.RELEASING and pod.deletion_deadline is None}
    stuck = {pod for pod in pods if OCCUPANCY.get(pod.state) is Occupancy.STUCK}
    queued = {pod for pod in cluster.evictions.queued if pod.deletion_deadline is None or pod.state not in OCCUPANCY}
    expect("queued victims", queued - stuck, leaving)
    terminating = {pod for pod in pods if OCCUPANCY.get(pod.state) in TERMINATING}
    expect("terminating pods", cluster.nodes.terminating, terminating)
    expect("stuck pods", cluster.nodes.stuck, {pod for pod in stuck if pod.node and pod.node.facts})
    expect("nominated pods", cluster.nominations.keys() - {pod for pod in pods if pod.state is State.PENDING}, set())


def _check_volumes(cluster: Cluster) -> None:
    volumes, pods = cluster.volumes, [pod for pod in cluster.pods.values() if pod.claims]
    users = {(key, pod) for key, usage in volumes.usages.items() for pod in usage.pods}
    expect("users of claims", users, {(key, pod) for pod in pods for key, _ in pod.claims})
    expect("pending pods with claims", volumes.pending, {pod for pod in pods if pod.state is State.PENDING})
    for key, usage in volumes.usages.items():
        on_nodes = [(pod.node, OCCUPANCY[pod.state]) for pod in usage.pods if pod.state in OCCUPANCY]
        occupants = Counter(
            (node, Occupancy.USING if occupancy is Occupancy.STUCK else occupancy) for node, occupancy in on_nodes
        )
        kept = Counter((node, occupancy) for node, each in usage.occupants.items() for occupancy in each.elements())
        expect(f"claim {key}", (kept, usage.driver), (occupants, volumes.catalog.driver_of(key)))
        expect(f"claim {key} is in use", True, bool(usage.pods and (occupants or not usage.choice)))
    chosen = [usage.choice.target for usage in volumes.usages.values() if usage.choice and usage.choice.target]
    expect("chosen volumes", sorted(volumes.chosen), sorted(chosen))
    free = {name for name, each in volumes.catalog.volumes.items() if each.is_free and volumes.checks.binding}
    expect("stock", {name for stock in volumes.stocks.values() for name in stock.names()}, free - volumes.chosen)


def _check_devices(cluster: Cluster) -> None:
    usage, pods = cluster.devices.usage, cluster.pods.values()
    held = {(each, pod, OCCUPANCY.get(pod.state)) for pod in pods for each in pod.allocations}
    expect("holders of devices", {(key, *each) for key, use in usage.uses.items() for each in use.pods.items()}, held)
    expect("pods that ask for devices", cluster.devices.pod_demands.keys() - set(pods), set())
    for pod in pods:
        if pod.node:
            paid = [use.charge for use in map(usage.uses.__getitem__, pod.allocations) if pod in use.payers]
            expect(f"{pod} surcharge", pod.device_charge, sum(paid, NOTHING))
    for horizon, kept in zip(Horizon, usage.loads, strict=True):
        fresh = Load()
        fresh.follow(usage.inventory)
        for allocation, use in usage.uses.items():
            expect(f"{allocation} is in use", True, bool(use.pods or use.stored_in))
            stays = use.outlives_pods or set(use.pods.values()) - {Occupancy.LEAVING}
            if horizon is Horizon.NOW or stays:
                fresh.count(usage.inventory, allocation, 1)
        nodes = range(len(usage.inventory.nodes))
        for load in (kept, fresh):
            load.counters = {key: amount for key, amount in load.counters.items() if amount}
        expect(
            f"devices in use {horizon.name}",
            *[(load.users, load.consumed, load.counters, list(map(load.busy, nodes))) for load in (kept, fresh)],
        )
