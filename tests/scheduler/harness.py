"""Drives the core the way a driver does, and checks its books after every cycle."""

from datetime import UTC, datetime

from lahar import objects
from lahar.cluster import Cluster, State, validate
from lahar.cluster.events import ObjectDeleted
from lahar.plugins import BUILT_IN
from lahar.report.plan import Plan
from lahar.scheduler import Scheduler, load_configuration
from lahar.scheduler.config.loader import DEFAULT
from lahar.scheduler.model.decisions import Nominate, Withdraw
from lahar.testing.planning import as_object as as_object, flatten as flatten, short

NOW = 1_767_268_800.0  # 2026-01-01T12:00:00Z


def stamp(moment):
    return datetime.fromtimestamp(moment, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def config(*tiers, actions="enqueue, allocate, backfill", **rest):
    """Each tier is a list of plugin names, or of whole entries."""
    entries = [[{"name": each} if isinstance(each, str) else each for each in tier] for tier in tiers]
    return {"actions": actions, "tiers": [{"plugins": tier} for tier in entries]} | rest


class Outcome(Plan):
    """A cycle's decisions, with `default/` left out of names."""

    decisions: list

    @property
    def sleep_until(self):
        return self.decisions[-1].until

    @property
    def victims(self):
        return sorted(short(victim.pod.key) for each in self.evictions for victim in each.victims)

    @property
    def withdrawn(self):
        return [short(pod.key) for each in self.decisions if isinstance(each, Withdraw) for pod in each.pods]

    @property
    def cleared(self):
        """The pods whose nominated node is cleared."""
        nominations = [each.placements for each in self.decisions if isinstance(each, Nominate)]
        return [short(pod.key) for placements in nominations for pod, node in placements if not node]

    @property
    def binds(self):
        return {short(each.pod.key): each.node for placements in self.starts.values() for each in placements}

    @property
    def started(self):
        return [short(job) for job in self.starts]

    @property
    def nominated(self):
        return {short(each.pod.key): each.node for job in self.jobs.values() for each in job.nominations}

    @property
    def phases(self):
        return {short(key): job.phase.value for key, job in self.jobs.items()}

    @property
    def reasons(self):
        return {short(job.key): f"{reason.code}: {reason}" for job, reason in self.waiting}


class World:
    """A cluster and its scheduler. The queue `default` exists from the start."""

    def __init__(self, *manifests, config=DEFAULT, plugins=(), **options):
        self.cluster = Cluster()
        self.scheduler = Scheduler(load_configuration(config, (*BUILT_IN, *plugins)).configuration, **options)
        self.now = NOW
        self._statuses = {}
        self.cluster.apply(objects.Queue(objects.Metadata("default")))
        self.apply(*manifests)

    def apply(self, *manifests):
        for manifest in flatten(manifests):
            self.cluster.apply(as_object(manifest))

    def delete(self, *manifests):
        for item in map(as_object, flatten(manifests)):
            self.cluster.apply(ObjectDeleted(type(item), item.metadata.key))

    def reconfigure(self, config):
        self.scheduler = Scheduler(load_configuration(config, BUILT_IN).configuration)

    def cycle(self, after=0.0, *, in_a_hurry=False):
        self.now += after
        pending = self._pending()
        decisions = []
        for decision in self.scheduler.cycle(self.cluster, self.now):
            decisions.append(decision)
            if in_a_hurry:
                self.scheduler.hurry()
        validate(self.cluster)
        self.inspect().validate()
        outcome = Outcome.of(decisions)
        outcome.decisions = decisions
        # Every transaction that was not kept has been undone.
        assert pending - self._pending() == {each.pod.key for start in outcome.starts.values() for each in start}
        self._statuses |= outcome.jobs
        return outcome

    def inspect(self):
        return self.scheduler.inspect(self.cluster)

    def settle(self):
        """Cycles until the scheduler wants no more for now."""
        outcomes = [self.cycle()]
        while outcomes[-1].sleep_until <= self.now:
            assert len(outcomes) < 20, "the scheduler does not come to rest"
            outcomes.append(self.cycle())
        return outcomes

    def next_wake(self):
        """Returns when the scheduler wants a cycle, once it has brought the reasons up to date. That takes seconds."""
        until, soon = self.settle()[-1].sleep_until, self.now + 3
        while until <= soon:
            outcome = self.cycle(after=max(until - self.now, 0))
            assert (outcome.starts, outcome.evictions, outcome.reported) == ({}, [], [])
            until = outcome.sleep_until
        return until

    def shown(self, part):
        """Some part of the latest status of each job."""
        return {short(key): part(status) for key, status in self._statuses.items() if key in self.cluster.jobs}

    def _pending(self):
        return {key for key, pod in self.cluster.pods.items() if pod.state is State.PENDING}


def plan(*manifests, **options):
    return World(*manifests, **options).cycle()
