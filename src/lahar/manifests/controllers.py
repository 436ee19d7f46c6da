"""Imitates the controllers that act on new objects.

They create pods for the workloads that have none, then PodGroups for the pods that have none, and they give each
disruption budget a status.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

import msgspec
from msgspec.structs import replace

from lahar import limits
from lahar.manifests.defaults import Priorities
from lahar.manifests.feedback import InputError
from lahar.manifests.groups import group_for, group_name_for, min_member, with_runtime
from lahar.manifests.names import some_of, title
from lahar.manifests.reader import Manifests
from lahar.manifests.store import Store
from lahar.manifests.volcano_job import VolcanoJobWorkload
from lahar.manifests.workloads import Deployment, GangWorkload, Job, Owner, ReplicaSet, StatefulSet, Workload, owner_of
from lahar.objects import Metadata, Pod, PodDisruptionBudget, PodGroup
from lahar.objects.disruption_budget import Budgets, BudgetStatus, is_active, is_healthy
from lahar.objects.duration import Duration
from lahar.objects.volcano import GROUP_ANNOTATION, RUNTIME_ANNOTATION

_WITHOUT_REPLICAS = {("batch", "Job"), ("batch.volcano.sh", "Job"), ("apps", "DaemonSet")}


class Controllers:
    """Stands in for the workload controllers and the PodGroup controller, and warns of what they would not do."""

    def __init__(self, store: Store, manifests: Manifests, scheduler_names: Collection[str]) -> None:
        self._store = store
        self._manifests = manifests
        self._ours = frozenset(scheduler_names)
        self._warn = manifests.warnings.append
        self._workloads = manifests.workloads()

    def new_pods(self, priorities: Priorities) -> Iterator[Pod]:
        """Yields the pods of the workloads that have none. It also stores the PodGroup of each `GangWorkload`."""
        workloads = self._for_our_scheduler(self._without_pods())
        self._check_size(workloads)
        self._warn_of_idle()
        groups = {owner_of(group.metadata): group.metadata.name for group in self._store.all(PodGroup)}
        for workload in workloads:
            if isinstance(workload, StatefulSet):
                self._warn_of_deadlock(workload)
            if isinstance(workload, VolcanoJobWorkload):
                self._warn_of_later_tasks(workload)
            if not isinstance(workload, GangWorkload):
                yield from workload.pods()
            elif name := groups.get(workload.as_owner) or self._group_of_same_name(workload):
                yield from (_in_group(pod, name) for pod in workload.pods())
            else:
                self._store.create(workload.group(priorities.value_of))
                yield from workload.pods()

    def delete_unwanted_pods(self) -> None:
        """Deletes the unbound pods of suspended or finished Jobs, as the Job controller would before they started."""
        jobs = {owner: each for owner, each in self._workloads.items() if isinstance(each, Job)}
        stopped = {owner for owner, job in jobs.items() if job.spec.suspend or job.status.finished}
        if not stopped:
            return
        for pod in self._store.readable(Pod):
            if not pod.spec.node_name and not pod.status.has_finished and owner_of(pod.metadata) in stopped:
                self._store.delete(pod)

    def create_groups(self, default_queue: str) -> None:
        """Puts each of our pods that names no PodGroup into the one that the PodGroup controller would create."""
        ungrouped = [
            pod
            for pod in self._store.readable(Pod)
            if pod.spec.scheduler_name in self._ours and not pod.metadata.annotations.get(GROUP_ANNOTATION)
        ]
        # When several pods share a group, it is made from the oldest of them.
        for pod in sorted(ungrouped, key=lambda pod: (pod.metadata.created, pod.metadata.name)):
            name = group_name_for(pod)
            if self._store.get(PodGroup, f"{pod.metadata.namespace}/{name}") is None:
                owner = owner_of(pod.metadata)
                workload = self._workloads.get(owner) if owner else None
                metadata, deadline = (workload.metadata, workload.deadline) if workload else (Metadata(), None)
                if isinstance(workload, Deployment):  # Its pods' owner is a ReplicaSet, which gets no label from it.
                    metadata = replace(metadata, labels={})
                self._store.create(group_for(pod, metadata, default_queue, deadline))
            self._store.put(_in_group(pod, name))

    def state_runtimes(self) -> None:
        """Copies each Volcano Job's `runningEstimate` to its group, and warns of run times that cannot be read."""
        unreadable = defaultdict(list)
        for group in self._store.readable(PodGroup):
            owner = owner_of(group.metadata)
            job = self._workloads.get(owner) if owner else None
            estimated = with_runtime(group, job.spec.running_estimate) if isinstance(job, VolcanoJobWorkload) else group
            self._store.put(estimated)
            if (stated := estimated.metadata.annotations.get(RUNTIME_ANNOTATION)) and not Duration.positive(stated):
                unreadable[stated].append(title(job or group))
        for stated, titles in unreadable.items():
            self._warn(f"{some_of(titles)}: the run time {stated!r:.40} is no duration such as 1h30m, and is ignored")

    def _without_pods(self) -> list[Workload]:
        """Returns the workloads that want pods and have none."""
        wanting = [each for _, each in sorted(self._workloads.items()) if each.size]
        if not wanting:
            return []
        served = {owner_of(pod.metadata) for pod in self._store.all(Pod)}
        if restated := [each for each in wanting if each.as_owner in served and not each.metadata.resource_version]:
            self._leave_out(restated, "pods exist already, and are planned as they are")
        return [each for each in wanting if each.as_owner not in served and not each.metadata.deletion_timestamp]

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
        written = (each for each in self._workloads.values() if not each.metadata.resource_version)
        if idle := [each for each in written if not (each.size or each.metadata.controller)]:
            self._warn(f"{_titles(idle)}: no pods to plan: suspended, paused, finished or without replicas")

    def _warn_of_later_tasks(self, job: VolcanoJobWorkload) -> None:
        if later := [f"task {role}" for role, task in job.spec.roles.items() if task.size < task.replicas]:
            self._warn(
                f"{title(job)}: {some_of(later)}: not planned, as dependsOn holds back the pods until others run"
            )

    def _warn_of_deadlock(self, workload: StatefulSet) -> None:
        if workload.spec.pod_management_policy == "OrderedReady" and min_member(workload.metadata) > 1:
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
    return sum(len(msgspec.json.encode(template)) * count for template, count in workload.copies())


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
