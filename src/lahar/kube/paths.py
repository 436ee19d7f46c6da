"""Where objects live in the API."""

import re
from urllib.parse import quote

from lahar.objects import Api, Metadata

_NAMESPACE = re.compile(r"/namespaces/([^/?]+)/")


def collection_path(api: Api, namespace: str = "") -> str:
    """Without a namespace, the collection spans them all."""
    root = "apis" if "/" in api.api_version else "api"
    scope = f"/namespaces/{quote(namespace, safe='')}" if namespace and api.namespaced else ""
    return f"/{root}/{api.api_version}{scope}/{api.plural}"


def object_path(api: Api, metadata: Metadata) -> str:
    return f"{collection_path(api, metadata.namespace)}/{quote(metadata.name, safe='')}"


def namespace_of(path: str) -> str:
    """Empty unless the path leads into a namespace."""
    found = _NAMESPACE.search(path)
    return found[1] if found else ""
