"""The part of the PodGroup controller that knows JobSets and LeaderWorkerSets.

Which group a pod of a set joins depends on the set, so its newcomers wait here until that has been read. A kind of set
is watched only once a pod or a group of that kind has been seen.
"""

import asyncio
import hashlib
import logging
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from functools import partial
from http import HTTPStatus

import msgspec

from lahar import kube
from lahar.manifests.gangs import SetWorkload
from lahar.manifests.groups import group_name_for
from lahar.manifests.names import uid_of
from lahar.manifests.sets import SET_KINDS, Membership, SetGroups, set_of, splits_its_set
from lahar.manifests.workloads import owner_of
from lahar.objects import Metadata, Pod, PodGroup
from lahar.objects.disruption_budget import is_active
from lahar.objects.podgroups import NAME_PREFIX, job_name_of
from lahar.runtime.tasks import in_turns, race
from lahar.runtime.work_queue import WorkQueue
from lahar.service.cache import Change, ObjectCache
from lahar.service.controllers.owner_pods import OwnerIndex, OwnerPods
from lahar.service.controllers.requests import read

log = logging.getLogger(__name__)


class SetFollower:
    """Chooses the group of each newcomer of a set, and keeps the groups of a set in step with it."""

    def __init__(
        self,
        client: kube.Client,
        cache: ObjectCache,
        owners: OwnerIndex,
        scheduler_names: Collection[str],
        on_choice: Callable[[Pod, str], None],
        on_outdated: Callable[[OwnerPods], object],
    ) -> None:
        """`on_choice` is given a newcomer with the name of its group, and `on_outdated` a group to update."""
        self._client, self._cache, self._owners, self._scheduler_names = client, cache, owners, scheduler_names
        self._on_choice, self._on_outdated = on_choice, on_outdated
        self._groups = cache.store(PodGroup)
        self._memberships: dict[str, Membership] = {}
        """This has the set of each pod that is in one of the next two."""
        self._newcomers: dict[Membership, dict[str, Pod]] = {}
        self._splitting: dict[Membership, set[str]] = {}
        self._groups_of: defaultdict[Membership, set[str]] = defaultdict(set)
        self._digests: dict[Membership, bytes] = {}
        self._is_in_use = {kind: asyncio.Event() for kind in SET_KINDS}
        self._forbidden: set[type[SetWorkload]] = set()
        self._work = WorkQueue(workers=8, is_serial=True)
        self._is_running = False
        cache.subscribe(PodGroup, self._on_group)
        for kind in SET_KINDS:
            cache.subscribe(kind, self._on_set)

    async def run(self) -> None:
        self._is_running = True
        for membership in self._newcomers:
            self._enqueue(membership)
        await race(self._work.run(), *map(self._follow_once_in_use, SET_KINDS))

    def see_pod(self, pod: Pod, filed_with: OwnerPods | None) -> None:
        key, membership = pod.metadata.key, set_of(pod.metadata)
        if membership is None or pod.spec.scheduler_name not in self._scheduler_names:
            self.forget_pod(key)
            return
        was_split = self.is_split(membership)
        self.forget_pod(key)
        if splits_its_set(pod, filed_with.name if filed_with else ""):
            self._memberships[key] = membership
            self._splitting.setdefault(membership, set()).add(key)
            if not was_split:
                self._outdate(Membership(membership.kind, membership.key))
        elif not (filed_with or job_name_of(pod)) and is_active(pod):
            self._memberships[key] = membership
            self._newcomers.setdefault(membership, {})[key] = pod
            self._enqueue(membership)

    def forget_pod(self, key: str) -> None:
        if membership := self._memberships.pop(key, None):
            self._newcomers.get(membership, {}).pop(key, None)
            self._splitting.get(membership, set()).discard(key)
            for pods in (self._newcomers, self._splitting):
                if not pods.get(membership):
                    pods.pop(membership, None)

    def is_split(self, membership: Membership) -> bool:
        return membership in self._splitting

    async def read(self, membership: Membership) -> SetGroups | None:
        """Reads the set afresh. Returns None if it has gone, makes no sense, or is of a kind that we may not read."""
        namespace, _, name = membership.key.partition("/")
        try:
            found = await read(self._client, membership.kind, Metadata(name, namespace))
        except kube.KubeError as error:
            if not kube.has_status(error, HTTPStatus.FORBIDDEN):
                raise
            if membership.kind not in self._forbidden:
                self._forbidden.add(membership.kind)
                log.warning("the pods of %s will not start as gangs: %s", membership.kind.api.plural, error)
            return None
        return SetGroups(found) if found else None

    async def _follow_once_in_use(self, kind: type[SetWorkload]) -> None:
        await self._is_in_use[kind].wait()
        await self._cache.follow_optional(kind)

    def _enqueue(self, membership: Membership) -> None:
        if self._is_running:
            what = f"the pods of {membership.kind.api.kind} {membership.key} {membership.replica}".rstrip()
            self._work.put(what, partial(self._choose_groups, membership), sender=kube.Sender.of(membership.key))

    async def _choose_groups(self, membership: Membership) -> None:
        # Only the pods that came before the read are sure to be no newer than the set that it returns.
        if newcomers := list(self._newcomers.get(membership, {}).values()):
            await in_turns(self._choose_for(newcomers, membership, await self.read(membership)))

    def _choose_for(self, newcomers: list[Pod], membership: Membership, groups: SetGroups | None) -> Iterator[None]:
        """Chooses for one pod a step."""

        def has_group(name: str) -> bool:
            key = f"{membership.key.partition('/')[0]}/{name}"
            return key in self._groups or self._owners.of_group(key) is not None

        for pod in newcomers:
            if self._newcomers.get(membership, {}).get(pod.metadata.key) is pod:
                is_split = self.is_split(membership)
                name = groups.name_for(pod, has_group, is_split=is_split) if groups else group_name_for(pod)
                self._on_choice(pod, name)
            yield

    def _on_group(self, change: Change[PodGroup]) -> None:
        if change.old and (whole := _set_owning(change.old.metadata)):
            self._groups_of[whole].discard(change.key)
            if not self._groups_of[whole]:
                del self._groups_of[whole]
        if change.new and (whole := _set_owning(change.new.metadata)):
            self._groups_of[whole].add(change.key)
            self._is_in_use[whole.kind].set()

    def _on_set(self, change: Change[SetWorkload]) -> None:
        whole, workload = Membership(change.kind, change.key), change.new
        if not isinstance(workload, SetWorkload):
            self._digests.pop(whole, None)
            return
        if (digest := _digest(workload)) != self._digests.get(whole):
            self._digests[whole] = digest
            self._outdate(whole)
        prefix = f"{workload.metadata.namespace}/{NAME_PREFIX}{uid_of(workload)}"
        for key in self._groups_of.get(whole, ()):
            if key.startswith(prefix) and not workload.has_replica(key.removeprefix(prefix)):
                self._work.put(f"the end of PodGroup {key}", partial(self._delete, key), sender=kube.Sender.of(key))

    def _outdate(self, whole: Membership) -> None:
        for pods in filter(None, map(self._owners.of_group, self._groups_of.get(whole, ()))):
            pods.is_outdated = True
            self._on_outdated(pods)

    async def _delete(self, key: str) -> None:
        """Deletes the group of a replica that has been scaled away, unless it has pods, as in a rollout's surge."""
        if (group := self._groups.get(key)) and not self._owners.of_group(key):
            await kube.delete(self._client, PodGroup.api, group.metadata)


def _set_owning(group: Metadata) -> Membership | None:
    owner = owner_of(group) if group.name.startswith(NAME_PREFIX) else None
    candidates = (Membership(kind, owner.key) for kind in SET_KINDS) if owner else ()
    return next((each for each in candidates if each.owner == owner), None)


def _digest(workload: SetWorkload) -> bytes:
    """Returns a digest of all that a group takes from the set, which is kept in place of the far larger set."""
    meta = workload.metadata
    stated = (meta.uid, meta.labels, meta.annotations, workload.spec)
    return hashlib.blake2b(msgspec.json.encode(stated, order="sorted"), digest_size=8).digest()
