"""`shuffle` offers the running pods to the plugins, and evicts what they name."""

from collections.abc import Iterator
from math import inf
from typing import SupportsIndex

from lahar.cluster import Horizon, Pod, Reason, State
from lahar.cluster.nodes import Mask
from lahar.framework.plugin import Plugin
from lahar.framework.switches import Switch
from lahar.scheduler.actions.action import BuiltInAction
from lahar.scheduler.actions.reserve import reserve_without_starting
from lahar.scheduler.cycle import Context
from lahar.scheduler.model.decisions import Decision
from lahar.scheduler.model.need import Need, PodSet
from lahar.scheduler.model.settings import Brake
from lahar.scheduler.pending.job_class import JobClass, Stage
from lahar.scheduler.placement.layout import nodes_for_replacement
from lahar.scheduler.placement.placer import NodeMask
from lahar.scheduler.preemption.rules import Guards
from lahar.scheduler.preemption.taken import Taken
from lahar.scheduler.preemption.units import Units
from lahar.scheduler.trial import Trial


class Shuffle(BuiltInAction):
    """Evicts the running pods that a plugin names, with no claimant."""

    name = "shuffle"

    def __init__(self) -> None:
        super().__init__()
        self._due: dict[Plugin, float] = {}
        self._changes_at: dict[Plugin, float] = {}
        self._refusals = 0

    def run(self, context: Context) -> Iterator[Decision]:
        if context.victim_books.settings.shuffle is Brake.OFF:
            return
        # After a refusal the plugins pick again at once.
        if self._refusals != context.cluster.evictions.refusals:
            self._refusals, self._due = context.cluster.evictions.refusals, {}
        commits = context.commits
        for tier in context.policy.by_tier("shuffle", Switch.VICTIM):
            # As in Volcano, the first tier that names anybody decides. The next has its turn in the next cycle.
            has_turn = context.commits == commits
            for plugin in tier:
                if has_turn and self._is_due(context, plugin):
                    self._due[plugin] = context.now + plugin.shuffle_period()
                    yield from self._sweep(context, plugin)
                    self._changes_at[plugin] = plugin.next_change()
                context.call_again(self._due.get(plugin, context.now))

    def _is_due(self, context: Context, plugin: Plugin) -> bool:
        """Queued victims do not wait for the period if the clock may have taken their ground away."""
        if self._due.get(plugin, -inf) <= context.now:
            return True
        return self._changes_at[plugin] <= context.now and plugin.name in context.cluster.evictions.withdrawable()

    def _sweep(self, context: Context, plugin: Plugin) -> Iterator[Decision]:
        books, names = context.victim_books, [each.name for each in context.actions]
        if context.reservations.is_on and "allocate" not in names[: names.index(self.name)]:
            yield from reserve_without_starting(context)
        earlier = set(context.cluster.evictions.withdrawable().get(plugin.name, ()))
        books.put_back(earlier)
        sweep = Sweeping(context, earlier)
        try:
            plugin.shuffle(sweep)
        finally:
            sweep.replacements.undo()

        # A unit that is named again just as before keeps its place in the queue.
        new = [victims for victims in sweep.named if not earlier.issuperset(victims.was)]
        kept = {pod for victims in sweep.named if earlier.issuperset(victims.was) for pod in victims.was}
        yield from books.withdraw_returned(earlier - kept)
        if books.settings.shuffle is Brake.REPORT:
            for victims in new:
                yield from books.report(self.name, None, victims)
            for victims in new:
                victims.undo()
            return
        for victims in new:
            context.commits += 1
            yield books.commit(self.name, plugin.name, victims, context.now)


class Sweeping:
    def __init__(self, context: Context, queued: set[Pod]) -> None:
        self.named: list[Taken] = []
        self.replacements = Trial(context.cluster)
        self._context = context
        self._guards = Guards(context.policy)
        self._units = Units(context.policy, context.cluster.nodes.total, context.now)
        self._budget_left = context.victim_books.budget_left(context.now) + len(queued)

    def running_on(self, node: SupportsIndex) -> list[Pod]:
        pods = self._context.cluster.nodes.ordered[node].pods
        return sorted(
            (pod for pod in pods if pod.state is State.RUNNING and pod.job and pod.job.source), key=lambda pod: pod.key
        )

    def evict(self, pod: Pod, why: Reason, *, with_gang: bool = False) -> bool:
        if pod.state is not State.RUNNING or pod.job is None:
            return False
        unit = self._units.holding(pod)
        if len(unit.pods) > (self._budget_left if with_gang else min(self._budget_left, 1)):
            return False
        if self._guards.against(unit.pods, None):
            return False
        self.named.append(Taken(self._context.cluster))
        self.named[-1].take(unit, why)
        self._budget_left -= len(unit.pods)
        return True

    def move(self, pod: Pod, why: Reason, to: Mask) -> int | None:
        cluster = self._context.cluster
        if pod.obstacle or not pod.has_controller or not self.evict(pod, why):
            return None
        # The replacement is made once the pod has gone, so it is judged by how things will be then.
        shape, masks = cluster.shape_of(pod), [NodeMask("not wanted", to)]
        masks.append(NodeMask("beyond its job's limit", nodes_for_replacement(pod, self._context.placer.network)))
        job, need = pod.job, Need.of_all([PodSet(shape, pod.role, 1)])
        assert job
        assert job.queue
        job_class = JobClass(job, Stage.ORDINARY, job.queue, job.priority, need)
        masks += self._context.vacancies.masks(job_class) + self._context.reservations.fences_for_move(
            job, job_class, need
        )
        if node := self._context.placer.choose(shape, Horizon.LATER, masks):
            self.replacements.move(pod.stand_in(), State.TENTATIVE, node)
            return node.index
        self.named.pop().undo()
        self._budget_left += 1
        return None
