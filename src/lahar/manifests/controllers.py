"""Imitates the controllers that act on new objects.

They create pods for the workloads that have none, then PodGroups for the pods that have none, and they give each
disruption budget a status.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import partial

import msgspec
from msgspec.structs import replace

from lahar import limits
from lahar.manifests.defaults import Priorities
from lahar.manifests.feedback import InputError
from lahar.manifests.gangs import SetWorkload
from lahar.manifests.groups import (
    MIN_MEMBER_ANNOTATION,
    group_for,
    group_name_for,
    min_member,
    stated_queue,
    with_runtime,
)
from lahar.manifests.names import some_of, title
from lahar.manifests.reader import Manifests
from lahar.manifests.sets import SetGroups, owners_of, set_of, splits_its_set
from lahar.manifests.store import Store
from lahar.manifests.volcano_job import VolcanoJobWorkload
from lahar.manifests.workloads import (
    Deployment,
    GangWorkload,
    Job,
    Owner,
    ReplicaSet,
    StatefulSet,
    Template,
    Workload,
    owner_of,
)
from lahar.objects import Metadata, Pod, PodDisruptionBudget, PodGroup
from lahar.objects.disruption_budget import Budgets, BudgetStatus, is_active, is_healthy
from lahar.objects.duration import Duration
from lahar.objects.owners import kind_of
from lahar.objects.podgroups import CoschedulingGroup, job_key_of, job_name_of
from lahar.objects.volcano import GROUP_ANNOTATION, QUEUE_ANNOTATION, RUNTIME_ANNOTATION

_WITHOUT_REPLICAS = {("batch", "Job"), ("batch.volcano.sh", "Job"), ("apps", "DaemonSet")}


class Controllers:
    """Stands in for the workload controllers and the PodGroup controller, and warns of what they would not do."""

    def __init__(self, store: Store, manifests: Manifests, scheduler_names: Collection[str]) -> None:
        self._store = store
        self._manifests = manifests
        self._ours = frozenset(scheduler_names)
        self._warn = manifests.warnings.append
        self.workloads = manifests.workloads()
        """These are the workloads of the input, and after `new_pods` also those that they create."""

    def new_pods(self, priorities: Priorities) -> Iterator[Pod]:
        """Yields the pods of the workloads that have none. It also stores the PodGroups that their controllers make."""
        workloads = self._for_our_scheduler(self._without_pods())
        self._check_size(workloads)
        self._warn_of_idle()
        groups = {owner_of(group.metadata): group.metadata.name for group in self._store.all(PodGroup)}
        for workload in workloads:
            if isinstance(workload, StatefulSet):
                self._warn_of_deadlock(workload)
            if isinstance(workload, VolcanoJobWorkload):
                self._warn_of_later_tasks(workload)
            for note in workload.notes():
                self._warn(f"{title(workload)}: {note}")
            self._create_parts(workload)
            if not isinstance(workload, GangWorkload):
                yield from workload.pods()
            elif name := groups.get(workload.as_owner) or self._group_of_same_name(workload):
                yield from (_in_group(pod, name) for pod in workload.pods())
            else:
                self._store.create(group := workload.group(priorities.value_of))
                self._warn_of_ignored_annotations(workload, group)
                yield from workload.pods()

    def delete_unwanted_pods(self) -> None:
        """Deletes the unbound pods of suspended or finished Jobs, as the Job controller would before they started."""
        jobs = {owner: each for owner, each in self.workloads.items() if isinstance(each, Job)}
        stopped = {owner for owner, job in jobs.items() if job.spec.suspend or job.status.finished}
        if not stopped:
            return
        for pod in self._store.readable(Pod):
            if not pod.spec.node_name and not pod.status.has_finished and owner_of(pod.metadata) in stopped:
                self._store.delete(pod)

    def create_groups(self, default_queue: str) -> None:
        """Puts each of our pods that names no PodGroup into the one that the PodGroup controller would create."""
        ours = [pod for pod in self._store.readable(Pod) if pod.spec.scheduler_name in self._ours]
        sets = {owner: SetGroups(each) for owner, each in self.workloads.items() if isinstance(each, SetWorkload)}
        split = {set_of(pod.metadata) for pod in ours if splits_its_set(pod)} if sets else set()
        ungrouped = [pod for pod in ours if not job_name_of(pod)]
        # When several pods share a group, it is made from the oldest of them.
        for pod in sorted(ungrouped, key=lambda pod: (pod.metadata.created, pod.metadata.name)):
            name = own = group_name_for(pod)
            has_group = partial(self._has_group, pod.metadata.namespace)
            groups = sets.get(membership.owner) if (membership := set_of(pod.metadata)) else None
            if groups:
                name = groups.name_for(pod, has_group, is_split=membership in split)
                if name == own:
                    split.add(membership)
                elif not has_group(name) and (group := groups.group_for(pod, default_queue, is_split=False)):
                    self._store.create(group)
            if not has_group(name):
                self._store.create(self._group_of_owner(pod, groups, default_queue))
            self._store.put(_in_group(pod, name))

    def state_runtimes(self) -> None:
        """Copies each Volcano Job's `runningEstimate` to its group, and warns of run times that cannot be read."""
        unreadable = defaultdict(list)
        for group in self._store.readable(PodGroup):
            owner = owner_of(group.metadata)
            job = self.workloads.get(owner) if owner else None
            estimated = with_runtime(group, job.spec.running_estimate) if isinstance(job, VolcanoJobWorkload) else group
            self._store.put(estimated)
            if (stated := estimated.metadata.annotations.get(RUNTIME_ANNOTATION)) and not Duration.positive(stated):
                unreadable[stated].append(title(job or group))
        for stated, titles in unreadable.items():
            self._warn(f"{some_of(titles)}: the run time {stated!r:.40} is no duration such as 1h30m, and is ignored")

    def _has_group(self, namespace: str, name: str) -> bool:
        return self._store.get(PodGroup, f"{namespace}/{name}") is not None

    def _group_of_owner(self, pod: Pod, of_set: SetGroups | None, default_queue: str) -> PodGroup:
        # On a cluster the PodGroup controller reads only Kubernetes' own workloads.
        reference = pod.metadata.controller
        owner = owner_of(pod.metadata) if reference and kind_of(reference) else None
        workload = self.workloads.get(owner) if owner else None
        metadata, deadline = (workload.metadata, workload.deadline) if workload else (Metadata(), None)
        if isinstance(workload, Deployment):  # Its pods' owner is a ReplicaSet, which gets no label from it.
            metadata = replace(metadata, labels={})
        return group_for(pod, of_set.laid_under(metadata) if of_set else metadata, default_queue, deadline)

    def _create_parts(self, workload: Workload) -> None:
        for part in workload.parts():
            if isinstance(part, Workload):
                self.workloads[part.as_owner] = part
            elif self._store.create(part) and isinstance(part, PodGroup | CoschedulingGroup):
                self._warn_of_ignored_annotations(workload, part)

    def _without_pods(self) -> list[Workload]:
        """Returns the workloads that want pods and have none."""
        wanting = [each for _, each in sorted(self.workloads.items()) if each.size]
        if not wanting:
            return []
        owners = self._owners_of_pods()
        served = {each.as_owner for each in wanting if each.as_owner in owners or each.delegate in owners}
        if restated := [each for each in wanting if each.as_owner in served and not each.metadata.resource_version]:
            self._leave_out(restated, "pods exist already, and are planned as they are")
        lacking = [each for each in wanting if each.as_owner not in served and not each.metadata.deletion_timestamp]
        # A dump may hold both a JobSet and its Jobs, say. Their pods are made only once.
        parents = {owner for each in lacking for owner in (each.as_owner, each.delegate)}
        return [each for each in lacking if parents.isdisjoint({*owners_of(each.metadata)} - {each.as_owner})]

    def _owners_of_pods(self) -> set[Owner]:
        """Returns the workloads that have pods. One that owns a PodGroup has the pods that are in that group."""
        owners = {owner for pod in self._store.all(Pod) for owner in owners_of(pod.metadata)}
        jobs = set(map(job_key_of, self._store.readable(Pod)))
        groups = (group.metadata for group in self._store.all(PodGroup) if group.metadata.key in jobs)
        return owners.union(filter(None, map(owner_of, groups)))

    def _for_our_scheduler(self, workloads: list[Workload]) -> list[Workload]:
        ours, foreign = [], defaultdict(list)
        for workload in workloads:
            if workload.scheduler_names & self._ours:
                ours.append(workload)
            else:
                foreign[min(workload.scheduler_names)].append(workload)
        for scheduler, theirs in sorted(foreign.items()):
            self._leave_out(theirs, f"{left_to(scheduler, self._ours)} in the pod template")
        return ours

    def _leave_out(self, workloads: list[Workload], why: str) -> None:
        self._manifests.leave_out([title(each) for each in workloads], why)

    def _check_size(self, workloads: list[Workload]) -> None:
        """Raises InputError, before any pod is made, if the workloads want too many. It names the largest."""
        for measure, most, what in (
            (_count, limits.CREATED_OBJECTS, f"{limits.CREATED_OBJECTS:,} pods and claims"),
            (_bytes, limits.CREATED_BYTES, f"{limits.describe_bytes(limits.CREATED_BYTES)} of pods and claims"),
        ):
            if sum(map(measure, workloads)) > most:
                largest = max(workloads, key=measure)
                origin = self._manifests.objects[type(largest), largest.metadata.key].origin
                raise InputError(
                    f"{origin}: {title(largest)}: with its {largest.size:,} replicas"
                    f" the workloads want more than the limit of {what}"
                )

    def _group_of_same_name(self, job: GangWorkload) -> str | None:
        """Returns the name of a group that is called just as the job is. The job's controller would adopt it."""
        return job.metadata.name if self._store.get(PodGroup, job.metadata.key) else None

    def _warn_of_idle(self) -> None:
        """Warns of hand-written workloads that want no pods, because their author expects them in the plan.

        A dump is full of such workloads, so it gets no warning.
        """
        written = (each for each in self.workloads.values() if not each.metadata.resource_version)
        if idle := [each for each in written if not (each.size or each.metadata.controller)]:
            self._warn(f"{_titles(idle)}: no pods to plan: suspended, paused, finished or without replicas")

    def _warn_of_later_tasks(self, job: VolcanoJobWorkload) -> None:
        if later := [f"task {role}" for role, task in job.spec.roles.items() if task.size < task.replicas]:
            self._warn(
                f"{title(job)}: {some_of(later)}: not planned, as dependsOn holds back the pods until others run"
            )

    def _warn_of_ignored_annotations(self, workload: Workload, group: PodGroup | CoschedulingGroup) -> None:
        """Warns of a queue or a minimum in an annotation, if the workload's own controller gives its group another."""
        sources = [workload.metadata, *workload.templates()]
        if isinstance(group, PodGroup):
            queue = group.spec.queue
        else:  # This kind takes its queue from its pods.
            stated = (stated_queue(each.metadata) for each, _ in workload.copies() if isinstance(each, Template))
            queue = min(filter(None, stated), default="no queue")
        for key, given in ((QUEUE_ANNOTATION, queue), (MIN_MEMBER_ANNOTATION, str(group.spec.min_member))):
            if any(each.annotations.get(key, given) != given for each in sources):
                self._warn(
                    f"{title(workload)}: {key} has no effect here, as its controller makes a PodGroup with {given}"
                )

    def _warn_of_deadlock(self, workload: StatefulSet) -> None:
        minimum = min_member(workload.metadata, workload.spec.template.metadata)
        if workload.spec.pod_management_policy == "OrderedReady" and minimum > 1:
            self._warn(
                f"{title(workload)}: on a cluster its gang would never form, as each pod is created only once"
                " the last is ready: set podManagementPolicy: Parallel"
            )


def left_to(scheduler: str, ours: Collection[str]) -> str:
    """Returns the words for a pod or workload that belongs to another scheduler."""
    return f"not planned, as the scheduler is {scheduler}: set schedulerName: {' or '.join(sorted(ours))}"


def _count(workload: Workload) -> int:
    return sum(count for _, count in workload.copies())


def _bytes(workload: Workload) -> int:
    """Returns the size of a workload's templates, each times its replicas.

    Every copy has labels and annotations of its own, so a large template costs memory as often as it is used.
    """
    copies = (*workload.copies(), *workload.other_copies())
    return sum(len(msgspec.json.encode(copied)) * count for copied, count in copies)


def _titles(workloads: list[Workload]) -> str:
    return some_of([title(workload) for workload in workloads])


def _in_group(pod: Pod, name: str) -> Pod:
    annotations = pod.metadata.annotations | {GROUP_ANNOTATION: name}
    return replace(pod, metadata=replace(pod.metadata, annotations=annotations))


class DisruptionController:
    """Stands in for Kubernetes' disruption controller, which works out how many pods a budget allows to go."""

    def __init__(self, store: Store, manifests: Manifests) -> None:
        self._store = store
        self._workloads = manifests.workloads()
        self._warn = manifests.warnings.append

    def state_allowances(self, budgets: Iterable[PodDisruptionBudget]) -> None:
        """Gives each budget that has no status the one for the pods in the store."""
        if new := Budgets(budget for budget in budgets if budget.status == BudgetStatus()):
            for budget, pods in new.over(self._store.readable(Pod)):
                self._store.put(self._with_status(budget, pods))

    def _with_status(self, budget: PodDisruptionBudget, pods: list[Pod]) -> PodDisruptionBudget:
        healthy = sum(map(is_healthy, pods))
        needed = self._needed(budget, pods) if pods else None
        allowed = 0 if needed is None else max(0, healthy - needed)
        return replace(budget, status=BudgetStatus(allowed, current_healthy=healthy, desired_healthy=needed or 0))

    def _needed(self, budget: PodDisruptionBudget, pods: list[Pod]) -> int | None:
        """Returns how many pods must stay healthy, or None if that is unknown. In that case none may be evicted."""
        least, most = budget.spec.min_available, budget.spec.max_unavailable
        if isinstance(least, int):
            return least
        replicas = self._replicas(pods)
        if replicas and least is not None:
            return _out_of(replicas, least)
        if replicas and most is not None:
            return max(0, replicas - _out_of(replicas, most))
        self._warn(f"{title(budget)}: allows no disruption of these pods unless minAvailable is a number")
        return None

    def _replicas(self, pods: list[Pod]) -> int:
        """Returns how many replicas the pods' owners want in all, or 0 if any owner is a kind without replicas."""
        by_owner = defaultdict(list)
        for pod in pods:
            if owner := owner_of(pod.metadata):
                by_owner[owner].append(pod)
        if any((owner.group, owner.kind) in _WITHOUT_REPLICAS for owner in by_owner):
            return 0
        return sum(self._replicas_of(owner, owned) for owner, owned in by_owner.items())

    def _replicas_of(self, owner: Owner, owned: list[Pod]) -> int:
        workload = self._workloads.get(owner)
        if isinstance(workload, Deployment | ReplicaSet | StatefulSet):
            return workload.spec.replicas
        return sum(map(is_active, owned))


def _out_of(replicas: int, limit: int | str) -> int:
    return limit if isinstance(limit, int) else math.ceil(int(limit.removesuffix("%")) * replicas / 100)
