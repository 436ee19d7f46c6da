"""What the `kubernetes` package loads. Each test needs a process of its own, in which nothing has been imported."""

import base64
import json
import subprocess
import sys

import pytest

from testbed.https import serving_json


def printed_by(script, *arguments):
    return subprocess.check_output([sys.executable, "-c", script, *arguments], text=True).strip()


@pytest.mark.slow
def test_the_api_client_is_not_imported_but_a_plugin_can_have_it():
    script = """
import sys, lahar.kube
print(sorted({"pydantic", "requests", "oauthlib.oauth2", "websocket"} & sys.modules.keys()))
from kubernetes import client, dynamic, utils, watch
print(isinstance(client.CoreV1Api().api_client, client.ApiClient), dynamic.DynamicClient.__name__)
print(isinstance(watch.Watch(), watch.Watch), utils.parse_quantity("1k"))
"""
    assert printed_by(script).splitlines() == ["[]", "True DynamicClient", "True 1000"]


def test_an_expired_openid_connect_token_is_renewed(control_plane, tmp_path):
    def provider(request):
        if request.command == "GET":
            return 200, {"token_endpoint": f"https://{address}/token"}
        request.rfile.read(int(request.headers["Content-Length"]))
        return 200, {"id_token": "renewed", "refresh_token": "next", "access_token": "unused"}

    script = "import sys, lahar.kube.credentials as c; print(c.load_credentials(sys.argv[1], None).authorization)"
    claims = base64.urlsafe_b64encode(json.dumps({"exp": 1}).encode()).decode().rstrip("=")
    with serving_json(provider, control_plane.certificate, control_plane.key) as address:
        config = {"id-token": f"header.{claims}.signature", "refresh-token": "first"}
        config |= {"idp-issuer-url": f"https://{address}", "idp-certificate-authority": str(control_plane.certificate)}
        config |= {"client-id": "lahar", "client-secret": "secret"}
        user = {"auth-provider": {"name": "oidc", "config": config}}
        assert printed_by(script, control_plane.write_kubeconfig(tmp_path / "config", user=user)) == "Bearer renewed"
