"""A stand-in for Volcano's vGPU device plugin, and for the kubelet that calls it. It acts when the test says so.

Like the real plugin it is told only a node and a number of cards, and has to guess which pod they are for.
"""

from testbed.admin import Admin

_PREFIX = "volcano.sh/"
_REMAINING, _TIME, _PHASE = (_PREFIX + name for name in ("devices-to-allocate", "vgpu-time", "bind-phase"))
_SERVED = 2**64 - 1


class VgpuPlugin:
    """Answers for every node."""

    def __init__(self, admin: Admin, namespace: str = "default") -> None:
        self._admin, self._namespace = admin, namespace

    def admit(self, name: str, *, fails: bool = False) -> dict[str, str]:
        """Admits a bound pod, and returns the cards that were given to each container, by the name that was guessed."""
        spec, given = self._admin.get("Pod", name, self._namespace)["spec"], {}
        for container in spec["containers"]:
            if count := int(container.get("resources", {}).get("limits", {}).get(_PREFIX + "vgpu-number", 0)):
                given |= self._allocate(spec["nodeName"], count, fails=fails)
        return given

    def _allocate(self, node: str, count: int, *, fails: bool) -> dict[str, str]:
        pods = [
            pod
            for pod in self._admin.list("Pod")
            if _annotation(pod, _PREFIX + "vgpu-node") == node and _annotation(pod, _REMAINING).count(":") == count
        ]
        assert pods, "cannot get valid pod"
        pod = min([pods[-1], *pods], key=_time_of)
        if fails:
            self._annotate(pod, {_PHASE: "failed", _TIME: str(_SERVED)})
            return {}
        entries = _annotation(pod, _REMAINING).split(";")
        position = next(position for position, entry in enumerate(entries) if entry)
        cards, entries[position] = entries[position], ""
        self._annotate(pod, {_REMAINING: ";".join(entries)})
        if not any(entries):
            self._annotate(pod, {_PHASE: "success", _TIME: str(_SERVED)})
        return {f"{pod['metadata']['name']}/{pod['spec']['containers'][position]['name']}": cards}

    def _annotate(self, pod: dict, annotations: dict[str, str]) -> None:
        meta = pod["metadata"]
        self._admin.patch("Pod", meta["name"], {"metadata": {"annotations": annotations}}, meta["namespace"])


def _annotation(pod: dict, key: str) -> str:
    return pod["metadata"].get("annotations", {}).get(key, "")


def _time_of(pod: dict) -> int:
    text = _annotation(pod, _TIME)
    return int(text) if text.isdecimal() else _SERVED
