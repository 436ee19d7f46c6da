"""Follows the jobs as they start and end, and feeds the usage, the run times and the log of time limits."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from math import inf
from typing import Literal, NamedTuple

from lahar.cluster.devices.ledger import Devices
from lahar.cluster.evictions import EvictionTracker
from lahar.cluster.gpus import gpus_allocated, gpus_on
from lahar.cluster.history.run_times import Prediction, Profile, RunTimes, profile_of
from lahar.cluster.history.time_limits import TimeLimitLog, start_of_run
from lahar.cluster.history.usage import GPUS, UNKNOWN_QUEUE, Totals, Usage, stored_totals, totals_of
from lahar.cluster.job import Job
from lahar.cluster.label_charges import LabelCharges
from lahar.cluster.node import Node
from lahar.cluster.node_table import NodeTable
from lahar.cluster.pod import Pod, State
from lahar.cluster.queue import Queue
from lahar.objects.history import LABEL, HistoryMap, HistoryNames, Stored
from lahar.objects.quantity import CPU, MODEL_PREFIX
from lahar.objects.resources import Tally

_SAME_START = 60.0
"""A job whose oldest pod is at most so many seconds younger than its run needs no start of its own to be stored."""


class UsageTerms(NamedTuple):
    """Says how a plugin wants usage to be remembered."""

    half_life: float
    resources: frozenset[str]
    """These are counted beside GPUs and CPU."""


class Records(NamedTuple):
    """The parts of the cluster's state that the history reads. It changes none of them."""

    jobs: Mapping[str, Job]
    queues: Mapping[str, Queue]
    nodes: NodeTable
    devices: Devices
    label_charges: LabelCharges
    evictions: EvictionTracker


@dataclass(slots=True)
class _Running:
    """What is known of a job that has pods on nodes."""

    profile: Profile
    began: float
    queue: str = ""
    user: str = ""
    held: Mapping[str, int] | None = None
    """The user is being charged this in that queue."""
    was_cut_short: bool = False


class History:
    """Is told of each job that may have changed, and works out at `settle` what that job now holds.

    It costs nothing unless a plugin reads it, or a driver has set `is_recorded`.
    """

    def __init__(self, cluster: Records, scheduler_names: Collection[str], on_restore: Callable[[], None]) -> None:
        """`on_restore` is called when all that is known has been replaced by what another process stored."""
        self.names = HistoryNames(scheduler_names)
        self.usage, self.run_times, self.time_limits = Usage(), RunTimes(), TimeLimitLog()
        self.is_recorded = False
        """A driver sets this if it stores the history or reports on it."""
        self.is_read = False
        """This says whether decisions depend on the usage or the run times."""
        self.changes = 0
        """This goes up whenever there is something new to store, other than that time has passed."""
        self.limit_changes = 0
        self.namespace: str | None = None
        """The root queue says that the history is stored in this namespace."""
        self.archived: dict[str, Totals] = {}
        """A snapshot has these periods in ConfigMaps of their own. They count in place of any in `usage`."""
        self._cluster, self._on_restore = cluster, on_restore
        self._terms: UsageTerms | None = None
        self._running: dict[Job, _Running] = {}
        self._stale: set[Job] = set()
        self._charged_until: float | None = -inf
        """If this is set, the use that pods show after this time has yet to be charged."""
        self._offered: dict[str, HistoryMap] = {}
        self._have_queues_changed = True

    def configure(self, terms: UsageTerms | None, *, predicts: bool) -> None:
        self._terms, self.is_read = terms, bool(terms or predicts)
        if terms and terms.half_life != self.usage.half_life:
            for _ in self.usage.bring_up_to_date():
                pass
            self.usage.half_life = terms.half_life

    # These methods take in news.

    def note(self, job: Job) -> None:
        if self.is_read or self.is_recorded:
            self._stale.add(job)

    def note_queues(self) -> None:
        self._have_queues_changed = True

    def offer(self, stored: HistoryMap) -> None:
        """Takes a ConfigMap from a snapshot. It is read at the next `advance`, when the root queue is known too."""
        self._offered[stored.metadata.key] = stored

    def restore(self, stored: Stored, now: float, alive_until: float = 0) -> None:
        """Goes on from what another process has stored, which is known to have stayed true up to `alive_until`.

        The time since then is charged from the pods that are still there.
        """
        # If its writes were failing, what it had stored was true only until the first start or end that it lacks.
        pods = (pod for job in self._cluster.jobs.values() for pod in job.pods if pod.is_on_node or pod.ending)
        changes = (moment for pod in pods for moment in (pod.since, pod.ending.at if pod.ending else inf))
        true_until = min([alive_until, *(moment for moment in changes if moment > stored.as_of)])
        self._charged_until = min(max(stored.as_of, true_until), now)
        if stored.half_life and not self._terms:
            self.usage.half_life = stored.half_life
        self.usage.restore(stored, self._charged_until)
        self.run_times.restore(stored.run_times)
        self.time_limits.restore(stored)
        self._have_queues_changed = True
        self._running.clear()
        self._on_restore()

    def advance(self, now: float) -> None:
        if self._offered:
            self._read_offered(now)
        self.usage.now = now
        if self._have_queues_changed:
            self._have_queues_changed = False
            if self.time_limits.follow(self._cluster.queues.values(), now):
                self.changes, self.limit_changes = self.changes + 1, self.limit_changes + 1

    def settle(self) -> Iterator[None]:
        """Looks at one job that may have changed in each step."""
        if self._charged_until is not None and (self.is_read or self.is_recorded):
            since, self._charged_until = self._charged_until, None
            yield from self._catch_up(since)
        # Run times are recorded in order, so that the latest are the same whichever order the news came in.
        stale, self._stale = sorted(self._stale, key=lambda job: job.key), set()
        for job in stale:
            self._look_at(job)
            yield

    def copy_into(self, stored: Stored, now: float) -> Iterator[None]:
        """Copies everything as of now, in small steps, so that it can be encoded while cycles go on."""
        usage = self.usage
        usage.now = stored.as_of = max(now, usage.now)
        yield from self.settle()
        yield from usage.bring_up_to_date()
        stored.since, stored.half_life = max(usage.since, 0), usage.half_life
        for account in usage.stored_accounts():
            stored.accounts.append(account)
            yield
        for name, totals in usage.periods.items():
            stored.periods[name] = stored_totals(totals)
            yield
        if self.time_limits.by_queue:
            for job in list(self._running):
                if job.run and job.run.began + _SAME_START < start_of_run(job, now):
                    stored.beginnings[job.key] = job.run.began
                yield
        stored.run_times, stored.time_limits = self.run_times.stored(), self.time_limits.by_queue

    # These methods answer questions.

    def current_usage(self) -> Usage:
        """Returns the usage with the jobs that this cycle has started so far."""
        if self._stale:
            for _ in self.settle():
                pass
        return self.usage

    def prediction_for(self, job: Job) -> Prediction | None:
        return self.run_times.predict(profile_of(job))

    def expected_runtime(self, job: Job, by: Literal["shortest", "likely", "longest"] = "likely") -> float | None:
        """Returns the run time that the job states, or else its prediction, within its queue's time limit."""
        if stated := job.runtime:
            return stated
        limit = job.queue.limits.time_limit if job.queue else None
        if (prediction := self.prediction_for(job)) is None:
            return limit
        return min(float(getattr(prediction, by)), limit or inf)

    @property
    def is_anything_held(self) -> bool:
        return bool(self._running)

    def _look_at(self, job: Job) -> None:
        cluster, now = self._cluster, self.usage.now
        pods, running = [pod for pod in job.pods if pod.is_on_node], self._running.get(job)
        if running is None:
            if not pods:
                return
            running = self._running[job] = _Running(profile_of(job), min(now, *[pod.since for pod in pods]))
            self.changes += 1
        if job.count(State.RELEASING, State.LINGERING):
            queued = cluster.evictions.queued
            running.was_cut_short |= any(pod in queued or pod.is_preempted or pod.is_evicted for pod in pods)
        if self._terms or self.is_recorded:
            self._charge(running, job, self._held_by(pods))
        if not pods:
            del self._running[job]
            self.changes += 1
            # A job that has pods waiting has not finished, but starts again or has had its binds refused.
            if not (running.was_cut_short or job.count(State.PENDING, State.PROMISED)):
                self.run_times.record(running.profile, max(now - running.began, 0))

    def _charge(self, running: _Running, job: Job, held: Mapping[str, int]) -> None:
        queue = self._name_of(job.queue.name) if job.queue else running.queue or UNKNOWN_QUEUE
        if (queue, job.user, held) == (running.queue, running.user, running.held):
            return
        if running.held:
            self.usage.change(running.queue, running.user, running.held, -1)
        if held:
            self.usage.change(queue, job.user, held, 1)
        running.queue, running.user, running.held = queue, job.user, held
        self.changes += 1

    def _name_of(self, queue: str | None) -> str:
        known = self._cluster.queues.get(queue or "")
        return known.name if known and known.exists else UNKNOWN_QUEUE

    def _held_by(self, pods: Collection[Pod]) -> Tally:
        held = Tally()
        for pod in pods:
            held.add(self._amounts(pod, pod.node))
        return held

    def _amounts(self, pod: Pod, node: Node | None) -> Mapping[str, int]:
        """Returns what the pod counts for on this node."""
        request, amounts = pod.reduced_charge or pod.shape.request, Counter[str]()
        gpus = [(node, gpus_on(node, request))]
        for allocation in pod.allocations:
            if self._cluster.devices.usage.uses[allocation].payer is pod:
                gpus += gpus_allocated(self._cluster.devices, allocation)
        for place, amount in gpus:
            labels = place.facts.labels if place and place.facts else {}
            amounts[MODEL_PREFIX + labels.get(self._cluster.label_charges.model_label, "")] += amount
            amounts[GPUS] += amount
        if self._terms:
            for name in self._terms.resources - {GPUS}:
                if not name.startswith(MODEL_PREFIX):
                    amounts[name] = request[name] + pod.surcharge[name]
        amounts[CPU] = request[CPU]
        return +amounts

    def _catch_up(self, since: float) -> Iterator[None]:
        """Charges what each job's pods have used since that time, and records the jobs that have finished since."""
        cluster, now, finished = self._cluster, self.usage.now, []
        for job in list(cluster.jobs.values()):
            self._stale.add(job)
            if self._terms or self.is_recorded:
                self._charge_since(job, since)
            if job.pods and len(ends := [pod.ending.at for pod in job.pods if pod.ending]) == len(job.pods):
                finished.append((max(ends), job.key, min(pod.since for pod in job.pods), job))
            yield
        for end, _, began, job in sorted(finished):
            if max(since, began) < end <= now:
                self.run_times.record(profile_of(job), end - began)
        self.changes += bool(finished)

    def _charge_since(self, job: Job, since: float) -> None:
        now, used = self.usage.now, dict[tuple[str, float, float], Tally]()
        for pod in job.pods:
            node = self._cluster.nodes.get(pod.ending.node) if pod.ending else pod.node
            end = now if pod.is_on_node else min(pod.ending.at, now) if pod.ending else -inf
            if (start := max(pod.since, since)) < end:
                queue = self._name_of(job.queue.name if job.queue else pod.queue)
                used.setdefault((queue, start, end), Tally()).add(self._amounts(pod, node))
        for (queue, start, end), amounts in used.items():
            self.usage.charge_past(queue, job.user, amounts, start, end)

    def _read_offered(self, now: float) -> None:
        offered, self._offered, archived = self._offered, {}, {}
        for _, each in sorted(offered.items()):
            meta = each.metadata
            if meta.labels.get(LABEL) != self.names.scheduler or self.namespace not in (None, meta.namespace):
                continue
            try:
                stored = each.content()
            except ValueError:  # Whoever has read the snapshot warns of it.
                continue
            if meta.name == self.names.current:
                self.restore(stored, now)
            else:
                archived.update(stored.periods)
        self.archived = {name: totals_of(rows) for name, rows in archived.items()}
