"""Brings news of pods into the books: from the watch, from a bind that failed, and from the passing of time."""

from collections.abc import Collection
from heapq import heappop, heappush
from math import inf

from lahar import objects
from lahar.cluster.books import Books
from lahar.cluster.node import Node
from lahar.cluster.pod import Pod, observed_state, read_pod
from lahar.cluster.reason import BindFailed
from lahar.cluster.states import PLACED, SEATS, State
from lahar.objects.volcano import GROUP_ANNOTATION

STRANDED_AFTER = 120.0
"""Seconds past its deletion deadline after which a pod's room is no longer expected to come free."""


class PodEvents:
    def __init__(self, books: Books, scheduler_names: Collection[str]) -> None:
        self._books = books
        self._scheduler_names = frozenset(scheduler_names)
        self._now = -inf
        self._deadlines: list[tuple[float, str]] = []

    @property
    def next_deadline(self) -> float:
        return self._deadlines[0][0] if self._deadlines else inf

    def apply(self, item: objects.Pod) -> None:
        key, node_name, state = item.metadata.key, item.spec.node_name, observed_state(item)
        if not node_name and (
            item.spec.scheduler_name not in self._scheduler_names or item.metadata.deletion_timestamp
        ):
            self.remove(key)
            return
        old, pod = self._books.pods.get(key), read_pod(item, self._books.shapes)
        if old and old.uid == pod.uid and state is State.PENDING:
            # The object does not show yet what we have done about it.
            if old.state is State.BINDING and old.node:
                state, node_name = State.BINDING, old.node.name
            elif isinstance(old.obstacle, BindFailed):
                pod.obstacle = old.obstacle
        if pod.deletion_deadline is not None and not (old and old.deletion_deadline == pod.deletion_deadline):
            heappush(self._deadlines, (pod.deletion_deadline + STRANDED_AFTER, key))

        group = item.metadata.annotations.get(GROUP_ANNOTATION, "")
        job_key = f"{pod.namespace}/{group}" if group or state is State.PENDING else None
        if old and job_key == (old.job and old.job.key) and old.is_like(pod):
            if old.obstacle != pod.obstacle:
                self._books.touch(old.job)
            old.obstacle, old.deletion_deadline = pod.obstacle, pod.deletion_deadline
            pod = old
        else:
            self.remove(key)
            self._add(pod, job_key)
        self._observe(pod, state, self._books.nodes.named(node_name) if state in SEATS else None)

    def remove(self, key: str) -> None:
        books = self._books
        if (pod := books.pods.get(key)) is None:
            return
        if pod.state is not State.SUCCEEDED:
            self._observe(pod, State.FAILED, None)
        del books.pods[key]
        books.reselect(books.neighbours.remove(pod))
        if job := pod.job:
            del job.pods[pod]
            job.recount(pod, pod.state, None)
            books.touch(job)
            books.forget_job_if_unused(job)

    def take_back(self, key: str, uid: str, error: str, retry_at: float) -> None:
        pod = self._books.pods.get(key)
        if pod and pod.uid == uid and pod.state is State.BINDING and pod.node:
            pod.obstacle = BindFailed(pod.node.name, error, retry_at)
            heappush(self._deadlines, (retry_at, key))
            self._observe(pod, State.PENDING, None)

    def advance(self, now: float) -> None:
        self._now = now
        while self._deadlines and self._deadlines[0][0] <= now:
            pod = self._books.pods.get(heappop(self._deadlines)[1])
            if pod and isinstance(pod.obstacle, BindFailed) and pod.obstacle.retry_at <= now:
                pod.obstacle = None
                self._books.touch(pod.job)
            if pod and pod.state is State.RELEASING:
                self._observe(pod, State.RELEASING, pod.node)

    def node_changed(self, node: Node) -> None:
        """Only a node that is Ready lets its terminating pods go."""
        for pod in [pod for pod in node.pods if pod.deletion_deadline is not None]:
            self._observe(pod, State.RELEASING, node)

    def _add(self, pod: Pod, job_key: str | None) -> None:
        books = self._books
        books.pods[pod.key] = pod
        if job_key:
            pod.job = books.job(job_key)
            pod.job.pods[pod] = None
            pod.job.recount(pod, None, pod.state)
        books.touch(pod.job)
        books.reselect(books.neighbours.add(pod))

    def _observe(self, pod: Pod, state: State, node: Node | None) -> None:
        """A move that comes from outside, and so is news to the scheduler."""
        books, was, left = self._books, pod.state, pod.node
        if state is State.RELEASING and not self._will_leave(pod, node):
            state = State.STRANDED
        if (was, left) == (state, node):
            return
        books.move(pod, state, node)
        if was in PLACED and state in PLACED and left is node:
            if pod.job:
                books.progressed_jobs.add(pod.job)
            return
        books.touch(pod.job)
        # A pod on a closed node adds to what shares are cut from. Any other arrival only takes room.
        if not (was is State.PENDING and state in PLACED and node and node.is_open):
            books.ease()
        if left and left is not node:
            books.nodes.forget_if_unused(left)
            if pod.job and state is State.FAILED:
                pod.job.vacated += (left,)

    def _will_leave(self, pod: Pod, node: Node | None) -> bool:
        is_overdue = pod.deletion_deadline is not None and pod.deletion_deadline + STRANDED_AFTER <= self._now
        return not is_overdue and node is not None and node.facts is not None and node.facts.is_ready
