"""What a dry run cannot tell: a budget that allows one disruption passes every pod of a job, each on its own."""

import asyncio
from collections.abc import Sequence

from lahar import kube
from lahar.objects import Metadata, Pod, PodDisruptionBudget
from lahar.objects.meta import find_condition


async def check_budgets(client: kube.Client, pods: Sequence[Metadata]) -> None:
    """Raises a `BudgetError` unless these pods, of one namespace, could all be evicted now."""
    listed = await kube.list_all(client, PodDisruptionBudget, pods[0].namespace)
    if not listed:
        return
    found = await asyncio.gather(*(kube.get(client, Pod.api, pod, Pod) for pod in pods))
    healthy = [pod.metadata for pod in found if pod and _is_healthy(pod)]
    for budget in listed:
        if isinstance(budget, PodDisruptionBudget):
            needed = sum(budget.covers(pod.namespace, pod.labels) for pod in healthy)
            name, allowed = budget.metadata.name, budget.status.disruptions_allowed
            if needed > allowed:
                raise kube.BudgetError(f"the disruption budget {name} can spare {allowed} of its job's {needed} pods")


def _is_healthy(pod: Pod) -> bool:
    """The others spend nothing."""
    ready = find_condition(pod.status.conditions, "Ready")
    return ready is not None and ready.status == "True" and not pod.metadata.deletion_timestamp
