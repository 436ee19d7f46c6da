"""Turns objects and the configuration into manifests that are safe to pass on, by keeping only what decisions read."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import msgspec
import yaml
from msgspec.structs import fields, replace

from lahar.cluster import evictions
from lahar.cluster.node import LENT_ANNOTATIONS
from lahar.configurable.arguments import Configurable, arguments_of
from lahar.framework.hooks import Switch
from lahar.manifests import groups
from lahar.objects import Metadata, Object, Pod, Unreadable, history, vgpu, volcano
from lahar.objects.devices import EXTENDED_CLAIM_ANNOTATION, ClassSpec, DeviceClaim, Thousandths
from lahar.objects.job_priorities import JOB_PRIORITIES_ANNOTATION
from lahar.objects.maintenance import MAINTENANCE_ANNOTATION
from lahar.objects.meta import CREATED_ON_NODE, Condition
from lahar.objects.pod import Container
from lahar.objects.quantity import CPU, format_quantity
from lahar.objects.resources import Resources
from lahar.objects.storage import STORAGE_ANNOTATIONS
from lahar.plugins import BUILT_IN, drf, resource_strategy, sla, task_topology
from lahar.scheduler.config.loader import ACTIONS, UNSUPPORTED_PLUGINS

ANNOTATIONS_READ = frozenset(
    {
        MAINTENANCE_ANNOTATION,
        volcano.CHARGED_QUEUE_ANNOTATION,
        volcano.CLOSED_BY_PARENT_ANNOTATION,
        volcano.COOLDOWN_KEY,
        volcano.DEFAULT_RUNTIME_ANNOTATION,
        volcano.EVICTING_ANNOTATION,
        volcano.GROUP_ANNOTATION,
        volcano.HOLD_ANNOTATION,
        volcano.HOLD_REASON_ANNOTATION,
        volcano.MAX_PER_USER_ANNOTATION,
        volcano.MAX_RUNTIME_ANNOTATION,
        volcano.MAX_UNAVAILABLE_ANNOTATION,
        volcano.MAY_BORROW_ANNOTATION,
        volcano.MIN_AVAILABLE_ANNOTATION,
        volcano.MIN_RUNTIME_ANNOTATION,
        volcano.MOVED_ANNOTATION,
        volcano.NAMESPACES_ANNOTATION,
        volcano.NODE_GROUP_LIMITS_ANNOTATION,
        volcano.NUMA_POLICY_ANNOTATION,
        volcano.POD_PRIORITY_ANNOTATION,
        volcano.PREEMPTABLE_KEY,
        volcano.REVOCABLE_ZONE_KEY,
        volcano.ROLE_KEY,
        volcano.RUNTIME_ANNOTATION,
        volcano.QUEUE_ANNOTATION,
        groups.MIN_MEMBER_ANNOTATION,
        groups.TOPOLOGY_MODE_ANNOTATION,
        groups.TOPOLOGY_TIER_ANNOTATION,
        vgpu.AVOID_TYPES_ANNOTATION,
        vgpu.CARDS_ANNOTATION,
        vgpu.GROUP_POLICY_ANNOTATION,
        vgpu.MODE_ANNOTATION,
        vgpu.SHARES_ANNOTATION,
        vgpu.USE_TYPES_ANNOTATION,
        EXTENDED_CLAIM_ANNOTATION,
        JOB_PRIORITIES_ANNOTATION,
        *LENT_ANNOTATIONS.values(),
        *STORAGE_ANNOTATIONS,
        *(key for plugin in (task_topology, drf, resource_strategy, sla) for key in plugin.ANNOTATIONS),
    }
)
"""Only these are kept. Any other may hold a secret: kubectl, for one, copies the whole manifest into one."""

_PLUGINS = {plugin.name: plugin for plugin in BUILT_IN}


def redacted_object(item: Object | Unreadable) -> dict[str, Any]:
    """Returns the object as a manifest. Our structs hold no environment, command or Secret to begin with."""
    if isinstance(item, Unreadable) and isinstance(pod := item.remains, Pod):  # Its room must stay taken.
        item = replace(pod, spec=replace(pod.spec, containers=pod.spec.containers or (Container(),)))
    if isinstance(item, Unreadable):
        api, content = item.kind.api, {"metadata": _plain(item.metadata), "spec": item.problem}
    else:
        api, content = item.api, _plain(item)
    return {"apiVersion": api.api_version, "kind": api.kind} | content


def without_secrets(given: Any) -> dict[str, Any]:
    """Returns a valid parsed file without `metrics`, what is skipped, and users' arguments."""
    return {
        "actions": given["actions"],
        "configurations": _known(given.get("configurations"), ACTIONS),
        "tiers": [{"plugins": _known((tier or {}).get("plugins"), _PLUGINS)} for tier in given.get("tiers") or ()],
        "evictions": given.get("evictions"),
    }


def redacted_configuration(given: Any) -> dict[str, Any]:
    """Returns the ConfigMap for what may be shown of a valid parsed file."""
    data = {"volcano-scheduler.conf": yaml.safe_dump(without_secrets(given), sort_keys=False)}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "lahar"}, "data": data}


def _is_read(annotation: str) -> bool:
    return annotation in ANNOTATIONS_READ or annotation.startswith(
        (evictions.ANNOTATION_PREFIX, history.ANNOTATION_PREFIX)
    )


def _plain(value: Any) -> Any:
    if isinstance(value, tuple):
        return [_plain(item) for item in value]
    if isinstance(value, Resources):
        return {name: format_quantity(name, amount) for name, amount in value.items()}
    if isinstance(value, Thousandths):
        return format_quantity(CPU, value)  # That too is counted in thousandths.
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if not isinstance(value, msgspec.Struct):
        return value
    if isinstance(value, Metadata):
        read = {key: text for key, text in value.annotations.items() if _is_read(key)}
        managers = CREATED_ON_NODE if value.was_created_on_node else ()
        value = replace(value, annotations=read, managed_fields=managers, finalizers=())
    elif isinstance(value, Condition):
        value = replace(value, message="")  # It may quote a container's output, or a webhook's.
    elif isinstance(value, ClassSpec | DeviceClaim):
        value = replace(value, config=())  # It is meant for the driver, and may hold anything.
    kind: type = type(value)
    stated = ((key, getattr(value, name), default) for name, key, default in _layout(kind))
    return {key: _plain(item) for key, item, default in stated if item != default}


@cache
def _layout(kind: type[msgspec.Struct]) -> list[tuple[str, str, object]]:
    """Returns each field's name, its key in a manifest, and its default."""
    return [
        (each.name, each.encode_name, each.default_factory() if callable(each.default_factory) else each.default)
        for each in fields(kind)
    ]


def _known(entries: list[Any] | None, kinds: Mapping[str, type[Configurable]]) -> list[dict[str, Any]]:
    named = [each for each in entries or () if each and each.get("name") not in (None, *UNSUPPORTED_PLUGINS)]
    return [_entry(each, kinds.get(each["name"], Configurable)) for each in named]


def _entry(entry: dict[str, Any], kind: type[Configurable]) -> dict[str, Any]:
    keys = [argument.key for argument in arguments_of(kind)]
    prefixes = tuple(key for key in keys if key.endswith("."))
    given = entry.get("arguments") or {}
    arguments = {key: value for key, value in given.items() if key in keys or str(key).startswith(prefixes)}
    return {"name": entry["name"], "arguments": arguments} | {
        each.value: entry[each] for each in Switch if each in entry
    }
