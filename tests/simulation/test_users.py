"""Users, their limits and time limits in a replay."""

import json

from testbed.builders import node, queue
from tests.commands import printed
from tests.scheduler.harness import config
from tests.simulation.replays import job, replay, waits

HOUR = 3600


def test_each_user_is_reported_and_kept_to_their_limit():
    limited = queue(annotations={"lahar.sh/max-per-user": "nvidia.com/gpu=8"})
    jobs = [job(name, 0, HOUR, gpus=8, user=name[0]) for name in ("a1", "a2", "b1")]
    run = replay(jobs, limited, nodes=4)
    assert waits(run) == {"a1": 0, "a2": HOUR, "b1": 0}
    assert [(each.name, each.jobs, each.waits.longest) for each in run.users] == [("a", 2, HOUR), ("b", 1, 0)]


def test_a_time_limit_counts_from_the_start_and_frees_the_room_after_the_grace_period():
    limited = queue(annotations={"lahar.sh/max-runtime": "1h"})
    jobs = [job("a", 0, 9 * HOUR, gpus=4, pods=2), job("b", 1, HOUR, gpus=8), job("c", 2, 60, gpus=8, estimate="2h")]
    run = replay(jobs, limited, nodes=1)
    assert waits(run) == {"a": 0, "b": HOUR + 29}
    assert [each.is_timed_out for each in run.finished] == [True, False]
    assert ([each.reason for each in run.unfinished], run.work_lost) == (["RuntimeLimit"], 8 * HOUR)


def test_a_minimum_run_time_lets_a_gang_finish_that_reclaim_would_evict_every_hour():
    def big_gang(**annotations):
        jobs = [job("big", 0, 2 * HOUR, gpus=8, pods=5, queue="a")]
        jobs += [job(f"b{number}", (number // 4 + 1) * HOUR, 600, gpus=8, queue="b") for number in range(6 * 4)]
        reclaiming = config(["priority", "gang"], ["proportion"], actions="enqueue, allocate, reclaim")
        cluster = [
            queue("root", annotations=annotations),
            queue("a"),
            queue("b"),
            [node(f"n{n}", gpu=8) for n in range(8)],
        ]
        run = replay(jobs, cluster, config=reclaiming)
        return run.evictions // 5, next(each.turnaround for each in run.finished if each.job == "default/big") / HOUR

    evictions, hours = big_gang()
    assert (evictions, hours > 8) == (6, True)
    assert big_gang(**{"lahar.sh/min-runtime": "2h"}) == (0, 2)


def test_the_user_of_an_swf_job_is_its_twelfth_field(tmp_path):
    lines = [
        f"{number} 0 -1 60 1 -1 -1 1 -1 -1 1 {user} -1 -1 -1 -1 -1 -1" for number, user in enumerate((7, 7, -1), 1)
    ]
    (trace := tmp_path / "trace.swf").write_text("\n".join(lines))
    [run] = json.loads(printed("simulate", trace, "--nodes=1", "-ojson"))["runs"]
    assert [(each["name"], each["jobs"]) for each in run["users"]] == [("default", 1), ("user-7", 2)]
    assert "user-7 (2 jobs)" in printed("simulate", trace, "--nodes=1")
