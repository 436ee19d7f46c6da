"""Admission webhooks on loopback, which guard some pods or do not answer."""

import json
from base64 import b64encode
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from http.server import BaseHTTPRequestHandler
from threading import Event
from typing import NamedTuple

from testbed.admin import Admin, RefusedError
from testbed.builders import manifest, pod
from testbed.control_plane import ControlPlane
from testbed.https import serving_json
from testbed.waiting import eventually

_KIND = "ValidatingWebhookConfiguration"
_PROBE = "webhook-probe"


class Operation(NamedTuple):
    """A request on pods that a webhook can be asked about."""

    verb: str
    resource: str


BINDING = Operation("CREATE", "pods/binding")
EVICTION = Operation("CREATE", "pods/eviction")
DELETION = Operation("DELETE", "pods")


def denying(plane: ControlPlane, operation: Operation, *pods: str, status: int = 403) -> AbstractContextManager[None]:
    """Denies the operation for these pods while it is open, as the operators of databases and virtual machines do."""
    denial = {"allowed": False, "status": {"code": status, "message": "not yet"}}
    return _webhook(plane, operation, lambda asked: denial if asked["name"] in pods else {"allowed": True})


@contextmanager
def hanging(plane: ControlPlane, operation: Operation, namespace: str, timeout: int = 30) -> Iterator[list[str]]:
    """Leaves the operation unanswered in this namespace while it is open. Yields the pods that were asked about."""
    is_over, kept_waiting = Event(), []

    def judge(asked: dict) -> dict:
        if asked["namespace"] == namespace:
            kept_waiting.append(asked["name"])
            is_over.wait()
        return {"allowed": True}

    with _webhook(plane, operation, judge, timeout):
        try:
            yield kept_waiting
        finally:
            is_over.set()


@contextmanager
def _webhook(
    plane: ControlPlane, operation: Operation, judge: Callable[[dict], dict], timeout: int = 30
) -> Iterator[None]:
    admin, has_seen_probe = plane.admin, Event()

    def respond(request: BaseHTTPRequestHandler) -> tuple[int, object]:
        review = json.loads(request.rfile.read(int(request.headers["Content-Length"])))
        asked = review.pop("request")
        if asked["name"] == _PROBE:
            has_seen_probe.set()
        return 200, review | {"response": {"uid": asked["uid"]} | judge(asked)}

    def is_asked() -> bool:
        has_seen_probe.clear()
        with suppress(RefusedError):
            _probe(admin, operation)
        return has_seen_probe.is_set()

    with serving_json(respond, plane.certificate, plane.key) as address:
        authority = b64encode(plane.certificate.read_bytes()).decode()
        verb, resource = operation
        webhook = {
            "name": "guard.example.com",
            "clientConfig": {"url": f"https://{address}", "caBundle": authority},
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": [verb], "resources": [resource]}],
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "timeoutSeconds": timeout,
        }
        admin.create(
            pod(_PROBE, spec={"schedulerName": "nobody"}),
            manifest("admissionregistration.k8s.io/v1", _KIND, "guard", webhooks=[webhook]),
        )
        try:
            eventually(is_asked, "the webhook to be asked")
            yield
        finally:
            admin.delete(_KIND, "guard")
            eventually(lambda: not is_asked(), "the webhook to be gone")
            admin.delete("Pod", _PROBE)


def _probe(admin: Admin, operation: Operation) -> None:
    """Sends a server-side dry run of the operation, on a pod that is there for this alone."""
    pods, named = "/api/v1/namespaces/default/pods", {"metadata": {"name": _PROBE}}
    if operation is DELETION:
        admin.request("DELETE", f"{pods}/{_PROBE}", {"dryRun": ["All"]})
    elif operation is BINDING:
        admin.request("POST", f"{pods}/{_PROBE}/binding?dryRun=All", named | {"target": {"name": "anywhere"}})
    else:
        eviction = named | {"apiVersion": "policy/v1", "kind": "Eviction"}
        admin.request("POST", f"{pods}/{_PROBE}/eviction?dryRun=All", eviction)
