"""Measures for how long each queue holds the GPUs of each model in a replay."""

from collections import Counter
from collections.abc import Iterable

from lahar.cluster import Cluster, Node, Pod
from lahar.cluster.devices.allocations import Allocation
from lahar.cluster.gpus import gpus_allocated, gpus_on
from lahar.cluster.label_charges import WHOLE_GPU
from lahar.objects.quantity import MODEL_PREFIX
from lahar.report.gpu_models import gpus_of, model_of
from lahar.report.simulation import ModelOutcome

_Holding = tuple[str, str, int]
"""This is a model, a queue, and the thousandths of a GPU that it holds."""


class ModelMeter:
    """Counts GPUs as quotas do. A claim that pods share counts for the queue of the first, until the last has gone."""

    def __init__(self, cluster: Cluster, label: str, start: float) -> None:
        self.models = {node: model for node in cluster.nodes if (model := model_of(node, label))}
        self._cluster, self._start = cluster, start
        self._holdings: dict[Pod | Allocation, list[_Holding]] = {}
        self._taken: dict[Pod, tuple[Pod | Allocation, ...]] = {}
        self._sharers = Counter[Pod | Allocation]()
        self._held = Counter[tuple[str, str]]()
        self._before: dict[tuple[str, str], float] = {}
        """Had each change happened at the start, this much more would have been held, in amount times seconds."""

    def take(self, pods: Iterable[Pod], now: float) -> None:
        for pod in pods:
            if pod.node is None or pod.node not in self.models:
                continue
            queue = pod.job.queue.name if pod.job and pod.job.queue else ""
            self._taken[pod] = (pod, *pod.allocations)
            self._hold(pod, [(pod.node, gpus_on(pod.node, pod.shape.request))], queue, now)
            for allocation in pod.allocations:
                self._hold(allocation, gpus_allocated(self._cluster.devices, allocation), queue, now)

    def release(self, pods: Iterable[Pod], now: float) -> None:
        for each in (each for pod in pods for each in self._taken.pop(pod, ())):
            self._sharers[each] -= 1
            if not self._sharers[each]:
                del self._sharers[each]
                self._count(self._holdings.pop(each), -1, now)

    def outcomes(self, seconds: float) -> list[ModelOutcome]:
        """Returns the use of each model in a replay of this length."""
        total = Counter[str]()
        for node, model in self.models.items():
            total[model] += gpus_of(self._cluster, node) if node.is_open else 0
        used: dict[str, dict[str, float]] = {model: {} for model in sorted(total) if total[model]}
        for (model, queue), before in sorted(self._before.items()):
            if model in used:
                used[model][queue] = (self._held[model, queue] * seconds - before) / WHOLE_GPU
        return [
            ModelOutcome(model.removeprefix(MODEL_PREFIX), total[model] / WHOLE_GPU, seconds, by_queue)
            for model, by_queue in used.items()
        ]

    def _hold(self, holder: Pod | Allocation, gpus: Iterable[tuple[Node, int]], queue: str, now: float) -> None:
        self._sharers[holder] += 1
        if holder not in self._holdings:
            self._holdings[holder] = [(self.models[node], queue, n) for node, n in gpus if n and node in self.models]
            self._count(self._holdings[holder], 1, now)

    def _count(self, holdings: Iterable[_Holding], sign: int, now: float) -> None:
        for model, queue, amount in holdings:
            self._held[model, queue] += sign * amount
            self._before[model, queue] = self._before.get((model, queue), 0) + sign * amount * (now - self._start)
