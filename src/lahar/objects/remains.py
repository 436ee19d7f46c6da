"""What can be saved of a bound pod that cannot be read. Without it, the pod's node would seem to have room."""

from contextlib import suppress
from typing import Any

import msgspec

from lahar.objects.codec import convert
from lahar.objects.pod import Pod

_SIZE = ("containers", "initContainers", "resources", "overhead")
_WHOLE_NODE = {"overhead": {"pods": 10_000}}


def remains_of(pod: dict[str, Any]) -> Pod | None:
    """The pod with only the phase of its status; failing that, with only its size; or else as one that fills a node."""
    spec, status = pod["spec"], {"phase": pod["status"].get("phase", "")}
    if not spec.get("nodeName"):
        return None

    def with_spec(fields: dict[str, Any]) -> Pod:
        return convert(pod | {"spec": fields | {"nodeName": spec["nodeName"]}, "status": status}, Pod)

    for fields in (spec, {name: spec[name] for name in _SIZE if name in spec}):
        with suppress(msgspec.ValidationError):
            return with_spec(fields)
    return with_spec(_WHOLE_NODE)
