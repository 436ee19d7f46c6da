"""An admission webhook for evictions whose server is out of order."""

from base64 import b64encode
from contextlib import contextmanager

from testbed.admin import RefusedError
from testbed.https import serving_json
from testbed.waiting import eventually

_KIND = "ValidatingWebhookConfiguration"


@contextmanager
def broken_webhook(admin, namespace, pod, certificate, key):
    """Meanwhile, every eviction in this namespace fails with a 500. `pod` is one of its pods."""

    def is_in_force():
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
        try:
            admin.request("POST", f"/api/v1/namespaces/{namespace}/pods/{pod}/eviction?dryRun=All", eviction)
        except RefusedError as error:
            return "failed calling webhook" in str(error)
        return False

    def respond(request):
        request.rfile.read(int(request.headers["Content-Length"]))
        return 503, {}

    with serving_json(respond, certificate, key) as address:
        rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/eviction"]}
        webhook = {
            "name": "broken.example.com",
            "clientConfig": {"url": f"https://{address}", "caBundle": b64encode(certificate.read_bytes()).decode()},
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
            "rules": [rule],
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "failurePolicy": "Fail",
        }
        kind = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": _KIND}
        admin.create(kind | {"metadata": {"name": "broken"}, "webhooks": [webhook]})
        try:
            eventually(is_in_force, "the webhook to be asked")
            yield
        finally:
            admin.delete(_KIND, "broken")
