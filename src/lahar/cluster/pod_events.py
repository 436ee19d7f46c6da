"""Brings news of pods into the cluster's state: from the watch, from decisions that failed, and from the clock."""

from collections.abc import Collection
from heapq import heappop, heappush
from math import inf
from typing import TYPE_CHECKING

from lahar import objects
from lahar.cluster.devices.allocations import Allocations
from lahar.cluster.events import (
    BindCalledOff,
    BindRefused,
    ClaimsFailed,
    DryRunRefused,
    EvictionFailed,
    NominationOverruled,
    PodEvent,
)
from lahar.cluster.job import Job
from lahar.cluster.moves import CONSOLIDATE
from lahar.cluster.node import Node
from lahar.cluster.node_table import ForeignNomination
from lahar.cluster.pod import (
    EVICTABLE,
    LONGEST_WAIT,
    LONGEST_WAIT_FOR_VICTIM,
    OCCUPANCY,
    PLACED,
    Failures,
    Pod,
    State,
    observed_state,
    read_pod,
)
from lahar.cluster.reason import BindFailed, ClaimNotReady, DeviceFailed, EvictionRefused, VolumeFailed
from lahar.objects.podgroups import job_name_of
from lahar.objects.volcano import GROUP_ANNOTATION, USER_LABEL

if TYPE_CHECKING:
    from lahar.cluster.cluster import Cluster


class PodEvents:
    """Keeps the records of pods in step with their objects, with what became of decisions, and with the clock."""

    def __init__(self, cluster: "Cluster", scheduler_names: Collection[str]) -> None:
        self._cluster = cluster
        self._scheduler_names = frozenset(scheduler_names)
        self._now = -inf
        self._stuck_after = 0.0
        self._deletions: list[tuple[float, str]] = []
        self._retries: list[tuple[float, str]] = []

    @property
    def next_deadline(self) -> float:
        for deadlines in (self._deletions, self._retries):
            while deadlines and deadlines[0][1] not in self._cluster.pods:
                heappop(deadlines)
        deletion = self._deletions[0][0] + self._stuck_after if self._deletions else inf
        return min(deletion, self._retries[0][0] if self._retries else inf)

    def apply(self, item: objects.Pod) -> None:
        """Takes in a new or changed pod."""
        cluster, key, node_name, state = self._cluster, item.metadata.key, item.spec.node_name, observed_state(item)
        is_ours = item.spec.scheduler_name in self._scheduler_names
        self._note_foreign_nomination(key, None if is_ours else item)
        # The kubelet marks a deleted pod Failed or Succeeded on its way out, which says nothing of its job.
        if not (node_name or is_ours) or (item.metadata.deletion_timestamp and state is not State.RELEASING):
            self._forget(key)
            return
        old, pod = cluster.pods.get(key), read_pod(item, cluster.shapes)
        pod.is_ours = is_ours and not (node_name and item.metadata.was_created_on_node)
        if pod.deletion_deadline is not None and not (old and _near_from(old) == _near_from(pod)):
            heappush(self._deletions, (pod.deletion_deadline, key))
            if _near_from(pod) > self._now:
                heappush(self._retries, (_near_from(pod), key))

        # Other schedulers serve the other kinds of PodGroup too, and their gangs are not ours to charge or evict.
        group = job_name_of(item) if is_ours else item.metadata.annotations.get(GROUP_ANNOTATION, "")
        # The object may not show yet what we have done about it.
        nominated, eviction = item.status.nominated_node_name or None, None
        if old and old.uid == pod.uid:
            group = _keep_charges(old, pod) or group
            nominated, pod.failures = cluster.nominations.get(old, nominated), old.failures
            pod.was_moved |= old.was_moved
            if state is State.PENDING and old.state is State.BINDING and old.node:
                state, node_name = State.BINDING, old.node.name
            elif state is State.PENDING and isinstance(old.obstacle, BindFailed | ClaimNotReady):
                pod.obstacle = pod.obstacle or old.obstacle
            elif state in EVICTABLE and (eviction := cluster.evictions.queued.pop(old, None)):
                eviction.was, state = state, State.RELEASING
            elif pod.deletion_deadline is not None and pod.deletion_deadline == old.deletion_deadline:
                # A time limit deletes a terminating pod again, and only an earlier deadline shows that it has.
                eviction = cluster.evictions.queued.pop(old, None)
            if old in cluster.evictions.queued:
                cluster.evictions.settle(old, is_evicted=pod.deletion_deadline is not None)
                cluster.touch(old.job)

        # A pod keeps its devices when an edit gives it a new record, since nothing else may say yet which they are.
        kept = old.allocations if old and old.uid == pod.uid and old.node_name == node_name else ()
        pod = self._record(old, pod, f"{pod.namespace}/{group}" if group or state is State.PENDING else None)
        if eviction:
            cluster.evictions.queued[pod] = eviction
        self._nominate(pod, nominated if state is State.PENDING else None)
        self._observe(pod, state, cluster.nodes.named(node_name) if state in OCCUPANCY else None, kept)

    def remove(self, key: str) -> None:
        self._note_foreign_nomination(key, None)
        self._forget(key)

    def _note_foreign_nomination(self, key: str, item: objects.Pod | None) -> None:
        cluster, nominated = self._cluster, None
        if item and (node := item.status.nominated_node_name):
            is_waiting = not (item.spec.node_name or item.metadata.deletion_timestamp or item.status.has_finished)
            nominated = ForeignNomination(node, cluster.shapes.of(item, item.metadata.labels)) if is_waiting else None
        if cluster.nodes.foreign_nominations.update(key, nominated):
            cluster.nodes.forget_answers()
            cluster.wake_waiting_jobs()

    def _forget(self, key: str) -> None:
        cluster = self._cluster
        if (pod := cluster.pods.get(key)) is None:
            return
        if pod.state is not State.SUCCEEDED:
            self._observe(pod, State.FAILED, None)
        cluster.evictions.settle(pod, is_evicted=True)
        self._leave(pod)
        if job := pod.job:
            job.recount(pod, pod.state, None)
            cluster.touch(job)
            cluster.forget_job_if_unused(job)

    def handle(self, event: PodEvent) -> None:
        """Takes in what has become of a decision about a pod."""
        pod = self._cluster.pods.get(event.key)
        if pod is None or pod.uid != event.uid:
            return
        match event:
            case BindCalledOff():
                self._call_off_bind(pod)
            case BindRefused():
                self._note_refused_bind(pod, event.error, event.retry_at)
            case DryRunRefused():
                self._note_refused_dry_run(pod, event)
            case ClaimsFailed():
                self._note_failed_claims(pod, event)
            case EvictionFailed():
                self._note_failed_eviction(pod, event)
            case NominationOverruled():
                self._cluster.nominations.pop(pod, None)

    def _call_off_bind(self, pod: Pod) -> None:
        if pod.state is State.BINDING:
            self._observe(pod, State.PENDING, None)

    def _note_refused_bind(self, pod: Pod, error: str, retry_at: float) -> None:
        if pod.state is State.BINDING and pod.node:
            pod.obstacle = BindFailed(pod.node.name, error, retry_at)
            pod.failures = pod.failures or Failures()
            for moment in (retry_at, pod.failures.note_refused_bind(pod.node.name, retry_at)):
                heappush(self._retries, (moment, pod.key))
            self._observe(pod, State.PENDING, None)

    def _note_refused_dry_run(self, pod: Pod, event: DryRunRefused) -> None:
        self._call_off_bind(pod)
        if pod.state is State.PENDING:
            pod.obstacle, pod.failures = BindFailed(event.node, event.error, event.retry_at), pod.failures or Failures()
            pod.failures.note_refused_dry_run(event.node)
            heappush(self._retries, (event.retry_at, pod.key))
            self._cluster.touch(pod.job)

    def _note_failed_claims(self, pod: Pod, event: ClaimsFailed) -> None:
        cluster, node = self._cluster, pod.node
        # A broken gang's release may have picked the pod meanwhile. Were that withdrawn, nobody would bind it.
        if (eviction := cluster.evictions.queued.get(pod)) and eviction.was is State.BINDING:
            cluster.evictions.settle(pod, is_evicted=False)
            cluster.move(pod, State.BINDING, node)
        if pod.state is not State.BINDING or node is None:
            return
        if event.blames_node:
            self._note_refused_bind(pod, event.error, event.retry_at)
        else:
            heappush(self._retries, (event.retry_at, pod.key))
            self._observe(pod, State.PENDING, None)
        reason = DeviceFailed if event.is_about_devices else VolumeFailed
        pod.obstacle = reason(node.name, event.error, event.retry_at)
        # The pod may have been nominated while it waited. The next cycle finds that nomination, and clears it.
        self._nominate(pod, node.name)

    def _note_failed_eviction(self, pod: Pod, event: EvictionFailed) -> None:
        if eviction := self._cluster.evictions.queued.pop(pod, None):
            # A disruption budget that has refused a move says nothing of the delete which a preemption sends.
            was_for_preemptor = isinstance(eviction.asked_by, Job) and eviction.action != CONSOLIDATE
            refusal = EvictionRefused(event.error, event.retry_at, was_for_preemptor)
            pod.failures = pod.failures or Failures()
            pod.failures.note_refused_eviction(refusal)
            if isinstance(eviction.asked_by, Job):
                eviction.asked_by.note_refused_victim()
            heappush(self._retries, (event.retry_at, pod.key))
            self._cluster.evictions.refusals += 1
            self._observe(pod, eviction.was if pod.deletion_deadline is None else State.RELEASING, pod.node)

    def advance(self, now: float, stuck_after: float) -> None:
        """Marks overdue deletions as stuck, and ends the back-offs whose time has come."""
        self._now, self._stuck_after = now, stuck_after
        while self._deletions and self._deletions[0][0] + stuck_after <= now:
            deadline, key = heappop(self._deletions)
            pod = self._cluster.pods.get(key)
            if pod and pod.state is State.RELEASING and pod.deletion_deadline == deadline:
                self._observe(pod, State.STUCK, pod.node)
        while self._retries and self._retries[0][0] <= now:
            if pod := self._cluster.pods.get(heappop(self._retries)[1]):
                if isinstance(pod.obstacle, BindFailed) and pod.obstacle.retry_at <= now:
                    pod.obstacle = None
                if pod.failures:
                    pod.failures.expire(now)
                if pod.state is State.LINGERING:
                    self._observe(pod, State.RELEASING, pod.node)
                self._cluster.touch(pod.job)

    def node_changed(self, node: Node) -> None:
        """Reviews the node's terminating pods, since only a node that is Ready lets them go."""
        for pod in list(node.pods):
            if pod.deletion_deadline is not None or pod in self._cluster.evictions.queued:
                self._observe(pod, State.RELEASING, node)

    def _record(self, old: Pod | None, pod: Pod, job_key: str | None) -> Pod:
        """Keeps the old record if it can, so that a change of status alone frees no room and wakes nobody."""
        if not (old and job_key == (old.job and old.job.key) and old.is_like(pod)):
            if old:
                self._forget(old.key)
            self._add(pod, job_key)
            return pod
        if old.obstacle != pod.obstacle or (old.state is State.PENDING and old.annotations != pod.annotations):
            self._cluster.touch(old.job)
        if old.time_limit != pod.time_limit:
            old.time_limit = pod.time_limit
            self._cluster.touch(old.job)
        old.obstacle, old.deletion_deadline, old.deletion_grace = (
            pod.obstacle,
            pod.deletion_deadline,
            pod.deletion_grace,
        )
        old.started, old.scheduled, old.annotations = pod.started, pod.scheduled, pod.annotations
        old.queue, old.has_controller, old.is_preempted = pod.queue, pod.has_controller, pod.is_preempted
        old.is_evicted, old.was_moved, old.ending = pod.is_evicted, pod.was_moved, pod.ending
        return old

    def _nominate(self, pod: Pod, node_name: str | None) -> None:
        if node_name is None:
            self._cluster.nominations.pop(pod, None)
        elif pod not in self._cluster.nominations:
            self._cluster.nominations[pod] = node_name
            self._cluster.touch(pod.job)

    def _add(self, pod: Pod, job_key: str | None) -> None:
        job = self._cluster.job(job_key) if job_key else None
        self._enter(pod, job)
        if job:
            job.recount(pod, None, pod.state)
        self._cluster.touch(job)

    def add_stand_in(self, pod: Pod, job: Job) -> None:
        """Adds a pending pod that does not exist. That is no news, so it asks for no further cycle."""
        self._enter(pod, job)
        job.recount(pod, None, pod.state)
        job.remembered = None

    def remove_stand_in(self, pod: Pod, job: Job) -> None:
        self._cluster.move(pod, State.FAILED, None)
        self._leave(pod)
        job.recount(pod, pod.state, None)
        job.remembered = None
        self._cluster.changed_jobs.add(job)

    def _enter(self, pod: Pod, job: Job | None) -> None:
        """Adds the pod to every index. The caller updates its job's totals, as it also does after `_leave`."""
        cluster = self._cluster
        cluster.pods[pod.key], pod.job = pod, job
        if job:
            job.pods[pod] = None
            if job.subgroups:
                job.subgroups.add(pod)
            if USER_LABEL in pod.labels:
                job.count_user_of(pod, 1)
        if selectors := cluster.neighbours.add(pod):
            cluster.reselect(selectors)
        cluster.attach_allocators(pod)

    def _leave(self, pod: Pod) -> None:
        cluster = self._cluster
        del cluster.pods[pod.key]
        cluster.nominations.pop(pod, None)
        if selectors := cluster.neighbours.remove(pod):
            cluster.reselect(selectors)
        for allocator in pod.allocators:
            cluster.reshape(allocator.remove(pod))
        if pod.job:
            del pod.job.pods[pod]
            if pod.job.subgroups:
                pod.job.subgroups.remove(pod)
            if USER_LABEL in pod.labels:
                pod.job.count_user_of(pod, -1)

    def _observe(self, pod: Pod, state: State, node: Node | None, allocations: Allocations = ()) -> None:
        """Makes a move that comes from outside, and so is news to the scheduler."""
        cluster, was, left = self._cluster, pod.state, pod.node
        if state is State.RELEASING:
            state = self._while_leaving(pod, node)
        if (was, left) == (state, node):
            return
        cluster.move(pod, state, node, allocations)
        if was in PLACED and state in PLACED and left is node:
            if pod.job:
                cluster.progressed_jobs.add(pod.job)
            return
        if was in EVICTABLE:
            cluster.evictions.circles.note_end(pod)
        cluster.touch(pod.job)
        cluster.nodes.unchecked.update(filter(None, (left, node)))
        # A pod on a closed node adds to what shares are cut from. Any other arrival only takes room.
        if not (was is State.PENDING and state in PLACED and node and node.is_open):
            cluster.wake_waiting_jobs()
        if left and left is not node:
            cluster.nodes.forget_if_unused(left)
            if pod.job and state is State.FAILED:
                pod.job.vacated += (left,)

    def _while_leaving(self, pod: Pod, node: Node | None) -> State:
        """Returns the state of a pod that is terminating or queued for eviction. Only `RELEASING` frees room."""
        deadline = pod.deletion_deadline
        if not (node and node.is_ready) or (deadline is not None and deadline <= self._now - self._stuck_after):
            return State.STUCK
        is_far_off = self._cluster.is_slow_to_leave(pod) if deadline is None else _near_from(pod) > self._now
        return State.LINGERING if is_far_off else State.RELEASING


def _near_from(pod: Pod) -> float:
    """Returns the time from which the pod's deletion deadline is near enough to wait for."""
    if pod.deletion_deadline is None:
        return inf
    return pod.deletion_deadline - (LONGEST_WAIT_FOR_VICTIM if pod.is_preempted else LONGEST_WAIT)


def _keep_charges(old: Pod, new: Pod) -> str | None:
    """Keeps a pod that has a node in its queue and its job, whatever its owner edits. Returns that job's name."""
    if old.state not in OCCUPANCY:
        return None
    new.queue = old.queue or new.queue
    return old.job.name if old.job else None
