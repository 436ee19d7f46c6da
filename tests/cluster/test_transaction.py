from lahar.cluster import State
from testbed import builders as b
from tests.scheduler.evicting import evicting, since
from tests.scheduler.harness import World


def test_an_outer_transaction_undoes_all_that_a_nested_one_has_committed():
    cluster = World(b.node("a", gpu=8), b.gang("train", 1, gpu=8, on="a")).cluster
    pod, queue, undone = cluster.pods["default/train-0"], cluster.queues["default"], []
    before = (pod.state, dict(queue.allocated))
    with cluster.transaction() as outer:
        inner = outer.nested()
        inner.evict(pod)
        inner.suppose_charged(queue, pod.shape.request, 3)
        inner.on_rollback(lambda: undone.append("index"))
        inner.commit()
        assert pod.state is State.RELEASING
    assert (pod.state, dict(queue.allocated), undone) == (*before, ["index"])


def test_cycles_that_are_taken_back_leave_the_queued_victims_as_they_were():
    def urgent(name, priority):
        return b.gang(name, 1, gpu=4, group_fields={"priorityClassName": priority})

    classes = [b.priority_class("high", 100), b.priority_class("top", 200)]
    low = b.gang("low", 2, min_member=1, gpu=4, on="a", status=since(5))
    world = World(classes, b.node("a", gpu=8), low, urgent("first", "top"), config=evicting())
    cluster = world.cluster

    def state():
        queued = {pod.key: (each.asked_by, each.whole) for pod, each in cluster.evictions.queued.items()}
        return queued, {key: pod.state for key, pod in cluster.pods.items()}

    assert len(world.cycle().victims) == 1
    world.apply(urgent("second", "high"))
    before = state()
    with cluster.transaction() as transaction:
        transaction.enclose_cycles()
        assert len(world.cycle().victims) == 1
        assert {each.asked_by.name for each in cluster.evictions.queued.values()} == {"second"}
    assert state() == before


def test_a_nomination_that_was_displaced_does_not_return_when_its_cycle_is_taken_back():
    urgent = b.gang("urgent", 1, gpu=8, group_fields={"priorityClassName": "high"})
    low = b.gang("low", 1, gpu=8, on="a", status=since(5))
    world = World(b.priority_class("high", 100), b.node("a", gpu=8), low, urgent, config=evicting())
    assert world.cycle().victims == ["low-0"]
    world.apply(b.node("b", gpu=8))
    with world.cluster.transaction() as transaction:
        transaction.enclose_cycles()
        assert world.cycle().binds == {"urgent-0": "b"}
    assert [world.cluster.pods[f"default/{name}-0"].state for name in ("urgent", "low")] == [
        State.PENDING,
        State.RELEASING,
    ]
