"""Whether a job could ever start: a real cycle on the cluster with everybody else gone."""

from collections.abc import Iterator

from lahar import objects
from lahar.cluster import Pod, State
from lahar.explanation.answer import Prospect
from lahar.explanation.changes import patched
from lahar.explanation.trials import Attempt, Outcome, Trials
from lahar.objects import Object, Unreadable
from lahar.report.plan import Plan
from lahar.scheduler.actions.claiming import ClaimAction


def prospect_of(trials: Trials) -> Prospect:
    alone = list(_without_others(trials))
    attempt = _attempt(trials, alone)
    if attempt.outcome is Outcome.ADMITTED:
        return Prospect(True, "it would be admitted if no other job were there; its pods cannot be tried yet")
    if attempt.outcome:
        return Prospect(True, "it would start if no other job were there")
    closed = sum(not node.is_open for node in trials.cluster.nodes.ordered)
    if closed and _attempt(trials, [_repaired(each) for each in alone]).outcome:
        return Prospect(False, f"not until cordoned or NotReady nodes are back (there are {closed:,})")
    why = "for the same reason" if str(attempt.reason) == str(trials.baseline.reason) else attempt.reason
    return Prospect(False, f"not even if no other job were there: {why}")


def _attempt(trials: Trials, items: list[Object | Unreadable]) -> Attempt:
    inputs = trials.inputs
    # Nobody is there to evict, and hearing so would not help.
    actions = tuple(action for action in inputs.configuration.actions if not issubclass(action.kind, ClaimAction))
    scheduler = inputs.scheduler(inputs.configuration._replace(actions=actions))
    plan = Plan.of(scheduler.cycle(inputs.cluster(items), inputs.now))
    return Attempt.of(plan, trials.goal, awaits_pods=trials.awaits_pods)


def _without_others(trials: Trials) -> Iterator[Object | Unreadable]:
    """The pods that come with a node stay, and so do those that the job must be near."""
    cluster, job = trials.cluster, trials.job
    company = {term.selector for pod in job.pods for term in pod.shape.terms.affinity}

    def stays(pod: Pod) -> bool:
        if pod.job is job:
            return True
        is_needed = pod.shape.is_resident or any(cluster.neighbours.matches(selector, pod) for selector in company)
        return is_needed and pod.state in (State.BOUND, State.RUNNING)

    staying = {key for key, pod in cluster.pods.items() if stays(pod)}
    for item in trials.inputs.objects:
        kind = item.kind if isinstance(item, Unreadable) else type(item)
        if kind is objects.Pod:
            yield from [item] if item.metadata.key in staying else []
        elif isinstance(item, objects.ResourceQuota):
            yield patched(item, {"status": {"used": None}})
        elif kind is not objects.PodGroup or item.metadata.key == job.key:
            yield item


def _repaired(item: Object | Unreadable) -> Object | Unreadable:
    if not isinstance(item, objects.Node):
        return item
    taints = tuple(taint for taint in item.spec.taints if not taint.key.startswith("node.kubernetes.io/"))
    repaired: Object = patched(item, {"spec": {"unschedulable": False, "taints": taints}, "status": {"conditions": ()}})
    return repaired
