"""Preemptions that cannot wait for their action's place in the cycle.

They keep one rule: a lesser job never takes room that a greater one would get later in the same cycle. Without them,
`allocate` would give idle or freed room to a job that `preempt` then has to evict again, or cannot.
"""

from collections.abc import Iterable, Iterator, Sequence
from math import inf

from lahar.cluster import Job, Queue
from lahar.framework.policy import Policy
from lahar.scheduler.actions.preempt import Preemption
from lahar.scheduler.cycle import Cycle
from lahar.scheduler.model.decisions import Decision
from lahar.scheduler.pending.job_class import JobClass
from lahar.scheduler.preemption.preemptor import claim_of
from lahar.scheduler.preemption.rules import PreemptionRules


def plan_lost_nominations_again(cycle: Cycle) -> Iterator[Decision]:
    """Gives a preemptor whose nominations are no longer good a new plan, before others can take what was freed."""
    for rules in (*cycle.preemptions_that_are_on(), *cycle.joint_preemptions()):
        if lost := cycle.nominations.take_lost():
            cycle.begin_phase()
            yield from Preemption(cycle, rules, only=lost).serve()


def contested_jobs(cycle: Cycle) -> set[Job]:
    """Returns the nominated jobs whose room a waiting job of higher priority may yet take in this cycle."""
    if not cycle.nominations or all(rules.is_reclaim for rules in cycle.preemptions_that_are_on()):
        return set()
    highest: dict[Queue, float] = {}
    for queue, priority in cycle.pending.priorities_of_preemptors():
        highest[queue] = max(priority, highest.get(queue, -inf))
    return {job for job in cycle.nominations if job.queue and job.priority < highest.get(job.queue, -inf)}


class EarlyPreemption:
    """Lets a preemptor act in its turn of `allocate`, if a job that it could evict might else take its idle room."""

    def __init__(
        self,
        cycle: Cycle,
        actions: Sequence[PreemptionRules],
        about_to_start: Iterable[JobClass],
        postponed: "PostponedPreemptors",
    ) -> None:
        self._cycle, self._postponed = cycle, postponed
        self._lowest: dict[Queue, int] = {}
        """The lowest priority of the jobs that could start now, in each queue that has any."""
        for job_class in about_to_start:
            is_lower = job_class.priority < self._lowest.get(job_class.queue, inf)
            if is_lower and job_class.need and not cycle.search.lacks_room(job_class.need):
                self._lowest[job_class.queue] = job_class.priority

        self._urgent: dict[JobClass, list[Preemption]] = {}
        if self._lowest:
            for preemption in (
                Preemption(cycle, rules, is_early=True) for rules in filter(self._could_have_rivals, actions)
            ):
                for job_class in preemption.screened(explains=False):
                    if self._is_urgent(job_class, preemption):
                        self._urgent.setdefault(job_class, []).append(preemption)

    @property
    def classes(self) -> set[JobClass]:
        """Returns the classes that are to preempt early."""
        return set(self._urgent)

    def take_turn(self, job: Job, job_class: JobClass) -> Iterator[Decision]:
        for preemption in self._urgent.get(job_class, ()):
            if job not in job_class.jobs or job_class in preemption.refused:
                continue
            if not (yield from preemption.take_turn_in_round(job, job_class)):
                self.postpone_the_rest()
                return

    def postpone_the_rest(self) -> None:
        """Leaves to the next cycle every urgent class that has not failed yet."""
        urgent, self._urgent = self._urgent, {}
        for job_class, preemptions in urgent.items():
            for preemption in preemptions:
                if job_class.jobs and job_class not in preemption.refused:
                    self._postponed.add(job_class, preemption.rules)

    def _could_have_rivals(self, rules: PreemptionRules) -> bool:
        ranks = self._cycle.pending.priorities_of_preemptors()
        return rules.is_reclaim or any(self._lowest.get(queue, inf) < priority for queue, priority in ranks)

    def _is_urgent(self, job_class: JobClass, preemption: Preemption) -> bool:
        """Returns whether jobs that the class might evict are about to start, and evictions could start the class."""
        if not preemption.rules.is_reclaim:
            has_rival = self._lowest.get(job_class.queue, inf) < job_class.priority
        elif self._cycle.round.is_spread:
            has_rival = True  # To find out for each of many classes would take longer than the few turns.
        else:
            assert job_class.preemption_need
            claim = claim_of(self._cycle.pending.pods_of(job_class.any_job), job_class.preemption_need)
            has_rival = any(preemption.rules.bands(claim, self._lowest))
        return has_rival and preemption.is_hopeful(job_class)


class PostponedPreemptors:
    """The urgent preemptors whose turns a cycle in a hurry has left to the next.

    A job that one of them could evict waits with them, if it asks for what that one is short of. Any other job starts.
    """

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._reclaimed: set[str] = set()
        self._highest: dict[tuple[Queue, str], int] = {}
        """The highest priority that waits to preempt for each resource, in each queue."""

    def add(self, job_class: JobClass, rules: PreemptionRules) -> None:
        assert job_class.preemption_need
        resource, _ = job_class.preemption_need.first_choice().scarce_first()[0]
        if rules.is_reclaim:
            self._reclaimed.add(resource)
        else:
            key = (job_class.queue, resource)
            self._highest[key] = max(job_class.priority, self._highest.get(key, job_class.priority))

    def could_evict(self, job_class: JobClass) -> bool:
        """Returns whether a job of this class could lose its room to one of them, if it started now."""
        if not ((self._reclaimed or self._highest) and job_class.need):
            return False
        queue, request = job_class.queue, job_class.need.first_choice()
        if any(self._highest.get((queue, resource), -inf) > job_class.priority for resource in request):
            return True
        return not self._reclaimed.isdisjoint(request) and self._policy.over_share(queue, request) is not None
