"""An admission webhook that guards one pod, as the operators of databases and virtual machines have."""

import json
from base64 import b64encode
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler
from pathlib import Path

from testbed.admin import Admin, RefusedError
from testbed.https import serving_json
from testbed.waiting import eventually

_KIND = "ValidatingWebhookConfiguration"


@contextmanager
def guarding(admin: Admin, pod: str, certificate: Path, key: Path) -> Iterator[None]:
    """Meanwhile, this pod's eviction is denied with a 429."""

    def respond(request: BaseHTTPRequestHandler) -> tuple[int, object]:
        review = json.loads(request.rfile.read(int(request.headers["Content-Length"])))
        asked = review.pop("request")
        denial = {"allowed": False, "status": {"code": 429, "message": "not yet"}}
        return 200, review | {
            "response": {"uid": asked["uid"]} | (denial if asked["name"] == pod else {"allowed": True})
        }

    def is_guarded() -> bool:
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
        try:
            admin.request("POST", f"/api/v1/namespaces/default/pods/{pod}/eviction?dryRun=All", eviction)
        except RefusedError as error:
            return "not yet" in str(error)
        return False

    with serving_json(respond, certificate, key) as address:
        rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/eviction"]}
        webhook = {
            "name": "guard.example.com",
            "clientConfig": {"url": f"https://{address}", "caBundle": b64encode(certificate.read_bytes()).decode()},
            "rules": [rule],
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "failurePolicy": "Ignore",
        }
        kind = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": _KIND}
        admin.create(kind | {"metadata": {"name": "guard"}, "webhooks": [webhook]})
        try:
            eventually(is_guarded, "the webhook to be asked")
            yield
        finally:
            admin.delete(_KIND, "guard")
