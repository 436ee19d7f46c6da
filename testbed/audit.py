"""What must be true after any fault, judged from the API's objects alone and with none of Lahar's arithmetic.

No node is overfilled, no gang is partly bound, nobody was evicted needlessly, and every job that could run does.
Binds and evictions are judged as they happen, from a watch, since afterwards the evidence is gone.
"""

import asyncio
import json
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable, Collection, Iterable
from contextlib import AbstractContextManager, aclosing, asynccontextmanager, suppress

from kubernetes.utils import parse_quantity

from lahar import kube
from testbed.admin import Admin
from testbed.background import in_background
from testbed.control_plane import ControlPlane
from testbed.waiting import eventually

_RECONNECT_SECONDS = 0.1
_LONGEST_HOLD_SECONDS = 3600


class Auditor:
    """Judges binds and evictions as they happen, and the whole cluster when it is asked to."""

    PATHS = ("/api/v1/nodes", "/apis/scheduling.volcano.sh/v1beta1/podgroups", "/api/v1/pods")

    def __init__(self, admin: Admin) -> None:
        self.victims: list[str] = []
        """The name of each pod that was evicted, with or without need."""
        self.hogs: set[str] = set()
        """The names of the pods that cause pressure on their node. The API does not show that, so the test says it."""
        self.misdeeds: list[str] = []
        """What was wrong with the binds and evictions so far."""
        self._admin = admin
        self._seen: dict[str, dict[str, dict]] = defaultdict(dict)

    def check(self, *, may_wait: Collection[str] = (), timeout: float = 60) -> None:
        """Returns once nothing is wrong, and otherwise fails with what is.

        `may_wait` names the PodGroups that may wait although they fit. The audit knows of resources, node selectors,
        closed nodes and closed queues, and of no other reason.
        """
        with suppress(AssertionError):
            eventually(lambda: self.misdeeds or not self.findings(may_wait), timeout=timeout)
        findings = self.findings(may_wait)
        assert not findings, "\n".join(findings)

    def findings(self, may_wait: Collection[str] = ()) -> list[str]:
        nodes, queues, groups, pods = map(self._admin.list, ("Node", "Queue", "PodGroup", "Pod"))
        found = [f"{_key(node)} is overfilled" for node in nodes if is_overfilled(node, pods)]
        open_queues = {_key(queue) for queue in queues if queue.get("status", {}).get("state", "Open") == "Open"}
        members = defaultdict(list)
        for pod in pods:
            members[_group_of(pod)].append(pod)
        for group in groups:
            own, spec = members[_key(group)], group["spec"]
            missing = max(spec.get("minMember", 1), 1) - sum(map(_counts_for_its_gang, own))
            if missing <= 0:
                continue
            if any(map(stays, own)):
                found.append(f"{_key(group)} is partly bound: it lacks {missing}")
            elif group["metadata"]["name"] not in may_wait and spec.get("queue", "default") in open_queues:
                waiting = list(filter(waits, own))
                if len(waiting) >= missing and _first_fit(waiting, nodes, pods) >= missing:
                    found.append(f"{_key(group)} could run, and does not")
        return self.misdeeds + found

    async def follow(self, client: kube.Client, path: str, on_listed: Callable[[], None]) -> None:
        plural = path.rpartition("/")[2]
        while True:
            with suppress(kube.KubeError):
                listed = json.loads(await client.request("GET", path))
                self._seen[plural] = {_key(item): item for item in listed["items"]}
                on_listed()
                watch = client.lines(f"{path}?watch=true&resourceVersion={listed['metadata']['resourceVersion']}")
                async with aclosing(watch):
                    async for line in watch:
                        self._take_in(plural, json.loads(line))
            await asyncio.sleep(_RECONNECT_SECONDS)

    def _take_in(self, plural: str, event: dict) -> None:
        if event["type"] == "ERROR":
            return
        seen, item = self._seen[plural], event["object"]
        if plural == "pods" and (before := seen.get(_key(item))):
            if waits(before) and holds_node(item):
                self._judge_bind(item)
            elif stays(before) and "deletionTimestamp" in item["metadata"] and _is_disrupted(item):
                self._judge_eviction(
                    before | {"status": before["status"] | {"conditions": item["status"]["conditions"]}}
                )
        seen[_key(item)] = item
        if event["type"] == "DELETED":
            del seen[_key(item)]

    def _judge_bind(self, pod: dict) -> None:
        node = self._seen["nodes"].get(pod["spec"]["nodeName"])
        is_ours = pod["spec"]["schedulerName"] != "default-scheduler"
        if is_ours and node and not request_of(pod) <= room_on(node, self._seen["pods"].values()):
            self.misdeeds.append(f"{_key(pod)} was bound to {_key(node)}, which had no room for it")

    def _judge_eviction(self, victim: dict) -> None:
        """Checks that an eviction is needed.

        It is if the victim, or a gang of which it is no surplus pod, is in a nominated pod's way, or if its gang is
        broken.
        """
        self.victims.append(victim["metadata"]["name"])
        if victim["metadata"]["name"] in self.hogs:
            return
        pods, group = self._seen["pods"].values(), self._seen["podgroups"].get(_group_of(victim))
        gang = [pod for pod in pods if _group_of(pod) == _group_of(victim) and _counts_for_its_gang(pod)]
        surplus = len(gang) - (group["spec"].get("minMember", 1) if group else 0)
        if surplus >= 0 and not any(map(self._is_in_the_way, [victim] if surplus else gang)):
            self.misdeeds.append(f"{_key(victim)} was evicted needlessly")

    def _is_in_the_way(self, pod: dict) -> bool:
        pods, node = self._seen["pods"].values(), self._seen["nodes"].get(pod["spec"]["nodeName"])
        if node is None:
            return True  # It has gone since, so nobody can tell.
        waiting, room = list(filter(waits, pods)), room_on(node, filter(stays, pods))
        # Nothing is nominated while so slow a victim leaves, so any waiting pod that suits the node may preempt it.
        if pod["spec"]["terminationGracePeriodSeconds"] > _LONGEST_HOLD_SECONDS:
            return any(not request <= room and request <= room_on(node, ()) for request in map(request_of, waiting))
        coming = [each for each in waiting if each["status"].get("nominatedNodeName") == _key(node)]
        return not sum(map(request_of, coming), Counter()) <= room


def auditor(plane: ControlPlane, kind: type[Auditor] = Auditor) -> AbstractContextManager[Auditor]:
    """Yields an auditor. It must be open before the first bind or eviction that it is to judge."""
    return in_background(_watching(plane, kind(plane.admin)))


@asynccontextmanager
async def _watching(plane: ControlPlane, audit: Auditor) -> AsyncIterator[Auditor]:
    async with kube.connect(plane.kubeconfig) as client, asyncio.TaskGroup() as group:
        tasks = []
        for path in audit.PATHS:
            listed = asyncio.Event()
            tasks.append(group.create_task(audit.follow(client, path, listed.set)))
            await listed.wait()
        yield audit
        for task in tasks:
            task.cancel()


def request_of(pod: dict) -> Counter:
    containers = pod["spec"]["containers"]
    return sum((_amounts(each.get("resources", {}).get("requests", {})) for each in containers), Counter(pods=1))


def room_on(node: dict, pods: Iterable[dict]) -> Counter:
    """Returns what is left of each resource, or zero."""
    return _amounts(node["status"].get("allocatable", {})) - _load_on(node, pods)


def is_overfilled(node: dict, pods: Iterable[dict]) -> bool:
    return not _load_on(node, pods) <= _amounts(node["status"].get("allocatable", {}))


def holds_node(pod: dict) -> bool:
    return "nodeName" in pod["spec"] and pod["status"]["phase"] not in ("Succeeded", "Failed")


def _load_on(node: dict, pods: Iterable[dict]) -> Counter:
    return sum(
        (request_of(pod) for pod in pods if holds_node(pod) and pod["spec"]["nodeName"] == _key(node)), Counter()
    )


def _first_fit(waiting: list[dict], nodes: list[dict], pods: list[dict]) -> int:
    """Returns how many of the waiting pods find room, if each takes the first node that has some."""
    free = [(node["metadata"].get("labels", {}), room_on(node, pods)) for node in nodes if _is_open(node)]
    placed = 0
    for pod in waiting:
        request, selector = request_of(pod), pod["spec"].get("nodeSelector", {})
        for labels, room in free:
            if selector.items() <= labels.items() and request <= room:
                room.subtract(request)
                placed += 1
                break
    return placed


def _is_open(node: dict) -> bool:
    is_ready = all(each["status"] == "True" for each in node["status"].get("conditions", ()) if each["type"] == "Ready")
    return is_ready and not (node["spec"].get("unschedulable") or node["spec"].get("taints"))


def waits(pod: dict) -> bool:
    is_free = not (pod["spec"].get("schedulingGates") or "deletionTimestamp" in pod["metadata"])
    return is_free and "nodeName" not in pod["spec"] and pod["status"]["phase"] == "Pending"


def stays(pod: dict) -> bool:
    return holds_node(pod) and "deletionTimestamp" not in pod["metadata"]


def _counts_for_its_gang(pod: dict) -> bool:
    return stays(pod) or pod["status"]["phase"] == "Succeeded"


def _is_disrupted(pod: dict) -> bool:
    return any(each["type"] == "DisruptionTarget" for each in pod["status"].get("conditions", ()))


def _group_of(pod: dict) -> str:
    meta = pod["metadata"]
    return f"{meta['namespace']}/{meta.get('annotations', {}).get('scheduling.k8s.io/group-name')}"


def _key(item: dict) -> str:
    meta = item["metadata"]
    return f"{meta['namespace']}/{meta['name']}" if "namespace" in meta else meta["name"]


def _amounts(quantities: dict) -> Counter:
    return Counter({resource: parse_quantity(amount) for resource, amount in quantities.items()})
