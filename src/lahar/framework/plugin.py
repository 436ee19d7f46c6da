"""The base class of plugins, whose methods are the questions that the scheduler asks. Each has a row in `hooks.py`."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from math import inf
from typing import Any, ClassVar

import numpy as np

from lahar.cluster import Job, Nodes, Pod, Queue, Reason, Shape
from lahar.cluster.devices.requests import CardRequest, CardSharing
from lahar.cluster.history.history import UsageTerms
from lahar.cluster.label_charges import LabelCharge
from lahar.cluster.network import Network
from lahar.cluster.nodes import Mask, NodeView, Scores
from lahar.cluster.volumes.mounts import VolumeChecks
from lahar.configurable.arguments import Configurable
from lahar.framework.answers import Depends, Filter, Ground, Minimum, Scorer, SortKey, Vote
from lahar.framework.views import Claim, Commitments, Overview, Sweep
from lahar.objects.resources import Resources

MAX_OVERRUN = 3600.0

_DECLARATIONS = ("skips_checks", "has_steady_order", "shares_claim_answers", "is_monotonic", "orders_by_branch")


class Plugin(Configurable):
    """A scheduling policy. Override the hooks that yours needs. Each must give the same answer to the same state.

    `lahar config check` prints the first line of the docstring of the class, and of each hook that bears on eviction.
    What is marked as provisional may change in a later release.
    """

    depends: ClassVar[Depends] = Depends.LOAD
    """Says what `filter` and `score` read, and so how long their answers are kept."""

    queues_interact: ClassVar[bool] = False
    """This says whether serving one queue can change another's `queue_order`."""

    skips_checks: ClassVar[bool] = False
    """Provisional. Declares that the class and its answers are known to be right, so no time is spent checking them."""

    has_steady_order: ClassVar[bool] = False
    """Provisional. Declares that `job_order` and `line_order` may be cached for a job that holds no resources.

    The key is then kept until the job or a node changes, or until `next_change`.
    """

    shares_claim_answers: ClassVar[bool] = False
    """Provisional. Declares that the hooks that take a Claim answer alike for all preemptors of one job class.

    Those have the same queue, priority, allocated resources and pending pods. `twin_key` then bears only on `admit`.
    """

    is_monotonic: ClassVar[bool] = False
    """Provisional. Declares that whatever the plugin refuses for one request, it refuses for each larger one.

    That is about `admit`, `over_limit`, `over_share`, `may_reclaim` and `shields`. If such a refusal has a `short_of`,
    the limit that it names must hold for every request.
    """

    orders_by_branch: ClassVar[bool] = False
    """Provisional. Declares that queues interact only within one branch below the root."""

    def __init_subclass__(cls, **options: Any) -> None:
        """A subclass may change what the hooks do, so it does not inherit its parent's declarations."""
        super().__init_subclass__(**options)
        for declaration in _DECLARATIONS:
            if declaration not in vars(cls):
                setattr(cls, declaration, False)

    @classmethod
    def with_hierarchy(cls) -> "type[Plugin] | None":
        """Provisional. Returns the class to use instead of this one under `enableHierarchy`."""
        return None

    def next_change(self) -> float:
        """Returns when the clock alone may next change one of its answers. It is asked at the end of each cycle."""
        return inf

    def begin(self, cluster: Overview) -> None:
        """Is called at the start of each cycle."""

    def queue_order(self, queue: Queue) -> SortKey:
        """Returns the key that decides which queue is served next."""

    def job_order(self, job: Job) -> SortKey:
        """Returns the key that decides which of a queue's jobs is served next."""

    def user_order(self, queue: Queue, user: str, admitted: Resources) -> SortKey:
        """Provisional. Returns the key that decides which user's job is served next, in the place of `job_order`.

        It is asked again after each of the user's turns. `admitted` is what `enqueue` has just let in for the user.
        """

    def pod_order(self, pod: Pod) -> SortKey:
        """Returns the key that decides which of a job's pods is placed next."""

    def admit(self, job: Job, asked: Resources, commitments: Commitments) -> Vote | Reason:
        """Votes on admitting a job whose `minResources` are `asked`. A Reason is a rejection that says why."""
        return Vote.ABSTAIN

    def twin_key(self, job: Job) -> Hashable:
        """Returns all that `admit` and the hooks that take a Claim read of a job, beside queue, priority and shapes.

        Jobs with equal keys can be in one job class, and then share one answer. By default no two do.
        """
        return job.key

    def flaw(self, job: Job) -> Reason | None:
        """Says why the job should not be tried as it stands."""
        return None

    def minimums(self, job: Job) -> Iterable[Minimum]:
        """Lists what must be placed in one step, or not at all."""
        return ()

    def reserves(self, job: Job) -> bool:
        """Says whether the job, if it cannot start, may reserve room for the earliest time at which it will fit."""
        return False

    def reservation_depth(self) -> int:
        """Says how many of the jobs that this plugin lets reserve may do so at a time."""
        return 1

    def reservation_patience(self) -> float:
        """Says after how many seconds a job may reserve although it is larger than its queue's share."""
        return inf

    def reservation_max_overrun(self) -> float:
        """Provisional. Says for how many seconds room stays idle for a pod whose end is unknown."""
        return MAX_OVERRUN

    def reserves_on_request(self, job: Job) -> bool:
        """Provisional. Says whether the job is let in, and may reserve, only because of what its owner wrote."""
        return False

    def line_order(self, job: Job) -> SortKey:
        """Provisional. Replaces this plugin's `job_order` in the line in which jobs start or reserve."""

    def over_limit(self, queue: Queue, request: Resources) -> Reason | None:
        """Says why the queue may not have this much more, whatever is idle."""
        return None

    def over_share(self, queue: Queue, request: Resources) -> Reason | None:
        """Says why the queue may have this much more only by borrowing."""
        return None

    def overused(self, queue: Queue) -> Reason | None:
        """Says why the queue may have anything more only by borrowing."""
        return None

    def deserved(self, queue: Queue) -> Mapping[str, int] | None:
        """Returns the queue's share, which decides who reserves and is shown in metrics and reports.

        Jobs that would stay within their queue's share reserve first, and one that is larger than the share must wait
        for `reservation_patience`. Whether a placement counts as borrowing is up to `over_share` and `overused`.
        """
        return None

    def assured(self, queue: Queue) -> Mapping[str, int] | None:
        """Provisional. Returns what `deserved` would be if every queue were busy, where that is less."""
        return None

    def ceiling(self, queue: Queue, resource: str) -> int | None:
        """Returns the most that the queue could ever hold, for metrics and reports."""
        return None

    def queue_warning(self, queue: Queue) -> Reason | None:
        """Says what the queue's owner should be told about it."""
        return None

    def trait(self, pod: Pod) -> Hashable:
        """Returns what your filter and score need to know of a pod, its job or its queue.

        They get it as `shape.trait(self)`. Pods that differ in it share no answers, so return as little as will do.
        It may be asked before `begin`.
        """
        return None

    def filter(self, shape: Shape, nodes: Nodes) -> Mask | None:
        """Says which nodes may take the pod. None passes all."""
        return np.array([self.filter_node(shape, node) for node in nodes], np.bool_)

    def filter_node(self, shape: Shape, node: NodeView) -> bool:
        """Override this instead of `filter` to be asked node by node. Its answers are kept in the same way."""
        return True

    def score(self, shape: Shape, nodes: Nodes) -> Scores | None:
        """Says how much the pod should prefer each node. All plugins' scores are added as they are given."""
        return np.array([self.score_node(shape, node) for node in nodes], np.float64)

    def score_node(self, shape: Shape, node: NodeView) -> float:
        """Override this instead of `score` to be asked node by node."""
        return 0

    def filters(self) -> Iterable[Filter]:
        """Override this instead of `filter` to have several, each with its own cause."""
        if overrides(self, "filter") or overrides(self, "filter_node"):
            yield Filter(f"refused by {self.name}", self.filter, self.depends)

    def scorers(self) -> Iterable[Scorer]:
        """Override this instead of `score` to have several."""
        if overrides(self, "score") or overrides(self, "score_node"):
            yield Scorer(self.score, self.depends)

    def starving(self, job: Job) -> bool:
        """Says whether others may be evicted for the job's next step."""
        return False

    def may_reclaim(self, claim: Claim) -> bool:
        """Says whether the preemptor's queue may take from other queues at all."""
        return True

    def preempt_ground(self, claim: Claim, victims: Sequence[Pod]) -> Vote | Ground:
        """Votes on evicting these pods of one job for a preemptor of their own queue.

        Victims that were chosen earlier no longer count towards what their jobs and queues hold.
        """
        return Vote.ABSTAIN

    def reclaim_ground(self, claim: Claim, victims: Sequence[Pod]) -> Vote | Ground:
        """Votes on evicting these pods of one job for a preemptor of another queue."""
        return Vote.ABSTAIN

    def shields(self, claim: Claim, queue: Queue, priority: int) -> bool:
        """Provisional. Says whether this plugin would reject every job of this queue and priority as a victim.

        It only saves work: the search for victims then skips all of those jobs.
        """
        return False

    def shields_from_reclaim(self, pod: Pod) -> bool:
        """Provisional. Says whether `reclaim_ground` would reject any victims that include this pod, for any preemptor.

        Only victims that hold some of what the preemptor is short of are meant, and a pod's slot does not count.
        It only saves work. The answer is kept within a cycle, until the pod's queue holds something else.
        """
        return False

    def victim_order(self, claim: Claim, queue: Queue) -> SortKey:
        """Returns the key that decides which queue loses pods first. Ties go by the reverse of `queue_order`."""

    def guard(self, victims: Sequence[Pod], for_queue: Queue | None) -> Reason | None:
        """Says why these pods of one job must not be evicted, on any ground. In a shuffle `for_queue` is None."""
        return None

    def shuffle_period(self) -> float:
        """Returns the seconds between calls of `shuffle`."""
        return 60

    def shuffle(self, sweep: Sweep) -> None:
        """Names the running pods that should leave. One that is still queued and is not named again is reprieved."""


class KnowsNetwork:
    """Provisional. A second base class for a plugin that describes the network.

    A filter could not do this, since all of a gang's pods must agree on one domain.
    """

    def network(self, nodes: Nodes) -> Network:
        raise NotImplementedError

    def domain_scores(self, request: Resources, nodes: Nodes) -> Scores:
        """Says how much pods that ask for this in all should prefer each domain to the others of its tier."""
        raise NotImplementedError

    def scorers_without_topology(self) -> Iterable[Scorer]:
        """Lists further scorers for the pods that have no network topology. They must depend on the cluster."""
        raise NotImplementedError


class ChecksVolumes:
    """Provisional. A second base class for a plugin that switches on the scheduler's own rules for volumes.

    Filters could not do this, since a pod that is placed takes volumes that the next pod then cannot have.
    """

    def volume_checks(self) -> VolumeChecks:
        raise NotImplementedError


class SharesCards:
    """Provisional. A second base class for a plugin that lets pods share GPUs through Volcano's vGPU device plugin."""

    def card_sharing(self) -> CardSharing | None:
        raise NotImplementedError


class ChargesByLabel:
    """Provisional. A second base class for a plugin that limits what queues hold on the nodes with some label.

    What a pod holds there is then also part of its queue's `allocated`, and of the requests that hooks are shown.
    """

    def label_of_models(self) -> str | None:
        """Returns the label that names a node's model of GPU, if the plugin has a say in that."""
        return None

    def label_charges(self, queues: Sequence[Queue]) -> Iterable[LabelCharge]:
        """Lists what is to be charged. It is asked again whenever a queue changes."""
        raise NotImplementedError


class RemembersUsage:
    """Provisional. A second base class for a plugin that reads `Overview.usage`, which is not kept up otherwise."""

    def usage_terms(self) -> UsageTerms:
        raise NotImplementedError


class ChoosesCards:
    """Provisional. A second base class for a plugin that says which of its node's vGPU cards a pod should take."""

    def choose_cards(self, charge: Resources, requests: Sequence[CardRequest], node: Nodes) -> Sequence[int]:
        """Returns the columns of the cards to try first, for a pod that is about to go to this one node."""
        raise NotImplementedError


def overrides(plugin: Plugin, hook: str) -> bool:
    return getattr(type(plugin), hook) is not getattr(Plugin, hook)
