"""The cluster as etcd itself holds it: all kinds at once, with no finalizer or grace period in the way."""

from base64 import b64decode, b64encode

import urllib3


def _under(folder: bytes) -> dict[str, str]:
    """Returns the range of keys under a prefix, in base64 as etcd takes them. "0" is the character after "/"."""
    return {"key": b64encode(folder + b"/").decode(), "range_end": b64encode(folder + b"0").decode()}


_EVERYTHING = _under(b"/registry")
_SYSTEM_LEASES = _under(b"/registry/leases/kube-system")
_API_SERVERS_OWN = (b"/leases/kube-system/apiserver-", b"/configmaps/kube-system/extension-", b"/kube-apiserver-")
_MOST_IN_A_TRANSACTION = 128


class Store:
    """A client of etcd's JSON gateway."""

    def __init__(self, url: str) -> None:
        self._pool = urllib3.connection_from_url(url, timeout=60, retries=False)

    def revision(self) -> int:
        return int(self._call("range", _EVERYTHING | {"count_only": True})["header"]["revision"])

    def changes(self) -> int:
        """Returns a cheap count that grows with each write, but for the API server's renewals of its own Lease."""
        found = self._call("range", _SYSTEM_LEASES | {"keys_only": True})
        return int(found["header"]["revision"]) - sum(int(lease["version"]) for lease in found.get("kvs", ()))

    def delete_created_after(self, revision: int) -> None:
        found = self._call("range", _EVERYTHING | {"keys_only": True, "min_create_revision": revision + 1})
        keys = [entry["key"] for entry in found.get("kvs", ())]
        self._commit([{"request_delete_range": {"key": key}} for key in keys if not _is_api_servers_own(key)])

    def read(self) -> dict[bytes, bytes]:
        return {b64decode(each["key"]): b64decode(each["value"]) for each in self._call("range", _EVERYTHING)["kvs"]}

    def write(self, entries: dict[bytes, bytes]) -> None:
        encoded = ({"key": b64encode(key).decode(), "value": b64encode(entries[key]).decode()} for key in entries)
        self._commit([{"request_put": each} for each in encoded])

    def _commit(self, operations: list[dict]) -> None:
        for start in range(0, len(operations), _MOST_IN_A_TRANSACTION):
            self._call("txn", {"success": operations[start : start + _MOST_IN_A_TRANSACTION]})

    def _call(self, verb: str, request: dict) -> dict:
        answer = self._pool.request("POST", f"/v3/kv/{verb}", json=request)
        if answer.status != 200:
            raise RuntimeError(f"etcd refused {verb}: {answer.data.decode()}")
        return answer.json()


def _is_api_servers_own(key: str) -> bool:
    return any(part in b64decode(key) for part in _API_SERVERS_OWN)
