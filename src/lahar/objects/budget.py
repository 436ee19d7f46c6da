"""PodDisruptionBudgets."""

from lahar.objects.meta import Api, Object, Struct
from lahar.objects.selectors import LabelSelector


class BudgetSpec(Struct, frozen=True):
    selector: LabelSelector | None = None


class BudgetStatus(Struct, frozen=True):
    disruptions_allowed: int = 0
    current_healthy: int = 0
    disrupted_pods: dict[str, object] = {}


class PodDisruptionBudget(Object, frozen=True):
    api = Api("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets", namespaced=True)

    spec: BudgetSpec = BudgetSpec()
    status: BudgetStatus = BudgetStatus()
