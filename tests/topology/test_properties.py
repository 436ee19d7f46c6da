"""Topology and subgroups, against models that try every placement, and through any sequence of events."""

from tests.scheduler.churn import cycle_alike, seeds, share_history
from tests.scheduler.harness import World
from tests.topology.scenes import aware
from tests.topology.trees import NetworkChurn, Puzzle, RackContest, span


@seeds
def test_equal_pods_get_the_lowest_tier_that_there_is_and_no_count_rules_out_what_would_fit(seed):
    for puzzle in (Puzzle(f"{seed}/{number}") for number in range(5)):
        world, lowest = World(puzzle.manifests(), config=aware("allocate")), puzzle.lowest_tier()
        places = [node for _, node in sorted(world.cycle().binds.items())]
        assert not places or puzzle.is_solved_by(places)
        if puzzle.is_uniform:
            assert (span(puzzle.tree, places) if places else None) == lowest
        if not places:
            context = world.scheduler.context
            [need] = context.backlog.lineup(world.cluster.jobs["default/g"]).needs()
            lacks_room = context.search.lacks_room(need)
            assert lacks_room if puzzle.is_uniform else not (lacks_room and lowest)


@seeds
def test_victims_clear_one_rack_with_none_needless_and_no_subgroup_left_in_part(seed):
    for number in range(4):
        RackContest(f"{seed}/{number}").assert_decision_is_sound()


@seeds
def test_through_any_events_limits_hold_subgroups_stay_whole_and_memory_changes_nothing(seed):
    churn = NetworkChurn(seed)
    remembering, forgetting = churn.watch(), churn.watch(remember_failures=False)
    for _ in range(14):
        outcome = cycle_alike(remembering, forgetting)
        churn.carry_out(outcome)
        churn.assert_binds_fit(outcome)
        queued = {pod.key for pod in remembering.cluster.evictions.queued}
        for job, placements in outcome.starts.items():
            churn.assert_laid_out(job, {each.pod.key for each in placements}, gone=queued)
        for victim in (victim for each in outcome.evictions for victim in each.victims):
            churn.assert_laid_out(victim.job, {victim.pod.key}, gone=queued)
        churn.perhaps_terminate(queued)
        churn.stir()


@seeds
def test_a_restart_decides_the_same_and_every_pod_that_waits_has_a_reason(seed):
    churn = NetworkChurn(2 * seed + 1)
    kept = churn.watch()
    for _ in range(7):
        churn.stir()
        shuffled = churn.random.sample(list(churn.store.values()), len(churn.store))
        restarted = churn.world(shuffled)
        share_history(kept, restarted)
        afresh, outcomes = restarted.cycle(), kept.settle()
        assert outcomes[0].starts == afresh.starts
        for outcome in outcomes:
            churn.carry_out(outcome)
        churn.assert_all_that_wait_are_told_why(kept)
