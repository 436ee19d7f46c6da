"""The nodes of a cluster as plain rows: how much of each is in use, and who holds it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from enum import StrEnum
from typing import NamedTuple

from lahar.cluster import Cluster, Horizon, Job, Node, Pod, State
from lahar.cluster.gpus import gpus_allocated, gpus_on
from lahar.cluster.node import NodeFacts
from lahar.report.gpu_models import GpuModels, gpus_of
from lahar.report.node_devices import use_on


class Stay(StrEnum):
    """Says in which way some pods are on a node."""

    RUNS = "runs"
    STARTS = "starts"
    PROMISED = "promised"
    LEAVES = "leaves"


_STAYS = {State.BINDING: Stay.STARTS, State.RELEASING: Stay.LEAVES}


class Holder(NamedTuple):
    """The pods that one job has on a node."""

    name: str
    """This is a job's title, or the key of a pod that has GPUs and no job. It is empty for all other pods."""
    stay: Stay
    pods: int
    gpus: int
    """These are thousandths, as everywhere in this module."""


class NodeRow(NamedTuple):
    """One node, and how much of it is in use."""

    facts: NodeFacts
    used: tuple[int, ...]
    """The amount in use of each of `ClusterStatus.resources`."""
    whole: tuple[int, ...]
    """The amount that it has of each."""
    gpus: int
    """These are all its GPUs, whether it gives them out whole, in slices, in shares or through claims."""
    used_gpus: int
    free_gpus: int
    """These are neither in use nor promised to anybody."""
    holders: list[Holder]


class NodeReader:
    """Reads nodes as they are now, or as they will be once the terminating pods have left."""

    def __init__(
        self, cluster: Cluster, models: GpuModels, horizon: Horizon, promised: Iterable[tuple[Pod, str]]
    ) -> None:
        self._cluster, self._models, self._horizon = cluster, models, horizon
        self._titles: dict[Job, str] = {}
        self._promised = defaultdict[str, list[Pod]](list)
        for pod, node in promised:
            self._promised[node].append(pod)

    def rows(self, resources: Sequence[str]) -> Iterator[NodeRow]:
        """The cluster may change between two rows."""
        cluster, models = self._cluster, self._models
        for node in list(cluster.nodes.ordered):
            if node.facts is None:
                continue
            uses = [
                models.use_on(node, name) if name in models.total else use_on(cluster, node, name, self._horizon)
                for name in resources
            ]
            used, whole = zip(*uses, strict=True)
            holders, gpus, used_gpus = self._holders(node), gpus_of(cluster, node), models.gpus_in_use[node]
            yield NodeRow(node.facts, used, whole, gpus, used_gpus, self._free(gpus - used_gpus, holders), holders)

    def _free(self, unused: int, holders: Iterable[Holder]) -> int:
        """Nominated pods take the GPUs that are being freed, and idle ones only beyond those."""
        if self._horizon is Horizon.NOW:
            signs = {Stay.PROMISED: 1, Stay.LEAVES: -1}
            unused -= max(sum(each.gpus * signs.get(each.stay, 0) for each in holders), 0)
        return max(unused, 0)

    def _holders(self, node: Node) -> list[Holder]:
        stays = [(pod, _STAYS.get(pod.state, Stay.RUNS)) for pod in node.pods if pod.state is not State.PROMISED]
        stays += [(pod, Stay.PROMISED) for pod in self._promised.get(node.name, ()) if pod.state <= State.PROMISED]
        pods, gpus = Counter[tuple[str, Stay]](), Counter[tuple[str, Stay]]()
        for pod, stay in stays:
            amount = gpus_on(node, pod.shape.request)
            for allocation in pod.allocations:
                amount += sum(part for on, part in gpus_allocated(self._cluster.devices, allocation) if on is node)
            key = (self._title(pod.job) if pod.job and pod.job.name else pod.key if amount else "", stay)
            pods[key] += 1
            gpus[key] += amount
        return [Holder(*key, count, gpus[key]) for key, count in pods.items()]

    def _title(self, job: Job) -> str:
        return self._titles.get(job) or self._titles.setdefault(job, job.full_title)
