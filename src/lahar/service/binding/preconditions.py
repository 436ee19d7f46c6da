"""Checks what a `Start` took for granted. Its binds can be sent minutes later, and the API server checks none of it.

The plugins are not asked again here. If something that they may have read has changed, the binds are called off, and
the next cycle decides afresh. So a harmless change costs a cycle, and no rule has to be written twice.
"""

from msgspec.structs import replace

from lahar.cluster import Cluster, Horizon, Job, Pod, Queue
from lahar.cluster.node import NodeFacts
from lahar.cluster.podgroups import essence_of
from lahar.scheduler.model.decisions import Placement, Start


class Preconditions:
    """A `Start`, with a note of its job, queue and nodes as they were.

    It must be made during the cycle that decided the `Start`. Each `change_of_...` method says in words what has
    changed since, or returns None.
    """

    def __init__(self, cluster: Cluster, start: Start) -> None:
        self.start = start
        self._cluster = cluster
        job = cluster.jobs[start.job]
        self.priority = job.priority
        self._group = job.source
        self._queue = queue = job.queue
        self._limits = [(each, _limits_of(each)) for each in (queue, *queue.ancestors)] if queue else []
        minimums = [(None, job.min_member), *job.spec.min_by_role.items()]
        self._ready = [(role, min(job.ready(role), pods)) for role, pods in minimums]
        self._nodes = {name: node.facts for _, name in start.placements if (node := cluster.nodes.get(name))}

    def change_of_any_place(self) -> str | None:
        return next(filter(None, map(self.change_of_place, self.start.placements)), None)

    def change_of_place(self, placement: Placement) -> str | None:
        cluster, name = self._cluster, placement.node
        pod, node = cluster.pods.get(placement.pod.key), cluster.nodes.get(name)
        if pod is None or pod.uid != placement.pod.uid:
            return f"pod {placement.pod.name} is gone"
        if node is None or node.facts is None:
            return f"node {name} is gone"
        if (before := self._nodes.get(name)) and (change := _change_of_node(before, node.facts)):
            return f"node {name} {change}"
        for resource in pod.shape.request:
            if cluster.nodes.used_on(resource, node, Horizon.NOW) > node.facts.allocatable[resource]:
                return f"node {name} has run out of {resource}"
        if cluster.takes_nominated_room(pod):
            return f"another scheduler has nominated a pod for node {name}"
        return None

    def change_of_job(self) -> str | None:
        if (job := self._job) is None or (group := job.source) is None:
            return "its PodGroup is gone"
        if group is not self._group and essence_of(group) != essence_of(self._group):
            return "its PodGroup has changed"
        if any(job.ready(role) < pods for role, pods in self._ready):
            return "its job has lost a pod that it needs"
        return None

    def change_of_queue(self) -> str | None:
        if (job := self._job) and job.queue is not self._queue:
            return "its job is in another queue"
        changed = (queue for queue, limits in self._limits if _limits_of(queue) != limits)
        return next((f"queue {queue.name} has changed" for queue in changed), None)

    @property
    def involve_other_pods(self) -> bool:
        """Says whether a rule between pods had a say in the choice of nodes.

        Such a rule is too costly to check here.
        """
        pods = (self._cluster.pods.get(pod.key) for pod, _ in self.start.placements)
        return any(self._has_neighbours(pod) for pod in pods if pod)

    @property
    def _job(self) -> Job | None:
        return self._cluster.jobs.get(self.start.job)

    def _has_neighbours(self, pod: Pod) -> bool:
        terms, selectors = pod.shape.terms, self._cluster.neighbours.selectors_matching(pod)
        return bool(pod.shape.host_ports or terms.affinity or terms.anti_affinity or terms.spread or [*selectors])


def _change_of_node(before: NodeFacts, now: NodeFacts) -> str | None:
    if now is before:
        return None
    if now.is_cordoned and not before.is_cordoned:
        return "has been cordoned"
    if before.is_ready and not now.is_ready:
        return "is no longer Ready"
    for taint in now.taints:
        if taint.effect != "PreferNoSchedule" and taint not in before.taints:
            return f"has got the taint {taint.key}"
    if now.maintenance and now.maintenance != before.maintenance:
        return "has got a maintenance window"
    if now.labels != before.labels:
        return "has other labels"
    return None if now.features >= before.features else "declares fewer features"


def _limits_of(queue: Queue) -> object:
    # The Queue controller writes `root` into an empty `parent`, which changes nothing.
    spec = replace(queue.spec, parent=queue.parent_name)
    return (queue.exists, queue.problem, queue.is_open, spec, queue.allowlist)
