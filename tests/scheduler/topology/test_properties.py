"""Topology and subgroups, against models that try every placement."""

from tests.scheduler.churn import seeds
from tests.scheduler.harness import World
from tests.scheduler.topology.scenes import aware
from tests.scheduler.topology.trees import Puzzle, RackContest, span


@seeds
def test_equal_pods_get_the_lowest_tier_that_there_is_and_no_count_rules_out_what_would_fit(seed):
    for puzzle in (Puzzle(f"{seed}/{number}") for number in range(5)):
        world, lowest = World(puzzle.manifests(), config=aware("allocate")), puzzle.lowest_tier()
        places = [node for _, node in sorted(world.cycle().binds.items())]
        assert not places or puzzle.is_solved_by(places)
        if puzzle.is_uniform:
            assert (span(puzzle.tree, places) if places else None) == lowest
        if not places:
            inspection = world.inspect()
            lacks_room = inspection.lacks_room(inspection.need_of(world.cluster.jobs["default/g"]))
            assert lacks_room if puzzle.is_uniform else not (lacks_room and lowest)


@seeds
def test_victims_clear_one_rack_with_none_needless_and_no_subgroup_left_in_part(seed):
    for number in range(4):
        RackContest(f"{seed}/{number}").assert_decision_is_sound()
