"""`shuffle` offers the running pods to the plugins, and evicts those that they name."""

from collections.abc import Generator, Iterator
from contextlib import ExitStack
from math import inf
from operator import attrgetter
from typing import SupportsIndex

from lahar.cluster import Horizon, Pod, Reason, State
from lahar.cluster.nodes import Mask
from lahar.framework.plugin import Plugin
from lahar.scheduler.actions import BuiltInAction
from lahar.scheduler.actions.reserve import reserve_without_starting
from lahar.scheduler.cycle import Cycle, Purpose
from lahar.scheduler.evictions import Guards
from lahar.scheduler.model.constraints import NodeMask
from lahar.scheduler.model.decisions import Decision
from lahar.scheduler.model.need import Need, PodSet
from lahar.scheduler.model.proposal import Proposal
from lahar.scheduler.model.settings import Brake
from lahar.scheduler.pending.blocked import could_start_again
from lahar.scheduler.pending.job_class import JobClass, Stage
from lahar.scheduler.placement.domains import nodes_for_replacement
from lahar.scheduler.preemption.units import Units


class Shuffle(BuiltInAction):
    """Evicts the running pods that a plugin names, for no waiting job."""

    name = "shuffle"

    def __init__(self) -> None:
        super().__init__()
        self._due: dict[Plugin, float] = {}
        self._changes_at: dict[Plugin, float] = {}
        self._refusals = 0

    def run(self, cycle: Cycle) -> Iterator[Decision]:
        if cycle.setup.evictions.shuffle is Brake.OFF:
            return
        # After an eviction has been refused, the plugins pick again at once.
        if self._refusals != cycle.cluster.evictions.refusals:
            self._refusals, self._due = cycle.cluster.evictions.refusals, {}
        has_evicted = False
        for tier in cycle.policy.enabled("shuffle"):
            # As in Volcano, the first tier that names anybody decides. The next has its turn in the next cycle.
            has_turn = not has_evicted
            for plugin in tier:
                if has_turn and self._is_due(cycle, plugin):
                    self._due[plugin] = cycle.now + plugin.shuffle_period()
                    has_evicted = (yield from self._sweep(cycle, plugin)) or has_evicted
                    self._changes_at[plugin] = plugin.next_change()
                cycle.wake_at(self._due.get(plugin, cycle.now))

    def _is_due(self, cycle: Cycle, plugin: Plugin) -> bool:
        """Returns whether the plugin's period is over, or the clock may have taken its queued victims' ground away."""
        if self._due.get(plugin, -inf) <= cycle.now:
            return True
        has_changed = self._changes_at.get(plugin, inf) <= cycle.now
        return has_changed and plugin.name in cycle.cluster.evictions.withdrawable()

    def _sweep(self, cycle: Cycle, plugin: Plugin) -> Generator[Decision, None, bool]:
        """Lets the plugin name its victims afresh, in place of those still queued. Returns whether any is new."""
        yield from reserve_without_starting(cycle)
        earlier = set(cycle.cluster.evictions.withdrawable().get(plugin.name, ()))
        has_evicted = False
        with cycle.put_back(earlier) as staying, ExitStack() as undecided:
            sweep = Sweeping(cycle, in_place_of=len(earlier))
            with sweep.replacements:
                plugin.shuffle(sweep)

            # Victims that are named again just as before keep their place in the queue.
            named_again: list[Proposal] = []
            new: list[Proposal] = []
            for proposal in sweep.named:
                undecided.enter_context(proposal)
                (named_again if earlier.issuperset(proposal.victims) else new).append(proposal)
            yield from cycle.keep_put_back(staying, named_again)
            for proposal in new:
                if (yield from cycle.evict(proposal, self.name, plugin.name)) is None:
                    has_evicted = True
        return has_evicted


class Sweeping:
    """The `Sweep` that a plugin is given. It tells the plugin at once which pods may go, so that it can name others."""

    def __init__(self, cycle: Cycle, in_place_of: int = 0) -> None:
        """Starts a sweep whose victims come `in_place_of` so many queued ones, which have been put back."""
        self.named: list[Proposal] = []
        self.replacements = cycle.cluster.transaction()
        """This is where the replacements of the pods that have been moved would go.

        Later moves cannot count on that room.
        """
        self._cycle = cycle
        self._guards = Guards(cycle.policy)
        self._units = Units(cycle.policy, cycle.cluster.nodes.total, cycle.now)
        self._in_place_of = in_place_of
        self._victims: set[Pod] = set()

    def running_on(self, node: SupportsIndex) -> list[Pod]:
        pods = self._cycle.cluster.nodes.ordered[node].pods
        running = (pod for pod in pods if pod.state is State.RUNNING and pod.job and pod.job.source)
        return sorted(running, key=attrgetter("key"))

    def evict(self, pod: Pod, why: Reason, *, with_gang: bool = False) -> bool:
        if pod.state is not State.RUNNING or pod.job is None:
            return False
        pods = self._units.holding(pod).pods
        is_within_budget = self._cycle.gate.is_within_budget(len(self._victims) + len(pods), self._in_place_of)
        if (len(pods) > 1 and not with_gang) or not is_within_budget or self._guards.against(pods, None):
            return False
        self.named.append(Proposal(self._cycle.cluster.transaction()))
        self.named[-1].take(pods, why)
        self._victims.update(pods)
        return True

    def move(self, pod: Pod, why: Reason, to: Mask) -> int | None:
        cycle, job = self._cycle, pod.job
        if job is None or pod.obstacle or not pod.has_controller:
            return None
        if not (could_start_again(job, knows_network=cycle.policy.network is not None) and self.evict(pod, why)):
            return None
        # The replacement is made once the pod has gone, so it is judged by how things will be then.
        shape = cycle.cluster.shape_of(pod)
        need = Need.of_all([PodSet(shape, pod.role, 1)])
        masks = [
            NodeMask("not wanted", to),
            NodeMask("beyond its job's limit", nodes_for_replacement(pod, cycle.placer.counts.network)),
            *cycle.constraints(job, JobClass.of_one(job, Stage.ORDINARY, need), need, Purpose.MOVING).masks,
        ]
        if node := cycle.placer.choose(shape, Horizon.LATER, masks):
            self.replacements.move(pod.placeholder(), State.TENTATIVE, node)
            return node.index
        self.named.pop().rollback()
        self._victims.remove(pod)
        return None
