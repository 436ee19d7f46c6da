"""The PodGroup controller: pods that name no group get one, which follows their workload and goes when it is idle."""

import logging
import time
from collections.abc import Callable, Collection, Iterator
from functools import partial
from http import HTTPStatus
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from lahar import kube
from lahar.manifests.groups import group_name_for
from lahar.manifests.sets import set_of
from lahar.objects import Metadata, Object, Pod, PodGroup, Unreadable
from lahar.objects.owners import Owner, ReplicaSet, StatefulSet, kind_of
from lahar.objects.podgroups import NAME_PREFIX
from lahar.objects.volcano import CHARGED_QUEUE_ANNOTATION, GROUP_ANNOTATION, RUNTIME_ANNOTATION, Phase
from lahar.runtime.events import Events
from lahar.runtime.notice import Notice
from lahar.runtime.tasks import in_turns, race
from lahar.runtime.work_queue import WorkQueue
from lahar.service.cache import Change, ObjectCache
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
from lahar.service.controllers.owner_pods import OwnerIndex, OwnerPods
from lahar.service.controllers.requests import is_refusal, read
from lahar.service.controllers.sets import SetFollower

log = logging.getLogger(__name__)


_WATCHED_WORKLOADS: tuple[type[Owner], ...] = (ReplicaSet, StatefulSet)

_ECHO_SECONDS = 30.0
"""The watch may take this long to show a group that we have created."""
_CLEAN_UP_SECONDS = 2.0
"""A group that is deleted along with its pods may go first. It is made again only if they are still there."""

Document = dict[str, Any]


class _WorkloadSummary(NamedTuple):
    """All that a group takes from its workload. It is kept in place of the far larger workload."""

    group: str
    is_idle: bool
    digest: str

    @classmethod
    def of(cls, owner: Owner) -> "_WorkloadSummary":
        meta = owner.metadata
        group = f"{meta.namespace}/{NAME_PREFIX}{meta.uid}"
        return cls(group, not owner.spec.replicas, workload_digest(meta))


class GroupController:
    """Keeps one PodGroup for each owner of pods or gang of a set, and annotates each pod with the group's name."""

    def __init__(
        self,
        client: kube.Client,
        cache: ObjectCache,
        events: Events,
        scheduler_names: Collection[str],
        default_queue: str,
    ) -> None:
        self._client = client
        self._events = events
        self._default_queue = default_queue
        self._owners = OwnerIndex(scheduler_names)
        self._cache = cache
        self._groups = cache.store(PodGroup)
        self._summaries: dict[tuple[type[Object], str], _WorkloadSummary] = {}
        self._group_work = WorkQueue(workers=16, is_serial=True)
        self._pod_work = WorkQueue(workers=16, is_serial=True)
        self._is_running = False
        self._sets = SetFollower(client, cache, self._owners, scheduler_names, self._see_pod, self._check)
        # The cache stores no pods, so a standby too must follow them. It queues no work until it runs.
        cache.subscribe(Pod, self._on_pod)
        cache.subscribe(PodGroup, self._on_group)
        for kind in _WATCHED_WORKLOADS:
            cache.subscribe(kind, self._on_workload)

    async def run(self) -> None:
        self._is_running = True
        await in_turns(self._check_all())
        watches = map(self._cache.follow_optional, _WATCHED_WORKLOADS)
        await race(self._pod_work.run(), self._group_work.run(), self._sets.run(), *watches)

    def _on_pod(self, change: Change[Pod]) -> None:
        if isinstance(change.new, Pod):
            self._see_pod(change.new)
        else:
            self._owners.remove(change.key)
            self._sets.forget_pod(change.key)

    def _on_group(self, change: Change[PodGroup]) -> None:
        if change.new is None:
            if change.old and (pods := self._owners.of_group(change.key)):
                pods.awaited_until = 0
                pods.deleted_group = change.old if isinstance(change.old, PodGroup) else None
                self._check(pods)
        elif change.new.metadata.name.startswith(NAME_PREFIX):
            self._see_group(change.new, is_new=change.old is None)

    def _on_workload(self, change: Change[Owner]) -> None:
        if change.new is None:
            self._summaries.pop((change.kind, change.key), None)
        elif isinstance(change.new, Owner):
            self._see_owner(change.new)

    def _enqueue_group(self, key: str, delay: float = 0) -> None:
        if self._is_running:
            work = partial(self._reconcile_group, key)
            self._group_work.put(f"PodGroup {key}", work, delay, sender=kube.Sender.of(key))

    def _enqueue_pod(self, key: str) -> None:
        if self._is_running:
            work = partial(self._reconcile_pod, key)
            self._pod_work.put(f"the group of Pod {key}", work, sender=kube.Sender.of(key))

    def _see_pod(self, pod: Pod, chosen: str = "") -> None:
        pods = self._owners.file(pod, chosen)
        self._sets.see_pod(pod, pods)
        if pods is None:
            return
        if chosen and len(pods.members) == 1:  # The set may have changed while this group had no pods.
            pods.is_outdated = True
        is_newcomer = pod.metadata.key in pods.newcomers
        if is_newcomer:
            pods.is_outdated |= self._can_take_postponed_change(pods)
        if not self._check(pods) and is_newcomer:
            self._enqueue_pod(pod.metadata.key)

    def _see_group(self, group: PodGroup | Unreadable, *, is_new: bool) -> None:
        key = group.metadata.key
        if pods := self._owners.of_group(key):
            pods.deleted_group = None
            if _lacks_digests(group):
                pods.is_outdated = True
                self._enqueue_group(key)
        if is_new and (self._is_idle(group) or (pods and pods.newcomers)):
            self._enqueue_group(key)

    def _see_owner(self, owner: Owner) -> None:
        key, summary = (type(owner), owner.metadata.key), _WorkloadSummary.of(owner)
        before, self._summaries[key] = self._summaries.get(key), summary
        if summary == before:
            return
        group, pods = self._groups.get(summary.group), self._owners.of_group(summary.group)
        if pods:
            recorded = digests_of(group)
            was_missed = recorded is not None and recorded.workload != summary.digest
            pods.is_outdated |= was_missed or before is not None
        if pods or group:
            self._enqueue_group(summary.group)

    def _check_all(self) -> Iterator[None]:
        """Checks one owner a step."""
        for pods in list(self._owners):
            pods.is_outdated &= bool(pods.newcomers)  # Otherwise the last leader has seen to it.
            # At the start the pods may have been listed before their groups, so this could not be told until now.
            pods.is_outdated |= _lacks_digests(self._groups.get(pods.key)) or self._can_take_postponed_change(pods)
            if not self._check(pods):
                yield from self._let_newcomers_join(pods)
            yield

    def _check(self, pods: OwnerPods) -> bool:
        """Queues the group if it needs work, and says whether it did."""
        if not self._has_group(pods):
            self._enqueue_group(pods.key, 0 if pods.newcomers else _CLEAN_UP_SECONDS)
        elif pods.is_outdated:
            self._enqueue_group(pods.key)
        else:
            return False
        return True

    def _can_take_postponed_change(self, pods: OwnerPods) -> bool:
        digests = digests_of(self._groups.get(pods.key)) if pods.newcomers and not pods.bound else None
        return digests is not None and digests.has_postponed

    def _has_group(self, pods: OwnerPods) -> bool:
        return pods.key in self._groups or time.monotonic() < pods.awaited_until

    def _is_idle(self, group: PodGroup | Unreadable) -> bool:
        owner = group.metadata.controller
        kind = owner and kind_of(owner)
        summary = self._summaries.get((kind, f"{group.metadata.namespace}/{owner.name}")) if owner and kind else None
        return summary is not None and summary.is_idle and summary.group == group.metadata.key

    def _let_newcomers_join(self, pods: OwnerPods) -> Iterator[None]:
        """Queues one pod a step."""
        for key in list(pods.newcomers):
            self._enqueue_pod(key)
            yield

    async def _reconcile_group(self, key: str) -> None:
        if (group := self._groups.get(key)) and self._is_idle(group):
            owner = await _read_owner(self._client, group.metadata)
            if owner and not owner.spec.replicas:
                await kube.delete(self._client, PodGroup.api, group.metadata)
                return
        if (pods := self._owners.of_group(key)) is None:
            return
        if not self._has_group(pods) or pods.is_outdated:
            await self._shape_group(pods)
        if self._has_group(pods):
            await in_turns(self._let_newcomers_join(pods))
        if key not in self._groups and (pods.newcomers or self._has_group(pods)):
            self._enqueue_group(key, _ECHO_SECONDS)

    async def _shape_group(self, pods: OwnerPods) -> None:
        was_outdated, pods.is_outdated = pods.is_outdated, False
        try:
            await self._write_group(pods)
        except kube.KubeError as error:
            pods.is_outdated |= was_outdated
            self._tell_of(pods, error)
            raise
        pods.problem = ""

    async def _write_group(self, pods: OwnerPods) -> None:
        if pods.bound and not (self._has_group(pods) or pods.deleted_group):
            # A newcomer can ask for any queue, so a started group is made again from a pod that started in it.
            pod = await read(self._client, Pod, pods.youngest_bound)
        else:
            pod = pods.template_pod or await read(self._client, Pod, pods.youngest)
        if pod is None or self._owners.of_pod(pod.metadata.key) is not pods:
            pods.is_outdated = True
            self._enqueue_group(pods.key, _CLEAN_UP_SECONDS)
            return
        if (draft_for := await self._drafter(pods, pod)) is None:
            return
        if self._has_group(pods):
            await self._update_group(pods, pod, draft_for)
        else:
            await self._create_group(pods, pod, draft_for(pod))

    async def _drafter(self, pods: OwnerPods, pod: Pod) -> Callable[[Pod], Draft] | None:
        """Reads the pod's workload, and returns what drafts a group from it. Returns None if it wants no group."""
        membership = set_of(pod.metadata)
        groups = await self._sets.read(membership) if membership else None
        if pods.name == group_name_for(pod):
            owner = await _read_owner(self._client, pod.metadata)
            if not _wants_group(pods, pod, owner):
                return None
            owner = owner or Owner(Metadata())
            if groups:
                owner = replace(owner, metadata=groups.laid_under(owner.metadata))
            return partial(Draft.of_owner, owner=owner, default_queue=self._default_queue)
        is_split = membership is not None and self._sets.is_split(membership)
        asked = groups.group_for(pod, "", is_split=is_split) if groups else None
        if groups and asked and asked.metadata.key == pods.key:
            workload = groups.workload.metadata
            draft = Draft(pod, asked, workload, self._default_queue, is_of_set=True)
            return None if workload.deletion_timestamp else lambda _: draft
        # The set has gone or changed since this group was chosen, so its newcomers need another choice.
        for newcomer in list(pods.newcomers.values()):
            self._owners.remove(newcomer.metadata.key)
            self._see_pod(newcomer)
        return None

    async def _create_group(self, pods: OwnerPods, pod: Pod, draft: Draft) -> None:
        fields = draft.new_fields()
        if pods.bound and pods.deleted_group:
            fields = draft.revise(pods.deleted_group, has_started=True).fields
        elif pods.bound and (queue := pod.metadata.annotations.get(CHARGED_QUEUE_ANNOTATION)):
            fields[QUEUE] = queue
        # A group with bound pods must not be Pending, or the admission policy would let its tenant edit the guards.
        await _post_group(self._client, draft.group, fields, Phase.RUNNING if pods.bound else Phase.PENDING)
        pods.awaited_until = time.monotonic() + _ECHO_SECONDS
        log.debug("created PodGroup %s for Pod %s", pods.key, pod.metadata.key)

    async def _update_group(self, pods: OwnerPods, pod: Pod, draft_for: Callable[[Pod], Draft]) -> None:
        """Updates the group from a fresh read, because the watch may not show the last update yet."""
        draft = earlier = draft_for(pod)
        if (group := await read(self._client, PodGroup, draft.group.metadata)) is None:
            return
        if digests_of(group) is None and pods.newcomers and pods.bound:
            # The newcomer may come from a new template. A bound pod shows what the template said before.
            member = await read(self._client, Pod, pods.youngest_bound)
            earlier = draft_for(member or pod)
        fields, postponed = draft.revise(group, has_started=bool(pods.bound), earlier=earlier)
        await _patch_group(self._client, group, fields)
        if postponed:
            text = (
                f"the workload's change of {', '.join(postponed)} takes effect when all its pods are replaced at once"
            )
            self._events.warn(PodGroup.api, group.metadata, Notice.cut_to_fit("UpdatePostponed", text), once=True)

    async def _reconcile_pod(self, key: str) -> None:
        if (pods := self._owners.of_pod(key)) and (pod := pods.newcomers.get(key)):
            try:
                await _join_group(self._client, pod, pods.name)
            except kube.KubeError as error:
                self._warn(pod, error)
                raise
            if pods.newcomers.get(key) is pod:
                del pods.newcomers[key]

    def _tell_of(self, pods: OwnerPods, error: kube.KubeError) -> None:
        """Puts a refusal on one pod only, or a large workload would flood the API server with Events."""
        if is_refusal(error) and pods.problem != str(error) and (pod := pods.template_pod):
            pods.problem = str(error)
            self._warn(pod, error)

    def _warn(self, pod: Pod, error: kube.KubeError) -> None:
        if is_refusal(error):
            notice = Notice.cut_to_fit("FailedPodGroup", f"cannot give it a PodGroup: {error}")
            self._events.warn(Pod.api, pod.metadata, notice, once=True)


def _lacks_digests(group: PodGroup | Unreadable | None) -> bool:
    """Says whether a workload's group needs digests now, so that a later change of the workload can be recognised."""
    owner = group.metadata.controller if isinstance(group, PodGroup) else None
    return owner is not None and owner.kind != Pod.api.kind and digests_of(group) is None


def _wants_group(pods: OwnerPods, pod: Pod, owner: Owner | None) -> bool:
    """Says whether the pods should have a group, which they should not if they are about to be deleted.

    A pod that names no group yet gets one even if its owner is nowhere to be found.
    """
    if owner:
        return bool(owner.spec.replicas) and not owner.metadata.deletion_timestamp
    reference = pod.metadata.controller
    return bool(pods.newcomers) or reference is None or kind_of(reference) is None


async def _read_owner(client: kube.Client, child: Metadata) -> Owner | None:
    """Reads the owner afresh, since a minimum that came late would let a gang split.

    Returns None if the owner has gone, or is of a kind that has no say in the group.
    """
    if (reference := child.controller) is None or (kind := kind_of(reference)) is None:
        return None
    owner = await read(client, kind, Metadata(reference.name, child.namespace))
    return owner if owner and owner.metadata.uid == reference.uid else None


async def _post_group(client: kube.Client, group: PodGroup, fields: Fields, phase: Phase) -> None:
    document: Document = as_document(fields) | {"status": {"phase": phase}}
    owners = msgspec.to_builtins(group.metadata.owner_references)
    document["metadata"] |= {"name": group.metadata.name, "namespace": group.metadata.namespace}
    document["metadata"]["ownerReferences"] = owners
    # The run time is written only at creation, so that one which is later put on the group by hand stays.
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


async def _patch_group(client: kube.Client, shown: PodGroup, fields: Fields) -> None:
    """Writes the changed fields.

    A change of the queue or a guard fails with 409 if the group has moved on, because it may have started.
    """
    before = fields_of(shown)
    if not (changes := _merge_patch(as_document(before), as_document(fields))):
        return
    if any(before.get(path) != fields.get(path) for path in FROZEN):
        changes.setdefault("metadata", {})["resourceVersion"] = shown.metadata.resource_version
    if before[QUEUE] != fields[QUEUE]:
        changes["status"] = {"phase": Phase.PENDING}  # The new queue has yet to admit it.
    await kube.patch(client, PodGroup.api, shown.metadata, changes)


async def _join_group(client: kube.Client, pod: Pod, name: str) -> None:
    """Annotates the pod. This fails with 409 if the pod has moved on, as it may have been given another group."""
    joined = {"resourceVersion": pod.metadata.resource_version, "annotations": {GROUP_ANNOTATION: name}}
    await kube.patch(client, Pod.api, pod.metadata, {"metadata": joined})


def _merge_patch(old: Document, new: Document) -> Document:
    changes: Document = {key: None for key in old if key not in new}
    for key, value in new.items():
        if value != old.get(key):
            changes[key] = _merge_patch(old[key], value) if isinstance(old.get(key), dict) else value
    return changes
