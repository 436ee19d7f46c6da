"""The fields that a PodGroup takes from its pods and their workload, and which of them an update may write.

A webhook or an operator may set the same fields. So the group records a digest of what the workload said for each
field, and an update writes only those fields for which the workload now says something else.
"""

import hashlib
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, Self

import msgspec
from msgspec.structs import replace

from lahar.manifests.groups import (
    group_for,
    group_request,
    inherited_annotations,
    is_inherited,
    min_member,
    stated_minimum,
    stated_queue,
    user_label,
)
from lahar.objects import Metadata, Pod, PodGroup, Unreadable
from lahar.objects.owners import Owner
from lahar.objects.quantity import format_quantity
from lahar.objects.resources import NOTHING, Resources
from lahar.objects.volcano import (
    MAX_UNAVAILABLE_ANNOTATION,
    MIN_AVAILABLE_ANNOTATION,
    PREEMPTABLE_KEY,
    QUEUE_ANNOTATION,
    USER_LABEL,
)

DIGESTS_ANNOTATION = "lahar.sh/workload-digests"

Fields = dict[str, Any]
"""The values are keyed by their path, such as `spec.queue` or `labels.volcano.sh/preemptable`."""

QUEUE = "spec.queue"
_MIN_MEMBER = "spec.minMember"
_MIN_RESOURCES = "spec.minResources"
_DIGESTS = f"annotations.{DIGESTS_ANNOTATION}"
_GUARDS = (PREEMPTABLE_KEY, MIN_AVAILABLE_ANNOTATION, MAX_UNAVAILABLE_ANNOTATION)

FROZEN = frozenset({QUEUE, *(f"{part}.{key}" for part in ("annotations", "labels") for key in _GUARDS)})
"""The admission policy keeps tenants from changing these on a started group. So the controller does not either."""


class Digests(msgspec.Struct, frozen=True, omit_defaults=True, rename="camel"):
    """The content of the annotation, which is stored as JSON."""

    version: Literal[1]
    workload: str
    """This is the digest of the workload's annotations. It shows an edit that was made while no controller ran."""
    fields: dict[str, str]
    has_postponed: bool = False
    """This is true if a change that the workload asks for waits until none of its pods is bound."""


class Revision(NamedTuple):
    """The fields that an existing group should have now."""

    fields: Fields
    postponed: list[str]
    """The workload wants to change these fields, which stay as they are while a pod is bound."""


class Draft:
    """The group that a pod and its workload ask for."""

    def __init__(self, pod: Pod, asked: PodGroup, workload: Metadata, default_queue: str, *, is_of_set: bool) -> None:
        """`asked` is the group, with an empty queue if neither the pod nor the workload names one."""
        self.group = replace(asked, spec=replace(asked.spec, queue=asked.spec.queue or default_queue))
        self._pod = pod
        self._is_of_set = is_of_set
        self._may_become_gang_at_once = not is_of_set and stated_minimum(workload) is not None
        self._workload = workload_digest(workload)
        self._fields = fields_of(self.group)
        # A default applies when a group is created. A later change of the default moves no group.
        self._digests = {path: _digest(value) for path, value in fields_of(asked).items()}

    @classmethod
    def of_owner(cls, pod: Pod, owner: Owner, default_queue: str) -> Self:
        asked = group_for(pod, owner.metadata, "", owner.spec.active_deadline_seconds)
        return cls(pod, asked, owner.metadata, default_queue, is_of_set=False)

    def new_fields(self) -> Fields:
        """Returns a new group's fields.

        A pod without an owner is alone in its group, which therefore needs no digests.
        """
        return self._fields | (
            self._recorded(self._digests) if self._pod.metadata.controller or self._is_of_set else {}
        )

    def revise(self, group: PodGroup, *, has_started: bool, earlier: Self | None = None) -> Revision:
        """Returns the fields that the group should have now.

        A group without digests does not show who set its fields. It gets only what has changed since `earlier`.
        """
        fields, recorded = fields_of(group), digests_of(group)
        before, digests = recorded.fields if recorded else (earlier or self)._digests, dict(self._digests)
        changed = {path for path in before.keys() | digests.keys() if before.get(path) != digests.get(path)}
        postponed = {path for path in changed & FROZEN if has_started and fields.get(path) != self._fields.get(path)}
        # Pods that started singly would be evicted as a broken gang, though nobody has asked for that on the workload.
        becomes_gang = _MIN_MEMBER in changed and fields.get(_MIN_MEMBER, 0) <= 1 < self.group.spec.min_member
        if has_started and becomes_gang and not self._may_become_gang_at_once:
            postponed |= changed & {_MIN_MEMBER, _MIN_RESOURCES}
        for path in changed - postponed:
            _copy(path, self._fields, fields)
        for path in postponed:
            _copy(path, before, digests)
        if _MIN_RESOURCES in changed and not self._is_of_set:  # The pods of a set are not all like this one.
            fields[_MIN_RESOURCES] = quantities(group_request(self._pod.spec, fields.get(_MIN_MEMBER, 0)))
        return Revision(fields | self._recorded(digests, has_postponed=bool(postponed)), sorted(postponed))

    def _recorded(self, digests: dict[str, str], *, has_postponed: bool = False) -> Fields:
        record = Digests(1, self._workload, digests, has_postponed)
        return {_DIGESTS: msgspec.json.encode(record, order="sorted").decode()}


def digests_of(group: PodGroup | Unreadable | None) -> Digests | None:
    """Returns None for a group that another controller made, or whose annotation cannot be read."""
    if not isinstance(group, PodGroup):
        return None
    try:
        return msgspec.json.decode(group.metadata.annotations.get(DIGESTS_ANNOTATION, ""), type=Digests)
    except (msgspec.DecodeError, RecursionError):
        return None


def workload_digest(workload: Metadata) -> str:
    queue = {QUEUE_ANNOTATION: name} if (name := stated_queue(workload)) else {}
    return _digest([min_member(workload), inherited_annotations(workload) | user_label(workload) | queue])


def fields_of(group: PodGroup) -> Fields:
    """Returns the fields that the controller may change. It leaves alone whatever else a group has."""
    spec, metadata = group.spec, group.metadata
    fields: Fields = {QUEUE: spec.queue, _MIN_RESOURCES: quantities(spec.min_resources or NOTHING)}
    if spec.min_member:
        fields[_MIN_MEMBER] = spec.min_member
    if spec.priority_class_name:
        fields["spec.priorityClassName"] = spec.priority_class_name
    if topology := spec.network_topology:
        fields["spec.networkTopology"] = {"mode": topology.mode} | msgspec.to_builtins(topology)
    for part, settings in (("labels", metadata.labels), ("annotations", metadata.annotations)):
        for key, value in settings.items():
            if is_inherited(key) or key in (DIGESTS_ANNOTATION, USER_LABEL):
                fields[f"{part}.{key}"] = value
    return fields


def as_document(fields: Fields) -> dict[str, Any]:
    parts: dict[str, dict[str, Any]] = {"labels": {}, "annotations": {}, "spec": {}}
    for path, value in fields.items():
        part, _, key = path.partition(".")
        parts[part][key] = value
    return {"spec": parts.pop("spec"), "metadata": parts}


def _copy(path: str, source: Mapping[str, Any], target: dict[str, Any]) -> None:
    if path in source:
        target[path] = source[path]
    else:
        target.pop(path, None)


def _digest(value: object) -> str:
    return hashlib.blake2b(msgspec.json.encode(value, order="sorted"), digest_size=4).hexdigest()


def quantities(amounts: Resources) -> dict[str, str]:
    return {
        name: format_quantity(name.removeprefix("requests.").removeprefix("limits."), amount)
        for name, amount in amounts.items()
        if amount
    }
