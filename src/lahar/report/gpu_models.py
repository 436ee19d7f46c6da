"""Works out who holds the GPUs of each model, whether or not any queue has a quota for it.

The cluster keeps count only of the models that some queue names. But an operator needs these figures to choose the
first quota, so they are worked out here on demand, by the same rules. All amounts are thousandths of a GPU.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator

from lahar.cluster import Cluster, Horizon, Node, Pod, Queue
from lahar.cluster.gpus import gpus_allocated, gpus_on
from lahar.cluster.pod import CHARGED, OCCUPANCY, Occupancy
from lahar.objects.quantity import MODEL_PREFIX
from lahar.objects.resources import Tally
from lahar.report.node_devices import is_numbered


class GpuModels:
    """Counts the GPUs of a cluster under the keys that a queue's quota would use, such as `gpu.lahar.sh/NVIDIA-L4`."""

    def __init__(self, cluster: Cluster, horizon: Horizon = Horizon.NOW) -> None:
        self.total, self.used = Tally(), Tally()
        self.held: defaultdict[Queue, Tally] = defaultdict(Tally)
        """This is what each queue holds, without its descendants."""
        self.gpus_in_use = Counter[Node]()
        """This is what is in use on each node, whether or not its model is known."""
        self._horizon = horizon
        self._on_node: dict[tuple[Node, str], tuple[int, int]] = {}
        self._cluster, self._label = cluster, cluster.label_charges.model_label

    @classmethod
    def of(cls, cluster: Cluster) -> "GpuModels":
        models = cls(cluster)
        for _ in models.count(every_node=False):
            pass
        return models

    def count(self, *, every_node: bool) -> Iterator[None]:
        """Fills in the amounts. It yields often, and the cluster may change meanwhile.

        Unless it counts `every_node`, it passes over those that name no model.
        """
        cluster, used, is_now = self._cluster, self.gpus_in_use, self._horizon is Horizon.NOW
        models = {node: model for node in cluster.nodes.ordered if (model := model_of(node, self._label)) or every_node}
        uses = list(cluster.devices.usage.uses.values()) if models else []
        for use in uses:
            if use.is_real if is_now else use.counts[Horizon.LATER]:
                for node, amount in gpus_allocated(cluster.devices, use.allocation):
                    used[node] += amount
                    if model := models.get(node):
                        self._charge(use.payer, model, amount)
            yield
        left_out = Occupancy.NOMINATED if is_now else Occupancy.LEAVING
        for node, model in models.items():
            for pod in node.pods:
                if amount := gpus_on(node, pod.shape.request):
                    used[node] += amount if OCCUPANCY[pod.state] is not left_out else 0
                    if model:
                        self._charge(pod, model, amount)
            if model and node.facts:
                whole = gpus_of(cluster, node)
                self._on_node[node, model] = (used[node], whole)
                self.used.add({model: used[node]})
                self.total.add({model: whole if node.is_open else used[node]})
            yield

    def use_on(self, node: Node, model: str) -> tuple[int, int]:
        """Returns how much of the model is in use on the node, and how much it has."""
        return self._on_node.get((node, model), (0, 0))

    def _charge(self, pod: Pod | None, model: str, amount: int) -> None:
        if pod and pod.job and pod.job.queue and pod.state in CHARGED:
            self.held[pod.job.queue].add({model: amount})


def model_of(node: Node, label: str) -> str | None:
    """Returns the key under which a quota would count the node's GPUs."""
    model = node.facts.labels.get(label) if node.facts else None
    return MODEL_PREFIX + model if model else None


def gpus_of(cluster: Cluster, node: Node) -> int:
    """Returns all the GPUs that a node has, in whichever way it gives them out."""
    assert node.facts
    by_name = cluster.devices.usage.inventory.gpus_on(node.index) if is_numbered(cluster, node) else 0
    return by_name + gpus_on(node, node.facts.allocatable)
