"""Answers two questions about a job's future: whether it could ever start, and when it will.

For the first, a real cycle runs on a cluster from which every other job has gone. For the second, the simulator runs
the cluster forward, by the run times that jobs state or that their users' earlier jobs predict.
"""

from collections.abc import Collection, Iterator, Sequence
from math import inf

from lahar import objects
from lahar.cluster import Cluster, Job, Pod, State
from lahar.cluster.devices.claim_controller import ClaimController
from lahar.cluster.history.run_times import lengthened
from lahar.cluster.history.time_limits import start_of_run
from lahar.cluster.pod import PLACED
from lahar.explanation.answer import CycleOutcome, Feasibility, Room, StartEstimate, moment
from lahar.explanation.room import RESIDENTS, cause_of
from lahar.explanation.simulations import SimulatedCycle, Simulations, cost_of, patched
from lahar.objects import Object, Unreadable
from lahar.objects.devices import ResourceClaim
from lahar.objects.maintenance import MAINTENANCE_ANNOTATION, Window
from lahar.objects.podgroups import job_declared_by
from lahar.objects.volcano import RUNTIME_ANNOTATION, Phase
from lahar.plugins.resourcequota import QuotaExceeded
from lahar.report.plan import Plan
from lahar.report.text import abridged, roughly
from lahar.scheduler.actions.consolidate import Consolidate
from lahar.scheduler.actions.preempt import PreemptionAction
from lahar.scheduler.reservations.timeline import is_service
from lahar.simulation.engine import Engine

_NOT_YET_BOUND = (State.PENDING, State.PROMISED, State.BINDING)

# These are the costs of the simulator's work, in the units of `Simulations.work_limit`.
_PER_CYCLE = 30
_PER_JOB_FINISHED = 40


def feasibility_of(simulations: Simulations) -> Feasibility:
    """Returns whether the job would start if no other job were there.

    If not, it tries again with the waiting jobs that this one must be near, and then with every node repaired.
    """
    alone = list(_without_others(simulations))
    result = _simulate(simulations, alone)
    if result.outcome is CycleOutcome.ADMITTED:
        return Feasibility(True, "it would be admitted if no other job were there; its pods cannot be tried yet")
    if result.outcome:
        return Feasibility(True, "it would start if no other job were there")
    partners = _waiting_affinity_jobs(simulations)
    if partners and _simulate(simulations, list(_without_others(simulations, partners)), cycles=2).outcome:
        names = abridged(sorted(each.full_title for each in partners))
        return Feasibility(True, f"it would start if no job were there but {names}, which it must be near")
    windows = simulations.cluster.nodes.windows.values()
    if windows and _simulate(simulations, [_after_maintenance(each) for each in alone]).outcome:
        return Feasibility(True, "it would start after the nodes' maintenance, if no other job were there")
    closed = sum(not node.is_open for node in simulations.cluster.nodes.ordered)
    if closed and _simulate(simulations, [_repaired(each) for each in alone]).outcome:
        return Feasibility(
            False,
            f"not until cordoned or NotReady nodes are back ({closed:,} of {len(simulations.cluster.nodes.ordered):,})",
        )
    why = "for the same reason" if str(result.reason) == str(simulations.baseline.reason) else result.reason
    return Feasibility(False, f"not even if no other job were there: {why}")


def _simulate(simulations: Simulations, items: list[Object | Unreadable], cycles: int = 1) -> SimulatedCycle:
    """Builds a new cluster from these objects, and runs cycles on it."""
    inputs = simulations.inputs
    # There is nobody to evict, so preemption would only add to the reason that it found no victims.
    actions = tuple(
        action for action in inputs.configuration.actions if not issubclass(action.kind, PreemptionAction | Consolidate)
    )
    scheduler = inputs.scheduler(inputs.configuration._replace(actions=actions))
    cluster = inputs.cluster(items)
    plan = Plan.of(decision for _ in range(cycles) for decision in scheduler.cycle(cluster, inputs.now))
    return SimulatedCycle.of(plan, simulations.goal, awaits_pods=simulations.awaits_pods)


def _affinity_pods(simulations: Simulations) -> list[Pod]:
    """Returns the pods that the job must be near, by its required pod affinity."""
    cluster = simulations.cluster
    selectors = {term.selector for pod in simulations.job.pods for term in pod.shape.terms.affinity}
    return [pod for each in selectors for pod in cluster.pods.values() if cluster.neighbours.matches(each, pod)]


def _waiting_affinity_jobs(simulations: Simulations) -> set[Job]:
    """Returns the other jobs with a pod that the job must be near, and that is not bound yet."""
    jobs = {pod.job for pod in _affinity_pods(simulations) if pod.job and pod.state in _NOT_YET_BOUND}
    return jobs - {simulations.job}


def _without_others(simulations: Simulations, but: Collection[Job] = ()) -> Iterator[Object | Unreadable]:
    """Yields the input without any other job, except those in `but`, with no quota used and their claims freed.

    The pods that come with a node stay, and so do the bound pods that the job must be near.
    """
    jobs = {job.key: job for job in (simulations.job, *but)}
    residents = (pod for pod in simulations.cluster.pods.values() if pod.shape.is_resident)
    near = _affinity_pods(simulations)
    staying = {pod.key for pod in (*residents, *near) if pod.state in (State.BOUND, State.RUNNING)}
    staying.update(pod.key for job in jobs.values() for pod in job.pods)
    controller = ClaimController(simulations.inputs.objects)
    controller.release_all_but(staying)
    yield from controller.claims.values()
    for item in simulations.inputs.objects:
        if isinstance(item, ResourceClaim):
            continue
        kind = item.kind if isinstance(item, Unreadable) else type(item)
        if kind is objects.Pod:
            if item.metadata.key in staying:
                yield item
        elif isinstance(item, objects.ResourceQuota):
            yield patched(item, {"status": {"used": None}})
        elif (job_key := job_declared_by(item)) is None or job_key in jobs:
            yield item


def _after_maintenance(item: Object | Unreadable) -> Object | Unreadable:
    """Returns a node as it will be once its window is over. Any other object is returned as it is."""
    if not (isinstance(item, objects.Node) and (window := Window.of(item.metadata)) and not window.problem):
        return item
    reopened: Object = patched(item, {"metadata": {"annotations": {MAINTENANCE_ANNOTATION: ""}}})
    return reopened


def _repaired(item: Object | Unreadable) -> Object | Unreadable:
    """Returns a node as it would be if it were ready and not cordoned. Any other object is returned as it is."""
    if not isinstance(item, objects.Node):
        return item
    taints = tuple(taint for taint in item.spec.taints if not taint.key.startswith("node.kubernetes.io/"))
    repaired: Object = patched(item, {"spec": {"unschedulable": False, "taints": taints}, "status": {"conditions": ()}})
    return repaired


def estimate_of(simulations: Simulations, room: Room | None, everybody: Room | None) -> StartEstimate:
    """Returns when the job would start, by running the simulator of `lahar simulate` from the present.

    The simulator changes the cluster for good, so this must be its last use. If the start depends on jobs whose end is
    unknown, they are named. `room` has those that take up what is short now, and is preferred. `everybody` has the
    others, which may take up what is short later.
    """
    inputs, job, goal = simulations.inputs, simulations.job, simulations.goal
    if (reason := simulations.baseline.reason) and isinstance(cause_of(reason), QuotaExceeded):
        return StartEstimate(None, "unknown, as the use of quotas is not simulated")
    inspection = simulations.scheduler.inspect(simulations.cluster)
    reserved = inspection.reserved_starts().get(job, inf), inspection.has_estimated_start(job)
    if not simulations.work_limit:
        words = "unknown: simulating would take too long"
        return by_reservation(*reserved, inputs.now, ()) or StartEstimate(None, words)
    simulations.rewind()
    engine = Engine(simulations.cluster, inputs.configuration, inputs.now, zone=None, on_plugin_failure=lambda *_: None)
    predicted = _predicted_runtimes(simulations.cluster, inputs.now)
    engine.adopt(lambda each: each.runtime or predicted.get(each))
    holders, others = _names(room), _names(everybody)
    is_cut_off = False
    for cycles, starts in enumerate(engine.play()):
        is_admitted = simulations.awaits_pods and job.phase is not Phase.PENDING
        if is_admitted or any(start.job == goal.job and goal.is_reached_by(start.placements) for start in starts):
            is_predicted = any(engine.histories[each.key].is_finished for each in predicted)
            unknown = _without_known_end(holders, simulations, engine)
            return _by_simulation(engine.now, simulations, unknown, is_predicted=is_predicted)
        if engine.histories[goal.job].is_finished:
            return StartEstimate(None, f"not before the job's own run time ends, {_when(engine.now, inputs.now)}")
        started = [simulations.cluster.jobs[start.job] for start in starts]
        if everybody:
            others |= dict.fromkeys(each.key for each in started)
        if room:
            holders |= dict.fromkeys(each.key for each in started if each.allocated[room.resource])
        spent = _PER_CYCLE * cycles + _PER_JOB_FINISHED * engine.finished + cost_of(engine.scheduler.work)
        simulations.progress("simulating", min(spent / simulations.work_limit, 1))
        if is_cut_off := spent > simulations.work_limit:
            break
    is_cut_off |= engine.is_cut_off
    unknown = _without_known_end(holders, simulations, engine)
    if not (unknown or is_cut_off):
        unknown = _without_known_end(others, simulations, engine)
    if estimate := by_reservation(*reserved, inputs.now, unknown):
        return estimate
    return _not_started(engine.now - inputs.now, unknown, simulations.cluster, is_cut_off)


def _predicted_runtimes(cluster: Cluster, now: float) -> dict[Job, float]:
    """Returns a run time for each job that states none and has a prediction, lengthened if it has been outlived."""
    predicted = {}
    for job in cluster.jobs.values():
        if not (job.runtime or any(map(is_service, job.pods))) and (prediction := cluster.history.prediction_for(job)):
            predicted[job] = lengthened(prediction.likely, now - min(start_of_run(job, now), now))
    return predicted


def _not_started(seconds: float, unknown: Sequence[str], cluster: Cluster, is_cut_off: bool) -> StartEstimate:
    """Says why there is no estimate, for a job that still waits after this many simulated seconds."""
    if is_cut_off:
        words = f"not in the next {roughly(seconds)}, which is as far as it was simulated"
    elif unknown:
        words = (
            f"unknown, as nobody knows the end of {_titles(unknown, cluster)}"
            f" (no {RUNTIME_ANNOTATION} is stated, or it has passed)"
        )
    else:
        words = "unknown: it still waits when every job with a run time has ended"
    return StartEstimate(None, words, unknown)


def _titles(keys: Sequence[str], cluster: Cluster) -> str:
    return abridged([cluster.title_of(key) for key in keys])


def _names(room: Room | None) -> dict[str, None]:
    """Returns the names of the holders as an ordered set, without the pods that come with a node and never leave."""
    if not room:
        return {}
    return dict.fromkeys(holder.name for holder in room.holders if holder.name != RESIDENTS)


def _without_known_end(holders: dict[str, None], simulations: Simulations, engine: Engine) -> list[str]:
    """Returns the holders that the simulator will never end.

    They are the placed jobs that have no run time, and the pods without a job, of which it keeps no history.
    """
    histories = ((name, engine.histories.get(name)) for name in holders if name != simulations.goal.job)
    return [
        name for name, history in histories if not history or (history.duration == inf and history.job.count(*PLACED))
    ]


def _by_simulation(
    start: float, simulations: Simulations, unknown: Sequence[str], *, is_predicted: bool
) -> StartEstimate:
    """Returns the estimate for a job that the simulator has started, with what that assumes."""
    admitted = "admitted " if simulations.awaits_pods else ""
    assumed = "no job arrives, and each runs for the time that it states"
    if is_predicted:
        assumed += ", or else as long as its user's earlier jobs did. That is only an estimate"
    if simulations.baseline.outcome:
        assumed = "the pods that leave take all of their grace period"
    elif unknown:
        assumed += f". Perhaps sooner: nobody knows the end of {_titles(unknown, simulations.cluster)}"
    words = f"{admitted}{_when(start, simulations.inputs.now)}, if {assumed}"
    return StartEstimate(moment(start), words, unknown, is_predicted)


def by_reservation(start: float, is_estimate: bool, now: float, unknown: Sequence[str]) -> StartEstimate | None:
    """Returns the start that the job's reservation expects, or None if it has none with a known start to come."""
    if not now <= start < inf:
        return None
    how = ", by its reservation, which is only an estimate" if is_estimate else " at the latest, by its reservation"
    return StartEstimate(moment(start), _when(start, now) + how, unknown, is_estimate)


def _when(start: float, now: float) -> str:
    return f"in about {roughly(start - now)}, at {moment(start):%Y-%m-%d %H:%M} UTC"
