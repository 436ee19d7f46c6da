"""The order in which the one job loop gives turns."""

from types import SimpleNamespace

from lahar.scheduler.actions.loop import JobLoop, Order, Reranking
from lahar.scheduler.pending.lines import lines_of


class Class(SimpleNamespace):
    __hash__ = object.__hash__


def turns(reranking, **queues):
    """Queues whose names begin with one letter share a parent, and the parent that has had fewest turns goes first."""
    served = []
    order = Order(str, lambda queue, _: (sum(job[0] == queue[0] for job in served), queue), reranking)
    for job, _ in JobLoop(order, lines_of([Class(queue=queue, jobs=jobs) for queue, jobs in queues.items()], str)):
        served.append(job)
    return served


def test_a_queues_last_turn_still_changes_the_rank_of_its_siblings():
    assert turns(Reranking.EVERY_QUEUE, a1=["a1"], a2=["a2"], b1=["b1"]) == ["a1", "b1", "a2"]


def test_queues_take_turns_only_if_a_turn_can_change_their_rank():
    assert turns(Reranking.OWN_QUEUE, a=["a1", "a2"], b=["b1", "b2"]) == ["a1", "b1", "a2", "b2"]
    assert turns(Reranking.NOBODY, a=["a1", "a2"], b=["b1", "b2"]) == ["a1", "a2", "b1", "b2"]
