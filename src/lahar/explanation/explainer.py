"""Puts an explanation together: first what the cycle shows, then what trials of other cycles do."""

from collections import Counter
from collections.abc import Iterator

from lahar.cluster import Reason
from lahar.explanation.admission_levers import AdmissionLevers
from lahar.explanation.answer import Beyond, Explanation, Offer, Stage, Step
from lahar.explanation.estimate import estimate_of
from lahar.explanation.job_levers import JobLevers
from lahar.explanation.levers import Lever, changes_of
from lahar.explanation.line import line_of
from lahar.explanation.prospect import prospect_of
from lahar.explanation.queue_levers import QueueLevers
from lahar.explanation.remedies import Remedies, Remedy
from lahar.explanation.room import Shortfall
from lahar.explanation.standing import needs_no_cycle, obstacle_of, standing_of, told
from lahar.explanation.subject import Subject
from lahar.explanation.trials import Goal, Inputs, Outcome, Trials
from lahar.manifests.feedback import Progress, ignore_progress
from lahar.objects.quantity import PODS
from lahar.objects.resources import Resources
from lahar.report.plan import Plan
from lahar.scheduler.model.reasons import Missing, NamespaceNotAllowed


def explain(subject: Subject, inputs: Inputs, progress: Progress = ignore_progress) -> Explanation:
    if answer := needs_no_cycle(subject, inputs):
        return answer
    assert subject.job
    if subject.job not in (cluster := inputs.cluster(progress=progress)).jobs:
        return told(Missing("PodGroup", subject.job), Stage.IGNORED)
    trials = Trials(inputs, cluster, Goal(subject.job, subject.pod.metadata.key if subject.pod else None), progress)
    answer, job, inspection = standing_of(trials), trials.job, trials.scheduler.inspect(trials.cluster)
    plan, status, outcome = trials.baseline
    has_own_obstacle = subject.pod and trials.cluster.pods[subject.pod.metadata.key].obstacle
    if outcome is Outcome.PROMISED:
        answer.estimate = estimate_of(trials, None, None)
    if outcome or has_own_obstacle or not (reason := status.reason):
        return answer

    if inspection.can_be_tried(job):
        shortfall = Shortfall(job, reason, inspection)
        answer.needs, answer.lacks, answer.fit = shortfall.needs, shortfall.lacks(), shortfall.fit()
        answer.line = line_of(job, plan, inspection)
        answer.ever = prospect_of(trials)
        answer.room, everybody = (shortfall.room(), shortfall.holders_of(PODS)) if answer.ever.fits else (None, None)
        _offer_changes(answer, trials, shortfall.needs.resources)
        if answer.ever.fits:
            answer.estimate = estimate_of(trials, answer.room, everybody)
    elif isinstance(reason, NamespaceNotAllowed):
        _offer_changes(answer, trials, Resources(job.demand))
    return answer


def _offer_changes(answer: Explanation, trials: Trials, asked: Resources) -> None:
    sources = (QueueLevers(trials, asked), AdmissionLevers(trials), JobLevers(trials))

    def levers_against(reason: Reason) -> Iterator[Lever]:
        return (lever for source in sources for lever in source.against(reason))

    remedies = Remedies(trials, levers_against)
    answer.changes = [_offer(remedy, trials) for remedy in remedies.found]
    answer.is_cut_short = remedies.is_cut_short
    if (step := remedies.furthest) and step.attempt.reason:
        answer.beyond = Beyond([lever.name for lever, _ in step.settings], obstacle_of(step.attempt.reason))


def _offer(remedy: Remedy, trials: Trials) -> Offer:
    """With all that it changes for other jobs."""
    before, (after, _, outcome) = trials.planned, remedy.attempt
    assert outcome
    changes, kubeconfig = changes_of(remedy.settings), trials.inputs.kubeconfig
    evicted = {victim.pod for each in before.evictions for victim in each.victims}
    victims = (victim for each in after.evictions for victim in each.victims if victim.pod not in evicted)
    return Offer(
        [Step(change.words, [each.typed(kubeconfig) for each in change.commands]) for change in changes],
        remedy.is_concession,
        outcome,
        Counter(victim.job for victim in victims),
        also_starts=sorted(_served(after) - _served(before) - {trials.goal.job}),
        holds_back=sorted(_served(before) - _served(after)),
    )


def _served(plan: Plan) -> set[str]:
    return {*plan.starts, *(key for key, status in plan.jobs.items() if status.nominations)}
