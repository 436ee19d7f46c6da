"""When a job will start: the simulator runs the cluster forward, by the run times that jobs state."""

from collections.abc import Sequence
from math import inf
from operator import attrgetter

from lahar.cluster.pod import PLACED
from lahar.explanation.answer import Estimate, Room, moment
from lahar.explanation.causes import cause_of
from lahar.explanation.room import RESIDENTS
from lahar.explanation.trials import Trials, cost_of
from lahar.objects.volcano import RUNTIME_ANNOTATION, Phase
from lahar.plugins.resourcequota import QuotaExceeded
from lahar.report.text import abridged, roughly
from lahar.simulation.engine import Engine

# In the units of a trial's cost.
_PER_CYCLE = 30
_PER_JOB_FINISHED = 40


def estimate_of(trials: Trials, room: Room | None, everybody: Room | None) -> Estimate:
    """This uses the cluster up. `room` is what is short now, and `everybody` may hold what is short later."""
    inputs, job, goal = trials.inputs, trials.job, trials.goal
    if (reason := trials.baseline.reason) and isinstance(cause_of(reason), QuotaExceeded):
        return Estimate(None, "unknown, as the use of quotas is not simulated")
    reserved = trials.scheduler.inspect(trials.cluster).reserved_starts().get(job, inf)
    if not trials.allowance:
        return _by_reservation(reserved, inputs.now, ()) or Estimate(None, "unknown: simulating would take too long")
    trials.rewind()
    engine = Engine(trials.cluster, inputs.configuration, inputs.now, zone=None, on_plugin_failure=lambda *_: None)
    engine.adopt(attrgetter("runtime"))
    rivals, others = _names(room), _names(everybody)
    is_cut_off = False
    for cycles, starts in enumerate(engine.play()):
        is_admitted = trials.awaits_pods and job.phase is not Phase.PENDING
        if is_admitted or any(start.job == goal.job and goal.among(start.placements) for start in starts):
            return _found(engine.now, trials, _unknown(rivals, trials, engine))
        if engine.histories[goal.job].is_finished:
            return Estimate(None, f"not before the job's own run time ends, {_when(engine.now, inputs.now)}")
        started = [trials.cluster.jobs[start.job] for start in starts]
        others |= dict.fromkeys(each.key for each in started if everybody)
        rivals |= dict.fromkeys(each.key for each in started if room and each.allocated[room.resource])
        spent = _PER_CYCLE * cycles + _PER_JOB_FINISHED * engine.finished + cost_of(engine.scheduler.work)
        trials.progress("simulating", min(spent / trials.allowance, 1))
        if is_cut_off := spent > trials.allowance:
            break
    is_cut_off |= engine.is_cut_off
    unknown = _unknown(rivals, trials, engine) or _unknown({} if is_cut_off else others, trials, engine)
    if estimate := _by_reservation(reserved, inputs.now, unknown):
        return estimate
    if is_cut_off:
        words = f"not in the next {roughly(engine.now - inputs.now)}, which is as far as it was simulated"
    elif unknown:
        words = (
            f"unknown, as nobody knows the end of {abridged(unknown)}"
            f" (no {RUNTIME_ANNOTATION} is stated, or it has passed)"
        )
    else:
        words = "unknown: it still waits when every job with a run time has ended"
    return Estimate(None, words, unknown)


def _names(room: Room | None) -> dict[str, None]:
    return dict.fromkeys(holder.name for holder in (room.holders if room else ()) if holder.name != RESIDENTS)


def _unknown(rivals: dict[str, None], trials: Trials, engine: Engine) -> list[str]:
    """Those that hold room, and that the engine will never end. Pods that have no job have no life there."""
    lives = ((name, engine.histories.get(name)) for name in rivals if name != trials.goal.job)
    return [name for name, life in lives if not life or (life.duration == inf and life.job.count(*PLACED))]


def _found(start: float, trials: Trials, unknown: Sequence[str]) -> Estimate:
    admitted = "admitted " if trials.awaits_pods else ""
    assumed = "no job arrives, and each runs for the time that it states"
    if trials.baseline.outcome:
        assumed = "the pods that leave take all of their grace period"
    elif unknown:
        assumed += f". Perhaps sooner: nobody knows the end of {abridged(unknown)}"
    return Estimate(moment(start), f"{admitted}{_when(start, trials.inputs.now)}, if {assumed}", unknown)


def _by_reservation(start: float, now: float, unknown: Sequence[str]) -> Estimate | None:
    if not now <= start < inf:
        return None
    return Estimate(moment(start), f"{_when(start, now)} at the latest, by its reservation", unknown)


def _when(start: float, now: float) -> str:
    return f"in about {roughly(start - now)}, at {moment(start):%Y-%m-%d %H:%M} UTC"
