"""The metrics of what the cluster's GPUs are doing: in use, kept idle for a job, closed to jobs, or free."""

from collections import Counter
from collections.abc import Mapping

from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily

from lahar.cluster import Cluster, Node
from lahar.cluster.gpus import gpus_on
from lahar.objects.maintenance import Window
from lahar.objects.quantity import MODEL_PREFIX
from lahar.objects.resources import NOTHING, Resources
from lahar.report.gpu_models import gpus_of, model_of
from lahar.report.node_devices import is_numbered

_NO_MODEL = "(none)"
"""The GPUs of a node that has no label for their model count under this."""

_STATES = ("used", "reserved", "maintenance", "unavailable", "idle")


def gpus_by_state(cluster: Cluster, in_use: Counter[Node], reserved: Mapping[Node, Resources], now: float) -> Metric:
    """Counts each GPU once. `reserved` is the idle room that reservations keep on each node."""
    kept = dict(reserved)
    for pod, name in cluster.nominations.items():
        if node := cluster.nodes.get(name):
            kept[node] = kept.get(node, NOTHING) + pod.shape.request

    amounts = Counter[tuple[str, str]]()
    for node in cluster.nodes.ordered:
        model, used = model_of(node, cluster.label_charges.model_label) or _NO_MODEL, in_use[node]
        idle = max(gpus_of(cluster, node) - used, 0)
        amounts[model, "used"] += used
        if _state_of(cluster.nodes.windows.get(node), now) in ("under_way", "invalid"):
            amounts[model, "maintenance"] += idle
        elif not node.is_open:
            amounts[model, "unavailable"] += idle
        else:
            # Which devices a claim will get is not known yet, so all the idle ones of its node count.
            waiting = 0 if node not in kept else idle if is_numbered(cluster, node) else gpus_on(node, kept[node])
            amounts[model, "reserved"] += min(waiting, idle)
            amounts[model, "idle"] += max(idle - waiting, 0)

    family = GaugeMetricFamily("lahar_gpus", "The GPUs of each model, by what they do.", labels=["model", "state"])
    for model in sorted({model for (model, _), amount in amounts.items() if amount}):
        for state in _STATES:
            family.add_metric([model.removeprefix(MODEL_PREFIX), state], amounts[model, state] / 1000)
    return family


def nodes_in_maintenance(cluster: Cluster, now: float) -> Metric:
    counts = Counter(_state_of(window, now) for window in cluster.nodes.windows.values())
    family = GaugeMetricFamily("lahar_maintenance_nodes", "Nodes with a maintenance window.", labels=["state"])
    for state in ("announced", "under_way", "invalid"):
        family.add_metric([state], counts[state])
    return family


def _state_of(window: Window | None, now: float) -> str | None:
    if window is None or window.end <= now:
        return None
    return "invalid" if window.problem else "under_way" if window.start <= now else "announced"
