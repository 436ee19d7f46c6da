"""The PodGroup controller: pods that name no group get one, which follows their workload and goes when it is idle."""

import logging
import time
from collections.abc import Collection
from contextlib import aclosing
from http import HTTPStatus
from typing import Any, NamedTuple

import msgspec

from lahar import kube
from lahar.manifests.groups import NAME_PREFIX, group_name_for
from lahar.objects import Metadata, Object, Pod, PodGroup, Unreadable
from lahar.objects.owners import Owner, ReplicaSet, StatefulSet, kind_of
from lahar.objects.volcano import CHARGED_QUEUE_ANNOTATION, GROUP_ANNOTATION, RUNTIME_ANNOTATION, Phase
from lahar.runtime.events import Events
from lahar.runtime.notice import Notice
from lahar.runtime.tasks import race
from lahar.service.controllers.controller import Chores, follow_once_possible, is_refusal, read
from lahar.service.controllers.group_fields import (
    FROZEN,
    QUEUE,
    Draft,
    Fields,
    as_document,
    digests_of,
    fields_of,
    workload_digest,
)
from lahar.service.controllers.owner_pods import Families, Family

log = logging.getLogger(__name__)


_ECHO_SECONDS = 30.0
"""How long the watch may take to show a group that we have created."""
_CLEAN_UP_SECONDS = 2.0
"""A group that is deleted along with its pods may go first. It is made again only if they are still there."""


class _Say(NamedTuple):
    """All that a group takes from its workload."""

    group: str
    is_idle: bool
    digest: str

    @classmethod
    def of(cls, owner: Owner) -> "_Say":
        meta = owner.metadata
        group = f"{meta.namespace}/{NAME_PREFIX}{meta.uid}"
        return cls(group, not owner.spec.replicas, workload_digest(meta))


class GroupController:
    def __init__(
        self, client: kube.Client, events: Events, scheduler_names: Collection[str], default_queue: str
    ) -> None:
        self._client = client
        self._events = events
        self._default_queue = default_queue
        self._families = Families(scheduler_names)
        self._groups: dict[str, PodGroup | Unreadable] = {}
        self._says: dict[tuple[type[Object], str], _Say] = {}
        self._group_chores = Chores("PodGroup", self._tend_group, workers=16)
        self._pod_chores = Chores("the group of Pod", self._tend_pod, workers=16)

    def observe(self, kind: type[Object], item: Object | Unreadable) -> None:
        if isinstance(item, Pod):
            self._see_pod(item)
        elif kind is Pod:
            self._families.remove(item.metadata.key)
        elif kind is PodGroup and item.metadata.name.startswith(NAME_PREFIX):
            assert isinstance(item, PodGroup | Unreadable)
            self._see_group(item)

    def forget(self, kind: type[Object], key: str) -> None:
        if kind is Pod:
            self._families.remove(key)
        elif kind is PodGroup and key in self._groups:
            group = self._groups.pop(key)
            if family := self._families.of_group(key):
                family.awaited_until = 0
                family.deleted_group = group if isinstance(group, PodGroup) else None
                self._check(family)

    async def run(self) -> None:
        self._says.clear()
        await race(
            self._pod_chores.run(),
            self._group_chores.run(self._check_all),
            self._follow(ReplicaSet),
            self._follow(StatefulSet),
        )

    def _see_pod(self, pod: Pod) -> None:
        if (family := self._families.file(pod)) is None:
            return
        is_newcomer = pod.metadata.key in family.newcomers
        if is_newcomer and not family.bound and (digests := digests_of(self._groups.get(family.key))):
            family.is_outdated |= digests.has_postponed
        if not self._check(family) and is_newcomer:
            self._pod_chores.add(pod.metadata.key)

    def _see_group(self, group: PodGroup | Unreadable) -> None:
        key = group.metadata.key
        is_new = key not in self._groups
        self._groups[key] = group
        if family := self._families.of_group(key):
            family.deleted_group = None
            if _lacks_digests(group):
                family.is_outdated = True
                self._group_chores.add(key)
        if is_new and (self._is_idle(group) or (family and family.newcomers)):
            self._group_chores.add(key)

    async def _follow(self, kind: type[Owner]) -> None:
        async with aclosing(follow_once_possible(self._client, kind)) as updates:
            async for update in updates:
                if isinstance(update, kube.Deleted):
                    self._says.pop((kind, update.key), None)
                elif isinstance(update, kube.Changed) and isinstance(update.object, Owner):
                    self._see_owner(update.object)

    def _see_owner(self, owner: Owner) -> None:
        key, say = (type(owner), owner.metadata.key), _Say.of(owner)
        before, self._says[key] = self._says.get(key), say
        if say == before:
            return
        group, family = self._groups.get(say.group), self._families.of_group(say.group)
        if family:
            recorded = digests_of(group)
            was_missed = recorded is not None and recorded.workload != say.digest
            family.is_outdated |= was_missed or before is not None
        if family or group:
            self._group_chores.add(say.group)

    def _check_all(self) -> None:
        for family in self._families:
            family.is_outdated &= bool(family.newcomers)  # Otherwise the last leader has seen to it.
            family.is_outdated |= _lacks_digests(self._groups.get(family.key))
            if not self._check(family):
                self._let_newcomers_join(family)

    def _check(self, family: Family) -> bool:
        """Whether its group needs work, which is then on its way."""
        if not self._has_group(family):
            self._group_chores.add(family.key, 0 if family.newcomers else _CLEAN_UP_SECONDS)
        elif family.is_outdated:
            self._group_chores.add(family.key)
        else:
            return False
        return True

    def _has_group(self, family: Family) -> bool:
        return family.key in self._groups or time.monotonic() < family.awaited_until

    def _is_idle(self, group: PodGroup | Unreadable) -> bool:
        owner = group.metadata.controller
        kind = owner and kind_of(owner)
        say = self._says.get((kind, f"{group.metadata.namespace}/{owner.name}")) if owner and kind else None
        return say is not None and say.is_idle and say.group == group.metadata.key

    def _let_newcomers_join(self, family: Family) -> None:
        for key in family.newcomers:
            self._pod_chores.add(key)

    async def _tend_group(self, key: str) -> None:
        if (group := self._groups.get(key)) and self._is_idle(group):
            owner = await read_owner(self._client, group.metadata)
            if owner and not owner.spec.replicas:
                await kube.delete(self._client, PodGroup.api, group.metadata)
                return
        if (family := self._families.of_group(key)) is None:
            return
        if not self._has_group(family) or family.is_outdated:
            await self._shape_group(family)
        if self._has_group(family):
            self._let_newcomers_join(family)
        if key not in self._groups and (family.newcomers or self._has_group(family)):
            self._group_chores.add(key, _ECHO_SECONDS)

    async def _shape_group(self, family: Family) -> None:
        was_outdated, family.is_outdated = family.is_outdated, False
        try:
            await self._write_group(family)
        except kube.KubeError as error:
            family.is_outdated |= was_outdated
            self._tell_of(family, error)
            raise
        family.problem = ""

    async def _write_group(self, family: Family) -> None:
        if family.bound and not (self._has_group(family) or family.deleted_group):
            # A newcomer can ask for any queue, so a started group is made again from a pod that started in it.
            pod = await read(self._client, Pod, family.youngest_bound)
        else:
            pod = family.spokesman or await read(self._client, Pod, family.youngest)
        if pod is None or self._families.of_pod(pod.metadata.key) is not family:
            family.is_outdated = True
            self._group_chores.add(family.key, _CLEAN_UP_SECONDS)
            return
        owner = await read_owner(self._client, pod.metadata)
        if _wants_group(family, pod, owner):
            write = self._update_group if self._has_group(family) else self._create_group
            await write(family, pod, owner)

    async def _create_group(self, family: Family, pod: Pod, owner: Owner | None) -> None:
        draft = Draft(pod, owner, self._default_queue)
        fields = draft.new_fields()
        if family.bound and family.deleted_group:
            fields = draft.revise(family.deleted_group, has_started=True).fields
        elif family.bound and (queue := pod.metadata.annotations.get(CHARGED_QUEUE_ANNOTATION)):
            fields[QUEUE] = queue
        # A group with bound pods must not be Pending, or the admission policy would let its tenant edit the guards.
        await create_group(self._client, draft.group, fields, Phase.RUNNING if family.bound else Phase.PENDING)
        family.awaited_until = time.monotonic() + _ECHO_SECONDS
        log.debug("created PodGroup %s for Pod %s", family.key, pod.metadata.key)

    async def _update_group(self, family: Family, pod: Pod, owner: Owner | None) -> None:
        """It reads the group afresh, because the watch may not show the last update yet."""
        draft = earlier = Draft(pod, owner, self._default_queue)
        if (group := await read(self._client, PodGroup, draft.group.metadata)) is None:
            return
        if digests_of(group) is None and family.newcomers and family.bound:
            # The newcomer may come from a new template. A bound pod shows what the template said before.
            member = await read(self._client, Pod, family.youngest_bound)
            earlier = Draft(member or pod, owner, self._default_queue)
        fields, postponed = draft.revise(group, has_started=bool(family.bound), earlier=earlier)
        await update_group(self._client, group, fields)
        if postponed:
            text = (
                f"the workload's change of {', '.join(postponed)} takes effect when all its pods are replaced at once"
            )
            self._events.warn(PodGroup.api, group.metadata, Notice.cut_to_fit("UpdatePostponed", text), once=True)

    async def _tend_pod(self, key: str) -> None:
        if (family := self._families.of_pod(key)) and (pod := family.newcomers.get(key)):
            try:
                await join_group(self._client, pod)
            except kube.KubeError as error:
                self._warn(pod, error)
                raise
            if family.newcomers.get(key) is pod:
                del family.newcomers[key]

    def _tell_of(self, family: Family, error: kube.KubeError) -> None:
        """One pod tells for all, or a large workload would flood the API server with Events."""
        if is_refusal(error) and family.problem != str(error) and (pod := family.spokesman):
            family.problem = str(error)
            self._warn(pod, error)

    def _warn(self, pod: Pod, error: kube.KubeError) -> None:
        if is_refusal(error):
            notice = Notice.cut_to_fit("FailedPodGroup", f"cannot give it a PodGroup: {error}")
            self._events.warn(Pod.api, pod.metadata, notice, once=True)


def _lacks_digests(group: PodGroup | Unreadable | None) -> bool:
    """Whether the group of a workload needs digests now, so that a later change of the workload can be recognised."""
    owner = group.metadata.controller if isinstance(group, PodGroup) else None
    return owner is not None and owner.kind != Pod.api.kind and digests_of(group) is None


def _wants_group(family: Family, pod: Pod, owner: Owner | None) -> bool:
    """Not if its pods are about to be deleted. A newcomer gets one even so if its owner is nowhere to be found."""
    if owner:
        return bool(owner.spec.replicas) and not owner.metadata.deletion_timestamp
    reference = pod.metadata.controller
    return bool(family.newcomers) or reference is None or kind_of(reference) is None


Document = dict[str, Any]


async def read_owner(client: kube.Client, child: Metadata) -> Owner | None:
    """None if it has gone, or is of a kind that has no say. Afresh: a minimum that came late would let a gang split."""
    if (reference := child.controller) is None or (kind := kind_of(reference)) is None:
        return None
    owner = await read(client, kind, Metadata(reference.name, child.namespace))
    return owner if owner and owner.metadata.uid == reference.uid else None


async def create_group(client: kube.Client, group: PodGroup, fields: Fields, phase: Phase) -> None:
    document: Document = as_document(fields) | {"status": {"phase": phase}}
    owners = msgspec.to_builtins(group.metadata.owner_references)
    document["metadata"] |= {"name": group.metadata.name, "namespace": group.metadata.namespace}
    document["metadata"]["ownerReferences"] = owners
    # Only now, so that a run time which is later put on the group by hand stays.
    if runtime := group.metadata.annotations.get(RUNTIME_ANNOTATION):
        document["metadata"]["annotations"][RUNTIME_ANNOTATION] = runtime
    try:
        await kube.create_unless_there(client, PodGroup.api, document)
    except kube.ApiError as error:
        # Some clusters, OpenShift among them, let only those who may edit an owner's finalizers set this.
        if error.status != HTTPStatus.FORBIDDEN or "blockOwnerDeletion" not in error.message:
            raise
        for owner in owners:
            owner.pop("blockOwnerDeletion", None)
        await kube.create_unless_there(client, PodGroup.api, document)


async def update_group(client: kube.Client, shown: PodGroup, fields: Fields) -> None:
    """A change of the queue or a guard fails with 409 if the group has moved on, because it may have started."""
    before = fields_of(shown)
    if not (changes := _merge_patch(as_document(before), as_document(fields))):
        return
    if any(before.get(path) != fields.get(path) for path in FROZEN):
        changes.setdefault("metadata", {})["resourceVersion"] = shown.metadata.resource_version
    if before[QUEUE] != fields[QUEUE]:
        changes["status"] = {"phase": Phase.PENDING}  # The new queue has yet to admit it.
    await kube.patch(client, PodGroup.api, shown.metadata, changes)


async def join_group(client: kube.Client, pod: Pod) -> None:
    """Fails with 409 if the pod has moved on, as it may have been given another group."""
    joined = {"resourceVersion": pod.metadata.resource_version, "annotations": {GROUP_ANNOTATION: group_name_for(pod)}}
    await kube.patch(client, Pod.api, pod.metadata, {"metadata": joined})


def _merge_patch(old: Document, new: Document) -> Document:
    changes: Document = {key: None for key in old if key not in new}
    for key, value in new.items():
        if value != old.get(key):
            changes[key] = _merge_patch(old[key], value) if isinstance(old.get(key), dict) else value
    return changes
