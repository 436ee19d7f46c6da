"""When a job will start: the simulator runs the cluster forward, by the run times that jobs state."""

from collections.abc import Sequence
from math import inf
from operator import attrgetter

from lahar.cluster.states import PLACED
from lahar.explanation.answer import Estimate, Holder, moment
from lahar.explanation.trials import Trials
from lahar.objects.volcano import RUNTIME_ANNOTATION, Phase
from lahar.report.text import abridged, roughly
from lahar.simulation.engine import Engine

_MOST_NAMED = 4

# In the units of a trial's cost.
_PER_CYCLE = 30
_PER_JOB_FINISHED = 40
_PER_SEARCH = 15


def estimate_of(trials: Trials, holders: Sequence[Holder]) -> Estimate:
    """This uses the cluster up."""
    inputs, job, goal = trials.inputs, trials.job, trials.goal
    trials.rewind()
    engine = Engine(trials.cluster, inputs.configuration, inputs.now, on_plugin_failure=lambda *_: None)
    engine.adopt(attrgetter("runtime"))
    # Those that start meanwhile come to hold room too.
    rivals = dict.fromkeys(holder.name for holder in holders)
    is_cut_off = False
    for cycles, starts in enumerate(engine.play()):
        is_admitted = trials.awaits_pods and job.phase is not Phase.PENDING
        if is_admitted or any(start.job == goal.job and goal.among(start.placements) for start in starts):
            return _found(engine.now, trials, _unknown(rivals, trials, engine))
        rivals |= dict.fromkeys(start.job for start in starts)
        work = engine.scheduler.work
        spent = _PER_CYCLE * cycles + _PER_JOB_FINISHED * engine.finished
        if is_cut_off := spent + _PER_SEARCH * (work.searches + work.victims_priced) > trials.allowance:
            break
    unknown = _unknown(rivals, trials, engine)
    if is_cut_off or engine.is_cut_off:
        words = f"not in the next {roughly(engine.now - inputs.now)}, which is as far as it was simulated"
    elif unknown:
        words = (
            f"unknown, as it waits for {abridged(unknown, _MOST_NAMED)}, with no run time stated or past it"
            f" (a PodGroup states one in the annotation {RUNTIME_ANNOTATION})"
        )
    else:
        words = "unknown: it still waits when every job with a run time has ended"
    return Estimate(None, words, unknown)


def _unknown(rivals: dict[str, None], trials: Trials, engine: Engine) -> list[str]:
    """Those that hold room, and that the engine will never end."""
    jobs = trials.cluster.jobs
    endless = {key for key, life in engine.lives.items() if key in jobs and life.duration == inf}
    return [key for key in rivals if key in endless and key != trials.goal.job and jobs[key].count(*PLACED)]


def _found(start: float, trials: Trials, unknown: Sequence[str]) -> Estimate:
    admitted = "admitted " if trials.awaits_pods else ""
    when = f"{admitted}in about {roughly(start - trials.inputs.now)}, at {moment(start):%Y-%m-%d %H:%M} UTC"
    assumed = "no job arrives, and each runs for the time that it states"
    if trials.baseline.outcome:
        assumed = "the pods that leave take all of their grace period"
    elif unknown:
        assumed += f". Perhaps sooner: no end is known of {abridged(unknown, _MOST_NAMED)}"
    return Estimate(moment(start), f"{when}, if {assumed}", unknown)
