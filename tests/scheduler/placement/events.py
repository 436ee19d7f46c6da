"""What happens to a cluster between cycles."""

from copy import deepcopy
from itertools import count

from testbed import builders
from tests.scheduler.placement.dice import NAMESPACES, POD_LABELS
from tests.scheduler.placement.reference.state import name

OVERDUE, DUE_SOON = "2026-01-01T00:00:00Z", "2026-01-01T12:00:30Z"


class Events:
    """Pods come from a few templates, so that what is cached for one is used again for the next."""

    def __init__(self, dice, world, node_count, fussiness):
        self._dice = dice
        self._world = world
        self._serial = count()
        self._node_names = [f"n{number}" for number in range(node_count + 2)]
        self.templates = [dice.template(self._node_names, fussiness) for _ in range(8)]
        world.apply([dice.node(each) for each in self._node_names[:node_count]], list(map(dice.namespace, NAMESPACES)))

    def any(self):
        """A change to a node empties most caches, so it is rare."""
        weights = {
            self.submit_gang: 6,
            self.run_foreign_pod: 4,
            self.delete_job: 2,
            self.delete_pod: 3,
            self.terminate_pod: 2,
            self.finish_pod: 1,
            self.relabel_pod: 2,
            self.confirm_pod: 2,
            self.relabel_namespace: 3,
            self.put_node: 1,
            self.delete_node: 0.5,
        }
        self._dice.choices(list(weights), list(weights.values()))[0]()

    def submit_gang(self, size=None, min_member=None):
        size = size or self._dice.choice((1, 1, 2, 4, 9))
        each = self._dice.choice(self.templates)
        min_member = min_member or self._dice.choice((1, size))
        self._world.apply(builders.gang(f"job{next(self._serial)}", size, min_member=min_member, **each))

    def run_foreign_pod(self):
        pod = builders.pod(
            f"foreign{next(self._serial)}", on=self._dice.choice(self._node_names), **self._dice.choice(self.templates)
        )
        pod["spec"]["schedulerName"] = "default-scheduler"
        self._world.apply(pod)

    def delete_job(self):
        for group in self._one_of(self._world.all("PodGroup")):
            self._world.delete(
                [pod for pod in self._world.all("Pod") if name(pod).startswith(f"{name(group)}-")], group
            )

    def delete_pod(self):
        self._world.delete(self._a_bound_pod())

    def terminate_pod(self):
        self._change_pod("metadata", deletionTimestamp=self._dice.choice((OVERDUE, OVERDUE, DUE_SOON)))

    def finish_pod(self):
        self._change_pod("status", phase=self._dice.choice(("Succeeded", "Failed")))

    def relabel_pod(self):
        self._change_pod("metadata", labels=self._dice.labels(POD_LABELS))

    def confirm_pod(self):
        self._change_pod("status", phase="Running")

    def relabel_namespace(self):
        self._world.apply(self._dice.namespace(self._dice.choice(NAMESPACES)))

    def put_node(self):
        self._world.apply(self._dice.node(self._dice.choice(self._node_names)))

    def delete_node(self):
        self._world.delete(self._one_of(self._world.all("Node")))

    def _change_pod(self, part, **changes):
        for pod in deepcopy(self._a_bound_pod()):
            pod[part] |= changes
            self._world.apply(pod)

    def _a_bound_pod(self):
        return self._one_of([pod for pod in self._world.all("Pod") if "nodeName" in pod["spec"]])

    def _one_of(self, manifests):
        return [self._dice.choice(manifests)] if manifests else []
