"""The rights that `lahar run` would lack, by access reviews, which the API server answers and does not store."""

import asyncio
from collections.abc import Collection
from http import HTTPStatus
from typing import NamedTuple

from lahar import kube
from lahar.objects import Metadata, decode
from lahar.objects.meta import Struct
from lahar.report.preflight import Area, Report
from lahar.service.permissions import Feature, Right, rights_for
from lahar.service.preflight.survey import qualified

_API_VERSION = "authorization.k8s.io/v1"


class Applicant(NamedTuple):
    """Who would run Lahar, and how."""

    account: Metadata | None
    """A service account. None for whoever asks."""
    features: Collection[Feature]
    lease: Metadata


class _Verdict(Struct, frozen=True):
    allowed: bool


class _Review(Struct, frozen=True):
    status: _Verdict


async def check_rights(client: kube.Client, applicant: Applicant, report: Report) -> None:
    who = applicant.account.key if applicant.account else "you"
    try:
        for right in rights_for(applicant.features):
            answers = await asyncio.gather(*(_may(client, applicant, right, verb) for verb in right.verbs))
            if lacking := ", ".join(verb for verb, may in zip(right.verbs, answers, strict=True) if not may):
                place = f" {applicant.lease.key}" if right.feature is Feature.ELECTION else ""
                problem = f"{who} may not {lacking}{place}, which Lahar needs to {right.purpose}"
                report.add(Area.PERMISSION, qualified(right.resource, right.group), problem)
    except kube.ApiError as error:
        if error.status == HTTPStatus.UNAUTHORIZED:
            raise
        report.add(Area.UNCHECKED, "permissions", str(error))


async def _may(client: kube.Client, applicant: Applicant, right: Right, verb: str) -> bool:
    resource, _, part = right.resource.partition("/")
    asked = {"group": right.group, "resource": resource, "subresource": part, "verb": verb}
    if right.feature is Feature.ELECTION:
        asked |= {"namespace": applicant.lease.namespace, "name": "" if verb == "create" else applicant.lease.name}
    kind = "SubjectAccessReview" if applicant.account else "SelfSubjectAccessReview"
    review = {
        "apiVersion": _API_VERSION,
        "kind": kind,
        "spec": {"resourceAttributes": asked} | _user(applicant.account),
    }
    return decode(await client.request("POST", f"/apis/{_API_VERSION}/{kind.lower()}s", review), _Review).status.allowed


def _user(account: Metadata | None) -> dict[str, object]:
    if account is None:
        return {}
    groups = ["system:authenticated", "system:serviceaccounts", f"system:serviceaccounts:{account.namespace}"]
    return {"user": f"system:serviceaccount:{account.namespace}:{account.name}", "groups": groups}
