from math import inf

from testbed.builders import gang
from testbed.waiting import eventually
from tests.service.evictor.scenes import EVICTIONS, occupied, urgent

RELOAD_FAILURES = "lahar_configuration_reload_failures_total"


def test_the_brake_moves_live_and_binding_goes_on(start, admin, view, proxy, configuration):
    def still_binds(name):
        admin.create(*gang(name, 1, cpu=1))
        view.wait_bound(f"{name}-0")

    admin.create(*occupied("a"), *occupied("b"))
    process = start()
    still_binds("on")

    configuration.reload(process, preempt="report")
    admin.create(*urgent("reported", only="a"))
    assert view.wait_event("reported", "WouldEvict").endswith("would evict 1 pod: default/on-a-0")
    still_binds("report")
    assert "would evict default/on-a-0" in process.log

    configuration.reload(process, preempt="off")
    admin.create(*urgent("ignored", only="b"))
    still_binds("off")
    assert process.metric(EVICTIONS) == process.metric(EVICTIONS, outcome="reported") == 1
    assert (proxy.count("DELETE|/pods/on-[ab]-0"), view.nominations()) == (0, {})

    configuration.reload(process, preempt="on")
    view.wait_terminating("on-a-0", "on-b-0")


def test_a_bad_or_hazardous_file_leaves_the_brake_as_it_was(start, admin, view, configuration):
    admin.create(*occupied("a"))
    process = start(preempt="report")
    process.wait_for("scheduling")
    configuration.replace("actions: [")
    process.wait_metric(RELOAD_FAILURES, 1)
    configuration.plugins[1]["name"] = "gnag"
    configuration.write()
    process.wait_metric(RELOAD_FAILURES, 2)
    admin.create(*urgent("preemptor"))
    view.wait_event("preemptor", "WouldEvict")
    assert (process.log.count("keeping the last good configuration"), view.terminating()) == (2, set())


def test_the_hourly_budget_stops_evictions_shows_in_a_metric_and_outlives_a_reload(start, admin, view, configuration):
    def budget():
        return process.metric("lahar_eviction_budget_used"), process.metric("lahar_eviction_budget_limit")

    admin.create(*occupied("a", 2), *occupied("b"), *urgent("first", only="a"))
    process = start(hourlyBudget=2)
    view.wait_terminating("on-a-0", "on-a-1")
    admin.create(*urgent("second", only="b"))
    eventually(lambda: "2 of the hourly 2 are spent" in str(view.conditions("PodGroup", "second")), "the reason")
    assert (budget(), len(view.terminating())) == ((2, 2), 2)

    configuration.reload(process)
    view.wait_terminating("on-b-0")
    assert budget() == (3, inf)
