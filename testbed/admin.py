"""A synchronous client for tests, in plain dicts. It shares no code with the client under test."""

from __future__ import annotations  # Within the class, `list` is a method.

import ssl
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import urllib3

from testbed.waiting import eventually

_JSON = "application/json"
_DISCOVERY = f"{_JSON};g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"
_THREADS = 8


class RefusedError(Exception):
    """The API server has refused a request."""

    def __init__(self, status: int, body: str) -> None:
        super().__init__(f"{status}: {body}")
        self.status = status


class _Resource(NamedTuple):
    """Where a kind is served."""

    root: str
    plural: str
    namespaced: bool
    has_status: bool

    def path(self, namespace: str | None, name: str = "") -> str:
        scope = f"/namespaces/{namespace}" if namespace and self.namespaced else ""
        return f"{self.root}{scope}/{self.plural}/{name}".rstrip("/")


class Admin:
    """The client.

    A kind is written `Pod`, or `batch.volcano.sh/v1alpha1/Job` where two groups have one of that name.
    """

    def __init__(self, url: str, authority: Path, token: str) -> None:
        tls = ssl.create_default_context(cafile=authority)
        self._pool = urllib3.connection_from_url(url, ssl_context=tls, maxsize=_THREADS, timeout=60, retries=False)
        self._token = token
        self._resources: dict[str, _Resource] = {}

    def create(self, *manifests: dict) -> list[dict]:
        """Creates each in turn, status included, and returns them as stored."""
        return [self._create(manifest) for manifest in manifests]

    def create_many(self, manifests: Iterable[dict]) -> None:
        """Creates them side by side: first those outside namespaces, on which the others may depend."""
        manifests = list(manifests)
        with ThreadPoolExecutor(_THREADS) as threads:
            for namespaced in (False, True):
                list(threads.map(self._create, [m for m in manifests if self._resource_of(m).namespaced == namespaced]))

    def get(self, kind: str, name: str, namespace: str = "default") -> dict | None:
        try:
            return self.request("GET", self._resource(kind).path(namespace, name))
        except RefusedError as error:
            if error.status == 404:
                return None
            raise

    def list(self, kind: str, namespace: str | None = None) -> list[dict]:
        return self.request("GET", self._resource(kind).path(namespace))["items"]

    def patch(self, kind: str, name: str, changes: dict, namespace: str = "default", *, status: bool = False) -> dict:
        """Sends a JSON merge patch, of the object or of its status subresource."""
        path = self._resource(kind).path(namespace, name) + ("/status" if status else "")
        return self.request("PATCH", path, changes, {"Content-Type": "application/merge-patch+json"})

    def delete(self, kind: str, name: str, namespace: str = "default", *, force: bool = False) -> None:
        """Deletes the object as kubectl does. Unless forced, a bound pod is terminating until a kubelet lets it go."""
        options = {"propagationPolicy": "Background"} | ({"gracePeriodSeconds": 0} if force else {})
        self.request("DELETE", self._resource(kind).path(namespace, name), options)

    def service_account_token(self, name: str, rules: Iterable[dict] = ()) -> str:
        """Returns the token of a new account in the default namespace, which may do what these RBAC rules say,
        anywhere.
        """
        named = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": {"name": name}}
        grant = {
            "roleRef": {"kind": "ClusterRole", "name": name},
            "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": "default"}],
        }
        self.create(
            named | {"kind": "ClusterRole", "rules": list(rules)},
            named | {"kind": "ClusterRoleBinding"} | grant,
            named | {"apiVersion": "v1", "kind": "ServiceAccount"},
        )
        return self.token_of(name)

    def token_of(self, account: str, namespace: str = "default") -> str:
        path = self._resource("ServiceAccount").path(namespace, account)
        return self.request("POST", f"{path}/token", {})["status"]["token"]

    def request(self, method: str, path: str, document: object = None, headers: dict | None = None) -> dict | str:
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": _JSON} | (headers or {})
        answer = self._pool.request(method, path, json=document, headers=headers)
        if answer.status >= 300:
            raise RefusedError(answer.status, answer.data.decode())
        return answer.json() if answer.headers["Content-Type"].startswith(_JSON) else answer.data.decode()

    def _create(self, manifest: dict) -> dict:
        resource = self._resource_of(manifest)
        namespace = manifest["metadata"].get("namespace", "default")

        def post() -> dict | None:
            try:
                return self.request("POST", resource.path(namespace), manifest)
            except RefusedError as error:
                if "no PriorityClass with name" in str(error):  # Admission learns of a new class a moment late.
                    return None
                raise

        stored = eventually(post, "the pod's PriorityClass", timeout=10)
        wanted, status = manifest.get("status", {}), stored.get("status", {})
        if resource.has_status and status | wanted != status:
            return self.patch(
                _kind_of(manifest), stored["metadata"]["name"], {"status": wanted}, namespace, status=True
            )
        return stored

    def _resource_of(self, manifest: dict) -> _Resource:
        return self._resource(_kind_of(manifest))

    def _resource(self, kind: str) -> _Resource:
        return self._resources.get(kind) or eventually(lambda: self._discover().get(kind), f"the kind {kind}")

    def _discover(self) -> dict[str, _Resource]:
        for root in ("/api", "/apis"):
            for group in self.request("GET", root, headers={"Accept": _DISCOVERY})["items"]:
                for version in group["versions"]:
                    api_version = f"{group['metadata'].get('name', '')}/{version['version']}".lstrip("/")
                    for found in version.get("resources", ()):
                        self._learn(root, api_version, found)
        return self._resources

    def _learn(self, root: str, api_version: str, found: dict) -> None:
        kind = found["responseKind"]["kind"]
        has_status = any(part["subresource"] == "status" for part in found.get("subresources", ()))
        resource = _Resource(f"{root}/{api_version}", found["resource"], found["scope"] == "Namespaced", has_status)
        self._resources[f"{api_version}/{kind}"] = resource
        self._resources.setdefault(kind, resource)


def _kind_of(manifest: dict) -> str:
    return f"{manifest['apiVersion']}/{manifest['kind']}"
