"""Sets and lifts the agent's taints on its Node.

An annotation on the Node records which taints are the agent's, and when each may lift. So they outlast a restart, and
nobody else's taint is ever touched.
"""

import json
from collections.abc import Collection, Mapping
from datetime import UTC, datetime
from math import ceil
from typing import Any

import msgspec

from lahar import kube
from lahar.objects import Metadata, Node, Object, convert, decode
from lahar.objects.meta import Timestamp
from lahar.runtime.work_queue import WorkQueue

ANNOTATION = "lahar.sh/tainted-until"

SLACK = 0.2
"""A recorded time runs ahead by this share of the quiet period, so that lasting pressure seldom rewrites it."""

_EFFECT = "NoSchedule"
_ATTEMPTS = 5


def recorded_taints(node: Metadata) -> dict[str, float]:
    """Returns the agent's taints on this node, each with the time at which it may lift."""
    try:
        record = decode(node.annotations.get(ANNOTATION, "{}").encode(), dict[str, Timestamp])
    except msgspec.DecodeError:
        return {}
    return {key: until.timestamp() for key, until in record.items()}


class TaintWriter:
    """Brings the Node's taints in line with the latest verdict, with at most one write under way."""

    def __init__(self, client: kube.Client, work_queue: WorkQueue, quiet_period: float) -> None:
        self._client = client
        self._work_queue = work_queue
        self._slack = quiet_period * SLACK
        self._wanted: Mapping[str, float] = {}
        self._is_writing = False

    def want(self, taints: Mapping[str, float], node: Node) -> None:
        self._wanted = taints
        present = {each.key for each in node.spec.taints if each.effect == _EFFECT}
        record = recorded_taints(node.metadata)
        is_right = taints.keys() <= present and _revised(record, present, taints, self._slack) == record
        if not (is_right or self._is_writing):
            self._is_writing = True
            self._work_queue.put(f"the taints of {node.metadata.name}", lambda: self._write(node.metadata))

    async def _write(self, node: Metadata) -> None:
        await write_taints(self._client, node, self._wanted, self._slack)
        self._is_writing = False


async def write_taints(client: kube.Client, node: Metadata, wanted: Mapping[str, float], slack: float = 0) -> None:
    """Makes `wanted` the agent's taints. A patch replaces the whole list, so it names the version that was read."""

    async def swap() -> None:
        found = await kube.get(client, Node.api, node, dict[str, Any])
        if found and (changes := _changes(found, wanted, slack)):
            await kube.patch(client, Node.api, node, changes)

    await kube.retry_conflicts(swap, _ATTEMPTS)


async def lift_taints(client: kube.Client, only: str | None) -> dict[str, list[str]]:
    """Lifts what agents have left, on one node or all. Returns the keys by node."""
    nodes = [each.metadata for each in await kube.list_all(client, Node) if only in (None, each.metadata.name)]
    if only and not nodes:
        raise kube.KubeError(f"there is no node {only!r}")
    lifted = {}
    for node in nodes:
        if keys := sorted(recorded_taints(node)):
            await write_taints(client, node, {})
            lifted[node.name] = keys
    return lifted


def _changes(node: dict[str, Any], wanted: Mapping[str, float], slack: float) -> dict[str, Any] | None:
    """Returns the patch that gives the node the wanted taints, or None if it needs none."""
    metadata, taints = convert(node, Object).metadata, node.get("spec", {}).get("taints", [])
    present, record = {each["key"] for each in taints if each["effect"] == _EFFECT}, recorded_taints(metadata)
    kept = [each for each in taints if each["effect"] != _EFFECT or each["key"] not in record.keys() - wanted.keys()]
    new_taints = kept + [{"key": key, "effect": _EFFECT} for key in wanted if key not in present]
    new_record = _revised(record, present, wanted, slack)
    if (new_taints, new_record) == (taints, record):
        return None
    times = {key: f"{datetime.fromtimestamp(until, UTC):%Y-%m-%dT%H:%M:%SZ}" for key, until in new_record.items()}
    annotations = {ANNOTATION: json.dumps(times) if times else None}
    return {
        "metadata": {"resourceVersion": metadata.resource_version, "annotations": annotations},
        "spec": {"taints": new_taints},
    }


def _revised(
    record: Mapping[str, float], present: Collection[str], wanted: Mapping[str, float], slack: float
) -> dict[str, float]:
    """Returns the new record. A taint that somebody else has set is left out: it is theirs to lift, even if wanted."""
    return {
        key: record[key] if record.get(key, 0) >= until else ceil(until + slack)
        for key, until in wanted.items()
        if key in record or key not in present
    }
