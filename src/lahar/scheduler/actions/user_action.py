"""Runs a user's action, which is given a `Cycle` and never the context."""

from collections.abc import Iterator
from itertools import takewhile
from math import inf
from typing import SupportsIndex

from lahar.cluster import Horizon, Job, Pod, Reason
from lahar.cluster.nodes import Mask
from lahar.framework.action import Action
from lahar.framework.answer_checks import as_mask, as_reason
from lahar.framework.containment import PluginFailed
from lahar.framework.views import Overview
from lahar.scheduler.actions.action import BuiltInAction
from lahar.scheduler.actions.loop import in_fixed_order
from lahar.scheduler.actions.reserve import reserve_without_starting
from lahar.scheduler.actions.shuffle import Shuffle, Sweeping
from lahar.scheduler.config.entries import ActionEntry
from lahar.scheduler.cycle import Context
from lahar.scheduler.model.decisions import Decision
from lahar.scheduler.model.settings import Brake
from lahar.scheduler.pending.job_class import Stage
from lahar.scheduler.placement.placer import NodeMask
from lahar.scheduler.placement.search import Found

_SHORTEST_WAIT = 1.0


def make_action(entry: ActionEntry) -> BuiltInAction:
    action = entry.kind(**entry.arguments)
    return action if isinstance(action, BuiltInAction) else Hosted(action)


class Hosted(BuiltInAction):
    def __init__(self, guest: Action) -> None:
        vars(self).update(name=guest.name)
        self._guest = guest

    def run(self, context: Context) -> Iterator[Decision]:
        cycle = _Cycle(context, self.name)
        try:
            self._guest.act(cycle)
        except Exception as error:
            if context.policy.on_failure is None:
                raise
            context.policy.on_failure(PluginFailed.of(self.name, "act", error), error)
        finally:
            cycle.is_over = True
        yield from cycle.decisions


class _Cycle:
    def __init__(self, context: Context, name: str) -> None:
        self.decisions: list[Decision] = []
        self.is_over = False
        self._name = name
        self._lent_context = context
        earlier = takewhile(lambda each: each != name, (action.name for action in context.actions))
        self._must_reserve = context.reservations.is_on and "allocate" not in earlier
        self._reserved = inf

    @property
    def cluster(self) -> Overview:
        return self._context.policy.overview

    def waiting(self) -> list[Job]:
        served = self._context.backlog.waiting(Stage.ORDINARY, Stage.BEST_EFFORT)
        return list(dict.fromkeys(job for job, _ in in_fixed_order(self._context.policy, served)))

    def start(self, job: Job, on: Mask | None = None) -> bool:
        context = self._context
        masks = [] if on is None else [NodeMask(f"not chosen by {self._name}", as_mask(on, self.cluster.nodes))]
        if (job_class := context.backlog.class_to_place(job)) is None or context.backlog.is_asleep(job_class):
            return False
        self._reserve()
        outcome = context.search_within_share(job, job_class, masks=masks)
        if not isinstance(outcome, Found):
            if not context.runs(job_class.stage.value):  # Otherwise that action gives the reason.
                context.backlog.refuse(job_class, outcome)
            return False
        if outcome.horizon is not Horizon.NOW:
            outcome.trial.undo()
            return False
        self.decisions += context.commit(job, job_class, outcome)
        return True

    def running_on(self, node: SupportsIndex) -> list[Pod]:
        return Sweeping(self._context, set()).running_on(node)

    def evict(self, pod: Pod, why: Reason, *, with_gang: bool = False) -> bool:
        context, books = self._context, self._context.victim_books
        sweep, brake = Sweeping(context, set()), books.settings.shuffle
        if brake is Brake.OFF or not sweep.evict(pod, as_reason(why), with_gang=with_gang):
            return False
        [victims] = sweep.named
        if brake is Brake.REPORT:
            self.decisions += books.report(Shuffle.name, None, victims)
            victims.undo()
            return False
        context.commits += 1
        self.decisions.append(books.commit(Shuffle.name, self._name, victims, context.now))
        context.prepare_action()
        return True

    def call_again(self, seconds: float) -> None:
        self._context.call_again(self._context.now + max(_SHORTEST_WAIT, seconds))

    def _reserve(self) -> None:
        """Ahead of `allocate` nothing is reserved yet. So the line is gone through, and again when its head starts."""
        book = self._context.reservations
        if self._must_reserve and len(book) < self._reserved:
            self.decisions += reserve_without_starting(self._context)
            self._reserved = len(book)

    @property
    def _context(self) -> Context:
        if self.is_over:
            raise RuntimeError("a Cycle cannot be used once `act` has returned")
        return self._lent_context
