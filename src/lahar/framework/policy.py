"""Decides how the answers of all the plugins, tier by tier, become one."""

import re
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from math import inf
from typing import Any, NamedTuple, TypeVar

from lahar.cluster import Cluster, Job, Pod, Queue, Reason, Shape
from lahar.cluster.devices.requests import CardSharing
from lahar.cluster.shape import Traits
from lahar.cluster.volumes.mounts import VolumeChecks
from lahar.framework.answers import Depends, Filter, Ground, Minimum, Permitted, Rejected, SortKey, Vote
from lahar.framework.hooks import HOOKS, Switch
from lahar.framework.plugin import (
    ChargesByLabel,
    ChecksVolumes,
    ChoosesCards,
    KnowsNetwork,
    Plugin,
    RemembersUsage,
    SharesCards,
)
from lahar.framework.queue_keys import QueueKeys, itself, top_branch, whole_cluster
from lahar.framework.views import Claim, Commitments, Overview
from lahar.framework.wrapper import OnFailure, PluginFailed, Wrapper
from lahar.objects.quantity import PODS
from lahar.objects.resources import Resources

T = TypeVar("T")

ByUser = Callable[[SortKey, Queue, str, Resources], SortKey]
"""Completes a job's key by the place of its user. `job_order` leaves that out, as it changes with each turn."""

_INDEXED_NAME = re.compile(r".*-.*-(\d{1,18})")
_ONLY_PODS = frozenset({PODS})
_ABOUT_PREEMPTION = ("may_reclaim", "preempt_ground", "reclaim_ground", "shields", "victim_order")
_NOMINATED_ROOM = Filter(
    "kept for a pod that another scheduler has nominated",
    lambda shape, nodes: nodes.leaves_nominated_room(shape),
    Depends.LOAD,
)
"""Like the test that a pod fits, this filter holds under every configuration."""


class PluginEntry(NamedTuple):
    """One plugin as the configuration names it."""

    kind: type[Plugin]
    arguments: Mapping[str, object]
    """The keys are the names of the class's attributes."""
    switches: frozenset[Switch]
    """These are the switches that are on."""


class Share(NamedTuple):
    """A queue's share and ceiling, as metrics and reports show them."""

    deserved: Mapping[str, int]
    ceiling: Mapping[str, int]
    is_used_up: bool
    is_of_branch: bool
    """This says whether what the queue's descendants hold counts against the share."""


class Policy:
    """All the configured plugins as one. The scheduler asks it a question, and it combines their answers.

    It makes its own instance of each plugin. Without an `on_failure`, a plugin's error is raised: see `Wrapper`.
    """

    def __init__(self, tiers: Sequence[Sequence[PluginEntry]], on_failure: OnFailure | None = None) -> None:
        self.on_failure = on_failure
        self._tiers = [[(self._make(entry), entry.switches) for entry in tier] for tier in tiers]
        self._plugins = [plugin for tier in self._tiers for plugin, _ in tier]
        self._begin = self.hooks("begin")
        self._next_change = self._asked("next_change")

        # Nodes
        self.filters = [rule for plugin in self._switched_on(HOOKS["filters"].switch) for rule in plugin.filters()]
        self.filters.append(_NOMINATED_ROOM)
        scorers = [rule for plugin in self._switched_on(HOOKS["scorers"].switch) for rule in plugin.scorers()]
        self.scorers = [rule for rule in scorers if rule.weight]
        self._with_traits = self.having("trait")
        self.traits_of = self._traits_of if self._with_traits else None
        self.network = self._first(KnowsNetwork, Switch.HYPER_NODE_GRADIENT)
        ranker = self._first(KnowsNetwork, Switch.HYPER_NODE_ORDER)
        self.domain_scorer = ranker if ranker is self.network else None
        packer = self._first(KnowsNetwork, Switch.NODE_ORDER)
        self.scorers_without_topology = list(packer.scorers_without_topology()) if packer else []
        self.card_chooser = self._first(ChoosesCards, Switch.NODE_ORDER)

        # Orders
        self.queue_orderers = [each for each in self._switched_on(Switch.QUEUE_ORDER) if "queue_order" in each.hooks]
        self._queue_order = [each.queue_order for each in self.queue_orderers]
        self._job_order = self._asked("job_order")
        self._pod_order = self._asked("pod_order")
        orderers = [each for each in self._switched_on(Switch.JOB_ORDER) if each.hooks & {"job_order", "line_order"}]
        self._line_order = [each.line_order if "line_order" in each.hooks else each.job_order for each in orderers]
        self.job_order_by_user = self._by_user({"job_order"})
        self.line_order_by_user = self._by_user({"job_order", "line_order"})
        self.is_order_steady = all(each.plugin.has_steady_order for each in orderers)
        """If true, a job that holds nothing keeps its sort key until it changes, or a plugin says that time has."""
        interacting = [each.plugin for each in self._switched_on(Switch.QUEUE_ORDER) if each.queues_interact]
        self.queues_interact = bool(interacting)
        self._group_of = whole_cluster
        if all(plugin.orders_by_branch for plugin in interacting):
            self._group_of = top_branch if interacting else itself
        self._queue_keys: QueueKeys | None = None

        # Jobs
        self._admitters = self.enabled("admit")
        self._flaw = self._asked("flaw")
        self._minimums = self._asked("minimums")
        self._floors = self.hooks("minimums")
        self.reservers = [plugin for tier in self.enabled("reserves") for plugin in tier]

        # Queues
        self._over_limit = self._asked("over_limit")
        self._over_share = self._asked("over_share")
        self._overused = self._asked("overused")
        self._queue_warning = self._asked("queue_warning")
        self._deserved = self._asked("deserved")
        self._assured = self._asked("assured") + self._deserved

        # Preemption
        self.judges_of_starving = next(filter(None, self.enabled("starving")), [])
        judges = [each for each in self._plugins if not each.hooks.isdisjoint(_ABOUT_PREEMPTION)]
        self._keyed_judges = [each for each in judges if not each.plugin.shares_claim_answers]

        # Short cuts
        self.trusts_filters = all(each.plugin.skips_checks for each in self._plugins if each.filters())
        about_size = {"admit", "over_limit", "over_share", "may_reclaim", "shields"}
        self.is_monotonic = all(each.plugin.is_monotonic for each in self._plugins if each.hooks & about_size)
        """This says whether every refusal of a request also holds for each larger one."""

    def begin(self, cluster: Overview) -> None:
        self.overview, self._queue_keys = cluster, None
        for plugin in self._plugins:
            plugin.failed_filters.clear()
        for hook in self._begin:
            hook(cluster)

    @property
    def has_recovered(self) -> bool:
        """Returns whether a plugin that had failed to `begin` has just succeeded."""
        return any(each.has_recovered for each in self._plugins)

    def filter_failure(self, shape: Shape) -> PluginFailed | None:
        """Returns what a filter has raised in this cycle when it was asked about the shape."""
        for plugin in self._plugins:
            if (failed := plugin.failed_filters) and (why := failed.get(shape) or failed.get(shape.base)):
                return why
        return None

    def next_change(self) -> float:
        return min((hook() for hook in self._next_change), default=inf)

    # In an order the first plugin that sees a difference decides, which is how tuples compare.

    def queue_order(self, queue: Queue) -> SortKey:
        return (*[hook(queue) for hook in self._queue_order], queue.created, queue.name)

    def queue_keys(self) -> QueueKeys:
        """Returns `queue_order` for all the queues. It holds until a pod is moved."""
        if self._queue_keys is None:
            self._queue_keys = QueueKeys(self.overview.queues, self.queue_order, self._group_of)
        self._queue_keys.refresh()
        return self._queue_keys

    def job_order(self, job: Job) -> SortKey:
        return (*[hook(job) for hook in self._job_order], job.created, job.key)

    def line_order(self, job: Job) -> SortKey:
        return (*[hook(job) for hook in self._line_order], job.created, job.key)

    def _by_user(self, hooks: set[str]) -> "ByUser | None":
        """Returns the way to put users' keys into a key that was made by these hooks, if any plugin orders users."""
        orderers = [each for each in self._switched_on(Switch.JOB_ORDER) if each.hooks & {"user_order", *hooks}]
        places = []
        for position, plugin in enumerate(orderers):
            if "user_order" in plugin.hooks:
                places.append((sum(bool(each.hooks & hooks) for each in orderers[:position]), plugin.user_order))

        def with_users(key: SortKey, queue: Queue, user: str, admitted: Resources) -> SortKey:
            for place, hook in reversed(places):
                key = (*key[:place], hook(queue, user, admitted), *key[place:])
            return key

        return with_users if places else None

    def pod_order(self, pod: Pod) -> SortKey:
        indexed = _INDEXED_NAME.fullmatch(pod.name)
        return (*[hook(pod) for hook in self._pod_order], int(indexed[1]) if indexed else 0, pod.created, pod.name)

    def admission_refusal(self, job: Job, asked: Resources, commitments: Commitments) -> Reason | None:
        """Says why the job is not admitted. With no vote at all, it is admitted.

        A permit that the job's owner asked for only lets it wait for room, and lifts no queue's limit. So after such a
        permit every tier is asked, and only the refusals that more nodes would cure are ignored.
        """
        is_on_request = False

        def ask(plugin: Plugin) -> Vote | Reason:
            nonlocal is_on_request
            vote = plugin.admit(job, asked, commitments)
            if vote is Vote.PERMIT:
                is_on_request = is_on_request or plugin.reserves_on_request(job)
            elif is_on_request and isinstance(vote, Reason) and vote.calls_for_nodes:
                return Vote.ABSTAIN
            return vote

        remaining_tiers = iter(self._admitters)
        while decided := _vote_by_tier(remaining_tiers, ask, reasons_permit=False):
            plugin, vote = decided
            if vote is not Vote.PERMIT:
                return vote if isinstance(vote, Reason) else Rejected(plugin.name)
            if not is_on_request:
                break
        return None

    @staticmethod
    def ground(tiers: Iterable[Sequence[Plugin]], hook: str, claim: Claim, victims: Sequence[Pod]) -> Ground | None:
        """Says why the victims may be evicted, by the vote of these tiers on `preempt_ground` or `reclaim_ground`.

        With no vote at all, there is no ground.
        """
        decided = _vote_by_tier(tiers, lambda plugin: getattr(plugin, hook)(claim, victims), reasons_permit=True)
        if decided is None:
            return None
        plugin, vote = decided
        if isinstance(vote, Ground):
            return vote
        return Permitted(plugin.name) if vote is Vote.PERMIT else None

    def twin_key(self, job: Job) -> Hashable:
        """Returns what the vote on admission may read of a job, so that jobs with equal keys can share one vote."""
        return tuple([plugin.twin_key(job) for tier in self._admitters for plugin in tier])

    def preemption_key(self, job: Job) -> Hashable:
        """Returns what plugins may read of a preemptor, beyond what the jobs of one class have in common."""
        return tuple([plugin.twin_key(job) for plugin in self._keyed_judges]) if self._keyed_judges else None

    def minimums(self, job: Job) -> list[Minimum]:
        return [minimum for hook in self._minimums for minimum in hook(job)]

    def floors(self, job: Job) -> list[Minimum]:
        """Lists the minimums that evictions respect, whatever the switches say."""
        return [minimum for hook in self._floors for minimum in hook(job)]

    def preemption_minimums(self, job: Job) -> list[Minimum]:
        """Lists what an eviction must let the job start. Nothing is evicted for less, even if no plugin keeps gangs."""
        return self.floors(job) or [Minimum(None, job.spec.min_member)]

    def is_whole(self, job: Job) -> bool:
        return _meets(job, self.floors(job))

    def lacks_preemption_minimum(self, job: Job) -> bool:
        return not _meets(job, self.preemption_minimums(job))

    def starving(self, job: Job) -> bool:
        """Says whether others may be evicted for the job. The first tier that has the hook decides, and must agree."""
        return bool(self.judges_of_starving) and all(plugin.starving(job) for plugin in self.judges_of_starving)

    def flaw(self, job: Job) -> Reason | None:
        return first_objection(self._flaw, job)

    def over_limit(self, queue: Queue, request: Resources) -> Reason | None:
        """Returns the limit that the request would pass.

        Best-effort pods count against no limit, but none starts in a closed queue.
        """
        if request.keys() == _ONLY_PODS and all(each.is_open for each in (queue, *queue.ancestors)):
            return None
        return first_objection(self._over_limit, queue, request)

    def over_share(self, queue: Queue, request: Resources) -> Reason | None:
        return first_objection(self._over_share, queue, request) or first_objection(self._overused, queue)

    def deserved(self, queue: Queue) -> Mapping[str, int] | None:
        """Returns the queue's share, according to the first plugin that gives it one."""
        return next((share for hook in self._deserved if (share := hook(queue)) is not None), None)

    def assured(self, queue: Queue) -> Mapping[str, int] | None:
        """Returns the share that the queue would have if every queue were busy."""
        return next((share for hook in self._assured if (share := hook(queue)) is not None), None)

    def share_of(self, queue: Queue, total: Mapping[str, int]) -> Share | None:
        """Describes the queue's share and ceiling, according to the first plugin that gives it a share."""
        for plugin in self.having("deserved"):
            if (deserved := plugin.deserved(queue)) is not None:
                limits = {resource: plugin.ceiling(queue, resource) for resource in total}
                ceiling = {name: min(most, total[name]) for name, most in limits.items() if most is not None}
                return Share(deserved, ceiling, plugin.overused(queue) is not None, plugin.queues_interact)
        return None

    def queue_warning(self, queue: Queue) -> Reason | None:
        return first_objection(self._queue_warning, queue)

    def configure(self, cluster: Cluster) -> None:
        """Tells the cluster what the plugins want of it: the checks that its allocators make, and pods' traits."""
        cluster.volumes.configure(self._volume_checks())
        cluster.devices.configure(self.card_sharing())
        chargers = self._chargers()
        cluster.label_charges.configure(
            lambda queues: [rule for plugin in chargers for rule in plugin.label_charges(queues)], self.model_label()
        )
        cluster.traits_of = self.traits_of
        reader = self._first(RemembersUsage, None)
        cluster.history.configure(reader.usage_terms() if reader else None, predicts=bool(self.reservers))

    def model_label(self) -> str | None:
        """Returns the label that names a node's model of GPU, if any plugin has a say in that."""
        return next(filter(None, (plugin.label_of_models() for plugin in self._chargers())), None)

    def _chargers(self) -> list[ChargesByLabel]:
        return [each.plugin for each in self._switched_on(None) if isinstance(each.plugin, ChargesByLabel)]

    def card_sharing(self) -> CardSharing | None:
        sharer = self._first(SharesCards, Switch.PREDICATE)
        return sharer.card_sharing() if sharer else None

    def _volume_checks(self) -> VolumeChecks:
        plugin = self._first(ChecksVolumes, Switch.PREDICATE)
        return plugin.volume_checks() if plugin else VolumeChecks()

    def enabled(self, hook: str) -> list[list[Plugin]]:
        """Lists, by tier, the plugins that have this hook and for which its switch in the table is on."""
        return self.by_tier(hook, HOOKS[hook].switch)

    def by_tier(self, hook: str, switch: Switch | None = None) -> list[list[Plugin]]:
        """Lists, by tier, the plugins that have this hook. A switch counts only if it is given here."""
        return [
            [plugin for plugin, switches in tier if hook in plugin.hooks and (switch is None or switch in switches)]
            for tier in self._tiers
        ]

    def having(self, hook: str, switch: Switch | None = None) -> list[Plugin]:
        """Lists the plugins of `by_tier` in one flat list."""
        return [plugin for tier in self.by_tier(hook, switch) for plugin in tier]

    def hooks(self, name: str, switch: Switch | None = None) -> list[Callable[..., Any]]:
        """Lists the method of this name of each plugin in `having`."""
        return [getattr(plugin, name) for plugin in self.having(name, switch)]

    def _asked(self, hook: str) -> list[Callable[..., Any]]:
        return self.hooks(hook, HOOKS[hook].switch)

    def _make(self, entry: PluginEntry) -> Wrapper:
        return Wrapper(entry.kind(**entry.arguments), lambda: self.overview.now, self.on_failure)

    def _traits_of(self, pod: Pod) -> tuple[Traits, Traits]:
        """Returns the pod's traits in two parts: those for the rules whose answers are cached, and the others."""
        kept: Traits = ()
        others: Traits = ()
        for plugin in self._with_traits:
            if (trait := plugin.trait(pod)) is None:
                continue
            if plugin.depends is Depends.CLUSTER:
                others += ((plugin.name, trait),)
            else:
                kept += ((plugin.name, trait),)
        return kept, others

    def _first(self, base: type[T], switch: Switch | None) -> T | None:
        """Returns the first plugin that has this second base class, and this switch on."""
        return next((each.plugin for each in self._switched_on(switch) if isinstance(each.plugin, base)), None)

    def _switched_on(self, switch: Switch | None) -> list[Wrapper]:
        return [plugin for tier in self._tiers for plugin, switches in tier if switch is None or switch in switches]


def _vote_by_tier(
    tiers: Iterable[Sequence[Plugin]], ask: Callable[[Plugin], Vote | Reason], *, reasons_permit: bool
) -> tuple[Plugin, Vote | Reason] | None:
    """Returns the vote that decides, with the plugin that cast it, or None if every plugin abstains.

    In each tier any rejection decides, and otherwise the first permit does. A tier in which all abstain leaves it to
    the next. A vote that is a Reason permits an eviction, as its ground, but rejects an admission.
    """
    for tier in tiers:
        permit = None
        for plugin in tier:
            vote = ask(plugin)
            if vote is Vote.ABSTAIN:
                continue
            if vote is Vote.REJECT or not (vote is Vote.PERMIT or reasons_permit):
                return plugin, vote
            permit = permit or (plugin, vote)
        if permit:
            return permit
    return None


def _meets(job: Job, minimums: Iterable[Minimum]) -> bool:
    return not [role for role, pods in minimums if job.ready(role) < pods]


def first_objection(hooks: Iterable[Callable[..., Reason | None]], *about: object) -> Reason | None:
    """Asks each hook in turn, and returns the first reason that one gives."""
    for hook in hooks:
        if reason := hook(*about):
            return reason
    return None
