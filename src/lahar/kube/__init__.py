"""The API client: credentials, lists and watches, writes. Whatever goes wrong in it is a `KubeError`."""

from lahar.kube.binding import BindFailed, BindOutcome, Bound, Superseded, bind
from lahar.kube.client import Client, RetryPolicy, connect
from lahar.kube.errors import ApiError, BudgetError, CredentialsError, KubeError, NoAnswerError, has_status
from lahar.kube.evicting import announce_preemption, delete_pod, evict_pod, is_leaving
from lahar.kube.listing import list_all, snapshot
from lahar.kube.slots import Sender
from lahar.kube.verbs import PatchType, apply_status, create, create_unless_there, delete, get, patch, retry_conflicts
from lahar.kube.watching import Changed, Deleted, Listed, Update, follow

__all__ = [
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
    "is_leaving",
    "list_all",
    "patch",
    "retry_conflicts",
    "snapshot",
]
