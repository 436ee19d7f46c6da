"""A slice of the soak test: every feature at once, while the scheduler and the controller fail over."""

from testbed.soak import failover


def test_every_job_comes_to_its_due_end_under_the_audit(control_plane):
    happened = failover.run(control_plane, 0, seed=1, jobs_at_once=9, jobs_between_crashes=3)
    assert sum(times for what, times in happened.items() if what.startswith("jobs ")) == 9
    assert happened["ends of lahar run"] == happened["ends of lahar controller"] == 1
