"""Asks whether somebody may do something, by an access review, which the API server does not store."""

from collections.abc import Mapping

from lahar.kube.client import Client
from lahar.objects import Metadata, decode
from lahar.objects.meta import Struct

_API_VERSION = "authorization.k8s.io/v1"


class _Verdict(Struct, frozen=True):
    """The status of an access review."""

    allowed: bool


class _Review(Struct, frozen=True):
    """The answer to an access review."""

    status: _Verdict


async def may(client: Client, account: Metadata | None, attributes: Mapping[str, str]) -> bool:
    """Returns whether the service account, or else the caller, may make a request with these `resourceAttributes`."""
    kind = "SubjectAccessReview" if account else "SelfSubjectAccessReview"
    review = {"apiVersion": _API_VERSION, "kind": kind, "spec": {"resourceAttributes": attributes} | _user(account)}
    return decode(await client.request("POST", f"/apis/{_API_VERSION}/{kind.lower()}s", review), _Review).status.allowed


def _user(account: Metadata | None) -> dict[str, object]:
    if account is None:
        return {}
    groups = ["system:authenticated", "system:serviceaccounts", f"system:serviceaccounts:{account.namespace}"]
    return {"user": f"system:serviceaccount:{account.namespace}:{account.name}", "groups": groups}
