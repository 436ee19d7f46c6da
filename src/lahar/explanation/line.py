"""A job's place among those that wait."""

from math import inf

from lahar.cluster import Job, State
from lahar.cluster.pod import PLACED
from lahar.explanation.answer import Line
from lahar.explanation.causes import cause_of
from lahar.plugins.common.queue_limits import QueueClosed
from lahar.report.plan import Plan
from lahar.scheduler.inspection import Inspection


def line_of(job: Job, plan: Plan, inspection: Inspection) -> Line:
    """By the policy's own orders, among the jobs that could use a turn."""
    assert job.queue
    policy, jobs = inspection.policy, inspection.cluster.jobs
    waiting = [jobs[status.key] for status, _ in plan.waiting if not status.nominations]
    waiting = [each for each in waiting if each is not job and inspection.can_be_tried(each)]
    turn, queue_turn = policy.line_order(job), policy.queue_order(job.queue)
    neighbours = sorted((policy.line_order(each), each.key) for each in waiting if each.queue is job.queue)
    ahead = [key for theirs, key in neighbours if theirs < turn]
    closed = {status.queue for status, reason in plan.waiting if isinstance(cause_of(reason), QueueClosed)}
    served = {each.queue for each in waiting if each.queue and each.queue.name not in closed}
    queues = sorted((policy.queue_order(queue), queue.name) for queue in served)
    return Line(
        place=len(ahead) + 1,
        jobs=len(neighbours) + 1,
        ahead=ahead,
        overtaken_by=sum(job.created < each.created < inf and _runs(each) for each in job.queue.jobs),
        queues_ahead=[name for theirs, name in queues if theirs < queue_turn],
    )


def _runs(job: Job) -> bool:
    return job.count(*PLACED) > job.count(State.BINDING)
