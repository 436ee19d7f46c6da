"""`task-topology`: within a job, roles that attract each other share nodes, and those that repel keep apart."""

from typing import Annotated

import numpy as np

from lahar.plugin import Depends, Job, Key, Nodes, Plugin, Pod, Scorer, Scores, Shape, SortKey, State
from lahar.plugins.common.weights import SignedWeight
from lahar.plugins.task_topology_buckets import Layout, has_rules


class TaskTopology(Plugin):
    """Sorts a job's pods into buckets by its roles' affinities, and prefers the node that can hold a whole bucket."""

    name = "task-topology"
    depends = Depends.CLUSTER
    weight: Annotated[SignedWeight, Key("task-topology.weight")] = 1
    """A node that can hold all of the job's largest bucket scores 100 times this."""

    def pod_order(self, pod: Pod) -> SortKey:
        layout = _layout(pod.job)
        return (0, *layout.place[pod]) if layout and pod in layout.place else (1,)

    def trait(self, pod: Pod) -> tuple[Job, str] | None:
        """Not the bucket: pods that are alike are placed in their order, so the next one's is known."""
        layout = _layout(pod.job)
        return (pod.job, pod.role) if pod.job and layout and pod in layout.place else None

    def scorers(self) -> list[Scorer]:
        return [Scorer(self._score, Depends.CLUSTER, self.weight, lambda shape, _: shape.trait(self))]

    def _score(self, shape: Shape, nodes: Nodes) -> Scores | None:
        job, role = shape.trait(self) or (None, "")
        if not ((layout := _layout(job)) and (pod := layout.next_pod(role, shape))):
            return None
        members = layout.bucket_of[pod].pods
        others = [each for each in members if each.state is State.PENDING and each is not pod]
        raw = nodes.count(members) - nodes.count(layout.repelling(role)) + _how_many_fit([pod, *others], nodes)
        return raw * (100 / layout.largest)


def _layout(job: Job | None) -> Layout | None:
    return job.remember(Layout, lambda: Layout(job)) if job and has_rules(job) else None


def _how_many_fit(pods: list[Pod], nodes: Nodes) -> Scores:
    """On each node, taking them in order."""
    fitting = np.full(len(nodes), float(len(pods)))
    for resource in {name for shape in {pod.shape for pod in pods} for name in shape.request}:
        sums = np.cumsum([pod.shape.request[resource] for pod in pods], dtype=np.float64)
        fitting = np.minimum(fitting, sums.searchsorted(nodes.free(resource).clip(0), side="right"))
    return fitting
