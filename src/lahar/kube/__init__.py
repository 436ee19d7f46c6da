"""The client of the Kubernetes API: credentials, lists and watches, binds, evictions, and leader election.

The API server may be slow, throttle us, restart, or carry out a write and lose the answer. This package deals with
that, so that its callers see objects and outcomes. A watch that breaks catches up, a bind or an eviction names its
pod's UID, one tenant's hanging requests cannot stall another's, and a process that has lost its lead cannot write. A
request that fails raises a `KubeError`. Start reading at `client.py`.
"""

from lahar.kube.access import may
from lahar.kube.binding import BindFailed, BindOutcome, Bound, Superseded, bind, is_bound
from lahar.kube.client import Client, RetryPolicy, connect
from lahar.kube.errors import ApiError, BudgetError, CredentialsError, KubeError, NoAnswerError, has_status
from lahar.kube.evicting import announce_preemption, delete_pod, evict_pod, is_leaving
from lahar.kube.listing import list_all, snapshot
from lahar.kube.slots import REST_OF_GANG, Sender, at_priority
from lahar.kube.verbs import (
    PatchType,
    apply_status,
    create,
    create_unless_there,
    delete,
    get,
    patch,
    replace_status,
    retry_conflicts,
)
from lahar.kube.watching import Changed, Deleted, Listed, Update, follow

__all__ = [
    "REST_OF_GANG",
    "ApiError",
    "BindFailed",
    "BindOutcome",
    "Bound",
    "BudgetError",
    "Changed",
    "Client",
    "CredentialsError",
    "Deleted",
    "KubeError",
    "Listed",
    "NoAnswerError",
    "PatchType",
    "RetryPolicy",
    "Sender",
    "Superseded",
    "Update",
    "announce_preemption",
    "apply_status",
    "at_priority",
    "bind",
    "connect",
    "create",
    "create_unless_there",
    "delete",
    "delete_pod",
    "evict_pod",
    "follow",
    "get",
    "has_status",
    "is_bound",
    "is_leaving",
    "list_all",
    "may",
    "patch",
    "replace_status",
    "retry_conflicts",
    "snapshot",
]
