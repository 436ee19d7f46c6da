"""Whether a job could ever start: a real cycle on the cluster with everybody else gone."""

from collections.abc import Collection, Iterator

from lahar import objects
from lahar.cluster import Job, Pod, State
from lahar.explanation.answer import Prospect
from lahar.explanation.changes import patched
from lahar.explanation.trials import Attempt, Outcome, Trials
from lahar.objects import Object, Unreadable
from lahar.report.plan import Plan
from lahar.report.text import abridged
from lahar.scheduler.actions.preempt import PreemptionAction

_NOT_YET_BOUND = (State.PENDING, State.PROMISED, State.BINDING)


def prospect_of(trials: Trials) -> Prospect:
    alone = list(_without_others(trials))
    attempt = _attempt(trials, alone)
    if attempt.outcome is Outcome.ADMITTED:
        return Prospect(True, "it would be admitted if no other job were there; its pods cannot be tried yet")
    if attempt.outcome:
        return Prospect(True, "it would start if no other job were there")
    company = _waiting_company(trials)
    if company and _attempt(trials, list(_without_others(trials, company)), cycles=2).outcome:
        names = abridged(sorted(each.key for each in company))
        return Prospect(True, f"it would start if no job were there but {names}, which it must be near")
    closed = sum(not node.is_open for node in trials.cluster.nodes.ordered)
    if closed and _attempt(trials, [_repaired(each) for each in alone]).outcome:
        return Prospect(
            False,
            f"not until cordoned or NotReady nodes are back ({closed:,} of {len(trials.cluster.nodes.ordered):,})",
        )
    why = "for the same reason" if str(attempt.reason) == str(trials.baseline.reason) else attempt.reason
    return Prospect(False, f"not even if no other job were there: {why}")


def _attempt(trials: Trials, items: list[Object | Unreadable], cycles: int = 1) -> Attempt:
    inputs = trials.inputs
    # Nobody is there to evict, and hearing so would not help.
    actions = tuple(action for action in inputs.configuration.actions if not issubclass(action.kind, PreemptionAction))
    scheduler = inputs.scheduler(inputs.configuration._replace(actions=actions))
    cluster = inputs.cluster(items)
    plan = Plan.of(decision for _ in range(cycles) for decision in scheduler.cycle(cluster, inputs.now))
    return Attempt.of(plan, trials.goal, awaits_pods=trials.awaits_pods)


def _company(trials: Trials) -> list[Pod]:
    """The pods that the job must be near."""
    cluster = trials.cluster
    selectors = {term.selector for pod in trials.job.pods for term in pod.shape.terms.affinity}
    return [pod for each in selectors for pod in cluster.pods.values() if cluster.neighbours.matches(each, pod)]


def _waiting_company(trials: Trials) -> set[Job]:
    return {pod.job for pod in _company(trials) if pod.job and pod.state in _NOT_YET_BOUND} - {trials.job}


def _without_others(trials: Trials, but: Collection[Job] = ()) -> Iterator[Object | Unreadable]:
    """The pods that come with a node stay, and so do those that the job must be near."""
    jobs = {job.key: job for job in (trials.job, *but)}
    residents = (pod for pod in trials.cluster.pods.values() if pod.shape.is_resident)
    staying = {pod.key for pod in (*residents, *_company(trials)) if pod.state in (State.BOUND, State.RUNNING)}
    staying.update(pod.key for job in jobs.values() for pod in job.pods)
    for item in trials.inputs.objects:
        kind = item.kind if isinstance(item, Unreadable) else type(item)
        if kind is objects.Pod:
            yield from [item] if item.metadata.key in staying else []
        elif isinstance(item, objects.ResourceQuota):
            yield patched(item, {"status": {"used": None}})
        elif kind is not objects.PodGroup or item.metadata.key in jobs:
            yield item


def _repaired(item: Object | Unreadable) -> Object | Unreadable:
    if not isinstance(item, objects.Node):
        return item
    taints = tuple(taint for taint in item.spec.taints if not taint.key.startswith("node.kubernetes.io/"))
    repaired: Object = patched(item, {"spec": {"unschedulable": False, "taints": taints}, "status": {"conditions": ()}})
    return repaired
